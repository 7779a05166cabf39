"""The professor, which learns how the teacher errs and corrects its segmentations."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from pipelines.geometry.volume import Array, Grid, Mask, Region, Volume
from pipelines.inference.device import Compute
from pipelines.inference.intensity import through
from pipelines.inference.outputs import Outputs
from pipelines.inference.plan import Plan
from pipelines.inference.segmenter import Prediction
from pipelines.inference.sliding_window import SlidingWindow
from pipelines.inference.smoothed import Smoothed
from pipelines.inference.unet import UNet
from pipelines.timing import Timings
from pipelines.training.cases import Tissue
from pipelines.training.ct.presets import PDAC_WINDOW
from pipelines.training.ct.sampler import PatchSampler
from pipelines.training.ct.segmentation import Stage
from pipelines.training.disk_arrays import DiskArrays
from pipelines.training.loop import fit
from pipelines.training.losses import IGNORED, Supervised, dice_and_cross_entropy
from pipelines.training.samples import Sample
from pipelines.training.work_folder import TrainingContext

MARGIN_MM = 20.0  # around the teacher's segmentation, in training and in use


class Matrix(NamedTuple):
    """The label that a voxel gets for each verdict on the teacher. Plain background is 0."""

    missed: int
    wrongly_marked: int
    rightly_marked: int

    def labels(self, truth: Tensor, marked: Tensor) -> Tensor:
        table = torch.tensor([0, self.wrongly_marked, self.missed, self.rightly_marked])
        return table[2 * truth.long() + marked.long()]

    def corrected(self, verdict: Array, marked: Array) -> Array:
        """Where 0 also stands for "wrongly marked", it clears a voxel. Else the teacher stands."""
        tumour = np.isin(verdict, (self.missed, self.rightly_marked)) & (verdict != 0)
        return np.asarray(tumour | (marked & (verdict == 0) & (self.wrongly_marked != 0)))


MATRICES = {
    "Precision Priority": Matrix(0, 0, 1),
    "Pattern Discerner": Matrix(1, 2, 3),
    "Underestimation Focuser": Matrix(1, 0, 2),
    "Inclusive Correction": Matrix(2, 1, 2),
}


def _around(marked: Array, grid: Grid) -> Region:
    return grid.widened(Mask.of(marked, grid).bounds, (MARGIN_MM, MARGIN_MM))


@dataclass(frozen=True)
class Professor:
    matrix: Matrix
    plan: Plan
    networks: list[UNet]  # one for each fold
    compute: Compute

    def correct(self, volume: Volume, marked: Array) -> Array:
        """It cannot find what the teacher missed altogether."""
        if not marked.any():
            return marked
        voxels = Smoothed(volume, self.plan, _around(marked, volume.grid))
        inputs = torch.stack([voxels.image(), voxels.labels(marked[voxels.box], voxels.box)])
        outputs = Outputs(self.plan, [[label] for label in self.plan.labels])
        logits = SlidingWindow(self.plan, self.networks, self.compute).run(
            inputs, outputs.reduce, Timings()
        )
        verdict, box = Prediction(logits, outputs, voxels).labels()
        corrected = np.zeros_like(marked)
        corrected[box] = self.matrix.corrected(verdict, marked[box])
        return corrected


def training_example(sample: Sample, marked: Array, disk: DiskArrays) -> tuple[Sample, Array]:
    """A case and the teacher's segmentation, both cropped around that segmentation."""
    box = sample.grid.box_around(*_around(marked, sample.grid))
    return disk.keep_fields(sample.cropped(box)), marked[box]


def train_professor(
    name: str,
    matrix: Matrix,
    stage: Stage,
    examples: list[tuple[Sample, Array]],
    context: TrainingContext,
) -> Professor:
    classes = tuple(map(str, range(max(matrix) + 1)))
    plan = stage.plan.model_copy(update={"classes": classes, "structures": {}})
    weights = torch.tensor([0.0, *[1 / max(matrix)] * max(matrix)], device=context.device)
    samples, hints = zip(*examples, strict=True)
    sampler = PatchSampler(
        samples, plan.fixed_spacing_mm, stage.chances, context.folder, stage.pose, hints
    )

    def build() -> Supervised[UNet]:
        return Supervised(UNet(plan.network, 2, len(classes)), stage.deep_supervision)

    def draw(rng: Generator) -> tuple[Tensor, Tensor]:
        count, shape = stage.batches[rng.integers(len(stage.batches))]
        inputs, targets = [], []
        for patch in (sampler.draw(shape, rng) for _ in range(count)):
            hu, tissue, marked = patch.hu, patch.tissue, patch.hint
            assert marked is not None
            inputs.append(torch.stack([through(PDAC_WINDOW, hu), marked]))
            labels = matrix.labels(tissue == Tissue.LESION, marked)
            targets.append(labels.masked_fill(tissue == Tissue.UNKNOWN, IGNORED))
        return torch.stack(inputs), torch.stack(targets)

    def batch_loss(model: Supervised[UNet], batch: tuple[Tensor, Tensor]) -> Tensor:
        return model.loss(*batch, partial(dice_and_cross_entropy, dice_weights=weights))

    network = fit(name, build, draw, batch_loss, stage.schedule, context).network
    return Professor(matrix, plan, [network], Compute(context.device))
