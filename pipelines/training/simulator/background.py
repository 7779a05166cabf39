"""A real scan that lesions can be inserted in, with what that needs worked out once."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from pipelines.geometry import components
from pipelines.geometry.volume import Array, Grid, Mask
from pipelines.gland.course import Course
from pipelines.training.cases import GLAND, Tissue
from pipelines.training.simulator.designs import MAX_DUCT_MM
from pipelines.training.simulator.noise import Noise


class DuctBed(NamedTuple):
    """The voxels that a dilated duct can reach."""

    voxels: tuple[Array, ...]
    along: Array  # from 0 at the head's end to 1
    distances_mm: Array  # from the duct's middle, at three depths within each voxel


@dataclass(frozen=True, eq=False)
class BackgroundScan:
    """Places are in millimetres from the first voxel, along the arrays' axes."""

    hu: Array
    tissue: Array
    spacing_mm: Array

    @cached_property
    def grid(self) -> Grid:
        return Grid.regular(self.hu.shape, np.zeros(3), np.diag(self.spacing_mm[::-1])[::-1])

    @cached_property
    def noise(self) -> Noise:
        return Noise.of(self.hu, self.spacing_mm)

    @cached_property
    def range_hu(self) -> tuple[float, float]:
        return float(self.hu.min()), float(self.hu.max())

    @cached_property
    def gland_hu(self) -> float:
        """Of its better enhancing part, since fat between the lobules lowers the median."""
        return float(np.percentile(self.hu[self.tissue == Tissue.PARENCHYMA], 65))

    @cached_property
    def sites_mm(self) -> Array:
        """In the parenchyma, below its surface where it is thick enough."""
        gland = self.tissue == Tissue.PARENCHYMA
        inner = ndimage.binary_erosion(gland)
        return np.asarray(np.argwhere(inner if inner.sum() > 100 else gland) * self.spacing_mm)

    @cached_property
    def neighbours(self) -> tuple[Array, Array, Array]:
        """Places in other soft tissue near the gland, their distances from it, and their HU."""
        distance_mm = ndimage.distance_transform_edt(
            ~np.isin(self.tissue[:, ::2, ::2], GLAND), self.spacing_mm * (1, 2, 2)
        )
        hu = ndimage.uniform_filter(self.hu, 3)[:, ::2, ::2]
        chosen = (self.tissue[:, ::2, ::2] == Tissue.OTHER) & (hu > 20) & (hu < 250)
        chosen &= (distance_mm > 4) & (distance_mm < 35)
        return np.argwhere(chosen) * self.spacing_mm * (1, 2, 2), distance_mm[chosen], hu[chosen]

    @cached_property
    def centreline_mm(self) -> Array:
        """From head to tail along the gland's middle, drawn to the duct where that is segmented."""
        grid, gland = self.grid, np.isin(self.tissue, GLAND)
        path = Course.of(Mask.of(components.join(gland, grid.spacing_mm), grid)).path[:, ::-1]
        length_mm = np.r_[0, np.linalg.norm(np.diff(path, axis=0), axis=1).cumsum()]
        steps = np.arange(0, length_mm[-1], 0.5)
        line = np.stack([np.interp(steps, length_mm, axis) for axis in path.T], axis=1)
        for voxels in (gland, self.tissue == Tissue.DUCT):
            line = _drawn_to(line, np.argwhere(voxels) * self.spacing_mm)
        return line

    @cached_property
    def duct_bed(self) -> DuctBed:
        line, gland = self.centreline_mm, np.isin(self.tissue, GLAND)
        tree, voxels = KDTree(line), np.argwhere(ndimage.binary_dilation(gland))
        away, nearest = tree.query(voxels * self.spacing_mm)
        kept = away < MAX_DUCT_MM / 2 + self.spacing_mm.max()
        depth = np.eye(3)[self.spacing_mm.argmax()] / 3
        distances = [
            tree.query((voxels[kept] + n * depth) * self.spacing_mm)[0] for n in (-1, 0, 1)
        ]
        return DuctBed(tuple(voxels[kept].T), nearest[kept] / len(line), np.array(distances))


def _drawn_to(line: Array, points: Array) -> Array:
    """Each stretch of the line moves to the middle of the points nearest to it, if it has any."""
    nearest, pulls = KDTree(line).query(points)[1], np.zeros((len(line), 4))
    np.add.at(pulls, nearest, np.c_[points - line[nearest], np.ones(len(points))])
    pulls = ndimage.gaussian_filter1d(pulls, 8, axis=0)
    return np.asarray(line + pulls[:, :3] / (pulls[:, 3:] + 0.05))
