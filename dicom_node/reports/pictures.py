"""Saving what is looked at and not parsed: the key images and the PDF."""

from collections.abc import Iterator, Sequence

from dicom_node.config.settings import Settings
from dicom_node.reports import key_images, series_info
from dicom_node.reports.pdf import encapsulate, render_pdf
from dicom_node.reports.series_info import SeriesInfo
from dicom_node.results.study_result import SavedObject
from dicom_node.results.summary import Summary

PDF_FILE = "report.pdf"


def write_pictures(
    summary: Summary,
    figures: Sequence[key_images.Figure],
    info: SeriesInfo,
    settings: Settings,
    plain_pdf: bool = False,
) -> Iterator[SavedObject]:
    """The key images, and the PDF if it is asked for."""
    pictures = key_images.draw(summary, figures)
    for number, image in enumerate(key_images.build_key_images(pictures, summary, info), 1):
        yield info.save(image, series_info.KEY_IMAGES, number)
    is_wanted = any("pdf" in peer.objects for peer in settings.peers)
    if is_wanted or plain_pdf:
        pdf = render_pdf(summary, [each for each, _ in pictures[1 : 1 + len(figures)]], info.header)
        if plain_pdf:
            (info.out / PDF_FILE).write_bytes(pdf)
        if is_wanted:
            yield info.save(encapsulate(pdf, summary, info), series_info.PDF)
