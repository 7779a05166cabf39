"""Scaling an image's values as a network was trained on them."""

import math
from typing import TypeVar

import numpy as np
from scipy import ndimage
from torch import Tensor

from pipelines.geometry.volume import Array, Box, Volume
from pipelines.inference.plan import Plan, Window

Image = TypeVar("Image", Array, Tensor)
_MIN_SPREAD, _SLAB_VOXELS = 1e-8, 2**17


def through(window: Window, hu: Image) -> Image:
    scaled: Image = (hu.clip(window.low, window.high) - window.mean) / window.sd
    return scaled


def content_box(volume: Volume) -> Box:
    """Around all voxels that are not 0, which is all that nnU-Net looks at."""
    shape = volume.grid.shape
    ends = [volume.read_slice(index) != 0 for index in (0, shape[0] - 1)]
    if all(end.any(axis)[[0, -1]].all() for end in ends for axis in (0, 1)):  # as in any CT
        return slice(0, shape[0]), slice(0, shape[1]), slice(0, shape[2])
    used = [np.zeros(side, bool) for side in shape]
    for index in range(shape[0]):
        filled = volume.read_slice(index) != 0
        used[0][index] = filled.any()
        used[1] |= filled.any(axis=1)
        used[2] |= filled.any(axis=0)
    spans = [np.flatnonzero(flags) for flags in used]
    slices, rows, columns = (
        slice(int(span[0]), int(span[-1]) + 1) if len(span) > 1 else slice(0, side)
        for span, side in zip(spans, shape, strict=True)
    )
    return slices, rows, columns


def normalised(volume: Volume, box: Box, plan: Plan) -> Volume:
    """The box of a scan. Only schemes that depend on the whole of it read the whole of it."""
    grid = volume.grid.crop(box)
    scheme = plan.intensity
    if isinstance(scheme, Window):
        return Volume(
            grid,
            lambda k: through(scheme, volume.read_slice(box[0].start + k)[box[1:]].astype("f4")),
        )
    values = volume.read(box)
    if scheme == "0 to 1":
        values -= values.min()
        values /= max(values.max(), _MIN_SPREAD)
    elif scheme == "z-score":
        _standardise(values)
    elif scheme != "unchanged" and (body := ndimage.binary_fill_holes(values != 0)).any():
        values[body] = _standardise(values[body])
    return Volume.of(values, grid)


def _standardise(values: Array) -> Array:
    """In place, and in slabs that stay in the processor's cache."""
    values -= values.mean()
    slabs = np.array_split(values, values.size // _SLAB_VOXELS + 1)
    spread = math.sqrt(sum(float(np.square(slab).sum()) for slab in slabs) / values.size)
    values /= max(spread, _MIN_SPREAD)
    return values
