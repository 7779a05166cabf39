"""Training one variant of the cyst network."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from pipelines.errors import InputError
from pipelines.inference.device import place
from pipelines.inference.unet import UNet
from pipelines.progress import Progress
from pipelines.training.adpkd.sources import LabelledSource, SimulatedSource
from pipelines.training.adpkd.variants import MISS_WEIGHTS, Setup, Variant, overlap_loss
from pipelines.training.loop import fit
from pipelines.training.losses import Supervised

Source = LabelledSource | SimulatedSource
RENDERED_SHARE = 0.25  # of patches, from CT that was given T2's contrast


def _pick(sources: Sequence[Source], rng: Generator) -> Source:
    """The many rendered scans must not crowd out the few real ones."""
    rendered = [s for s in sources if isinstance(s, SimulatedSource) and s.contrast]
    real = [s for s in sources if not (isinstance(s, SimulatedSource) and s.contrast)]
    pool = rendered if rendered and (not real or rng.random() < RENDERED_SHARE) else real
    return pool[rng.integers(len(pool))]


def train_network(
    sources: Sequence[Source],
    variant: Variant,
    setup: Setup,
    checkpoint: Path,
    device: torch.device,
    progress: Progress,
) -> UNet:
    if not (positives := [source for source in sources if source.is_positive]):
        raise InputError("no training scan has a labelled cyst")
    only_positive, pixel_mm = variant.scans == "positive", setup.plan.spacing_mm[1]
    assert pixel_mm
    torch.manual_seed(setup.schedule.seed)
    supervised = place(Supervised(UNet.of(setup.plan), setup.deep_supervision), device)
    loss = partial(
        overlap_loss, miss_weight=MISS_WEIGHTS[variant.loss], calibrated=setup.calibrated
    )

    def batch_loss(rng: Generator) -> Tensor:
        patches = []
        for index in range(setup.batch):
            on_cyst = index % 2 == 0  # the paper's 50 % oversampling
            source = _pick(positives if on_cyst or only_positive else sources, rng)
            patches.append(source.patch(setup.patch, pixel_mm, on_cyst, only_positive, rng))
        images, targets = (
            torch.from_numpy(np.stack(column)).to(device) for column in zip(*patches, strict=True)
        )
        return supervised.loss(images[:, None], targets, loss)

    fit(supervised, batch_loss, setup.schedule, checkpoint, progress)
    return supervised.network
