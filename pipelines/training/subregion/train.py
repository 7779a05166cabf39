"""Fitting the Bayes map and training the U-Net, on given or rule-derived labels."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from monai.losses.dice import DiceFocalLoss
from numpy.random import Generator
from scipy import ndimage
from torch import Tensor, nn

from pipelines.errors import InputError
from pipelines.findings import ModelId
from pipelines.geometry import components
from pipelines.geometry.resample import interpolate
from pipelines.geometry.volume import Array, Mask, Volume
from pipelines.gland.course import Course
from pipelines.progress import Progress, tracked
from pipelines.subregion.bayes import BayesMap
from pipelines.subregion.landmarks import Landmarks, find_landmarks
from pipelines.subregion.model import (
    MULTIPLE,
    ROLE,
    SubregionModel,
    SubregionPlan,
    intensities,
    joint_logits,
    network_input,
    pad_to,
)
from pipelines.subregion.parts import HEAD, NAMES, by_rule
from pipelines.training.cases import GLAND, PARTS, Tissue, TrainingCase
from pipelines.training.loop import Schedule, fit
from pipelines.training.runs import TrainingRun
from pipelines.training.work_folder import TrainingContext

# The U-Net's widths, and its schedule.
PRESETS = {
    "cpu": ((16, 16, 32, 32), Schedule(1000, 4e-3)),
    "paper": ((32, 64, 128, 256), Schedule(15000, 1e-4)),
}
BATCH = 2


@dataclass(frozen=True)
class SubregionSample:
    case: TrainingCase
    gland: Mask
    labels: Array  # in the gland's box
    landmarks: Landmarks  # from the case's own vessel labels
    course: Course
    image: Array
    fractions: Array  # each part's fraction of each cell of the course's grid

    @staticmethod
    def of(case: TrainingCase) -> SubregionSample | None:
        """None where the case has no labelled parts and the rule cannot derive them."""
        hu, tissue, grid = case.read()
        if tissue is None or not np.isin(tissue, GLAND).any():
            return None
        whole = Mask.of(np.isin(tissue, GLAND), grid)
        gland = Mask(grid, whole.box, components.join(whole.voxels, grid.spacing_mm))
        landmarks = find_landmarks(gland, tissue == Tissue.VEIN, tissue == Tissue.ARTERY, grid)
        given = np.isin(tissue[gland.box], PARTS)
        if given.any():
            nearest = ndimage.distance_transform_edt(~given, grid.spacing_mm, False, True)
            labels = (tissue[gland.box][tuple(nearest)] - Tissue.HEAD + HEAD) * gland.voxels
        elif landmarks.complete:
            labels = by_rule(gland, landmarks)
        else:
            return None
        if not all((labels == part).any() for part in NAMES):
            return None
        course = Course.of(gland)
        # Blurred to about a cell's width, so that the fractions place a border within its cell.
        sigma = 1.0 / np.array(grid.spacing_mm)
        parts = [ndimage.gaussian_filter((labels == p).astype(np.float32), sigma) for p in NAMES]
        fractions = interpolate(np.stack(parts), grid.crop(gland.box), course.grid)
        fractions *= (fractions.sum(axis=0) > 0.02) / fractions.sum(axis=0).clip(min=0.02)
        image = intensities(None if hu is None else Volume.of(hu, grid), course)
        return SubregionSample(case, gland, labels, landmarks, course, image, fractions)


def read_samples(cases: list[TrainingCase], progress: Progress) -> list[SubregionSample]:
    read = map(SubregionSample.of, tracked(cases, "reading", progress))
    return [sample for sample in read if sample]


def train(run: TrainingRun) -> None:
    recipe, cases = run.load_cases(of_gland=True)
    context = run.context(cases, *run.settings)
    pool = [case for case in cases if case.split == "train"]
    samples = read_samples(pool, run.progress)
    model = train_model("joint", samples, run.preset, context)
    run.save(
        model.network.state_dict(),
        model.plan,
        recipe,
        f"{len(samples)} glands, {sum(bool(s.case.image) for s in samples)} of them with images",
        f"{len(pool) - len(samples)} more had no usable labels",
        f"size {run.preset}; {run.steps or PRESETS[run.preset][1].steps} steps",
    )


def train_model(
    name: str,
    samples: list[SubregionSample],
    preset: str,
    context: TrainingContext,
    with_bayes: bool = True,
) -> SubregionModel:
    if not samples:
        raise InputError(
            "no training case has labels for head, body and tail, or for veins and arteries"
        )
    labelled = ((s.course, s.fractions.argmax(axis=0) + HEAD) for s in samples)
    bayes = BayesMap.fit(labelled) if with_bayes else None
    maps = [bayes.map(sample.course) if bayes else None for sample in samples]
    (widths, schedule), device = PRESETS[preset], context.device
    plan = SubregionPlan(widths=widths, bayes=bayes)
    dice_and_focal = DiceFocalLoss(softmax=True, squared_pred=True)

    def draw(rng: Generator) -> tuple[Tensor, Tensor]:
        chosen = rng.integers(len(samples), size=BATCH)
        shape = np.max([samples[i].course.grid.shape for i in chosen], axis=0)
        shape += -shape % MULTIPLE
        inputs, targets = [], []
        for index in chosen:
            sample = samples[index]
            image = sample.image * rng.uniform(0.5, 1.3)
            seen = network_input(
                sample.course, image, _perturbed(sample.landmarks, rng), maps[index]
            )
            inputs.append(pad_to(seen, shape))
            targets.append(pad_to(torch.from_numpy(sample.fractions), shape))
        return torch.stack(inputs), torch.stack(targets)

    def batch_loss(network: nn.Module, batch: tuple[Tensor, Tensor]) -> Tensor:
        inputs, targets = (each.to(device) for each in batch)
        losses = []
        for scores, target in zip(joint_logits(network, inputs), targets, strict=True):
            counted = target.sum(dim=0) > 0.5
            losses.append(dice_and_focal(scores[:, counted][None], target[:, counted][None]))
        return torch.stack(losses).mean()

    network = fit(name, plan.build, draw, batch_loss, schedule, context)
    return SubregionModel(ModelId(ROLE, "in training"), plan, network)


def _perturbed(landmarks: Landmarks, rng: Generator) -> Landmarks:
    """As the landmarks are at inference: a little off, and sometimes missing."""
    if rng.random() < 0.2:
        return Landmarks()
    edges = (landmarks.vein_edge, landmarks.aorta_edge)
    return Landmarks(
        *(
            None if edge is None or rng.random() < 0.1 else edge + rng.normal(0, 0.5)
            for edge in edges
        )
    )
