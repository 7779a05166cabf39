"""Reading the training cases, with models filling in what their labels leave out."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from pipelines.gland.model import Gland, GlandModel
from pipelines.inference.segmenter import Segmenter
from pipelines.progress import Progress
from pipelines.timing import Timings
from pipelines.training.cases import Tissue, TrainingCase
from pipelines.training.ct.pseudo_labels import with_anatomy, with_organs
from pipelines.training.samples import Sample

logger = logging.getLogger(__name__)

_ANATOMY = {Tissue.PARENCHYMA, Tissue.DUCT, Tissue.BILE_DUCT, Tissue.VEIN, Tissue.ARTERY}


@dataclass(frozen=True)
class TrainingContext:
    """What all the trainings of one run share."""

    folder: Path
    device: torch.device
    seed: int
    progress: Progress

    def checkpoint(self, name: str) -> Path:
        return self.folder / f"{name}.pt"


@dataclass(frozen=True)
class Labellers:
    gland: GlandModel
    lesions: Segmenter
    organs: Segmenter | None = None

    def complete(self, sample: Sample) -> Sample:
        case = sample.case
        if case.is_slab or case.no_pancreas:
            return sample
        if not sample.given >= _ANATOMY:
            found = self.gland.find(sample.volume, Timings())
            if isinstance(found, Gland):
                sample = with_anatomy(sample, found, self.lesions)
        return with_organs(sample, self.organs) if self.organs else sample


def read_samples(
    cases: list[TrainingCase], labellers: Labellers, context: TrainingContext
) -> Iterator[Sample]:
    """The models' labels are kept on disk, so that a resumed run learns from the same ones."""
    folder = context.folder / "pseudo-labels"
    folder.mkdir(parents=True, exist_ok=True)
    for done, case in enumerate(cases, 1):
        sample, file = Sample.of(case), folder / f"{case.split}-{done}.npz"
        if file.exists():
            with np.load(file) as saved:
                sample = replace(sample, **saved)
        elif (completed := labellers.complete(sample)) is not sample:
            sample = completed
            arrays = {key: vars(sample)[key] for key in ("tissue", "possible", "false_positives")}
            kept = {key: array for key, array in arrays.items() if array is not None}
            np.savez_compressed(folder / "partial.npz", **kept)
            (folder / "partial.npz").replace(file)
        if case.no_pancreas or sample.gland.voxels.any():
            yield sample
        else:
            logger.warning("%s is left out: it shows no pancreas", case.image)
        context.progress("reading", done, len(cases))
