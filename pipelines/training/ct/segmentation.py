"""Training one segmentation network, or a cascade of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from pipelines.errors import InputError
from pipelines.geometry.volume import Array
from pipelines.inference.device import Compute
from pipelines.inference.intensity import through
from pipelines.inference.mamba import MambaUNet
from pipelines.inference.plan import Plan, Window
from pipelines.inference.segmenter import Segmenter, build_network
from pipelines.inference.unet import UNet
from pipelines.training.cases import GLAND, TISSUE_OF, Tissue
from pipelines.training.ct.sampler import Chances, PatchSampler
from pipelines.training.disk_arrays import DiskArrays
from pipelines.training.loop import Schedule, fit
from pipelines.training.losses import Supervised
from pipelines.training.partial_labels import LESIONS, ORGANS, Groups, PartialLabelLoss
from pipelines.training.patches import Pose, Shape, gentle_pose
from pipelines.training.samples import Sample
from pipelines.training.work_folder import TrainingContext

MixedBatch = tuple[Tensor, list[tuple[float, Tensor]]]  # images, and targets with their weights

MIXUP = 0.2
DICE_WEIGHTS = {
    Tissue.LESION: 0.5,
    Tissue.CYST: 0.3,
    Tissue.DUCT: 0.3,
    Tissue.BILE_DUCT: 0.2,
    Tissue.VEIN: 0.15,
    Tissue.ARTERY: 0.15,
    **dict.fromkeys(ORGANS, 0.05),
}
GLAND_DICE_WEIGHT = 0.7
LESION_DICE_WEIGHTS: Groups = {LESIONS: 0.5, (Tissue.CYST,): 0.3}  # by patch
# A class that the starting model lacks gets the weights of one of these, with a lower bias.
_BEGINS_AS = {
    "cyst": ("tumour", "pancreas"),
    "tumour": ("pancreas",),
    "pancreatic_duct": ("pancreas",),
}


@dataclass(frozen=True)
class Stage:
    plan: Plan
    schedule: Schedule
    # Patches come in several shapes, so that the network cannot rely on where a tile ends.
    batches: tuple[tuple[int, Shape], ...]
    chances: Chances = Chances()
    pose: Pose = gentle_pose
    deep_supervision: bool = False
    mixing: bool = False  # CutMix and MixUp, which pay only in long runs


def labels_on(sample: Sample, segmenter: Segmenter) -> Array:
    labels = np.zeros(sample.grid.shape, np.uint8)
    values, box = segmenter.predict(sample.volume).labels()
    labels[box] = values
    return labels


def train_cascade(
    name: str,
    stages: Sequence[Stage],
    samples: list[Sample],
    context: TrainingContext,
    start: Segmenter | None = None,
) -> Segmenter:
    """The last stage, which holds those before it. The weights begin as those of `start`."""
    *earlier, stage = stages
    previous, device = None, context.device
    if earlier:
        coarse_start = start and start.previous_stage
        previous = train_cascade(f"{name}-coarse", earlier, samples, context, coarse_start)
        samples = [sample for sample in samples if not sample.case.is_slab]
    plan = stage.plan.model_copy(update={"previous_stage": previous and previous.plan})
    loss = loss_for(plan, device)

    def build() -> Supervised[UNet | MambaUNet]:
        network = build_network(plan)
        if start:
            _start_from(network, plan, start)
        return Supervised(network, stage.deep_supervision)

    @cache  # and so never built for a network that has finished training
    def sampler() -> PatchSampler:
        disk = DiskArrays(context.folder)
        hints = [disk.keep(labels_on(sample, previous)) for sample in samples] if previous else None
        # The coarse stage has not seen what is grafted, so its labels would give that away.
        chances = Chances(stage.chances.healthy) if previous else stage.chances
        made = PatchSampler(
            samples, plan.fixed_spacing_mm, chances, context.folder, stage.pose, hints
        )
        if context.drawing_processes:
            made.prepare(context.drawing_processes)
        return made

    def draw(rng: Generator) -> MixedBatch:
        assert isinstance(plan.intensity, Window)
        count, shape = stage.batches[rng.integers(len(stage.batches))]
        patches = [sampler().draw(shape, rng) for _ in range(count)]
        inputs = torch.stack([through(plan.intensity, patch.hu)[None] for patch in patches])
        if previous:
            hinted = [_perturbed(p.hint, plan.inputs, rng) for p in patches if p.hint is not None]
            inputs = torch.cat([inputs, torch.stack(hinted)], dim=1)
        target = loss.target(torch.stack([patch.possible for patch in patches]))
        return mixed(inputs, target, rng) if stage.mixing else (inputs, [(1.0, target)])

    def batch_loss(model: Supervised[UNet | MambaUNet], batch: MixedBatch) -> Tensor:
        inputs, targets = batch
        return torch.stack([w * model.loss(inputs, each, loss) for w, each in targets]).sum()

    network = fit(name, build, draw, batch_loss, stage.schedule, context).network
    return Segmenter(plan, [network], Compute(device), previous)


def loss_for(plan: Plan, device: torch.device) -> PartialLabelLoss:
    known = {TISSUE_OF[name] for name in plan.structures}
    groups: Groups = {(kind,): weight for kind, weight in DICE_WEIGHTS.items() if kind in known}
    by_patch: Groups = LESION_DICE_WEIGHTS if Tissue.LESION in known else {}
    return PartialLabelLoss(plan, {GLAND: GLAND_DICE_WEIGHT, **groups}, by_patch, device)


def _start_from(network: UNet | MambaUNet, plan: Plan, start: Segmenter) -> None:
    """From its first fold. Classes are matched by name."""
    if (start.plan.network, start.plan.inputs) != (plan.network, plan.inputs):
        raise InputError("the model to start from has another network than this --size trains")
    theirs, rows, is_new = start.plan.structures, [0], [False]
    for name in sorted(plan.structures, key=plan.structures.__getitem__):
        like = next((n for n in (name, *_BEGINS_AS.get(name, ())) if n in theirs), None)
        rows.append(theirs[like][0] if like else 0)
        is_new.append(like != name)
    weights = dict(start.networks[0].state_dict())
    for key in weights:
        if "head" in key or "seg_layers" in key:
            weights[key] = weights[key][rows]
            weights[key][is_new] -= 2 if key.endswith("bias") else 0
    network.load_state_dict(weights)


def _perturbed(hint: Tensor, inputs: int, rng: Generator) -> Tensor:
    """One-hot, shifted, with classes dropped: the coarse stage knows these cases too well."""
    shifted = hint.roll(rng.integers(-2, 3, 3).tolist(), (0, 1, 2))
    kept = torch.from_numpy(rng.random(inputs - 1) > 0.15).view(-1, 1, 1, 1)
    return (shifted == torch.arange(1, inputs).view(-1, 1, 1, 1)) & kept


def mixed(image: Tensor, target: Tensor, rng: Generator) -> MixedBatch:
    """A batch as it is, with CutMix or with MixUp."""
    other_image, other_target = image.roll(1, 0), target.roll(1, 0)
    choice = rng.integers(4)
    if choice == 0:
        return image.lerp(other_image, MIXUP), [(1 - MIXUP, target), (MIXUP, other_target)]
    if choice == 1:
        whole = np.array(image.shape[-3:])
        sides = (whole * rng.beta(1, 1) ** (1 / 3)).astype(int)
        start = rng.integers(whole - sides + 1)
        box = (*[slice(None)] * (image.ndim - 3), *map(slice, start, start + sides))
        image, target = image.clone(), target.clone()
        image[box], target[box[-4:]] = other_image[box], other_target[box[-4:]]
    return image, [(1.0, target)]
