"""The paper's eight ways to train a cyst network, and the two presets of each."""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from pipelines.inference.plan import Plan, Resizing, Spline, Triple, UNetShape
from pipelines.training.loop import Schedule

CROSS_ENTROPY_WEIGHT = 0.2
# The weight of misses against false positives. The paper prints 0.1 for Tversky, but means 0.9.
MISS_WEIGHTS = {"dice": 0.5, "tversky": 0.9}
_FLAT, _DEEP = (1, 3, 3), (3, 3, 3)
_HALF_FLAT, _HALF = (1, 2, 2), (2, 2, 2)


class Variant(NamedTuple):
    """The defaults are the paper's best."""

    network: str = "2d"
    loss: str = "dice"
    scans: str = "all"

    def __str__(self) -> str:
        return f"{self.network.upper()}, {self.loss.title()}, {self.scans} scans"


VARIANTS = [
    Variant(network, loss, scans)
    for loss, network, scans in product(MISS_WEIGHTS, ("2d", "3d"), ("positive", "all"))
]


@dataclass(frozen=True)
class T2Preset:
    plan: Plan
    batch: int
    patch: Triple
    schedule: Schedule
    deep_supervision: bool
    calibrated: bool  # see `overlap_loss`


def _plan(pixel_mm: float, tile: Triple, overlap: float, network: UNetShape) -> Plan:
    cubic, linear = Spline(order=3, thick_ratio=None), Spline(order=1, thick_ratio=None)
    return Plan(
        classes=("other", "cyst"),
        structures={"cyst": (1,)},
        spacing_mm=(None, pixel_mm, pixel_mm),
        intensity="z-score",
        resizing=Resizing(axes="SPL", image=cubic, labels=linear, logits=linear),
        tile=tile,
        tile_overlap=overlap,
        network=network,
    )


def preset(variant: Variant, name: str) -> T2Preset:
    flat = variant.network == "2d"
    if name == "cpu":
        network = UNetShape(
            widths=(16, 32, 48, 64),
            kernels=(_FLAT, _FLAT if flat else _DEEP, _FLAT, _FLAT),
            strides=((1, 1, 1), *(_HALF_FLAT,) * 3),
            encoder_convs=(2, 2, 2, 2),
            decoder_convs=(1, 1, 1),
        )
        plan = _plan(1.25, (1 if flat else 20, 128, 192), 0.25, network)
        batch, patch = (24, (1, 64, 64)) if flat else (6, (6, 56, 56))
        return T2Preset(plan, batch, patch, Schedule(4500, 4e-3), False, True)
    network = UNetShape(
        widths=(32, 64, 128, 256, 320),
        kernels=(_FLAT,) * 5 if flat else (_FLAT, _FLAT, _DEEP, _DEEP, _DEEP),
        strides=((1, 1, 1), _HALF_FLAT, _HALF_FLAT, *(_HALF_FLAT if flat else _HALF,) * 2),
        encoder_convs=(2,) * 5,
        decoder_convs=(2,) * 4,
        norm="instance",
    )
    batch, patch = {
        ("2d", "positive"): (32, (1, 320, 320)),
        ("2d", "all"): (26, (1, 320, 384)),
        ("3d", "positive"): (2, (48, 192, 192)),
        ("3d", "all"): (2, (48, 192, 224)),
    }[variant.network, variant.scans]
    # nnU-Net's 1000 epochs have 250 steps each.
    schedule = Schedule(250_000, 3e-4, 3e-5, "adam")
    return T2Preset(_plan(1.0, patch, 0.5, network), batch, patch, schedule, True, False)


def overlap_loss(
    logits: Tensor, target: Tensor, miss_weight: float, calibrated: bool = False
) -> Tensor:
    """One minus the Tversky index of the batch, plus the weighted cross-entropy.

    `target` is 0 for background and negative for what is unknown. In a cyst, it is the voxel's
    weight, so that one large cyst need not outweigh all the small ones.

    As a mean over all voxels, the cross-entropy is next to nothing and every probability ends at 0
    or 1. `calibrated` takes it per voxel of cyst, so that a threshold can tell sure from unsure.
    """
    odds = logits[:, 1].float() - logits[:, 0].float()
    cyst, background = target.clamp(min=0), target == 0
    probability = odds.sigmoid()
    hit, false_positive = (probability * cyst).sum(), (probability * background).sum()
    miss = cyst.sum() - hit
    index = (hit + 1) / (hit + miss_weight * miss + (1 - miss_weight) * false_positive + 1)
    cross_entropy = torch.nn.functional.binary_cross_entropy_with_logits(
        odds, (target > 0).float(), cyst + background, reduction="sum"
    )
    voxels = cyst.sum() + 100 if calibrated else target.numel()
    return 1 - index + CROSS_ENTROPY_WEIGHT * cross_entropy / voxels
