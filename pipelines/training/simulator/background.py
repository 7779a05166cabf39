"""A real scan that lesions can be inserted in, with what that needs worked out once."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from pipelines.geometry.volume import Array
from pipelines.training.cases import GLAND, Tissue
from pipelines.training.simulator.noise import Noise


@dataclass(frozen=True, eq=False)
class BackgroundScan:
    """Places are in millimetres from the first voxel, along the arrays' axes."""

    hu: Array
    tissue: Array
    spacing_mm: Array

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
