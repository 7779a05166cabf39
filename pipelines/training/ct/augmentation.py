"""Changes to a CT patch that stand in for the patients, phases and scanners that the data lacks."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from pipelines.geometry.volume import Array
from pipelines.training.augmentation import (
    add_noise,
    filtered,
    scale_and_shift,
    smooth_noise,
    thick_slices,
)
from pipelines.training.cases import GLAND, Tissue
from pipelines.training.ct.scans import UNENHANCED_HU, TrainingPatch, TrainingScan
from pipelines.training.partial_labels import LESIONS
from pipelines.training.patches import mirrored
from pipelines.training.simulator.designs import duct_radius_mm

FAT_HU = -95.0
NARROW_WINDOW_HU = (-56.0, 180.0)  # in which many public scans were exported


def along_gland(scan: TrainingScan, places_mm: Tensor) -> tuple[Tensor, Tensor]:
    """The distance from the centreline, and the place on it from 0 at the head's end to 1."""
    distances_mm, nearest = torch.cdist(places_mm, scan.centreline_mm).min(dim=1)
    return distances_mm, nearest / len(scan.centreline_mm)


def dilate_duct(
    patch: TrainingPatch,
    scan: TrainingScan,
    rng: Generator,
    start: float | None = None,
    calibre_mm: float | None = None,
) -> None:
    """Upstream of `start`, often with atrophy of the gland there."""
    gland = patch.holds(Tissue.PARENCHYMA, Tissue.DUCT)
    if not gland.any():
        return
    distances_mm, along = along_gland(scan, patch.places_mm[gland])
    radius_mm = torch.from_numpy(duct_radius_mm(along.numpy(), rng, calibre_mm, start)).float()
    fluid, fat = torch.zeros(2, *gland.shape)
    fluid[gland] = (0.5 + (radius_mm - distances_mm) / 2).clamp(0, 1) * radius_mm.clamp(max=1)
    if rng.random() < 0.4:
        lost_mm = rng.uniform(1, 4) * ((along - (start or 0.25)) * 12).clamp(0, 1)
        beyond_mm = torch.minimum(
            patch.from_gland_mm[gland] + lost_mm, distances_mm - radius_mm.clamp(min=2) - 2
        )
        fat[gland] = (0.5 + beyond_mm / 2).clamp(0, 1) * lost_mm.clamp(max=1)
        patch.label(fat > 0.5, Tissue.OTHER)
        fat = torch.maximum(fat, 1.5 * filtered(fat) * (patch.tissue == Tissue.OTHER)).clamp(max=1)
    texture = (patch.hu - filtered(patch.hu)).clamp(-12, 12)
    patch.hu = patch.hu.lerp(texture + max(FAT_HU, scan.range_hu[0]), fat)
    patch.hu = patch.hu.lerp(texture + rng.uniform(2, 26), fluid)
    patch.label(fluid > 0.5, Tissue.DUCT)


def change_lesion_contrast(patch: TrainingPatch, gland_hu: float, rng: Generator) -> None:
    tumour = filtered((patch.tissue == Tissue.LESION).float())
    patch.hu += tumour * (gland_hu - filtered(patch.hu)) * rng.uniform(-0.3, 0.35)


def make_gland_fatty(patch: TrainingPatch, rng: Generator) -> None:
    """Marbled with fat, throughout or in places."""
    shape = patch.hu.shape
    fraction = rng.uniform(0.05, 0.55) + rng.uniform(0.06, 0.19) * smooth_noise(shape, 2, rng)
    fraction += rng.uniform(0, 0.125) * smooth_noise(shape, 16, rng)
    parenchyma = filtered((patch.tissue == Tissue.PARENCHYMA).float())
    patch.hu += fraction.clamp(0, 1) * parenchyma * (max(float(patch.hu.min()), FAT_HU) - patch.hu)


def fill_fat(patch: TrainingPatch, donor: TrainingScan, rng: Generator) -> None:
    """Put another patient's organs, mirrored, where the fat was."""
    centre = donor.body_mm[rng.integers(len(donor.body_mm))]
    picks: list[Array] = []
    for axis, (side, length) in enumerate(zip(patch.hu.shape, donor.hu.shape, strict=True)):
        places_mm = centre[axis] + (side / 2 - np.arange(side)) * patch.spacing_mm[axis]
        picks.append(mirrored((places_mm / donor.spacing_mm[axis]).round().astype(int), length))
    floor, where = rng.uniform(-20, 45), np.ix_(*picks)
    organs = np.where(np.isin(donor.tissue[where], GLAND), floor, donor.hu[where].clip(floor, 150))
    fat = ((40 - patch.hu) / 70).clamp(0, 1) * (patch.hu > -170)
    fat *= 1 - filtered(patch.holds(*GLAND, Tissue.BILE_DUCT).float())
    patch.hu = patch.hu.lerp(torch.maximum(patch.hu, torch.from_numpy(organs).float()), fat)


def scale_enhancement(hu: Tensor, gain: Tensor | float) -> Tensor:
    return hu + (hu - UNENHANCED_HU).clamp(min=0) * (gain - 1)


def change_phase(patch: TrainingPatch, rng: Generator, unenhanced: bool = False) -> None:
    gains = np.ones(len(Tissue), np.float32)
    if unenhanced:
        gains *= rng.uniform(0.05, 0.3)
    else:
        gains[[Tissue.PARENCHYMA, *LESIONS]] = rng.uniform(0.65, 1.6)
        gains[Tissue.VEIN], gains[Tissue.ARTERY] = rng.uniform(0.3, 1.3), rng.uniform(0.7, 2.5)
        gains *= np.exp(rng.normal(0, 0.22))
    gain = filtered(torch.from_numpy(gains[patch.tissue.numpy()]))
    patch.hu = scale_enhancement(patch.hu, gain)


def change_resolution(hu: Tensor, own_mm: Array, spacing_mm: Array, rng: Generator) -> Tensor:
    """Thicker slices and other kernels. Fine scans are blurred more, so that all end up alike."""
    thickness_mm, across = rng.uniform(2.5, 5.5), 0.0
    if thickness_mm > max(own_mm[0], spacing_mm[0]) + 0.5 and rng.random() < 0.5:
        hu = thick_slices(hu, 0, thickness_mm / spacing_mm[0])
    elif own_mm[0] > spacing_mm[0]:
        across = rng.uniform(-0.25, 0)
    within = rng.uniform(-0.15, 0.15) + 0.12 * max(spacing_mm[2] - own_mm[2], 0)
    return filtered(hu, (across, within, within))


def change_scanner(hu: Tensor, rng: Generator) -> Tensor:
    fat = rng.random()
    if fat < 0.3:  # undoes a narrow export window
        hu = hu + (hu + 20).clamp(max=0) * rng.uniform(0, 1.5)
    elif fat < 0.39:  # oedema, or little fat
        level = rng.uniform(10, 50)
        hu = hu - (hu - level).clamp(-150, 0) * rng.uniform(0.2, 0.7)
    hu = scale_and_shift(hu, 0.07, 4, rng)
    if rng.random() < 0.5:
        hu = add_noise(hu, 13, rng)
    if rng.random() < 0.25:
        step_hu = rng.uniform(1, 6)
        hu = (hu / step_hu).round() * step_hu
    return hu.clamp(*NARROW_WINDOW_HU) if rng.random() < 0.15 else hu
