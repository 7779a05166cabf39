"""nnU-Net's voxels for a scan: its own array, turned to the network's axes and resized.

A spline resize is linear and works on one axis at a time, so each axis gets a matrix. A region
takes only some of the matrices' rows, and so has the voxels that the whole scan would have had.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from nibabel.orientations import axcodes2ornt, io_orientation, ornt_transform
from scipy import ndimage
from torch import Tensor

from pipelines.errors import InputError
from pipelines.geometry.volume import Array, Box, Grid, Region, Volume
from pipelines.inference.intensity import content_box, normalised
from pipelines.inference.plan import Plan, Spline

MAX_SIDE = 10_000
_PERIOD = 32  # half as many samples away, a cubic spline's weight is below float32's precision


def spline_weights(at: Array, count: int, order: int) -> Tensor:
    """The matrix that interpolates `count` samples at these indices, repeating the ends."""
    comb = np.arange(count) % _PERIOD
    responses = [
        ndimage.map_coordinates(1.0 * (comb == tooth), [at], order=order, mode="nearest")
        for tooth in range(_PERIOD)
    ]
    weights = np.stack(responses, axis=1, dtype=np.float32)[:, comb]
    near = np.abs(np.arange(count) - at.clip(0, count - 1)[:, None]) < _PERIOD / 2
    return torch.from_numpy(weights * (near & (np.abs(weights) > 1e-8)))


def _used(weights: Tensor) -> slice:
    columns = weights.any(dim=0).nonzero()
    return slice(int(columns[0]), int(columns[-1]) + 1)


@dataclass(frozen=True)
class _Axis:
    """One axis of the scan. Places are in even steps, counted in the network's direction."""

    places: Array  # of the scan's voxels; fractional where slices are uneven
    length: int  # after resizing
    span: slice  # the stretch of that which the network is shown

    @property
    def steps(self) -> int:
        return int(round(self.places.max())) + 1

    @property
    def centres(self) -> Array:
        """The places of the resized voxels."""
        return (np.arange(self.length)[self.span] + 0.5) * (self.steps / self.length) - 0.5

    @property
    def resized_indices(self) -> Array:
        """Of the scan's voxels."""
        return np.asarray((self.places + 0.5) * (self.length / self.steps) - 0.5)

    @property
    def covered(self) -> slice:
        """The scan's voxels that lie within the span; at least two."""
        at = self.resized_indices
        beyond = np.maximum(self.span.start - 0.5 - at, at - self.span.stop + 0.5)
        inside = np.flatnonzero(beyond <= max(np.sort(beyond)[1], 0))
        return slice(int(inside[0]), int(inside[-1]) + 1)

    def scan_indices(self, places: Array) -> Array:
        order = np.argsort(self.places)
        return np.asarray(np.interp(places, self.places[order], order))

    def forth(self, order: int, nudge: float = 0.0) -> Tensor:
        evened = spline_weights(self.scan_indices(np.arange(self.steps)), len(self.places), 1)
        return spline_weights(self.centres + nudge, self.steps, order) @ evened

    def back(self, order: int) -> Tensor:
        at = self.resized_indices[self.covered] - self.span.start
        return spline_weights(at, self.span.stop - self.span.start, order)


def _thick_axis(spline: Spline, *spacings: Array) -> int | None:
    """The first of the spacings that is far from isotropic decides."""
    for spacing in spacings:
        if spline.thick_ratio is not None and spacing.max() / spacing.min() > spline.thick_ratio:
            (coarsest,) = np.nonzero(spacing == spacing.max())
            return int(coarsest[0]) if len(coarsest) == 1 else None
    return None


def _orders(spline: Spline, *spacings: Array) -> list[int]:
    thick = _thick_axis(spline, *spacings)
    return [spline.thick_order if axis == thick else spline.order for axis in range(3)]


class Resized:
    """All sizes here are along the scan's axes; `network_axes` gives the network's order."""

    first_index = np.zeros(3, int)  # the strides begin at the first voxel, as they do in a tile

    def __init__(self, volume: Volume, plan: Plan, region: Region | None) -> None:
        assert plan.resizing
        self._volume, self._plan, self._resizing = volume, plan, plan.resizing
        self._content = content_box(volume)
        self._scan = scan = volume.grid.crop(self._content)
        affine = np.eye(4)
        affine[:3, :3] = np.stack([scan.normal, scan.row_step, scan.column_step], axis=1)
        wanted = axcodes2ornt(plan.resizing.axes, ("RL", "AP", "IS"))
        becomes, directions = ornt_transform(io_orientation(affine), wanted).astype(int).T
        self.network_axes: list[int] = np.argsort(becomes).tolist()

        # In float32, as in a NIfTI header, so that a size ending in .5 rounds as in nnU-Net.
        self._source_mm = np.array(scan.spacing_mm, np.float32).astype(float)
        self._target_mm = np.array(
            [plan.spacing_mm[to] or mm for to, mm in zip(becomes, self._source_mm, strict=True)]
        )
        box = scan.box_around(*region) if region else (slice(None),) * 3
        self._axes = [
            self._axis(axis, directions[axis], box[axis], plan.tile[becomes[axis]])
            for axis in range(3)
        ]

    def _axis(self, axis: int, direction: int, wanted: slice, tile: int) -> _Axis:
        places = np.arange(self._scan.shape[axis], dtype=float)
        if axis == 0:
            offsets = (self._scan.offsets_mm - self._scan.offsets_mm[0]) / self._source_mm[0]
            if np.abs(offsets - places).max() > 0.05:
                places = offsets * round(offsets[-1]) / offsets[-1]
        steps = round(places[-1]) + 1
        places = places if direction > 0 else places[-1] - places
        length = max(round(self._source_mm[axis] / self._target_mm[axis] * steps), 2)
        if max(steps, length) > MAX_SIDE:
            raise InputError(
                f"the model would need {max(steps, length):,} voxels along one side of the scan, "
                f"over the limit of {MAX_SIDE:,}: is the scan's spacing right?"
            )
        start = int(np.floor(places[wanted].min() * length / steps + 1e-6))
        stop = min(int(np.ceil((places[wanted].max() + 1) * length / steps - 1e-6)), length)
        # A tile is filled with real surroundings, not with padding.
        count = min(max(stop - start, tile, 2), length)
        start = int(np.clip((start + stop - count) // 2, 0, length - count))
        return _Axis(places, length, slice(start, start + count))

    @cached_property
    def grid(self) -> Grid:
        scan, (slices, rows, columns) = self._scan, self._axes
        shifts, steps = [], []
        for axis, step in ((rows, scan.row_step), (columns, scan.column_step)):
            direction = axis.places[1] - axis.places[0]
            shifts.append((axis.centres[0] - axis.places[0]) * direction * step)
            steps.append(axis.steps / axis.length * direction * step)
        ends = [0, -1]
        mean_step = np.diff(scan.origins[ends], axis=0) / np.diff(slices.places[ends])
        # Along the scan's own origins, so that a tilt is kept; beyond its ends, straight on.
        within = slices.centres.clip(0, slices.steps - 1)
        indices = slices.scan_indices(within)
        origins = np.stack([np.interp(indices, range(len(o)), o) for o in scan.origins.T], axis=1)
        origins += (slices.centres - within)[:, None] * mean_step + sum(shifts)
        return Grid(origins, steps[0], steps[1], len(rows.centres), len(columns.centres))

    @property
    def box(self) -> Box:
        """The voxels of the scan that `to_scan` gives."""
        slices, rows, columns = (
            slice(content.start + axis.covered.start, content.start + axis.covered.stop)
            for content, axis in zip(self._content, self._axes, strict=True)
        )
        return slices, rows, columns

    def image(self) -> Tensor:
        values = normalised(self._volume, self._content, self._plan)
        return self._resize(values.read_slice, self._resizing.image)

    def labels(self, labels: Array, box: Box) -> Tensor:
        """Labels in a box of the scan, here: each voxel takes the one that weighs most."""

        def read(index: int, label: int) -> Array:
            whole = np.zeros(self._volume.grid.shape[1:], labels.dtype)
            if 0 <= (index := index + self._content[0].start - box[0].start) < len(labels):
                whole[box[1:]] = labels[index]
            return np.asarray(whole[self._content[1:]] == label, np.float32)

        best, result = torch.zeros(self.grid.shape), torch.zeros(self.grid.shape, dtype=torch.int16)
        for label in np.union1d(labels, 0).tolist():
            # The nudge settles a tie for the neighbour that rounding would take.
            weight = self._resize(lambda k, n=label: read(k, n), self._resizing.labels, 1e-4)  # type: ignore[misc]
            result[weight > best] = label
            best = torch.maximum(best, weight)
        return result

    def _resize(self, read: Callable[[int], Array], spline: Spline, nudge: float = 0.0) -> Tensor:
        """Slice by slice. A spline's overshoot is cut at the range of what it was given."""
        spacings = self._source_mm, self._target_mm
        weights = [
            axis.forth(order, nudge)
            for axis, order in zip(self._axes, _orders(spline, *spacings), strict=True)
        ]
        used = [_used(matrix) for matrix in weights]
        across, down, along = (matrix[:, span] for matrix, span in zip(weights, used, strict=True))
        planes = torch.empty(across.shape[1], len(down), len(along))
        ranges = torch.empty(len(planes), 2, 1, 1)
        for row, index in enumerate(range(used[0].start, used[0].stop)):
            pixels = torch.from_numpy(np.ascontiguousarray(read(index)))
            ranges[row, :, 0, 0] = torch.stack(pixels.aminmax())
            planes[row] = down @ pixels[used[1], used[2]] @ along.T
        if _thick_axis(spline, *spacings) == 0:
            planes.clamp_(ranges[:, 0], ranges[:, 1])
        resized = (across @ planes.flatten(1)).view(-1, *planes.shape[1:])
        return resized.clamp_(ranges.min(), ranges.max())

    def to_scan(
        self, logits: Tensor, needed: Callable[[Tensor], Tensor]
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """For each slice of `box`: the channels that are `needed` there, and their values."""
        orders = _orders(self._resizing.logits, self._target_mm, self._source_mm)
        across, down, along = (a.back(order) for a, order in zip(self._axes, orders, strict=True))
        for weights in across:
            near = _used(weights[None])
            plane = (weights[near] @ logits[:, near].flatten(2)).unflatten(1, logits.shape[2:])
            channels = needed(plane)
            yield channels, down @ (plane[channels] @ along.T)
