"""A cyst's long axis at the edge of its fluid.

The networks' outline can be off by a year's growth, and differently in each scan. The
image's own edge is steadier, except where gland and fat average to the value of fluid. So an
ellipsoid is fitted to the stretches of the edge that are plain to see.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.optimize import least_squares

from pipelines.diameters import slice_axes
from pipelines.volume import Array, Grid, Mask, Volume

SMOOTH_MM = 0.8
RAYS, STEEPEST = 600, 0.9  # the sine of their angle to the slices, which blur the poles
STEP_MM = 0.25
SEARCHES_MM = (5.0, 3.0, 2.5)  # to either side of the outline, then of each fit in turn
BEYOND_MM = 2.0  # past the first sign of an edge, the tissue outside has its own value
LEAST_CONTRAST_HU, FULL_CONTRAST_HU = 22.0, 100.0
SCATTER_MM = 0.5
FAT_WEIGHT = 0.5  # a film of gland between cyst and fat looks like more fluid
OUTSIDE_WEIGHT = 0.6  # an edge that is missed is found too far out, seldom too far in
ON_THE_EDGE_MM = 1.0
LEAST_SHARE, SHARP_SHARE = 0.5, 0.7  # of the rays, whose edge lies on the ellipsoid
FROM_OUTLINE_MM = 4.5  # a long axis further from the outline's is that of one chamber, or a leak


class Fluid(NamedTuple):
    long_axis_mm: float  # in the plane of the slices
    is_sharp: bool


def measure_fluid(volume: Volume, mask: Mask) -> Fluid | None:
    """None if the edge is faint, or is not that of one oval cyst."""
    box = mask.grid.box_around(mask.bounds[0] - 14, mask.bounds[1] + 14)
    grid, inside = mask.grid.crop(box), mask.within(box)
    hu = ndimage.gaussian_filter(volume.read(box), SMOOTH_MM / np.array(grid.spacing_mm))
    depth_mm = ndimage.distance_transform_edt(inside, grid.spacing_mm)
    above_fluid_hu = hu - np.median(hu[depth_mm > 0.4 * depth_mm.max()])

    axes = _axes(grid)
    points = grid.points(np.argwhere(inside))
    centre = points.mean(axis=0)
    # An ellipsoid is its centre, and a matrix that makes it the unit ball.
    spread = np.cov(((points - centre) @ axes.T).T) + np.eye(3) / 4
    shape = np.r_[np.zeros(3), np.linalg.cholesky(np.linalg.inv(5 * spread))[np.tril_indices(3)]]
    rays = _rays()
    for search_mm in SEARCHES_MM:
        radii_mm = 1 / np.linalg.norm(rays @ _matrix(shape), axis=1)
        steps_mm = np.arange(-search_mm, search_mm + BEYOND_MM, STEP_MM)
        along_mm = np.maximum(radii_mm[:, None] + steps_mm, 0)
        where = grid.indices(centre + (shape[:3] + rays[:, None] * along_mm[..., None]) @ axes)
        profiles = ndimage.map_coordinates(
            above_fluid_hu, np.moveaxis(where, -1, 0), order=1, mode="nearest"
        )
        edges_mm, contrasts_hu = np.array([_edge(each, steps_mm) for each in profiles]).T
        seen = contrasts_hu != 0
        if seen.mean() < LEAST_SHARE / 2:
            return None
        edge = shape[:3] + rays[seen] * (radii_mm + edges_mm)[seen, None]
        weights = np.minimum(np.abs(contrasts_hu) / FULL_CONTRAST_HU, 1)
        shape = _fitted(shape, edge, (weights * np.where(contrasts_hu < 0, FAT_WEIGHT, 1))[seen])
    share = np.sum(np.abs(_off_mm(shape, edge)) < ON_THE_EDGE_MM) / RAYS
    long_mm = float(2 / np.linalg.svd(_matrix(shape)[1:], compute_uv=False).min())
    if share < LEAST_SHARE or abs(long_mm - slice_axes(mask).long.length_mm) > FROM_OUTLINE_MM:
        return None
    return Fluid(long_mm, bool(share >= SHARP_SHARE))


def _axes(grid: Grid) -> Array:
    """Unit vectors: across the slices, then two within them."""
    along = grid.row_step / np.linalg.norm(grid.row_step)
    return np.stack([grid.normal, along, np.cross(grid.normal, along)])


def _rays() -> Array:
    """Evenly spread, along a spiral."""
    rise = np.linspace(-STEEPEST, STEEPEST, RAYS)
    turn, reach = np.arange(RAYS) * np.pi * (3 - np.sqrt(5)), np.sqrt(1 - rise**2)
    return np.stack([rise, reach * np.cos(turn), reach * np.sin(turn)], axis=1)


def _matrix(shape: Array) -> Array:
    matrix = np.zeros((3, 3))
    matrix[np.tril_indices(3)] = shape[3:]
    return matrix


def _off_mm(shape: Array, points: Array) -> Array:
    """How far outside the ellipsoid, as seen from its centre."""
    away = points - shape[:3]
    in_radii = np.linalg.norm(away @ _matrix(shape), axis=1) + 1e-9
    return np.asarray(np.linalg.norm(away, axis=1) * (1 - 1 / in_radii))


def _fitted(start: Array, edge: Array, weights: Array) -> Array:
    def misfit(shape: Array) -> Array:
        off_mm = _off_mm(shape, edge)
        return np.asarray(
            weights
            * np.where(off_mm > 0, OUTSIDE_WEIGHT, -1)
            * np.sqrt(np.log1p((off_mm / SCATTER_MM) ** 2))
        )

    return np.asarray(least_squares(misfit, start, x_scale="jac", max_nfev=60).x)


def _edge(above_fluid_hu: Array, steps_mm: Array) -> tuple[float, float]:
    """Where a profile is halfway to the tissue outside, and by how much that differs; else 0."""
    first = int((np.abs(above_fluid_hu) > LEAST_CONTRAST_HU).argmax())
    # Gland lies above the fluid, and fat below it.
    side = np.sign(above_fluid_hu[first])
    rise = side * above_fluid_hu[: first + int(BEYOND_MM / STEP_MM)]
    below = np.flatnonzero(rise[: rise.argmax()] < rise.max() / 2)
    if not first or not len(below):
        return 0.0, 0.0
    across = slice(below[-1], below[-1] + 2)
    return float(np.interp(rise.max() / 2, rise[across], steps_mm[across])), side * rise.max()
