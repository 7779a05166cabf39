"""A crop of one phase, read once, that can be sampled at any point."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from pipelines.geometry.resample import nearest
from pipelines.geometry.volume import Array, Box, Grid, Mask, Volume, box_of, padded

SMOOTHING_MM = 1.0
MAX_VOXELS = 4e6  # beyond it, as in a very large cyst on thin slices, voxels are skipped


@dataclass(frozen=True, eq=False)
class Patch:
    hu: Array
    grid: Grid

    @staticmethod
    def around(points: Array, margin_mm: float, volume: Volume) -> Patch:
        box = volume.grid.box_around(points.min(axis=0), points.max(axis=0), 1, margin_mm)
        grid = volume.grid.crop(box)
        spacing, every = np.array(grid.spacing_mm), np.ones(3, int)
        while np.prod(grid.shape / every) > MAX_VOXELS:
            every[(spacing * every).argmin()] += 1
        slices, rows, columns = (
            slice(axis.start, axis.stop, int(n)) for axis, n in zip(box, every, strict=True)
        )
        hu = volume.read((slices, rows, columns))
        steps = grid.row_step * every[1], grid.column_step * every[2]
        return Patch(hu, Grid(grid.origins[:: every[0]], *steps, *hu.shape[1:]))

    @property
    def spacing_mm(self) -> Array:
        return np.array(self.grid.spacing_mm)

    def blurred(self, values: Array, sigma_mm: float) -> Array:
        return np.asarray(ndimage.gaussian_filter(values, sigma_mm / self.spacing_mm, truncate=3))

    @cached_property
    def smooth(self) -> Array:
        return self.blurred(self.hu, SMOOTHING_MM)

    def at(self, points: Array, smooth: bool = False) -> Array:
        values, where = self.smooth if smooth else self.hu, self.grid.indices(points).T
        return np.asarray(ndimage.map_coordinates(values, where, order=1, mode="nearest"))

    def points(self, voxels: Array, max_points: int = 10**9) -> Array:
        indices = np.argwhere(voxels)
        return self.grid.points(indices[:: len(indices) // max_points + 1])

    def voxels_of(self, mask: Mask) -> Array:
        """Those whose centres lie in a mask of any grid."""
        box = self.grid.box_around(*mask.bounds, margin_mm=max(mask.grid.spacing_mm))
        inside = np.zeros(self.grid.shape, bool)
        inside[box] = nearest(mask.voxels, mask.grid.crop(mask.box), self.grid.crop(box), pad=1)
        return inside

    def voxels_near(self, points: Array) -> Array:
        """The nearest voxel to each point that lies in the patch."""
        cells, marked = self.grid.indices(points).round().astype(int), np.zeros(self.hu.shape, bool)
        marked[tuple(cells[((cells >= 0) & (cells < marked.shape)).all(axis=1)].T)] = True
        return marked

    def within(self, voxels: Array, reach_mm: float) -> Array:
        """All that is this near to them, and a voxel more, which partial volume reaches."""
        near, scale = voxels.copy(), self.spacing_mm / (reach_mm + self.spacing_mm)
        if voxels.any():
            box = self.widened(box_of(voxels), reach_mm)
            near[box] = ndimage.distance_transform_edt(~voxels[box], scale) <= 1
        return near

    def widened(self, box: Box, margin_mm: float) -> Box:
        return padded(box, np.ceil(margin_mm / self.spacing_mm) + 1, self.grid.shape)

    def noise_in(self, organ: Array, values: Array) -> float:
        """Away from the organ's edge, if enough of it is left. 0 if it is too small to tell."""
        inner = ndimage.binary_erosion(
            organ, np.ones((1, 3, 3)), round(3 / self.spacing_mm[2]) or 1
        )
        estimates = (noise_hu(values, where, self.spacing_mm[2]) for where in (inner, organ))
        return next(filter(None, estimates), 0.0)

    def ml(self, voxels: Array) -> float:
        return float(voxels.sum(axis=(1, 2)) @ self.grid.voxel_ml)


def noise_hu(values: Array, where: Array, pixel_mm: float) -> float | None:
    """From pixels 4 mm apart, whose noise is uncorrelated. The few across an edge do not count."""
    lag = max(round(4 / pixel_mm), 1)
    differences = np.concatenate(
        [
            (v[..., lag:] - v[..., :-lag])[w[..., lag:] & w[..., :-lag]]
            for v, w in ((values, where), (values.swapaxes(1, 2), where.swapaxes(1, 2)))
        ]
    )
    if len(differences) * pixel_mm**2 < 150:
        return None
    return float(np.median(np.abs(differences)) / 0.6745 / np.sqrt(2))
