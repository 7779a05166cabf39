"""Simulated cysts in the pancreas of a T2 image, and the other fluid that could pass for them."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from pipelines.geometry.volume import Array
from pipelines.training.adpkd.fluid import Filling, VoxelGeometry
from pipelines.training.augmentation import log_uniform
from pipelines.training.cases import Tissue

DIAMETER_MM = (2.0, 40.0)
# The paper's cysts: median 4.2 mm, quartiles 3.4 and 5.2.
MEDIAN_MM, LOG_SPREAD = 4.2, 0.315
LARGE_FROM_MM = 8.0
CYSTIC_ORGANS = (Tissue.LIVER, Tissue.KIDNEY_RIGHT, Tissue.KIDNEY_LEFT)


def draw_diameter_mm(rng: Generator, large_fraction: float = 0.04) -> float:
    if rng.random() < large_fraction:
        return log_uniform(LARGE_FROM_MM, DIAMETER_MM[1], rng)
    return float(np.clip(rng.lognormal(np.log(MEDIAN_MM), LOG_SPREAD), *DIAMETER_MM))


@dataclass
class CystInserter:
    """Changes `image` and `tissue` in place. The gland is `Tissue.PARENCHYMA`."""

    image: Array
    tissue: Array
    geometry: VoxelGeometry
    fluid: float  # the value of a voxel that is full of it
    rng: Generator
    diameters_mm: list[float] = field(default_factory=list)
    mimics: list[Filling] = field(default_factory=list)  # the round ones
    contrasts: list[float] = field(default_factory=list)  # what each cyst adds, at its brightest

    @cached_property
    def cysts(self) -> Array:
        """Numbered from 1: where each fills at least half as much as in its fullest voxel."""
        return np.zeros(self.image.shape, np.uint8)

    @cached_property
    def gland(self) -> Array:
        return np.asarray(self.tissue == Tissue.PARENCHYMA)

    @cached_property
    def _gland_mm(self) -> Array:
        return np.asarray(np.argwhere(self.gland) * self.geometry.spacing_mm)

    @cached_property
    def _sites(self) -> Array:
        """Not on the rim, where a drawn segmentation is least sure, nor in a duct or vessel."""
        inner = ndimage.minimum_filter(self.gland, (1, 3, 3))
        sites = np.argwhere(inner)
        values = self.image[inner]
        return sites[values < 1.4 * np.median(values)] if len(sites) else sites

    def pancreatic_cyst(self, diameter_mm: float) -> None:
        """Inserts none if there is no free place."""
        for site in self.rng.choice(self._sites, 5) if len(self._sites) else ():
            box, fraction = filling = self._cyst(site, diameter_mm)
            if fraction.max() > 0 and not self.cysts[box].any():
                mask, before = fraction >= fraction.max() / 2, self.image[box].copy()
                self._fill(filling, self.rng.uniform(0.85, 1.05))
                self.diameters_mm.append(diameter_mm)
                self.contrasts.append(float((self.image[box] - before).max()))
                self.cysts[box][mask] = len(self.diameters_mm)
                self.tissue[box][mask] = Tissue.CYST
                return

    def organ_cysts(self, count: int) -> None:
        """In the liver and kidneys. They bulge from them, up to the pancreas but not into it."""
        organs = [
            (kind, sites)
            for kind in CYSTIC_ORGANS
            if len(sites := np.argwhere(self.tissue[:, ::2, ::2] == kind) * (1, 2, 2))
        ]
        for _ in range(count if organs else 0):
            kind, sites = organs[self.rng.integers(len(organs))]
            diameter_mm = np.clip(self.rng.lognormal(np.log(10), 0.7), 3, 50)
            box, fraction = self._cyst(self.rng.choice(sites), diameter_mm)
            fraction = fraction * ~self.gland[box]
            self.mimics.append(Filling(box, fraction))
            self._fill(self.mimics[-1], self.rng.uniform(0.8, 1.05))
            self.tissue[box][(fraction > 0.5) & (self.tissue[box] == Tissue.OTHER)] = kind

    def duct(self) -> None:
        """Winding along the middle of the gland."""
        points = self._gland_mm
        if len(points) < 50:
            return
        centred = points - points.mean(axis=0)
        along_mm = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1]
        stretch = ((along_mm - along_mm.min()) // 9).astype(int)
        course = np.array([points[stretch == n].mean(axis=0) for n in np.unique(stretch)])
        if len(course) > 2:
            course += self.rng.normal(0, 1.2, course.shape)
            self._fill(self.geometry.tube(course, log_uniform(0.6, 1.7, self.rng)))

    def bile_duct(self, through_mm: Array | None = None, slope: float = 0.15) -> None:
        """A tube across the slices, through a place in the gland."""
        if through_mm is None and not len(self._gland_mm):
            return
        start = self.rng.choice(self._gland_mm) if through_mm is None else through_mm
        across_mm = np.arange(-self.rng.integers(1, 4), self.rng.integers(3, 6)) * 9.0
        course = start + across_mm[:, None] * (1, *self.rng.normal(0, slope, 2))
        course += self.rng.normal(0, 0.6, course.shape)
        self._fill(self.geometry.tube(course, log_uniform(1.0, 4.0, self.rng)))

    def streak(self) -> None:
        """A short stretch of a small vessel or a side branch, in the gland."""
        if len(self._gland_mm):
            heading = self.rng.normal(size=3)
            steps = heading / np.linalg.norm(heading) * 7 + self.rng.normal(0, 2, (4, 3))
            course = self.rng.choice(self._gland_mm) + steps.cumsum(axis=0) - steps[:2].sum(axis=0)
            tube = self.geometry.tube(course, log_uniform(0.8, 2.0, self.rng))
            self._fill(tube, self.rng.uniform(0.55, 1))

    def bowel_fluid(self, count: int) -> None:
        """Pockets and loops beside the gland."""
        for _ in range(count if len(self._gland_mm) else 0):
            radius_mm = log_uniform(2.0, 11.0, self.rng)
            away = self.rng.normal(size=3)
            centre_mm = self.rng.choice(self._gland_mm)
            centre_mm = centre_mm + away / np.linalg.norm(away) * self.rng.uniform(12, 35)
            if np.linalg.norm(self._gland_mm - centre_mm, axis=1).min() < radius_mm + 5:
                continue
            radii_mm = radius_mm * np.array([1, 1, log_uniform(1, 3, self.rng)])
            box, fraction = self.geometry.ellipsoid(centre_mm, radii_mm, self.rng.uniform(0, np.pi))
            free = self.tissue[box] == Tissue.OTHER
            self.mimics.append(Filling(box, fraction * free))
            self._fill(self.mimics[-1], self.rng.uniform(0.7, 1.0))

    def _cyst(self, site: Array, diameter_mm: float) -> Filling:
        centre_mm = (site + self.rng.uniform(-0.5, 0.5, 3)) * self.geometry.spacing_mm
        stretch = self.rng.normal(0, 0.13, 3)
        radii_mm = diameter_mm / 2 * np.exp(stretch - stretch.mean())
        return self.geometry.ellipsoid(centre_mm, radii_mm, self.rng.uniform(0, np.pi))

    def _fill(self, filling: Filling, brightness: float = 1.0) -> None:
        image = self.image[filling.box]
        image += filling.fraction * (self.fluid * brightness - image).clip(0)
