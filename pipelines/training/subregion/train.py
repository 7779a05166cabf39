"""Fitting the Bayes map and training the U-Net, on given or rule-derived labels."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from monai.losses.dice import DiceFocalLoss
from numpy.random import Generator
from scipy import ndimage
from torch import Tensor

from pipelines.errors import InputError
from pipelines.findings import ModelId
from pipelines.geometry import components
from pipelines.geometry.resample import interpolate
from pipelines.geometry.volume import Array, Mask, Volume
from pipelines.gland.course import Course
from pipelines.inference.device import place
from pipelines.progress import Progress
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


@dataclass(frozen=True)
class Size:
    widths: tuple[int, int, int, int]
    steps: int
    learning_rate: float


SIZES = {"cpu": Size((16, 16, 32, 32), 1000, 4e-3), "paper": Size((32, 64, 128, 256), 15000, 1e-4)}
BATCH = 2


@dataclass(frozen=True)
class SubregionSample:
    case: TrainingCase
    gland: Mask
    labels: Array  # in the gland's box
    landmarks: Landmarks  # from the case's own vessel labels
    course: Course
    image: Array
    shares: Array  # each part's share of each cell of the course's grid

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
        # Blurred to about a cell's width, so that the shares place a border within its cell.
        sigma = 1.0 / np.array(grid.spacing_mm)
        parts = [ndimage.gaussian_filter((labels == p).astype(np.float32), sigma) for p in NAMES]
        shares = interpolate(np.stack(parts), grid.crop(gland.box), course.grid)
        shares *= (shares.sum(axis=0) > 0.02) / shares.sum(axis=0).clip(min=0.02)
        image = intensities(None if hu is None else Volume.of(hu, grid), course)
        return SubregionSample(case, gland, labels, landmarks, course, image, shares)


def read_samples(cases: list[TrainingCase], progress: Progress) -> list[SubregionSample]:
    samples = []
    for done, case in enumerate(cases, 1):
        if sample := SubregionSample.of(case):
            samples.append(sample)
        progress("reading", done, len(cases))
    return samples


def train_model(
    samples: list[SubregionSample],
    size: Size,
    checkpoint: Path,
    device: torch.device,
    seed: int,
    progress: Progress,
    with_bayes: bool = True,
) -> SubregionModel:
    if not samples:
        raise InputError(
            "no training case has labels for head, body and tail, or for veins and arteries"
        )
    bayes = (
        BayesMap.fit((s.course, s.shares.argmax(axis=0) + HEAD) for s in samples)
        if with_bayes
        else None
    )
    maps = [bayes.map(sample.course) if bayes else None for sample in samples]
    plan = SubregionPlan(widths=size.widths, bayes=bayes)
    torch.manual_seed(seed)
    network = place(plan.build(), device)
    dice_and_focal = DiceFocalLoss(softmax=True, squared_pred=True)

    def batch_loss(rng: Generator) -> Tensor:
        chosen = rng.integers(len(samples), size=BATCH)
        shape = np.max([samples[i].course.grid.shape for i in chosen], axis=0)
        shape += -shape % MULTIPLE
        inputs, targets = [], []
        for index in chosen:
            sample = samples[index]
            image = sample.image * rng.uniform(0.5, 1.3)
            seen = network_input(
                sample.course, image, _as_found(sample.landmarks, rng), maps[index]
            )
            inputs.append(pad_to(seen, shape))
            targets.append(pad_to(torch.from_numpy(sample.shares), shape))
        logits = joint_logits(network, torch.stack(inputs).to(device))
        losses = []
        for scores, target in zip(logits, torch.stack(targets).to(device), strict=True):
            counted = target.sum(dim=0) > 0.5
            losses.append(dice_and_focal(scores[:, counted][None], target[:, counted][None]))
        return torch.stack(losses).mean()

    fit(
        network,
        batch_loss,
        Schedule(size.steps, size.learning_rate, seed=seed),
        checkpoint,
        progress,
    )
    return SubregionModel(ModelId(ROLE, "in training"), plan, network)


def _as_found(landmarks: Landmarks, rng: Generator) -> Landmarks:
    """The landmarks as use will give them: a little off, and sometimes not at all."""
    if rng.random() < 0.2:
        return Landmarks()
    edges = (landmarks.vein_edge, landmarks.aorta_edge)
    return Landmarks(
        *(
            None if edge is None or rng.random() < 0.1 else edge + rng.normal(0, 0.5)
            for edge in edges
        )
    )
