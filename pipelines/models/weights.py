"""Loading a model's networks."""

from collections.abc import Callable
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open

from pipelines.errors import InputError, in_brief
from pipelines.inference.device import CPU, Compute, Network, place
from pipelines.inference.mamba import MambaUNet
from pipelines.inference.plan import Plan
from pipelines.inference.segmenter import Segmenter
from pipelines.inference.unet import UNet
from pipelines.models.folder import (
    SEGMENTER,
    WEIGHTS,
    Plans,
    read_plan,
)


def prefix(*path: str) -> str:
    """Of the weights of one network among a model's, such as `outliner.previous_stage.fold_0.`"""
    return "".join(f"{name}." for name in path if name)


def load_network(build: Callable[[], Network], folder: Path, *path: str) -> Network:
    """On the CPU. The file's other networks are not read."""
    with torch.device("meta"):
        network = build()
    try:
        with safe_open(folder / WEIGHTS, "pt") as file:
            tensors = {
                name: file.get_tensor(prefix(*path) + name).to(wanted.dtype, copy=True)
                for name, wanted in network.state_dict().items()
            }
        network.load_state_dict(tensors, assign=True)
    except (SafetensorError, RuntimeError) as error:
        raise InputError(f"{folder / WEIGHTS} does not fit its plan: {in_brief(error)}") from error
    return place(network, CPU).eval()


def load_segmenter(folder: Path, plan: Plan, compute: Compute, *path: str) -> Segmenter:
    def build() -> UNet | MambaUNet:
        kind = MambaUNet if plan.network.mamba else UNet
        return kind(plan.network, plan.inputs, len(plan.classes))

    previous = plan.previous_stage
    return Segmenter(
        plan,
        [load_network(build, folder, *path, fold) for fold in plan.folds],
        compute,
        load_segmenter(folder, previous, compute, *path, "previous_stage") if previous else None,
    )


def load_main_segmenter(folder: Path, compute: Compute) -> Segmenter:
    return load_segmenter(folder, read_plan(folder, Plans).root[SEGMENTER], compute, SEGMENTER)
