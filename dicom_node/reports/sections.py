"""Sections through a volume, with the contours of segments on them."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple, Protocol

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage
from skimage.measure import find_contours

from pipelines.findings import Segment
from pipelines.geometry.volume import Array, Grid, Line, Mask, Volume

WIDTH, VIEW_HEIGHT, SLICE_HEIGHT = 800, 560, 660
FIELD_MM, SLICE_FIELD_MM = 280.0, (140.0, 220.0)
WINDOW_HU = (-160, 240)
CLEARANCE_MM = 1.5  # between a lesion and its contour, which would hide a small one
WHITE, AMBER = (240, 240, 240), (255, 205, 80)
# For each view: the patient axis that it looks along, the picture's down and right, and two sides.
VIEWS = {
    "axial": (2, (0, 1, 0), (1, 0, 0), "RL"),
    "coronal": (1, (0, 0, -1), (1, 0, 0), "RL"),
    "sagittal": (0, (0, 0, -1), (0, 1, 0), "AP"),
}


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


def source_slice(
    volume: Volume, voxel: Array, segments: Sequence[Segment], lines: Sequence[Line], is_ct: bool
) -> tuple[Array, list[Segment]]:
    """The slice as it was acquired, upright and around the voxel, and the segments in it."""
    grid, index, view = volume.grid, int(voxel[0]), volume.grid.plane
    to_patient = np.array(VIEWS[view][1:3])  # for a millimetre down, and one to the right
    per_mm = (to_patient @ np.linalg.pinv(np.stack([grid.row_step, grid.column_step]))).T
    size = np.array(grid.shape[1:])
    width_mm = size @ np.abs(per_mm[:, 1]) / (per_mm[:, 1] ** 2).sum()
    to_source = per_mm * np.clip(width_mm, *SLICE_FIELD_MM) / WIDTH
    # The view slides off the voxel rather than off the image.
    reach = np.minimum(np.abs(to_source) @ (VIEW_HEIGHT / 2, WIDTH / 2), size / 2)
    middle = np.clip(voxel[1:], reach - 0.5, size - 0.5 - reach)
    offset = middle - to_source @ ((SLICE_HEIGHT - 1) / 2, (WIDTH - 1) / 2)

    def on_picture(points: Array) -> list[tuple[float, float]]:
        return [(x, y) for y, x in (points - offset) @ np.linalg.inv(to_source).T]

    values = volume.read_slice(index).astype(np.float32)
    shown = ndimage.affine_transform(
        values, to_source, offset, (SLICE_HEIGHT, WIDTH), order=1, cval=-1e4
    )
    window = WINDOW_HU if is_ct else (0, max(float(np.percentile(shown, 99.8)), 1e-6))
    picture = Image.fromarray(np.interp(shown, window, (0, 255)).astype(np.uint8)).convert("RGB")
    pen, drawn = ImageDraw.Draw(picture), []
    for segment in segments:
        slices, rows, columns = segment.mask.box
        if slices.start <= index < slices.stop and segment.mask.voxels[index - slices.start].any():
            drawn.append(segment)
            clearance_mm = CLEARANCE_MM if segment.is_lesion and not is_ct else 0
            pad = 2 + int(clearance_mm / min(grid.spacing_mm[1:]))
            section = np.pad(segment.mask.voxels[index - slices.start], pad)
            outside_mm = ndimage.distance_transform_edt(~section, sampling=grid.spacing_mm[1:])
            for contour in find_contours(outside_mm, min(grid.spacing_mm[1:]) / 2 + clearance_mm):
                pen.line(
                    on_picture(contour + (rows.start - pad, columns.start - pad)), segment.colour, 2
                )
    for line in lines if is_ct else ():
        pen.line(on_picture(line.ends), WHITE, 2)
    _mark_sides(picture, view)
    return np.asarray(picture), drawn


def projection(volume: Volume, segments: Sequence[Segment]) -> Array:
    """A coronal slab as thick as the segments, with their silhouettes."""
    lows, highs = zip(*(segment.mask.bounds for segment in segments), strict=True)
    low, high = np.min(lows, axis=0), np.max(highs, axis=0)
    depths = np.linspace(low[1], high[1], 16)
    return np.asarray(reformatted(volume, segments, "coronal", (low + high) / 2, depths, True))


def _plane(view: str, centre: Array, depths: Array, zoom: int) -> Grid:
    """Planes of the picture's field at each depth, with pixels `zoom` times the picture's."""
    axis, down, right, _ = VIEWS[view]
    rows, columns, pixel_mm = VIEW_HEIGHT // zoom, WIDTH // zoom, FIELD_MM / WIDTH * zoom
    row_step, column_step = np.array(down) * pixel_mm, np.array(right) * pixel_mm
    origins = np.tile(
        centre - (rows - 1) / 2 * row_step - (columns - 1) / 2 * column_step, (len(depths), 1)
    )
    origins[:, axis] = depths
    return Grid(origins, row_step, column_step, rows, columns)


def _silhouette(mask: Mask, plane: Grid) -> Array:
    """Where the mask lies, seen along the plane's normal."""
    axes = np.stack([plane.row_step, plane.column_step])
    half_voxel = np.abs(mask.grid.normal) * mask.grid.spacing_mm[0] / 2
    to_cells = axes / (axes**2).sum(axis=1, keepdims=True)
    middles = to_cells @ (mask.points - plane.origins[0]).T
    seen = np.zeros((plane.rows, plane.columns), np.float32)
    for share in np.linspace(-1, 1, 7):
        rows, columns = np.round(middles + share * (to_cells @ half_voxel)[:, None]).astype(int)
        inside = (rows >= 0) & (rows < plane.rows) & (columns >= 0) & (columns < plane.columns)
        seen[rows[inside], columns[inside]] = 1
    return seen


def reformatted(
    volume: Volume,
    segments: Sequence[Coloured],
    view: str,
    centre: Array,
    depths: Array,
    projected: bool,
    window: tuple[float, float] = WINDOW_HU,
) -> Image.Image:
    from pipelines.geometry.resample import interpolate  # it loads torch, which signing never does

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
    _mark_sides(picture, view)
    return picture


def _mark_sides(picture: Image.Image, view: str) -> None:
    """The left and right ones, which a caption never crops."""
    pen, (width, height) = ImageDraw.Draw(picture), picture.size
    for side, x in zip(VIEWS[view][3], (16, width - 16), strict=True):
        pen.text((x, height / 2), side, AMBER, font(22), "mm", stroke_width=2, stroke_fill="black")
