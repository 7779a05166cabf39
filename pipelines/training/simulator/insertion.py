"""Putting cysts and mimics into a copy of a real scan."""

import numpy as np
import torch
from numpy.random import Generator
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from pipelines.geometry.volume import Array
from pipelines.training.cases import GLAND, Tissue
from pipelines.training.patches import box_near
from pipelines.training.simulator import designs
from pipelines.training.simulator.background import BackgroundScan
from pipelines.training.simulator.designs import Design
from pipelines.training.simulator.displacement import REACH, displaced_voxels
from pipelines.training.simulator.render import render

CALCIUM_HU = (250, 900)
MIN_SOFT_HU = 55.0
BLUR_MM = 0.5
MAX_BLOCKED = 0.15  # of a lesion, by what it cannot grow into
_BLOCKS = (Tissue.VEIN, Tissue.ARTERY, Tissue.BILE_DUCT, Tissue.LESION, Tissue.CYST)


class Insertion:
    """`hu` and `tissue` begin as the background's. A method that finds no room changes nothing."""

    def __init__(self, background: BackgroundScan, rng: Generator) -> None:
        self.background, self._rng = background, rng
        self.hu, self.tissue = background.hu.astype(np.float32), background.tissue.copy()

    def cyst(self, design: Design | None = None) -> Array | None:
        """Returns the indices of its voxels."""
        design = design or designs.draw_cyst(self._rng)
        sites, rng = self.background.sites_mm, self._rng
        for _ in range(6):
            bulge = rng.normal(0, 0.09 * design.diameter_mm / design.elongation, 3)
            if (found := self.cyst_at(design, sites[rng.integers(len(sites))] + bulge)) is not None:
                return found
        return None

    def cyst_at(self, design: Design, centre_mm: Array) -> Array | None:
        return self._put(design, centre_mm, Tissue.CYST, self._rng.uniform(0.3, 0.9))

    def mimic(self) -> Array | None:
        """A cyst of the kidney or another neighbour, or a loop of bowel full of fluid."""
        rng, (places, distances_mm, hu) = self._rng, self.background.neighbours
        is_bowel = rng.random() < 0.4
        design = Design.draw(designs.BOWEL if is_bowel else designs.NEIGHBOURS_CYST, rng)
        radius = design.diameter_mm / 2 / design.elongation
        fits = (distances_mm > radius) & (distances_mm < radius + 12) & (is_bowel | (hu > 70))
        if not fits.any():
            return None
        where = rng.choice(np.flatnonzero(fits))
        return self._put(design, places[where], Tissue.OTHER, 0)

    def _put(
        self, design: Design, centre_mm: Array, kind: Tissue, displacement: float
    ) -> Array | None:
        rng, spacing = self._rng, self.background.spacing_mm
        radius_mm = design.diameter_mm / 2 / design.elongation
        reach_mm = max(0.62 * design.diameter_mm, REACH * radius_mm if displacement else 0) + 2
        box, offsets = box_near(centre_mm, reach_mm, self.hu.shape, spacing)
        if min(map(len, offsets)) < 3:
            return None
        hu, tissue = self.hu[box], self.tissue[box]
        z, y, x = offsets
        ball = z[:, None, None] ** 2 + y[:, None] ** 2 + x**2 < (radius_mm + spacing.max()) ** 2
        firm = np.isin(tissue[ball], _BLOCKS) | (hu[ball] < -180) | (hu[ball] > 330)  # gas, bone
        if firm.sum() >= 2 * MAX_BLOCKED * ball.sum():
            return None
        noise = self.background.noise.draw(hu.shape, rng)
        if displacement:
            moved, source = displaced_voxels(offsets, spacing, radius_mm, displacement)
            hu, tissue = _displaced(hu, tissue, noise, moved, source)
        blocked = np.isin(tissue, _BLOCKS if displacement else (*_BLOCKS, *GLAND))
        fractions = np.stack(render(design, offsets, spacing, rng))
        if fractions[0][blocked].sum() >= MAX_BLOCKED * fractions[0].sum():
            return None
        blur = (0, *(BLUR_MM / spacing))
        lesion, soft, calcium = ndimage.gaussian_filter(fractions * ~blocked, blur, truncate=2.5)
        soft_hu = design.fluid_hu + design.enhancement * (
            max(self.background.gland_hu, MIN_SOFT_HU) - design.fluid_hu
        )
        added = lesion * design.fluid_hu + soft * (soft_hu - design.fluid_hu)
        added += calcium * rng.uniform(*CALCIUM_HU)
        inside = (fractions[0] > 0.5) & ~blocked
        if not inside.any():
            return None
        # New noise makes up for what covering the scan takes away.
        mixed = hu * (1 - lesion) + added + np.flip(noise) * np.sqrt(np.abs(1 - (1 - lesion) ** 2))
        self.hu[box] = mixed.clip(*self.background.range_hu)
        self.tissue[box] = np.where(inside, kind, tissue)
        return np.asarray(np.argwhere(inside) + [axis.start for axis in box])


def _displaced(
    hu: Array, tissue: Array, noise: Array, moved: tuple[Tensor, ...], source: Tensor
) -> tuple[Array, Array]:
    grid = (2 * source / (torch.tensor(hu.shape) - 1) - 1).flip(-1)[None, None, None]
    sampled = functional.grid_sample(torch.tensor(hu)[None, None], grid, align_corners=True)
    # Interpolation averages noise away, and a smooth halo would give the lesion away.
    lost = (1 - (1 - 2 * source.frac() * (1 - source.frac())).prod(1)).clamp(min=0).sqrt().numpy()
    voxels = tuple(axis.numpy() for axis in moved)
    new_hu, new_tissue = hu.copy(), tissue.copy()
    new_hu[voxels] = sampled.flatten().numpy() + 0.75 * noise[voxels] * lost
    new_tissue[voxels] = tissue[tuple(source.round().long().numpy().T)]
    return new_hu, new_tissue
