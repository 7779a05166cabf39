"""Text in any of the usual scripts, wrapped and shaped, for the pictures and the PDF alike."""

import tempfile
import threading
from functools import cache
from importlib.metadata import distribution
from io import BytesIO

import numpy as np
import pypdfium2
from fontTools import subset
from fpdf import FPDF
from fpdf.fonts import TTFFont
from noto_cjk_sans_jp_regular import FONT_PATH as CJK_FONT

from dicom_node.results.summary import Section
from pipelines.geometry.volume import Array

Colour = tuple[int, int, int]
LEADING = 1.25
# It has Latin, Greek, Cyrillic, Hebrew and Arabic. matplotlib itself is slow to import.
_FONT = str(distribution("matplotlib").locate_file("matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf"))
_PDFIUM = threading.Lock()  # it is not thread-safe


@cache
def _latin_font() -> bytes:
    """fpdf2 parses a whole font for each document, and most need a thirtieth of its glyphs."""
    options = subset.Options(notdef_outline=True, layout_features=[], name_IDs=["*"])
    options.drop_tables += ["FFTM", "GDEF", "GPOS", "GSUB", "MATH", "kern"]
    subsetter, file = subset.Subsetter(options), BytesIO()
    subsetter.populate(unicodes=range(256))
    with subset.load_font(_FONT, options, dontLoadGlyphNames=True) as font:
        subsetter.subset(font)
        font.save(file)
    return file.getvalue()


class Document(FPDF):
    def __init__(self, size_pt: tuple[float, float], margin_pt: float, texts: str) -> None:
        """`texts` is all that will be written, so that only the fonts that it needs are loaded."""
        super().__init__(unit="pt", format=size_pt)
        self.set_margin(margin_pt)
        self.alias_nb_pages("")  # or "{nb}" in a reader's comment would become the page count
        if texts.isascii():
            with tempfile.NamedTemporaryFile(suffix=".ttf") as file:  # fpdf2 opens it by its name
                file.write(_latin_font())
                file.flush()
                self.add_font("text", fname=file.name)
        else:
            self.add_font("text", fname=_FONT)
            font = self.fonts["text"]
            assert isinstance(font, TTFFont)
            if any(not each.isascii() and ord(each) not in font.cmap for each in texts):
                self.add_font("cjk", fname=str(CJK_FONT))  # this takes a second
                self.set_fallback_fonts(["cjk"])
            self.set_text_shaping(True)
        self.set_font("text")

    def paragraph(self, text: str, size_pt: float, colour: Colour, indent_pt: float = 0) -> None:
        self.set_font_size(size_pt)
        self.set_text_color(*colour)
        self.set_x(self.l_margin + indent_pt)
        self.multi_cell(0, LEADING * size_pt, text, align="L", new_x="LMARGIN", new_y="NEXT")

    def height_of(self, text: str, size_pt: float) -> float:
        self.set_font_size(size_pt)
        height = self.multi_cell(0, LEADING * size_pt, text, dry_run=True, output="HEIGHT")
        assert isinstance(height, float)
        return height

    def section(self, section: Section, size_pt: float, ink: Colour, accent: Colour) -> None:
        """A paragraph's further lines are indented."""
        if self.will_page_break(4 * LEADING * size_pt):
            self.add_page()
        self.paragraph(section.heading.upper(), 0.85 * size_pt, accent)
        for paragraph in section.paragraphs:
            for number, line in enumerate(paragraph.splitlines()):
                self.paragraph(line, size_pt, ink, 1.3 * size_pt if number else 0)
            self.ln(0.25 * size_pt)
        self.ln(0.5 * size_pt)

    def pictures(self) -> list[Array]:
        """Each page in RGB on black, a pixel to a point."""
        with _PDFIUM, pypdfium2.PdfDocument(bytes(self.output())) as document:
            bitmaps = (
                page.render(fill_color=(0, 0, 0, 255), rev_byteorder=True) for page in document
            )
            return [np.array(bitmap.to_numpy()[..., :3]) for bitmap in bitmaps]
