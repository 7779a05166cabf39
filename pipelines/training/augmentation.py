"""The changes of intensity and resolution that CT and MR patches share.

MONAI's noise, bias field, scaling and blur take 1.5 to 16 times as much CPU on these small
patches, and its RandSimulateLowResolution cannot thicken the slices alone.
"""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from pipelines.geometry.volume import Array


def log_uniform(low: float, high: float, rng: Generator) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def noise(shape: tuple[int, ...], rng: Generator) -> Tensor:
    return torch.from_numpy(rng.standard_normal(shape, dtype=np.float32))


def stretch(field: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Each channel, interpolated so that its corners stay the corners."""
    return functional.interpolate(field[None], shape, mode="trilinear", align_corners=True)[0]


def smooth_noise(shape: tuple[int, ...], voxels: Array | float, rng: Generator) -> Tensor:
    """Of about unit spread, changing over this many voxels along each axis."""
    coarse = np.ceil(np.array(shape) / np.maximum(voxels, 1)).astype(int) + 1
    return stretch(noise((1, *coarse), rng), shape)[0] * 1.6


def add_noise(image: Tensor, max_sd: float, rng: Generator) -> Tensor:
    return image + noise(image.shape, rng) * rng.uniform(0, max_sd)


def scale_and_shift(image: Tensor, log_scale_sd: float, shift_sd: float, rng: Generator) -> Tensor:
    return image * rng.lognormal(0, log_scale_sd) + rng.normal(0, shift_sd)


def filtered(values: Tensor, sides: tuple[float, float, float] = (0.25,) * 3) -> Tensor:
    """By the kernel (side, 1 - 2 side, side) along each axis. A negative side sharpens."""
    for axis, side in enumerate(sides):
        length = values.shape[axis] - 1
        flow = values.diff(dim=axis).mul_(side)
        values = values.clone()
        values.narrow(axis, 0, length).add_(flow)
        values.narrow(axis, 1, length).sub_(flow)
    return values


def thick_slices(image: Tensor, axis: int, factor: float) -> Tensor:
    """Averaged into slices this many times as thick, then interpolated back."""
    lines, length = image.movedim(axis, -1), image.shape[axis]
    thick = functional.interpolate(lines, max(round(length / factor), 2), mode="area")
    return functional.interpolate(thick, length, mode="linear").movedim(-1, axis).contiguous()
