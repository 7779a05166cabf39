"""Patches for the lesion networks: other phases and scanners, and tumours in healthy glands."""

from functools import partial

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from pipelines.pdac.sizes import Stage
from pipelines.training.cases import Tissue
from pipelines.training.patches import (
    Example,
    Patch,
    Shape,
    change_phase,
    change_scanner,
    draw_patch,
    noise,
    stretch,
)

# Without planted tumours, whatever sets the few healthy scans apart would mean "no tumour".
PLANTED_SHARE = 0.3
DARKEST_HOST_HU = 45  # anything darker than such a gland is fluid or fat


def altered_patch(
    example: Example, shape: Shape, stage: Stage, rng: Generator, lesion_share: float, plant: bool
) -> Patch:
    spacing_mm = np.array(stage.plan.fixed_spacing_mm)
    alter = partial(_change_tissues, gland_hu=example.gland_hu, rng=rng)
    patch = draw_patch(example, shape, spacing_mm, rng, alter, stage.pose, lesion_share)
    could_hold_one = not len(example.in_lesion) and example.gland_hu > DARKEST_HOST_HU
    if plant and could_hold_one and rng.random() < PLANTED_SHARE:
        patch = plant_tumour(patch, spacing_mm, rng)
    hu = patch.hu
    if rng.random() < 0.2:
        coarse = [max(round(side * rng.uniform(0.6, 0.85)), 2) for side in hu.shape]
        hu = stretch(stretch(hu[None], tuple(coarse)), hu.shape)[0]
    return patch._replace(hu=change_scanner(hu, rng))


def _change_tissues(hu: Tensor, soft: Tensor, gland_hu: float, rng: Generator) -> Tensor:
    gland, dark, _, _ = soft
    if rng.random() < 0.3:  # a fainter tumour, or a plainer one
        hu = hu + dark * (gland_hu - hu) * rng.uniform(-0.3, 0.35)
    if rng.random() < 0.45:
        hu = change_phase(hu, soft, rng)
    if rng.random() < 0.12:  # fat within the gland is dark too, and no tumour
        lobules = stretch(noise((1, *(side // 3 + 1 for side in hu.shape)), rng), hu.shape)[0]
        share = (rng.uniform(0.05, 0.35) + 0.25 * lobules).clamp(0, 1) * (gland - dark).clamp(min=0)
        hu = hu + share * (-80 - hu)
    return hu


def _blurred(values: Tensor, passes: int) -> Tensor:
    for _ in range(passes):
        values = functional.avg_pool3d(values[None], 3, 1, 1, count_include_pad=False)[0]
    return values


def plant_tumour(patch: Patch, spacing_mm: np.ndarray, rng: Generator) -> Patch:
    """A lumpy, poorly enhancing mass of 14 to 36 mm that bulges a little from the gland."""
    gland = patch.tissue == Tissue.PARENCHYMA
    nearness = _blurred(gland.float(), 2)
    if len(deep := (nearness > 0.7).nonzero()) < 20:
        return patch
    centre, radii_mm = deep[rng.integers(len(deep))], rng.uniform(7, 18) * rng.uniform(0.8, 1.2, 3)
    offsets = [
        (torch.arange(side) - middle) * float(mm / radius)
        for side, middle, mm, radius in zip(gland.shape, centre, spacing_mm, radii_mm, strict=True)
    ]
    reach = torch.stack(torch.meshgrid(*offsets, indexing="ij")).norm(dim=0)
    lumps, mottle = stretch(noise((2, *(side // 5 + 2 for side in gland.shape)), rng), gland.shape)
    inside = (reach + 0.2 * lumps < 1) & (nearness > 0.08) & (patch.tissue != Tissue.UNKNOWN)
    inside &= gland | (patch.hu < 60)  # not into vessels or enhancing neighbours
    gland_hu = float(patch.hu[gland].median())
    level = gland_hu - max(rng.uniform(0.25, 0.6) * gland_hu, 18)
    texture = patch.hu - _blurred(patch.hu, 1)
    tumour = level + 5 * mottle + texture.clamp(-15, 15)
    hu = torch.lerp(patch.hu, tumour, _blurred(inside.float(), 1))
    return patch._replace(hu=hu, tissue=patch.tissue.masked_fill(inside, Tissue.LESION))
