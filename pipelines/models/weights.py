"""Saving and loading a model's network."""

from pathlib import Path

import torch
from pydantic import BaseModel
from safetensors.torch import load_file, save
from torch import nn

from pipelines.inference.device import Network, place
from pipelines.models.folder import PLAN, WEIGHTS, Card, content_version, write_card
from pipelines.training.cases import Recipe


def save_model(
    folder: Path, role: str, network: nn.Module, plan: BaseModel, recipe: Recipe, training: str
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    tensors = {
        # Half precision halves the file; the norms' running variances can exceed its range.
        name: (tensor.half() if tensor.ndim > 1 else tensor).cpu().contiguous()
        for name, tensor in network.state_dict().items()
    }
    (folder / WEIGHTS).write_bytes(save(tensors))
    (folder / PLAN).write_text(plan.model_dump_json(indent=1) + "\n", encoding="utf-8")
    card = Card(
        name=recipe.name,
        role=role,
        version=content_version(folder),
        licence=recipe.licence,
        data=recipe.data,
        training=training,
        sources=recipe.sources,
        limits=recipe.limits,
    )
    write_card(folder, card)


def load_weights(network: Network, folder: Path, device: torch.device) -> Network:
    network.load_state_dict(load_file(folder / WEIGHTS))
    return place(network, device).eval()
