"""Saving what is looked at and not parsed: the key images and the PDF."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pydicom import Dataset

from dicom_node.config.settings import Settings
from dicom_node.reports import key_images, series_info
from dicom_node.reports.pdf import encapsulate, render_pdf
from dicom_node.reports.series_info import SeriesInfo
from dicom_node.results.study_result import SavedObject
from dicom_node.results.summary import Summary
from pipelines.geometry.volume import Array

PDF_FILE = "report.pdf"


class Pictures(NamedTuple):
    key_images: list[tuple[Array, str]]  # with the plane of each
    pdf: bytes | None


def _is_pdf_sent(settings: Settings) -> bool:
    return any("pdf" in peer.objects for peer in settings.peers)


def draw_pictures(
    summary: Summary,
    figures: Sequence[key_images.Figure],
    header: Dataset,
    settings: Settings,
    plain_pdf: bool = False,
) -> Pictures:
    """The key images, and the PDF if it is asked for."""
    drawn = key_images.draw(summary, figures)
    if not (plain_pdf or _is_pdf_sent(settings)):
        return Pictures(drawn, None)
    shown = [picture for picture, _ in drawn[1 : 1 + len(figures)]]
    return Pictures(drawn, render_pdf(summary, shown, header))


def write_pictures(
    pictures: Pictures,
    summary: Summary,
    info: SeriesInfo,
    settings: Settings,
    plain_pdf: bool = False,
) -> Iterator[SavedObject]:
    images = key_images.build_key_images(pictures.key_images, summary, info)
    for number, image in enumerate(images, 1):
        yield info.save(image, series_info.KEY_IMAGES, number)
    if pictures.pdf and plain_pdf:
        (info.out / PDF_FILE).write_bytes(pictures.pdf)
    if pictures.pdf and _is_pdf_sent(settings):
        yield info.save(encapsulate(pictures.pdf, summary, info), series_info.PDF)
