"""Cutting training patches from CT and MR: axes, random warps and sampling.

Arrays are in (z, y, x) order, and places in millimetres from the first voxel.
"""

from collections.abc import Callable

import numpy as np
import torch
from numpy.random import Generator
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from pipelines.geometry.volume import Array, Box, Grid, box_between
from pipelines.training.augmentation import noise, stretch

CONTROL_POINTS, MAX_BEND_MM = (4, 4, 5), 3.5

Shape = tuple[int, int, int]
# Draws how a patch lies in the scan, as a matrix, and how strongly it is bent.
Pose = Callable[[Generator], tuple[Array, float]]


def along_patient_axes(arrays: list[Array], grid: Grid) -> tuple[list[Array], Array]:
    directions = grid.directions[:, ::-1]
    order = np.abs(directions).argmax(axis=0)
    flips = tuple(i for i in range(3) if directions[order[i], i] < 0)
    turned = [np.flip(array.transpose(order), flips).copy() for array in arrays]
    return turned, np.array(grid.spacing_mm)[order]


def box_near(
    centre_mm: Array, reach_mm: Array | float, shape: tuple[int, ...], spacing_mm: Array
) -> tuple[Box, list[Array]]:
    """The voxels within reach of a place, and along each axis their offsets from it in mm."""
    low, high = ((centre_mm + side * reach_mm) / spacing_mm for side in (-1, 1))
    box = box_between(np.floor(low), np.ceil(high) + 1, shape)
    axes = zip(box, spacing_mm, centre_mm, strict=True)
    return box, [np.arange(axis.start, axis.stop) * mm - middle for axis, mm, middle in axes]


def gentle_pose(rng: Generator) -> tuple[Array, float]:
    strength = 1.0 if rng.random() < 0.75 else 0.3
    turn = Rotation.from_rotvec(rng.normal(0, (12, 9, 9)) * strength, degrees=True).as_matrix()
    return turn.T * np.exp((rng.normal(0, 0.09) + rng.normal(0, 0.07, 3)) * strength), strength


def random_warp(
    near_mm: Array,
    field_mm: Array,
    size_mm: Array,
    shape: tuple[int, ...],
    pose: Pose,
    rng: Generator,
) -> Tensor:
    """Places (3, *shape) that span a posed and bent patch, mostly within the corners `field_mm`.

    For four layers of 32 x 48 x 56, a whole cut takes 6 ms of CPU. MONAI's Rand3DElastic takes 67.
    """
    half_mm, (low, high) = size_mm / 2, field_mm
    inset = np.minimum(half_mm, (high - low) / 2) * rng.uniform(0.8, 1.0, 3)
    centre = np.clip(near_mm + rng.uniform(-0.6, 0.6, 3) * half_mm, low + inset, high - inset)
    matrix, strength = pose(rng)
    axes = [np.linspace(-half, half, n) for half, n in zip(half_mm, CONTROL_POINTS, strict=True)]
    places = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1) @ matrix + centre
    bend = noise((3, *CONTROL_POINTS), rng) * rng.uniform(0, MAX_BEND_MM) * strength
    return stretch(torch.from_numpy(places).float().movedim(-1, 0) + bend, shape)


def sample_at(
    channels: Tensor, indices: Tensor, mode: str = "bilinear", padding: str = "border"
) -> Tensor:
    """At fractional indices along the last axis of `indices`, in a volume or in a slice."""
    scale = 2 / (torch.tensor(channels.shape[1:]) - 1).clamp(min=1)
    grid = (indices * scale - 1).flip(-1)
    return functional.grid_sample(channels[None], grid[None], mode, padding, True)[0]


def mirrored(indices: Array, length: int) -> Array:
    """Whole indices, folded back at the ends of an axis."""
    folded = indices % (2 * length)
    return np.asarray(np.minimum(folded, 2 * length - 1 - folded))
