"""Where a training run keeps its checkpoints and pseudo-labels, so that it can resume."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pipelines.checksums import file_digest
from pipelines.errors import InputError
from pipelines.inference.device import CPU
from pipelines.progress import Progress
from pipelines.training.cases import TrainingCase

MAX_DRAWING_PROCESSES = 8


@dataclass(frozen=True)
class TrainingContext:
    """What all the networks of one run share."""

    folder: Path
    device: torch.device
    seed: int
    progress: Progress
    steps: int | None = None  # for each network, in place of its schedule's

    @property
    def drawing_processes(self) -> int:
        """A GPU takes batches far faster than one core draws them. The CPU has none to spare."""
        return 0 if self.device == CPU else min(torch.get_num_threads() - 1, MAX_DRAWING_PROCESSES)

    def cached(self, name: str, make: Callable[[], Mapping[str, Any]]) -> dict[str, Any]:
        """Arrays that are made once, so that a resumed run learns from the same labels."""
        if not (file := self.folder / f"{name}.npz").exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            np.savez_compressed(draft := file.with_name("partial.npz"), **make())
            draft.replace(file)
        with np.load(file) as saved:
            return dict(saved)


def work_folder(folder: Path, cases: list[TrainingCase], *settings: object) -> Path:
    """Refuses checkpoints of other data or settings: they may have seen today's test cases."""
    data = [
        (
            case.name,
            case.split,
            case.patient,
            case.no_tumour,
            case.tissues,
            [path and file_digest(path) for path in (case.image, case.labels)],
        )
        for case in cases
    ]
    digest = hashlib.sha256(repr((data, settings)).encode()).hexdigest()
    stamp = folder / "inputs.sha256"
    is_foreign = stamp.exists() and stamp.read_text(encoding="ascii") != digest
    if is_foreign and any(folder.glob("*.pt")):
        raise InputError(
            f"{folder} holds checkpoints from other data or settings; remove it to start afresh"
        )
    for labels in folder.glob("*/*.npz") if is_foreign else ():
        labels.unlink()
    folder.mkdir(parents=True, exist_ok=True)
    stamp.write_text(digest, encoding="ascii")
    return folder
