"""Moving images and probabilities between grids."""

from functools import partial

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from pipelines.geometry.volume import Array, Grid, Volume
from pipelines.threads import in_threads

MAX_DRIFT = 1e-3  # of a voxel, across a whole grid, for two grids to count as aligned


def interpolate(channels: Array, source: Grid, target: Grid) -> Array:
    """Sample (channels, *source.shape) linearly on `target`, repeating the border."""
    values = torch.from_numpy(np.ascontiguousarray(channels, dtype=np.float32))[None]
    if along := _indices_along_axes(source, target):
        # The axis that shrinks most goes first, which leaves the least for the others.
        for axis in np.argsort(np.divide(target.shape, source.shape)).tolist():
            values = _interpolate_axis(values, axis + 2, along[axis])
        return values[0].numpy()
    result = np.empty((len(channels), *target.shape), np.float32)
    scale = 2 / (np.array(source.shape) - 1)
    for index in range(target.shape[0]):
        where = (source.indices(target.slice_points(index)) * scale - 1)[..., ::-1]
        grid = torch.from_numpy(where.astype(np.float32))[None, None]
        sampled = functional.grid_sample(values, grid, padding_mode="border", align_corners=True)
        result[:, index] = sampled[0, :, 0].numpy()
    return result


def _indices_along_axes(source: Grid, target: Grid) -> list[Array] | None:
    """Where the target's slices, rows and columns lie in the source, if the two are aligned."""
    first = target.origins[0]
    lines = [
        source.indices(points)
        for points in (
            target.origins,
            first + np.arange(target.rows)[:, None] * target.row_step,
            first + np.arange(target.columns)[:, None] * target.column_step,
        )
    ]
    drift = max(np.ptp(np.delete(line, axis, 1), axis=0).max() for axis, line in enumerate(lines))
    return [line[:, axis] for axis, line in enumerate(lines)] if drift < MAX_DRIFT else None


def _interpolate_axis(values: Tensor, axis: int, indices: Array) -> Tensor:
    last = values.shape[axis] - 1
    indices = indices.clip(0, last)
    below = np.floor(indices).astype(np.int64)
    weights = torch.from_numpy(indices - below).float().view(-1, *[1] * (values.ndim - axis - 1))
    lower, upper = (
        values.index_select(axis, torch.from_numpy(each))
        for each in (below, np.minimum(below + 1, last))
    )
    return lower.lerp_(upper, weights)


def nearest(array: Array, source: Grid, target: Grid, pad: int = 0) -> Array:
    """Each voxel of `target` takes the nearest value. The border repeats, unless padded with 0."""
    array = np.pad(array, pad)
    planes = []
    for index in range(target.shape[0]):
        at = source.indices(target.slice_points(index)).round().astype(int) + pad
        planes.append(array[tuple(np.moveaxis(at.clip(0, np.array(array.shape) - 1), -1, 0))])
    return np.stack(planes)


def antialias(array: Array, source: Grid, spacing_mm: tuple[float, float, float]) -> Array:
    """Blur away the detail that a grid of this spacing cannot hold."""
    wanted_mm = np.linalg.norm(source.directions * spacing_mm[::-1], axis=1)
    sigma = np.maximum(wanted_mm / source.spacing_mm - 1, 0) / 2
    smooth = array.copy()
    for along, split in (([0], 1), ([1, 2], 0)):
        own = np.where(np.isin(range(3), along), sigma, 0)
        blur = partial(_blur_in_place, sigma=own)
        in_threads(blur, np.array_split(smooth, torch.get_num_threads(), split))
    return smooth


def _blur_in_place(array: Array, sigma: Array) -> None:
    ndimage.gaussian_filter(array, sigma, output=array, mode="nearest", truncate=3)


def resample(volume: Volume, target: Grid, window: tuple[float, float]) -> Array:
    """The image on an axial grid, clipped to `window`. Reads only the slices it needs."""
    box = volume.grid.box_around(*target.bounds, pad=2)
    source = volume.grid.crop(box)
    # Slices are shrunk as they are read, so a whole scan is never held at full size.
    factors = [min(target.spacing_mm) / 2 / spacing for spacing in source.spacing_mm[1:]]
    rows, columns = (
        max(round(count / factor), 2) if factor > 1.3 else count
        for count, factor in zip(source.shape[1:], factors, strict=True)
    )
    # Very thin slices are averaged in runs: blurring them costs the square of their number.
    run = max(int(min(target.spacing_mm) / 4 / source.spacing_mm[0]), 1)
    runs = np.array_split(np.arange(box[0].start, box[0].stop), max(source.shape[0] // run, 2))
    array = np.empty((len(runs), rows, columns), np.float32)
    for row, indices in enumerate(runs):
        pixels = np.zeros(source.shape[1:], np.float32)
        for index in indices.tolist():
            pixels += np.clip(volume.read_slice(index)[box[1:]].astype(np.float32), *window)
        pixels /= len(indices)
        shrunk = functional.interpolate(
            torch.from_numpy(pixels)[None, None], (rows, columns), mode="bilinear", antialias=True
        )
        array[row] = shrunk[0, 0].numpy()
    row_step = source.row_step * source.rows / rows
    column_step = source.column_step * source.columns / columns
    shift = (row_step - source.row_step + column_step - source.column_step) / 2
    origins = np.stack([source.origins[indices - box[0].start].mean(axis=0) for indices in runs])
    source = Grid(origins + shift, row_step, column_step, rows, columns)
    smooth = antialias(array, source, target.spacing_mm)
    return np.asarray(interpolate(smooth[None], source, target)[0])
