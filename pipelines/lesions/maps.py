"""Probabilities around the gland, and the parts of them that belong to it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from pipelines.geometry.components import split
from pipelines.geometry.resample import interpolate, resample
from pipelines.geometry.volume import Array, Grid, Mask, Volume

GLAND_REACH_MM = 5.0


@dataclass(frozen=True)
class Maps:
    probabilities: dict[str, Array]  # by structure, of those that a model knows
    grid: Grid
    gland: Mask  # on the scan's grid
    volume: Volume

    def __getitem__(self, structure: str) -> Array:
        known = self.probabilities.get(structure)
        return np.zeros(self.grid.shape, np.float32) if known is None else known

    @cached_property
    def lesion(self) -> Array:
        return np.asarray(np.minimum(self["tumour"] + self["cyst"], 1))

    @cached_property
    def in_gland(self) -> Array:
        source = self.gland.grid.crop(self.gland.box)
        box = self.grid.box_around(*self.gland.bounds)
        inside = np.zeros(self.grid.shape, bool)
        inside[box] = interpolate(self.gland.voxels[None], source, self.grid.crop(box))[0] > 0.5
        return inside

    @cached_property
    def _hu(self) -> Array:
        return resample(self.volume, self.grid, (-200, 400))

    def darker_hu(self, voxels: Array) -> float:
        """By how much their median lies below that of the rest of the gland."""
        rest = self.in_gland & ~voxels
        return float(np.median(self._hu[rest]) - np.median(self._hu[voxels])) if rest.any() else 0.0

    @cached_property
    def _near_gland(self) -> Array:
        distance_mm = ndimage.distance_transform_edt(~self.in_gland, self.grid.spacing_mm)
        return np.asarray(distance_mm <= GLAND_REACH_MM)

    def components(self, voxels: Array, min_ml: float) -> list[Array]:
        """The connected components that reach the gland."""
        return split(voxels, self.grid, min_ml, self._near_gland) if voxels.any() else []

    def may_cut(self, mask: Mask) -> bool:
        """Whether a mask reaches the edge of the scan, or of what the networks were shown."""
        return any(
            (indices.min(axis=0) < 0.6).any() or (indices.max(axis=0) + 1.6 > grid.shape).any()
            for grid in (self.grid, mask.grid)
            for indices in [grid.indices(mask.points)]
        )


def mask_on(scan: Grid, probability: Array, grid: Grid, level: float) -> Mask:
    """Where a probability on `grid`, which exceeds `level` somewhere, does so in the scan."""
    bounds = Mask.of(probability > level, grid).bounds
    box = scan.box_around(*bounds, margin_mm=max(grid.spacing_mm))
    return Mask(scan, box, interpolate(probability[None], grid, scan.crop(box))[0] > level)
