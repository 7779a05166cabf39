"""A design as fractions of each voxel: drawn finer than the scan, then averaged."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from pipelines.geometry.volume import Array
from pipelines.training.simulator.designs import Design

FINE_MM = 1.1


class VoxelFractions(NamedTuple):
    """Of each voxel. What is neither soft nor calcium in the lesion is fluid."""

    lesion: Array
    soft: Array
    calcium: Array


def _floats(values: Array) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)


def _directions(count: int, rng: Generator) -> Array:
    vectors = rng.normal(size=(count, 3))
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))


def _waves(points: Tensor, length_mm: float, rng: Generator) -> Tensor:
    """Three smooth fields with a spread of about 1."""
    numbers = _directions(9, rng).T * rng.uniform(0.6, 1.4, 9) * 2 * np.pi / length_mm
    waves = torch.sin(points @ _floats(numbers) + _floats(rng.uniform(0, 2 * np.pi, 9)))
    return waves @ _floats(rng.normal(size=(9, 3)) / 2.1)


def _within(distance_mm: Tensor) -> Tensor:
    """The fraction of a fine voxel on the negative side of a surface at this distance."""
    return (0.5 - distance_mm / FINE_MM).clamp(0, 1)


def render(
    design: Design, offsets_mm: list[Array], spacing_mm: Array, rng: Generator
) -> VoxelFractions:
    """`offsets_mm` are those of the voxels from the lesion's centre, along each axis."""
    factors = np.ceil(spacing_mm / FINE_MM).astype(int)
    axes = [
        _floats((offsets[:, None] + ((np.arange(n) + 0.5) / n - 0.5) * mm).ravel())
        for offsets, n, mm in zip(offsets_mm, factors, spacing_mm, strict=True)
    ]
    z, y, x = axes
    near = z[:, None, None] ** 2 + y[:, None] ** 2 + x**2 < (0.62 * design.diameter_mm + 1) ** 2
    points = torch.stack([axis[i] for axis, i in zip(axes, near.nonzero().T, strict=True)], dim=1)
    fine = torch.zeros(3, *near.shape)
    if design.shape_seed is not None:
        rng = np.random.default_rng(design.shape_seed)
    fine[:, near] = _fractions_at(points, design, rng)
    return VoxelFractions(*functional.avg_pool3d(fine, factors.tolist()).numpy())


def _fractions_at(points: Tensor, design: Design, rng: Generator) -> Tensor:
    # In a space where the lesion is a ball of its short radius, or a cluster of balls within it.
    radius = design.diameter_mm / 2 / design.elongation
    squeeze = Rotation.random(rng=rng).as_matrix() * (1 / design.elongation, 1, 1)
    points = points + _waves(points, 1.2 * design.diameter_mm, rng) * radius * rng.uniform(0, 0.1)
    points = points @ _floats(squeeze)
    reach = rng.uniform(0.25, 0.5, design.lobes) * radius * (design.lobes > 1)
    centres = _directions(design.lobes, rng) * reach[:, None]
    to_lobes = torch.cdist(points, _floats(centres)) - _floats(radius - reach)
    to_surface = to_lobes.amin(dim=1)
    lesion = _within(to_surface)
    fractions = torch.zeros(3, len(points))
    inside = lesion > 0
    fractions[0] = lesion
    if inside.any():
        parts = _contents(points[inside], to_surface[inside], radius, design, rng)
        fractions[1:, inside] = parts * lesion[inside]
    return fractions


def _contents(
    points: Tensor, to_surface: Tensor, radius: float, design: Design, rng: Generator
) -> Tensor:
    """The fractions of soft tissue and of calcium."""

    def on_wall() -> Tensor:
        rim = points[to_surface > to_surface.max() - FINE_MM]
        return rim[rng.integers(len(rim))]

    def ball(centre: Tensor, diameter_mm: float) -> Tensor:
        return _within((points - centre).norm(dim=1) - diameter_mm / 2)

    soft = [torch.zeros(len(points))]
    if design.wall_mm:
        soft.append(_within(-to_surface - design.wall_mm))
    if design.chambers > 1:
        depths = radius * 0.8 * rng.uniform(0.05, 1, (design.chambers, 1)) ** (1 / 3)
        seeds = _floats(_directions(design.chambers, rng) * depths)
        distances, pair = torch.cdist(points, seeds).topk(2, largest=False)
        apart = torch.cdist(seeds, seeds)[pair[:, 0], pair[:, 1]]
        to_septum, half = distances.square().diff()[:, 0] / (2 * apart), design.septum_mm / 2
        soft.append(_within(to_septum - half) - _within(to_septum + half))
    if design.has_scar:
        soft.append(ball(torch.zeros(3), radius * rng.uniform(0.2, 0.6)))
    if design.solid_fraction:
        field = _waves(points, 2 * radius, rng)[:, 0] * radius / 4 - 0.6 * to_surface
        edge = float(np.quantile(field.numpy(), design.solid_fraction))
        soft.append(
            _within((field - edge) / 2) if design.solid_fraction < 1 else torch.ones(len(field))
        )
    soft += [ball(0.88 * on_wall(), diameter_mm) for diameter_mm in design.nodules_mm]

    calcium = torch.zeros(len(points))
    for _ in range(rng.integers(1, 4) * design.calcified):
        if design.has_scar:
            speck = ball(_floats(rng.normal(0, 1.5, 3)), rng.uniform(1.5, 4))
        else:
            speck = ball(on_wall(), rng.uniform(3, 12)) * _within(-to_surface - 1.5)
        calcium = torch.maximum(calcium, speck)
    return torch.stack([torch.stack(soft).amax(dim=0) * (1 - calcium), calcium])
