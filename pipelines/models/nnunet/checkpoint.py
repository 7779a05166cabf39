"""Reading a checkpoint without running any of it, and taking its weights."""

from __future__ import annotations

import io
import pickle
import zipfile
from typing import Any, Literal

import torch
from pydantic import AliasPath, BaseModel, ConfigDict, Field, ValidationError
from torch import Tensor

from pipelines.errors import InputError, in_brief
from pipelines.inference.plan import Plan
from pipelines.inference.unet import UNet
from pipelines.models.nnunet.source import Place, read

MAX_BYTES = 4 * 2**30
MAX_PARAMETERS = 10**9


class _Ignored:
    """Stands in for the NumPy values of the training log. NumPy's own constructors are not safe
    on hostile data: an array of objects can be made from raw memory."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


_ALLOWED: list[Any] = [
    (_Ignored, f"numpy.{name}")
    for name in (
        "dtype",
        "ndarray",
        *(
            f"{core}.multiarray.{f}"
            for core in ("core", "_core")
            for f in ("scalar", "_reconstruct")
        ),
    )
]


class Checkpoint(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    network_weights: dict[str, Tensor]
    trainer_name: str
    configuration: str = Field(validation_alias=AliasPath("init_args", "configuration"))
    inference_allowed_mirroring_axes: tuple[Literal[0, 1, 2], ...] | None = None
    current_epoch: int | None = None

    @property
    def has_batch_norm(self) -> bool:
        """nnUNetTrainerBN swaps the norm, and leaves the plans as they were."""
        return any(name.endswith(".running_mean") for name in self.network_weights)


def read_checkpoint(file: Place) -> Checkpoint:
    content = io.BytesIO(read(file, MAX_BYTES))
    try:
        with zipfile.ZipFile(content) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise InputError(f"{file} unpacks to over {MAX_BYTES // 2**30} GB")
        with torch.serialization.safe_globals(_ALLOWED):
            content.seek(0)
            if unsafe := torch.serialization.get_unsafe_globals_in_checkpoint(content):
                raise InputError(
                    f"{file} wants to run code ({', '.join(sorted(unsafe)[:5])}), "
                    "so it was not loaded"
                )
            content.seek(0)
            return Checkpoint.model_validate(torch.load(content, "cpu", weights_only=True))
    except InputError:
        raise
    except zipfile.BadZipFile as error:
        raise InputError(
            f"{file} is truncated, or is a bare pickle that could run code, so it was not loaded"
        ) from error
    except ValidationError as error:
        raise InputError(f"{file} is not an nnU-Net v2 checkpoint: {in_brief(error)}") from error
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{file} holds more than weights and could run code, so it was not loaded"
        ) from error
    except Exception as error:  # the unpickler fails in any way on damaged data
        raise InputError(f"{file} is damaged: {in_brief(error)}") from error


def weights_for(plan: Plan, checkpoint: Checkpoint, file: Place) -> dict[str, Tensor]:
    """Exactly the tensors of the plan's network, from among the checkpoint's."""
    with torch.device("meta"):
        wanted = UNet.of(plan).state_dict()
    if sum(tensor.numel() for tensor in wanted.values()) > MAX_PARAMETERS:
        raise InputError(f"the network of {file} has over {MAX_PARAMETERS:,} parameters")
    given = {
        name.removeprefix("module.").removeprefix("_orig_mod."): tensor  # of DDP and torch.compile
        for name, tensor in checkpoint.network_weights.items()
        if ".all_modules." not in name and "decoder.encoder." not in name  # aliases
    }
    cause = f"{file} (trainer {checkpoint.trainer_name[:80]}) has not the architecture of its plans"

    def take(name: str, like: Tensor) -> Tensor:
        if name not in given:
            raise InputError(f"{cause}: it lacks {name}")
        tensor = given.pop(name).detach()
        tensor = tensor[:, :, None] if tensor.ndim == 4 else tensor  # from 2D
        if tensor.shape != like.shape and ".seg_layers." in name:
            raise InputError(
                f"the labels do not match the weights: dataset.json makes {len(like)} outputs, "
                f"and the last layer of {file} is {tuple(tensor.shape)}"
            )
        if tensor.shape != like.shape or tensor.layout != torch.strided or tensor.is_meta:
            raise InputError(f"{cause}: {name} is {tuple(tensor.shape)}, not {tuple(like.shape)}")
        if not tensor.isfinite().all():
            raise InputError(f"{file}: {name} is not finite; the training diverged")
        return tensor.to(like.dtype, memory_format=torch.contiguous_format, copy=True)

    weights = {}
    for name, like in wanted.items():
        if ".transpconvs." in name and name.endswith(".bias"):
            given.setdefault(name, torch.zeros(like.shape))
        weights[name] = take(name, like)
    for name in wanted:
        # Instance norm cancels the bias in front of it, and batch norm's mean can absorb it.
        if name.endswith(".norm.bias") and (bias := name.replace(".norm.", ".conv.")) in given:
            shift, mean = take(bias, weights[name]), name.replace(".bias", ".running_mean")
            if mean in weights:
                weights[mean] -= shift
    if extra := [name for name in given if ".seg_layers." not in name]:  # deep supervision's
        raise InputError(f"{cause}: it also has {extra[0]}")
    return weights
