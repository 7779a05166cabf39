"""Where networks run, and in what precision."""

from typing import TypeVar

import torch
from torch import nn

from pipelines.errors import InputError

Network = TypeVar("Network", bound=nn.Module)


def choose_device(name: str = "auto") -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"device is {name}, but PyTorch sees no such GPU; set device: auto")
    return device


def place(network: Network, device: torch.device) -> Network:
    return network.to(device, memory_format=torch.channels_last_3d)  # type: ignore[call-overload,no-any-return]


def fast_precision(device: torch.device) -> torch.autocast:
    """bfloat16 where the hardware has it; emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16, enabled=native)
