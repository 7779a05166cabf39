"""Key pictures: outlines on the images, with the numbers underneath."""

import textwrap
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple, Protocol

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from skimage.measure import find_contours

from dicom_node.results.study_result import DISCLAIMER
from pipelines.findings import Findings, NotAssessed, Segment, Structure
from pipelines.geometry.resample import interpolate
from pipelines.geometry.volume import Array, Grid, Mask, Volume

WIDTH, VIEW_HEIGHT, BANNER_HEIGHT, LINE, MARGIN = 800, 560, 62, 24, 16
FIELD_MM = 280.0
WINDOW_HU = (-160, 240)
MAX_IN_A_PARAGRAPH, _INDENT = 3, " " * 6
WHITE, GREY, AMBER = (240, 240, 240), (170, 170, 170), (255, 205, 80)
# For each view: the patient axis that it looks along, the picture's down, and its four sides.
VIEWS = {"axial": (2, (0, 1, 0), "RLAP"), "coronal": (1, (0, 0, -1), "RLHF")}


class Coloured(Protocol):
    @property
    def mask(self) -> Mask: ...
    @property
    def colour(self) -> tuple[int, int, int]: ...


class Contour(NamedTuple):
    mask: Mask
    colour: tuple[int, int, int]


@cache
def font(size: int) -> ImageFont.ImageFont | ImageFont.FreeTypeFont:
    return ImageFont.load_default(size)


def draw(
    outcome: Findings | NotAssessed, volume: Volume | None, title: str, notes: list[str]
) -> list[Array]:
    """An overview, then an axial picture through each segment's largest section."""
    notes = [*notes, *credit(outcome)]
    if isinstance(outcome, NotAssessed):
        return [page_of(f"{title}: not assessed", None, None, [outcome.statement, *notes])]
    assert volume is not None
    segments, notes = outcome.segments, [*outcome.notes, *notes]
    masks = [*(segment.mask for segment in segments), *filter(None, [outcome.scene])]
    lows, highs = zip(*(mask.bounds for mask in masks), strict=True)
    low, high = np.min(lows, axis=0), np.max(highs, axis=0)
    centre, depths = (low + high) / 2, np.linspace(low[1], high[1], 16)
    overview = outlined(volume, segments, "coronal", centre, depths, projected=True)
    pages = [page_of(f"{title}: coronal slab, outlines projected", overview, outcome, notes)]
    for segment in segments:
        lines = [m.line.points for m in segment.measurements if m.line]
        # Lines lie in a slice of the source, and can be shown only if that is axial.
        lines = lines if lines and np.ptp(np.array(lines)[..., 2]) < 3 else []
        level = float(np.mean(lines, axis=(0, 1))[2]) if lines else fullest_level(segment.mask)
        view = outlined(volume, segments, "axial", centre, np.array([level]), projected=False)
        for ends in lines:
            pixels = (ends - centre)[:, :2] * WIDTH / FIELD_MM + (
                (WIDTH - 1) / 2,
                (VIEW_HEIGHT - 1) / 2,
            )
            ImageDraw.Draw(view).line([(x, y) for x, y in pixels], fill=WHITE, width=2)
        title = f"{segment.label}: axial, z = {level:.1f} mm"
        pages.append(page_of(title, view, outcome, notes, about=segment))
    return pages


def credit(outcome: Findings | NotAssessed) -> list[str]:
    return [f"Models: {', '.join(map(str, outcome.models))}"] if outcome.models else []


def fullest_level(mask: Mask) -> float:
    levels, counts = np.unique(mask.grid.points(mask.indices)[:, 2].round(1), return_counts=True)
    return float(levels[counts.argmax()])


def _plane(view: str, centre: Array, depths: Array, zoom: int) -> Grid:
    """Planes of the picture's field at each depth, with pixels `zoom` times the picture's."""
    axis, down, _ = VIEWS[view]
    rows, columns, pixel_mm = VIEW_HEIGHT // zoom, WIDTH // zoom, FIELD_MM / WIDTH * zoom
    row_step, column_step = np.array(down) * pixel_mm, np.array([pixel_mm, 0, 0])
    origins = np.tile(
        centre - (rows - 1) / 2 * row_step - (columns - 1) / 2 * column_step, (len(depths), 1)
    )
    origins[:, axis] = depths
    return Grid(origins, row_step, column_step, rows, columns)


def _silhouette(mask: Mask, plane: Grid) -> Array:
    """Where the mask lies, seen along the plane's normal."""
    axes = np.stack([plane.row_step, plane.column_step])
    half_voxel = np.abs(mask.grid.normal) * mask.grid.spacing_mm[0] / 2
    points = mask.grid.points(mask.indices) - plane.origins[0]
    seen = np.zeros((plane.rows, plane.columns), np.float32)
    for share in np.linspace(-1, 1, 7):
        cells = np.round((points + share * half_voxel) @ axes.T / (axes**2).sum(axis=1)).astype(int)
        seen[tuple(cells[((cells >= 0) & (cells < seen.shape)).all(axis=1)].T)] = 1
    return seen


def outlined(
    volume: Volume,
    segments: Sequence[Coloured],
    view: str,
    centre: Array,
    depths: Array,
    projected: bool,
    window: tuple[float, float] = WINDOW_HU,
) -> Image.Image:
    zoom = 4 if projected else 2
    plane = _plane(view, centre, depths, zoom)
    box = volume.grid.box_around(*plane.bounds, pad=1)
    hu = interpolate(np.clip(volume.read(box), *window)[None], volume.grid.crop(box), plane)[
        0
    ].mean(axis=0)
    where = volume.grid.indices(plane.slice_points(len(depths) // 2))
    scanned = ((where > -0.5) & (where < np.array(volume.grid.shape) - 0.5)).all(axis=-1)
    grey = (np.interp(hu, window, (0, 255)) * scanned).astype(np.uint8)
    picture = (
        Image.fromarray(grey).resize((WIDTH, VIEW_HEIGHT), Image.Resampling.BICUBIC).convert("RGB")
    )
    pen = ImageDraw.Draw(picture)
    for segment in segments:
        mask = segment.mask
        if projected:
            coarse = zoom * int(np.ceil(max(mask.grid.spacing_mm[1:]) / (FIELD_MM / WIDTH * zoom)))
            section, scale = _silhouette(mask, _plane(view, centre, depths, coarse)), coarse
        else:
            section, scale = (
                interpolate(mask.voxels[None], mask.grid.crop(mask.box), plane)[0, 0] * scanned,
                zoom,
            )
        middle = (np.array(section.shape) - 1) / 2
        for contour in find_contours(section, 0.5):
            points = (contour - middle) * scale + ((VIEW_HEIGHT - 1) / 2, (WIDTH - 1) / 2)
            pen.line([(x, y) for y, x in points], fill=segment.colour, width=2)
    mark_sides(pen, view)
    return picture


def mark_sides(pen: ImageDraw.ImageDraw, view: str) -> None:
    places = (
        (14, VIEW_HEIGHT / 2),
        (WIDTH - 14, VIEW_HEIGHT / 2),
        (WIDTH / 2, 14),
        (WIDTH / 2, VIEW_HEIGHT - 14),
    )
    for side, place in zip(VIEWS[view][2], places, strict=True):
        pen.text(place, side, AMBER, font(18), anchor="mm", stroke_width=2, stroke_fill="black")


def page_of(
    title: str,
    view: Image.Image | None,
    findings: Findings | None,
    notes: list[str],
    about: Structure | None = None,
) -> Array:
    """Unless the numbers fit a small table, a page `about` one structure leaves the rest out."""
    structures = findings.structures if findings else ()
    quantities = list(dict.fromkeys(m.quantity for s in structures for m in s.measurements))
    as_table = len(quantities) <= 3 and not any(s.assessments for s in structures)
    paragraphs = [(findings.summary, WHITE, 18)] if findings else []
    for structure in () if as_table else [about] if about else structures:
        paragraphs += _in_words(structure)
    lines = [
        (line, colour, size)
        for text, colour, size in [*paragraphs, *((note, GREY, 15) for note in notes)]
        for line in textwrap.wrap(
            text, 1500 // size, subsequent_indent=_INDENT * text.startswith(_INDENT)
        )
    ]
    top = BANNER_HEIGHT + (VIEW_HEIGHT if view else 0) + MARGIN
    table_height = LINE * (len(structures) + 1) + MARGIN // 2 if structures and as_table else 0
    page = Image.new("RGB", (WIDTH, top + table_height + sum(n + 5 for *_, n in lines) + MARGIN))
    pen = ImageDraw.Draw(page)
    pen.text((MARGIN, 8), title, WHITE, font(21))
    pen.text((MARGIN, 36), DISCLAIMER, AMBER, font(16))
    if view:
        page.paste(view, (0, BANNER_HEIGHT))
    if table_height:
        right_edge = {quantity: 340 + 150 * column for column, quantity in enumerate(quantities)}
        for quantity, x in right_edge.items():
            pen.text((x, top), quantity.title, GREY, font(17), anchor="ra")
        for row, structure in enumerate(structures, 1):
            y, colour = top + LINE * row, _colour(structure)
            pen.text((MARGIN, y), structure.label, colour, font(18))
            for measured in structure.measurements:
                pen.text((right_edge[measured.quantity], y), str(measured), colour, font(18), "ra")
    y = top + table_height
    for line, colour, size in lines:
        pen.text((MARGIN, y), line, colour, font(size))
        y += size + 5
    return np.asarray(page)


def _colour(structure: Structure) -> tuple[int, int, int]:
    return structure.colour if isinstance(structure, Segment) else WHITE


def _in_words(structure: Structure) -> list[tuple[str, tuple[int, int, int], int]]:
    """Paragraphs with their colour and size. Many assessments get a line each, to be legible."""
    numbers = [f"{m.quantity.title} {m}".strip() for m in structure.measurements]
    answers = [f"{a.title}: {a.value}" for a in structure.assessments]
    listed = answers if len(answers) > MAX_IN_A_PARAGRAPH else []
    heading = ". ".join([structure.label, *numbers, *(() if listed else answers)])
    return [(f"{heading}.", _colour(structure), 16), *((_INDENT + a, WHITE, 16) for a in listed)]
