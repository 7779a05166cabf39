"""Glands that the training data lacks: healthy, fatty, unenhanced, or hemmed in by organs."""

import torch
from numpy.random import Generator
from torch import Tensor

from pipelines.training.patches import Example, change_phase, noise, stretch


def alter(hu: Tensor, soft: Tensor, example: Example, donor: Example, rng: Generator) -> Tensor:
    gland, dark, _, _ = soft
    if rng.random() < 0.3:  # a gland without tumour or dilated duct
        hu = hu + dark * (example.gland_hu - hu) * rng.uniform(0.5, 0.9)
    if (phase := rng.random()) < 0.55:
        hu = change_phase(hu, soft, rng, unenhanced=phase < 0.13)
    if rng.random() < 0.15:  # a gland marbled with fat, or replaced by it
        lobules = stretch(noise((1, *(side // 3 + 1 for side in hu.shape)), rng), hu.shape)[0]
        share = (rng.uniform(0.15, 0.7) + 0.3 * lobules).clamp(0, 1) * (gland - dark)
        hu = hu + share * (max(float(hu.min()), -100.0) - hu)
    return _fill_fat(hu, gland, donor, rng) if rng.random() < 0.2 else hu


def _fill_fat(hu: Tensor, gland: Tensor, donor: Example, rng: Generator) -> Tensor:
    """Put another patient's organs, mirrored, where the fat was."""
    centre = donor.in_body[rng.integers(len(donor.in_body))]
    picks = []
    for side, middle, length in zip(hu.shape, centre, donor.hu.shape, strict=True):
        folded = (middle + side // 2 - torch.arange(side)) % (2 * length)
        picks.append(torch.minimum(folded, 2 * length - 1 - folded))
    organs, their_gland = (
        a[picks[0]][:, picks[1]][:, :, picks[2]] for a in (donor.hu, donor.soft[0])
    )
    floor = rng.uniform(-20, 45)
    organs = torch.lerp(
        organs.clamp(floor, 150), torch.tensor(floor), (their_gland / 128).clamp(max=1)
    )
    fat = ((40 - hu) / 70).clamp(0, 1) * (hu > -170) * (1 - gland)
    return torch.lerp(hu, torch.maximum(hu, organs), fat)
