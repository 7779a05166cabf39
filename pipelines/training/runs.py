"""Saving a trained network as a model folder."""

from pathlib import Path

from pydantic import BaseModel
from safetensors.torch import save
from torch import nn

from pipelines.models.folder import (
    WEIGHTS,
    Card,
    content_version,
    write_card,
    write_plan,
)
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
    write_plan(folder, plan)
    card = Card(
        name=recipe.name,
        role=role,
        version=content_version(folder),
        licence=recipe.licence,
        data=recipe.data,
        training=training,
        phases=recipe.phases,
        sources=recipe.sources,
        limits=recipe.limits,
    )
    write_card(folder, card)
