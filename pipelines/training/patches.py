"""What the training patches of CT and MR have in common: axes, poses and smooth noise."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.random import Generator
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from pipelines.geometry.volume import Array, Grid

Shape = tuple[int, int, int]
# Draws how a patch lies in the scan, as a matrix, and how strongly it is bent.
Pose = Callable[[Generator], tuple[Array, float]]


def along_patient_axes(arrays: list[Array], grid: Grid) -> tuple[list[Array], Array]:
    axes = np.stack([grid.normal, grid.row_step, grid.column_step])[:, ::-1]
    order = np.abs(axes / np.linalg.norm(axes, axis=1, keepdims=True)).argmax(axis=0)
    flips = tuple(i for i in range(3) if axes[order[i], i] < 0)
    return [np.flip(a.transpose(order), flips).copy() for a in arrays], np.array(grid.spacing_mm)[
        order
    ]


def gentle_pose(rng: Generator) -> tuple[Array, float]:
    strength = 1.0 if rng.random() < 0.75 else 0.3
    turn = Rotation.from_rotvec(rng.normal(0, (12, 9, 9)) * strength, degrees=True).as_matrix()
    return turn.T * np.exp((rng.normal(0, 0.09) + rng.normal(0, 0.07, 3)) * strength), strength


def noise(shape: tuple[int, ...], rng: Generator) -> Tensor:
    return torch.from_numpy(rng.standard_normal(shape, dtype=np.float32))


def stretch(field: Tensor, shape: tuple[int, ...]) -> Tensor:
    return functional.interpolate(field[None], shape, mode="trilinear", align_corners=True)[0]
