"""The gland's course from head to tail: geodesic distances inside it, in millimetres."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from skimage.graph import MCP_Geometric

from pipelines.geometry import components
from pipelines.geometry.volume import Array, Grid, Mask

SPACING_MM = 2.5


@dataclass(frozen=True)
class Course:
    """The gland on a coarse axial grid of its own, whatever the scan's grid was."""

    grid: Grid
    inside: Array
    alpha: Array  # distance from the head's far end, over the gland's length
    beta: Array  # fraction of the gland's volume that is nearer to that end
    path: Array  # points along the shortest way from that end to the tail's

    @staticmethod
    def of(gland: Mask) -> Course:
        low, high = gland.bounds
        grid = Grid.covering(low - SPACING_MM, high + SPACING_MM, (SPACING_MM,) * 3)
        inside = components.join(_cells(gland, grid), grid.spacing_mm)
        paths = MCP_Geometric(np.where(inside, 1.0, -1.0), sampling=grid.spacing_mm)

        def farthest_from(start: Array) -> tuple[Array, Array]:
            distances = np.where(inside, paths.find_costs([start.tolist()])[0], -1)
            return np.array(np.unravel_index(distances.argmax(), inside.shape)), distances

        cells = np.argwhere(inside)
        one_end, _ = farthest_from(cells[cells[:, 2].argmin()])
        other_end, _ = farthest_from(one_end)
        head_end = min(one_end, other_end, key=lambda end: end[2])  # the patient's right
        tail_end, distances = farthest_from(head_end)
        alpha = distances / max(distances.max(), SPACING_MM)
        beta = np.zeros(inside.shape)
        beta[inside] = _ranks(distances[inside]) / len(cells)
        # Carried outwards, so that values can be interpolated at the gland's surface.
        nearest = tuple(
            ndimage.distance_transform_edt(~inside, return_distances=False, return_indices=True)
        )
        path = _straightened(grid.points(np.array(paths.traceback(tail_end))))
        return Course(grid, inside, alpha[nearest], beta[nearest], path)

    @property
    def steps_mm(self) -> Array:
        return np.asarray(np.linalg.norm(np.diff(self.path, axis=0), axis=1))


def _ranks(values: Array) -> Array:
    """From 1, with equal values sharing the mean of theirs. `scipy.stats` is slow to import."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((counts.cumsum() - (counts - 1) / 2)[which])


def _cells(gland: Mask, grid: Grid) -> Array:
    """The cells of `grid` whose centres lie in the gland, and enough more to keep thin parts."""
    source = gland.grid.crop(gland.box)
    points = np.stack([grid.slice_points(index) for index in range(grid.shape[0])])
    where = np.moveaxis(source.indices(points), -1, 0)
    fraction = ndimage.map_coordinates(
        gland.voxels.astype(np.float32), where, order=1, mode="grid-constant"
    )
    return np.asarray(fraction >= min(0.4, fraction.max()))


def _straightened(path: Array) -> Array:
    """A path through voxels zigzags, which would add up to a tenth to its length."""
    padded = np.pad(path, ((8, 8), (0, 0)), mode="reflect", reflect_type="odd")
    return np.asarray(ndimage.gaussian_filter1d(padded, 2.0, axis=0)[8:-8])
