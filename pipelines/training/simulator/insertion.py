"""Putting cysts, a dilated duct and mimics into a copy of a real scan."""

from __future__ import annotations

import numpy as np
import torch
from numpy.random import Generator
from scipy import ndimage
from torch.nn import functional

from pipelines.geometry.volume import Array
from pipelines.training.cases import GLAND, Tissue
from pipelines.training.simulator import designs
from pipelines.training.simulator.background import BackgroundScan
from pipelines.training.simulator.designs import Design
from pipelines.training.simulator.render import render

CALCIUM_HU = (250, 900)
MIN_SOFT_HU = 55.0
BLUR_MM = 0.5
DISPLACEMENT_REACH = 1.7  # in radii: tissue makes room for a lesion up to here
MAX_BLOCKED = 0.15  # of a lesion, by what it cannot grow into
_BLOCKS = (Tissue.VEIN, Tissue.ARTERY, Tissue.BILE_DUCT, Tissue.LESION, Tissue.CYST)


def _is_any(tissue: Array, kinds: tuple[Tissue, ...]) -> Array:
    return np.asarray(np.isin(np.arange(len(Tissue)), kinds)[tissue])


class Insertion:
    """`hu` and `tissue` begin as the background's. A method that finds no room changes nothing."""

    def __init__(self, background: BackgroundScan, rng: Generator) -> None:
        self.background, self._rng = background, rng
        self.hu, self.tissue = background.hu.astype(np.float32), background.tissue.copy()

    def cyst(self, design: Design | None = None) -> Array | None:
        """Returns the indices of its voxels."""
        return self._in_gland(design or designs.draw_cyst(self._rng), Tissue.CYST)

    def cyst_at(self, design: Design, centre_mm: Array) -> Array | None:
        return self._put(design, centre_mm, Tissue.CYST, self._rng.uniform(0.3, 0.9))

    def _in_gland(self, design: Design, kind: Tissue) -> Array | None:
        sites, rng = self.background.sites_mm, self._rng
        for _ in range(6):
            bulge = rng.normal(0, 0.09 * design.diameter_mm / design.elongation, 3)
            centre = sites[rng.integers(len(sites))] + bulge
            found = self._put(design, centre, kind, rng.uniform(0.3, 0.9))
            if found is not None:
                return found
        return None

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

    def dilate_duct(self, calibre_mm: float | None = None, start: float | None = None) -> None:
        rng, (voxels, along, distances_mm) = self._rng, self.background.duct_bed
        radius_mm = designs.duct_radius_mm(along, rng, calibre_mm, start)
        edge_mm = 1.5 * self.background.spacing_mm.min()
        fraction = np.clip(0.5 + (radius_mm - distances_mm) / edge_mm, 0, 1).mean(axis=0)
        fraction *= np.minimum(radius_mm, 1) * ~_is_any(self.tissue[voxels], _BLOCKS)
        corner = np.min(voxels, axis=1)
        local = tuple(axis - low for axis, low in zip(voxels, corner, strict=True))
        noise = self.background.noise.draw(tuple(np.max(local, axis=1) + 1), rng)[local]
        self.hu[voxels] = self._mixed(
            self.hu[voxels], fraction, fraction * rng.uniform(2, 24), noise
        )
        self.tissue[voxels] = np.where(fraction > 0.5, Tissue.DUCT, self.tissue[voxels])

    def _mixed(self, hu: Array, fraction: Array, added_hu: Array, noise: Array) -> Array:
        """New noise makes up for what covering the scan takes away."""
        mixed = hu * (1 - fraction) + added_hu + noise * np.sqrt(np.abs(1 - (1 - fraction) ** 2))
        return np.asarray(mixed.clip(*self.background.range_hu))

    def _put(
        self, design: Design, centre_mm: Array, kind: Tissue, displacement: float
    ) -> Array | None:
        rng, spacing = self._rng, self.background.spacing_mm
        radius_mm = design.diameter_mm / 2 / design.elongation
        reach_mm = (
            max(0.62 * design.diameter_mm, DISPLACEMENT_REACH * radius_mm * bool(displacement)) + 2
        )
        start = np.maximum(np.floor((centre_mm - reach_mm) / spacing), 0).astype(int)
        stop = np.minimum(np.ceil((centre_mm + reach_mm) / spacing) + 1, self.hu.shape).astype(int)
        if (stop - start < 3).any():
            return None
        box = tuple(map(slice, start, stop))
        offsets = [
            np.arange(a.start, a.stop) * mm - c
            for a, mm, c in zip(box, spacing, centre_mm, strict=True)
        ]
        hu, tissue = self.hu[box], self.tissue[box]
        z, y, x = offsets
        ball = z[:, None, None] ** 2 + y[:, None] ** 2 + x**2 < (radius_mm + spacing.max()) ** 2
        firm = _is_any(tissue[ball], _BLOCKS) | (hu[ball] < -180) | (hu[ball] > 330)  # gas, bone
        if firm.sum() >= 2 * MAX_BLOCKED * ball.sum():
            return None
        noise = self.background.noise.draw(hu.shape, rng)
        if displacement:
            hu, tissue = _displaced(hu, tissue, noise, offsets, spacing, radius_mm, displacement)
        blocked = _is_any(tissue, _BLOCKS if displacement else (*_BLOCKS, *GLAND))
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
        self.hu[box] = self._mixed(hu, lesion, added, np.flip(noise))
        self.tissue[box] = np.where(inside, kind, tissue)
        return np.asarray(np.argwhere(inside) + start)


def _displaced(
    hu: Array,
    tissue: Array,
    noise: Array,
    offsets_mm: list[Array],
    spacing_mm: Array,
    radius_mm: float,
    displacement: float,
) -> tuple[Array, Array]:
    """Tissue moves aside by `displacement` radii, which drapes the gland around the lesion."""
    z, y, x = (torch.tensor(axis, dtype=torch.float32) for axis in offsets_mm)
    away = (z[:, None, None] ** 2 + y[:, None] ** 2 + x**2).sqrt() / radius_mm
    moved = (away < DISPLACEMENT_REACH).nonzero()
    away = away[tuple(moved.T)].clamp(min=1e-3)
    fading = ((DISPLACEMENT_REACH - away) / (DISPLACEMENT_REACH - 1)).clamp(max=1)
    scale = (away**3 - displacement**3 * fading).clamp(min=0) ** (1 / 3) / away
    centre = -torch.tensor([axis[0] for axis in offsets_mm] / spacing_mm, dtype=torch.float32)
    last = torch.tensor(hu.shape) - 1
    source = torch.minimum((centre + (moved - centre) * scale[:, None]).clamp(min=0), last)
    sampled = functional.grid_sample(
        torch.tensor(hu)[None, None],
        (2 * source / last - 1).flip(-1)[None, None, None],
        align_corners=True,
    ).flatten()
    # Interpolation averages noise away, and a smooth halo would give the lesion away.
    kept = (1 - 2 * source.frac() * (1 - source.frac())).prod(dim=1)
    voxels = tuple(moved.numpy().T)
    new_hu, new_tissue = hu.copy(), tissue.copy()
    new_hu[voxels] = sampled.numpy() + 0.75 * noise[voxels] * (1 - kept).clamp(min=0).sqrt().numpy()
    new_tissue[voxels] = tissue[tuple(source.round().long().numpy().T)]
    return new_hu, new_tissue
