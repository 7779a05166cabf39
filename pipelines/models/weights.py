"""Loading a model's networks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import ClassVar, Self

import torch
from safetensors import SafetensorError, safe_open

from pipelines.errors import as_input_error
from pipelines.findings import ModelId
from pipelines.inference.device import CPU, Compute, Network, place
from pipelines.inference.plan import Detection, Plan
from pipelines.inference.segmenter import Segmenter, build_network
from pipelines.models.folder import SEGMENTER, WEIGHTS, Card, Plans, read_card, read_plan


def prefix(*path: str) -> str:
    """Of the weights of one network among a model's, such as `outliner.previous_stage.fold_0.`"""
    return "".join(f"{name}." for name in path if name)


def load_network(build: Callable[[], Network], folder: Path, *path: str) -> Network:
    """On the CPU. The file's other networks are not read."""
    with torch.device("meta"):
        network = build()
    with as_input_error(f"{folder / WEIGHTS} does not fit its plan", SafetensorError, RuntimeError):
        with safe_open(folder / WEIGHTS, "pt") as file:
            tensors = {
                name: file.get_tensor(prefix(*path) + name).to(wanted.dtype, copy=True)
                for name, wanted in network.state_dict().items()
            }
        network.load_state_dict(tensors, assign=True)
    return place(network, CPU).eval()


def load_segmenter(folder: Path, plan: Plan, compute: Compute, *path: str) -> Segmenter:

    previous = plan.previous_stage
    return Segmenter(
        plan,
        [load_network(partial(build_network, plan), folder, *path, fold) for fold in plan.folds],
        compute,
        load_segmenter(folder, previous, compute, *path, "previous_stage") if previous else None,
    )


def load_main_segmenter(folder: Path, compute: Compute) -> Segmenter:
    return load_segmenter(folder, read_plan(folder, Plans).root[SEGMENTER], compute, SEGMENTER)


@dataclass(frozen=True)
class SegmentationModel:
    """A segmenter with its card. A subclass names its role, and adds what is done with it."""

    role: ClassVar[str | None] = None
    card: Card
    segmenter: Segmenter

    @classmethod
    def load(cls, folder: Path, compute: Compute) -> Self:
        return cls(read_card(folder, cls.role), load_main_segmenter(folder, compute))

    @property
    def id(self) -> ModelId:
        return self.card.id

    @property
    def detection(self) -> Detection:
        return self.segmenter.plan.detection
