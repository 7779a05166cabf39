"""Square pictures for a PACS that shows nothing else: the summary, then what it speaks of."""

from collections.abc import Sequence
from typing import NamedTuple

import highdicom as hd
from pydicom import Dataset

from dicom_node.reports.series_info import KEY_IMAGES, SeriesInfo
from dicom_node.reports.typesetting import LEADING, Colour, Document
from dicom_node.results.summary import Summary
from pipelines.geometry.volume import Array

SIDE, MARGIN, FOOTER, TITLE = 800, 18, 34, 46
IMPRESSION_PT, TEXT_PT, CAPTION_PT = 23, 18, 20
WHITE, AMBER, RED = (240, 240, 240), (255, 205, 80), (255, 110, 100)
_ORIENTATIONS = {"axial": ("L", "P"), "coronal": ("L", "F"), "sagittal": ("P", "F")}


class Figure(NamedTuple):
    title: str
    caption: str
    legend: dict[str, Colour]
    pixels: Array  # SIDE wide, in RGB; the caption may cost it rows at the top and bottom
    plane: str


class _Pages(Document):
    notice = ""
    is_flowing = False  # the summary is being written, so a new page continues it

    def header(self) -> None:
        if self.is_flowing:
            self.paragraph("Summary, continued", 23, WHITE)
            self.ln(10)

    def footer(self) -> None:
        self.set_y(6 - FOOTER)
        self.paragraph(self.notice, 15, AMBER)
        if self.is_flowing:
            self.text(SIDE - 100, 22, "Continued >")


def draw(summary: Summary, figures: Sequence[Figure] = ()) -> list[tuple[Array, str]]:
    """With the plane of each. What the first picture has no room for comes after the figures."""
    words = (word for each in figures for word in (each.title, each.caption, *each.legend))
    pages = _Pages((SIDE, SIDE), MARGIN, summary.model_dump_json() + "".join(words))
    pages.notice = summary.notice
    pages.set_auto_page_break(True, FOOTER)
    bottoms = [_caption(pages, figure) for figure in figures]
    pages.add_page()
    pages.paragraph(summary.title, 26, RED if summary.urgent else WHITE)
    pages.ln(10)
    pages.is_flowing = True
    for number, section in enumerate(summary.sections()):
        pages.section(section, TEXT_PT if number else IMPRESSION_PT, WHITE, AMBER)
    pages.is_flowing = False
    pictures = pages.pictures()
    for picture, figure, bottom in zip(pictures, figures, bottoms, strict=False):
        rows = min(bottom - TITLE, len(figure.pixels))
        top, skipped = (TITLE + bottom - rows) // 2, (len(figure.pixels) - rows) // 2
        picture[top : top + rows] = figure.pixels[skipped : skipped + rows]
    first, *rest = ((picture, "coronal") for picture in pictures[len(figures) :])
    return [first, *zip(pictures, (figure.plane for figure in figures), strict=False), *rest]


def _caption(pages: Document, figure: Figure) -> int:
    """A page with the figure's text. Returns the row where the room for its pixels ends."""
    pages.add_page()
    pages.set_y(9)
    pages.paragraph(figure.title, 23, WHITE)
    pages.set_font_size(TEXT_PT)
    x, row, places = MARGIN, 0, []
    for label in figure.legend:
        width = int(pages.get_string_width(label)) + 24
        x, row = (MARGIN, row + 1) if x + width > SIDE else (x, row)
        places.append((x, row))
        x += width
    legend_pt = (row + 1) * LEADING * TEXT_PT
    top = SIDE - FOOTER - pages.height_of(figure.caption, CAPTION_PT) - legend_pt - 8
    pages.set_font_size(TEXT_PT)
    for (label, colour), (x, row) in zip(figure.legend.items(), places, strict=True):
        pages.set_text_color(*colour)
        pages.text(x + pages.c_margin, top + (row + 0.8) * LEADING * TEXT_PT, label)
    pages.set_y(top + legend_pt + 4)
    pages.paragraph(figure.caption, CAPTION_PT, WHITE)
    return int(top) - 6


def build_key_images(
    pictures: Sequence[tuple[Array, str]], summary: Summary, info: SeriesInfo
) -> list[Dataset]:
    series = info.attributes(KEY_IMAGES)
    images: list[Dataset] = []
    for number, (picture, plane) in enumerate(pictures, 1):
        image = hd.sc.SCImage(
            picture,
            photometric_interpretation="RGB",
            bits_allocated=8,
            coordinate_system="PATIENT",
            patient_orientation=_ORIENTATIONS[plane],
            study_instance_uid=info.header.StudyInstanceUID,
            sop_instance_uid=hd.UID(),
            instance_number=number,
            **series,
        )
        image.BodyPartExamined = "PANCREAS"
        image.BurnedInAnnotation = "NO"  # this tag is about patient identity, and none is drawn
        image.ImageComments = summary.notice
        images.append(image)
    return images
