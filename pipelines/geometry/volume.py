"""Arrays with their place in the patient.

Indices are (slice, row, column). Points are (x, y, z) in DICOM's patient space, in
millimetres: x runs to the patient's left, y to the back and z to the head.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Box = tuple[slice, slice, slice]
Region = tuple[Array, Array]  # the lowest and the highest corner, in patient space
Margins = tuple[Array | float, Array | float]  # below and above a region, in millimetres


def box_between(start: Array, stop: Array, shape: Sequence[int]) -> Box:
    """From whole indices, cut to an array of this shape. It holds at least one voxel."""
    start = np.clip(start, 0, np.subtract(shape, 1)).astype(int)
    stop = np.clip(stop, start + 1, shape).astype(int)
    slices, rows, columns = map(slice, start.tolist(), stop.tolist())
    return slices, rows, columns


def padded(box: Sequence[slice], voxels: Array | int, shape: Sequence[int]) -> Box:
    """Grown on each side, as far as an array of this shape reaches."""
    start, stop = np.array([(axis.start, axis.stop) for axis in box]).T
    return box_between(start - voxels, stop + voxels, shape)


def box_of(voxels: Array, pad: Array | int = 0) -> Box:
    """Around the true voxels; the whole array if there are none."""
    used = [np.asarray(voxels.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1))]
    box = [slice(each.argmax(), len(each) - each[::-1].argmax()) for each in used]
    return padded(box, pad, voxels.shape)


class Gap(NamedTuple):
    after_slice: int
    step_mm: float
    missing: int


@dataclass(frozen=True, eq=False)
class Grid:
    """Parallel slices, each with its own origin, so tilt and uneven steps are ordinary."""

    origins: Array  # (slices, 3): the centre of each slice's first voxel; two or more, in order
    row_step: Array  # from one row to the next
    column_step: Array  # from one column to the next
    rows: int
    columns: int

    @staticmethod
    def regular(shape: tuple[int, ...], origin: Array, steps: Array) -> Grid:
        """An evenly spaced grid; `steps` holds the slice, row and column step as rows."""
        origins = origin + np.arange(shape[0])[:, None] * steps[0]
        return Grid(origins, steps[1], steps[2], int(shape[1]), int(shape[2]))

    @staticmethod
    def axial(shape: tuple[int, ...], spacing_mm: ArrayLike, origin: ArrayLike = 0.0) -> Grid:
        """Along the patient's axes."""
        return Grid.regular(shape, np.asarray(origin), np.diag(np.flip(spacing_mm))[::-1])

    @staticmethod
    def covering(low: Array, high: Array, spacing_mm: tuple[float, float, float]) -> Grid:
        """An axial grid along the patient's axes, centred on the box from `low` to `high`."""
        step = np.array(spacing_mm[::-1])
        count = np.maximum(np.ceil((high - low) / step - 1e-3).astype(int) + 1, 2)
        origin = (low + high - (count - 1) * step) / 2
        return Grid.axial(tuple(count[::-1]), spacing_mm, origin)

    @staticmethod
    def on_lattice(low: Array, high: Array, spacing_mm: tuple[float, float, float]) -> Grid:
        """Like `covering`, but each voxel is a whole number of steps from the patient's origin."""
        step = np.array(spacing_mm[::-1])
        first = np.floor(low / step + 1e-3)
        return Grid.covering(
            first * step, np.maximum(np.ceil(high / step - 1e-3), first + 1) * step, spacing_mm
        )

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.origins), self.rows, self.columns

    @property
    def plane(self) -> str:
        """The anatomical plane that its slices are nearest to."""
        return ("sagittal", "coronal", "axial")[int(np.abs(self.normal).argmax())]

    @cached_property
    def normal(self) -> Array:
        """The unit vector across the slices, pointing from the first to the last."""
        normal = np.cross(self.column_step, self.row_step)
        normal = normal / np.linalg.norm(normal)
        return np.asarray(normal * np.sign(normal @ (self.origins[-1] - self.origins[0])))

    @property
    def directions(self) -> Array:
        """The unit vectors from slice to slice, row to row and column to column, as rows."""
        steps = np.stack([self.normal, self.row_step, self.column_step])
        return np.asarray(steps / np.linalg.norm(steps, axis=1, keepdims=True))

    @cached_property
    def offsets_mm(self) -> Array:
        return np.asarray(self.origins @ self.normal)

    @cached_property
    def spacing_mm(self) -> tuple[float, float, float]:
        """The median step between slices, then between rows and between columns."""
        return (
            float(np.median(np.diff(self.offsets_mm))),
            float(np.linalg.norm(self.row_step)),
            float(np.linalg.norm(self.column_step)),
        )

    @cached_property
    def voxel_ml(self) -> Array:
        """The volume of one voxel of each slice, which reaches halfway to its neighbours."""
        area = np.linalg.norm(np.cross(self.row_step, self.column_step))
        return np.asarray(np.gradient(self.offsets_mm) * area / 1000)

    @cached_property
    def gaps(self) -> list[Gap]:
        """Where slices are missing: steps much longer than those on both sides of them."""
        steps = np.diff(self.offsets_mm)
        gaps = []
        for index, step in enumerate(steps):
            sides = (steps[max(index - 7, 0) : index], steps[index + 1 : index + 8])
            # The lower third, not the median: the neighbours may be gaps as well.
            usual = [np.sort(side)[len(side) // 3] for side in sides if len(side) >= 3]
            if usual and step > 1.6 * max(usual):
                gaps.append(Gap(index, float(step), round(step / max(usual)) - 1))
        return gaps

    @property
    def missing_slices(self) -> int:
        return sum(gap.missing for gap in self.gaps)

    @property
    def is_even(self) -> bool:
        straight = np.linspace(self.origins[0], self.origins[-1], len(self.origins))
        return bool(np.abs(self.origins - straight).max() < 0.05 * self.spacing_mm[0])

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        """The lowest and the highest coordinates of any voxel's centre."""
        corners = np.concatenate(
            [
                self.origins + row * self.row_step + column * self.column_step
                for row in (0, self.rows - 1)
                for column in (0, self.columns - 1)
            ]
        )
        return corners.min(axis=0), corners.max(axis=0)

    def points(self, indices: Array) -> Array:
        """Where the voxels with these whole indices (..., 3) are."""
        in_plane = indices[..., 1:] @ np.stack([self.row_step, self.column_step])
        return np.asarray(self.origins[indices[..., 0]] + in_plane)

    def slice_points(self, index: int) -> Array:
        rows = np.arange(self.rows)[:, None, None] * self.row_step
        columns = np.arange(self.columns)[None, :, None] * self.column_step
        return np.asarray(self.origins[index] + rows + columns)

    def indices(self, points: Array) -> Array:
        """The fractional indices (..., 3) of points, which may lie outside the grid."""
        local = points @ self._to_local
        origins = self.origins @ self._to_local
        offset = local[..., 0]
        upper = np.clip(np.searchsorted(origins[:, 0], offset), 1, len(origins) - 1)
        before, after = origins[upper - 1], origins[upper]
        fraction = (offset - before[..., 0]) / (after[..., 0] - before[..., 0])
        indices = local - before - fraction[..., None] * (after - before)
        indices[..., 0] = upper - 1 + fraction
        return np.asarray(indices)

    @cached_property
    def _to_local(self) -> Array:
        return np.linalg.inv(np.stack([self.normal, self.row_step, self.column_step]))

    def box_around(self, low: Array, high: Array, pad: int = 0, margin_mm: float = 0) -> Box:
        """The voxels that cover a box in patient space; at least two along each axis."""
        ends = zip(low - margin_mm, high + margin_mm, strict=True)
        corners = self.indices(np.array(list(itertools.product(*ends))))
        start = np.clip(np.floor(corners.min(axis=0) + 1e-4) - pad, 0, np.array(self.shape) - 2)
        stop = np.ceil(corners.max(axis=0) - 1e-4) + 1 + pad
        return box_between(start, np.maximum(stop, start + 2), self.shape)

    def widened(self, region: Region, margins_mm: Margins) -> Region:
        """The region with its margins, as far as the grid reaches."""
        low, high = region[0] - margins_mm[0], region[1] + margins_mm[1]
        return np.maximum(low, self.bounds[0]), np.minimum(high, self.bounds[1])

    def crop(self, box: Box) -> Grid:
        slices, rows, columns = box
        shift = rows.start * self.row_step + columns.start * self.column_step
        size = rows.stop - rows.start, columns.stop - columns.start
        return Grid(self.origins[slices] + shift, self.row_step, self.column_step, *size)

    def turned(self, matrix: Array, shift: Array | float = 0) -> Grid:
        """The same voxels, with each point moved to `(point + shift) @ matrix`."""
        steps = self.row_step @ matrix, self.column_step @ matrix
        return Grid((self.origins + shift) @ matrix, *steps, self.rows, self.columns)


@dataclass(frozen=True, eq=False)
class Volume:
    """An image whose slices are read when they are asked for."""

    grid: Grid
    read_slice: Callable[[int], Array]

    @staticmethod
    def of(array: Array, grid: Grid) -> Volume:
        if array.shape != grid.shape:
            raise ValueError(f"an array of {array.shape} does not fit a grid of {grid.shape}")
        return Volume(grid, array.__getitem__)

    def read(self, box: Box) -> Array:
        slices = range(len(self.grid.origins))[box[0]]
        return np.stack([self.read_slice(k)[box[1:]].astype(np.float32) for k in slices])


@dataclass(frozen=True, eq=False)
class Mask:
    """A set of voxels of a grid, stored only within its box."""

    grid: Grid
    box: Box
    voxels: Array

    @staticmethod
    def of(array: Array, grid: Grid) -> Mask:
        """The true voxels of a whole-grid array."""
        box = (slice(0, grid.shape[0]), slice(0, grid.rows), slice(0, grid.columns))
        mask = Mask(grid, box, array.astype(bool))
        if array.any():
            box = grid.box_around(*mask.bounds, pad=2)
            mask = Mask(grid, box, mask.voxels[box].copy())
        return mask

    @staticmethod
    def union(masks: Sequence[Mask]) -> Mask:
        """Of masks on one grid, of which at least one is not empty."""
        grid, corners = masks[0].grid, np.concatenate([m.bounds for m in masks if m.voxels.any()])
        box = grid.box_around(corners.min(axis=0), corners.max(axis=0), pad=2)
        return Mask(grid, box, np.any([mask.within(box) for mask in masks], axis=0))

    @property
    def volume_ml(self) -> float:
        return float(self.voxels.sum(axis=(1, 2)) @ self.grid.voxel_ml[self.box[0]])

    @cached_property
    def indices(self) -> Array:
        """The indices of the mask's voxels in the whole grid."""
        return np.asarray(np.argwhere(self.voxels) + [axis.start for axis in self.box])

    @property
    def points(self) -> Array:
        """Where its voxels are in the patient."""
        return self.grid.points(self.indices)

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        points = self.points
        return points.min(axis=0), points.max(axis=0)

    def within(self, box: Box) -> Array:
        """Its voxels in another box of its grid."""
        inside = np.zeros([axis.stop - axis.start for axis in box], bool)
        local = self.indices - [axis.start for axis in box]
        inside[tuple(local[((local >= 0) & (local < inside.shape)).all(axis=1)].T)] = True
        return inside

    def without(self, others: Iterable[Mask]) -> Mask:
        voxels = self.voxels.copy()
        for other in others:
            voxels &= ~other.within(self.box)
        return Mask(self.grid, self.box, voxels)

    def whole(self) -> Array:
        array = np.zeros(self.grid.shape, bool)
        array[self.box] = self.voxels
        return array


@dataclass(frozen=True)
class Line:
    """A line within one slice."""

    grid: Grid
    slice_index: int
    ends: Array  # two fractional (row, column)

    @property
    def points(self) -> Array:
        steps = np.stack([self.grid.row_step, self.grid.column_step])
        return np.asarray(self.grid.origins[self.slice_index] + self.ends @ steps)

    @property
    def length_mm(self) -> float:
        return float(np.linalg.norm(np.diff(self.points, axis=0)))
