"""Where networks run, and in what precision."""

import re
from dataclasses import dataclass, field
from typing import TypeVar

import joblib
import torch
from torch import nn

from pipelines.errors import InputError

Network = TypeVar("Network", bound=nn.Module)
CPU = torch.device("cpu")


def choose_device(name: str = "auto") -> torch.device:
    """`auto` is the first GPU that this build of PyTorch can run on, else the CPU."""
    if name == "auto":
        gpus = range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
        usable = (f"cuda:{index}" if index else "cuda" for index in gpus if _has_kernels(index))
        return torch.device(next(usable, "cpu"))
    device = torch.device(name)
    if device.type != "cuda":
        return device
    if (index := device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"device is {name}, but PyTorch sees no such GPU; set device: auto")
    if not _has_kernels(index):
        raise InputError(
            f"device is {name}, but PyTorch {torch.__version__} has no kernels for the "
            f"{torch.cuda.get_device_name(index)}; install a build that has, or set device: auto"
        )
    return device


def _has_kernels(index: int) -> bool:
    """By CUDA's rules of compatibility. A build that names no such target, as for ROCm, passes."""
    targets = re.findall(r"(sm|compute)_(\d+)(\d)([af]?)", " ".join(torch.cuda.get_arch_list()))
    for kind, major, minor, suffix in targets:
        gpu, built = torch.cuda.get_device_capability(index), (int(major), int(minor))
        is_portable = kind == "compute" and not suffix  # PTX, which the driver compiles
        if gpu == built or (gpu > built and suffix != "a" and (is_portable or gpu[0] == built[0])):
            return True
    return not targets


def keep_to_cpu_quota() -> None:
    """PyTorch counts the host's cores. More threads than a container's quota stall each other."""
    torch.set_num_threads(min(torch.get_num_threads(), joblib.cpu_count()))


def place(network: Network, device: torch.device) -> Network:
    return network.to(device, memory_format=torch.channels_last_3d)  # type: ignore[call-overload,no-any-return]


def has_bfloat16(device: torch.device) -> bool:
    """In hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return torch.cpu._is_avx512_bf16_supported()


def training_precision(device: torch.device) -> torch.autocast:
    """Never float16, whose gradients would need scaling."""
    return torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device))


@dataclass(frozen=True)
class Compute:
    """How trained networks are run."""

    device: torch.device = field(default_factory=choose_device)
    half_precision: bool = True  # where the hardware has it

    @property
    def dtype(self) -> torch.dtype:
        if self.half_precision and self.device.type == "cuda":
            return torch.float16
        return torch.bfloat16 if self.half_precision and has_bfloat16(CPU) else torch.float32

    def precision(self) -> torch.autocast:
        half = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if half else None, enabled=half)

    def __str__(self) -> str:
        return f"{self.device} in {str(self.dtype).removeprefix('torch.')}"
