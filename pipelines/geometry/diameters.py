"""Diameters and depths of masks, in millimetres, from their surfaces, not their voxels' centres."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial import ConvexHull
from scipy.spatial.distance import cdist
from skimage.measure import find_contours

from pipelines.geometry.resample import interpolate
from pipelines.geometry.volume import Array, Grid, Line, Mask

FINE_MM = 0.6


class Axes(NamedTuple):
    long: Line
    short: Line


def _farthest_apart(points: Array) -> tuple[Array, Array]:
    corners = points[ConvexHull(points, qhull_options="QJ").vertices]
    distances = cdist(corners, corners)
    one, other = np.unravel_index(distances.argmax(), distances.shape)
    return corners[one], corners[other]


def slice_axes(mask: Mask) -> Axes:
    """As a reader draws them: the longest line in any slice, and the longest across it there."""
    scale = np.array(mask.grid.spacing_mm[1:])
    corner = np.array([mask.box[1].start, mask.box[2].start]) - 1
    sections = []
    for index, section in enumerate(mask.voxels, mask.box[0].start):
        if section.any():
            contours = [(c + corner) * scale for c in find_contours(np.pad(section, 1), 0.5)]
            start, end = _farthest_apart(np.concatenate(contours))
            sections.append((float(np.linalg.norm(end - start)), index, contours, start, end))
    # Of slices that are about as long, the middle one: the others only graze the lesion's ends.
    longest = max(section[0] for section in sections)
    equal = [section for section in sections if section[0] > longest - 0.01]
    length, index, contours, start, end = equal[len(equal) // 2]

    along = (end - start) / length
    frame = np.stack([along, (-along[1], along[0])])
    edges = np.concatenate([np.stack([c[:-1], c[1:]], axis=1) for c in contours])
    (u0, v0), (u1, v1) = np.moveaxis((edges - start) @ frame.T, 0, -1)
    levels = np.linspace(0, length, 203)[1:-1, None]
    crossed = (u0 <= levels) != (u1 <= levels)
    at = v0 + (levels - u0) * (v1 - v0) / np.where(u1 == u0, 1, u1 - u0)
    low = np.where(crossed, at, np.inf).min(axis=1)
    high = np.where(crossed, at, -np.inf).max(axis=1)
    widest = (high - low).argmax()
    across = start + np.array([(levels[widest, 0], v[widest]) for v in (low, high)]) @ frame
    return Axes(
        Line(mask.grid, index, np.stack([start, end]) / scale),
        Line(mask.grid, index, across / scale),
    )


def greatest_diameter_mm(mask: Mask) -> float:
    """In any direction: between the middles of the voxels' outer faces."""
    grid = mask.grid
    outer = mask.voxels & ~ndimage.binary_erosion(mask.voxels)
    centres = grid.points(np.argwhere(outer) + [axis.start for axis in mask.box])
    steps = np.stack([grid.normal * grid.spacing_mm[0], grid.row_step, grid.column_step]) / 2
    start, end = _farthest_apart(
        (centres[:, None] + np.concatenate([steps, -steps])).reshape(-1, 3)
    )
    return float(np.linalg.norm(end - start))


def signed_distance_mm(inside: Array, spacing_mm: Array) -> Array:
    """From a mask's surface, which lies half a voxel beyond its voxels. Negative within it."""
    half_mm = spacing_mm.min() / 2
    outwards, inwards = (ndimage.distance_transform_edt(v, spacing_mm) for v in (~inside, inside))
    return np.asarray(np.where(inside, half_mm - inwards, outwards - half_mm))


def inscribed_mm(fraction: Array, grid: Grid) -> float:
    """The largest circle that fits, in any slice, where `fraction` is over a half. 0 if nowhere."""
    pixel_mm, widest = np.array(grid.spacing_mm[1:]), 0.0
    for section in fraction:
        for box in ndimage.find_objects(np.pad(section > 0.5, 1).astype(np.uint8)):
            around = tuple(slice(axis.start - 1, axis.stop + 1) for axis in box)
            values = np.pad(section.astype(np.float32), 1)[around]
            # Finer pixels for a small shape, where half a pixel decides its class.
            zoom = np.ceil(np.minimum(pixel_mm / 0.2, 100 / np.array(values.shape)))
            fine = ndimage.zoom(values, zoom, order=1, mode="nearest", grid_mode=True)
            widest = max(widest, ndimage.distance_transform_edt(fine > 0.5, pixel_mm / zoom).max())
    return 2 * float(widest)


def calibre_mm(fraction: Array, grid: Grid) -> float | None:
    """Of a tube, across its own course at its widest: the largest ball that fits into it.

    `fraction` is a mask or a probability. None if it is nowhere over a half.
    """
    mask = Mask.of(fraction > 0.5, grid)
    if not mask.voxels.any():
        return None
    margin = max(grid.spacing_mm)
    fine = Grid.covering(*grid.widened(mask.bounds, (margin, margin)), (FINE_MM,) * 3)
    # Coarse voxels and interpolation both blur, which would narrow a thin tube by a millimetre.
    sharp = fraction[mask.box].astype(np.float32)
    for axis in range(3):
        sharp = ndimage.correlate1d(sharp, (-1 / 8, 5 / 4, -1 / 8), axis, mode="nearest")
    inside = interpolate(sharp[None], grid.crop(mask.box), fine)[0] > 0.5
    widest = 0.0
    numbered, _ = ndimage.label(inside)
    for box in ndimage.find_objects(numbered):
        widest = max(widest, ndimage.distance_transform_edt(np.pad(inside[box], 1)).max())
    return 2 * widest * FINE_MM or None
