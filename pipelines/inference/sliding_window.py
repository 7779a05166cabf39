"""Running networks over an image in overlapping tiles, placed and blended as nnU-Net does.

MONAI's sliding window places its tiles elsewhere, which changes what instance norm sees.
"""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product
from math import ceil, prod

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pipelines.errors import InputError
from pipelines.geometry.volume import Array
from pipelines.inference.device import CPU, Compute, place
from pipelines.inference.mamba import MambaUNet
from pipelines.inference.plan import Plan
from pipelines.inference.unet import UNet
from pipelines.timing import Timings

logger = logging.getLogger(__name__)

# Tiles go through the network together up to this many voxels.
BATCH_VOXELS = {"cpu": 2**18, "cuda": 2**23}
# Where a plan allows it, up to this many voxels go through in one piece, which spares the overlaps.
MAX_UNTILED_VOXELS = 2**21
# The head is applied to this many voxels at once: 118 classes of a whole tile would take 1 GB.
SLAB_VOXELS = {"cpu": 2**15, "cuda": 2**20}
# Tiles are blended on the GPU if the whole output has at most this many values.
MAX_GPU_VALUES = 2**27

# Only PyTorch's own GPU allocator raises OutOfMemoryError. CUDA's libraries and the CPU's do not.
_OUT_OF_MEMORY = re.compile("OutOfMemory|out of memory|ALLOC(ATION)?_FAILED|can't allocate memory")

# From all the logits of some voxels, (classes, ...), to the channels that are wanted of them.
Reduce = Callable[[Tensor], Tensor]
TileSpan = tuple[slice, Tensor]


def tile_spans(length: int, side: int, overlap: float) -> list[TileSpan]:
    """The tiles along one axis, each with its Gaussian weights. These add up to 1 everywhere."""
    count = ceil((length - side) / (side * round(1 - overlap, 9))) + 1
    starts = np.round(np.arange(count) * ((length - side) / max(count - 1, 1))).astype(int)
    places = [slice(start, start + side) for start in dict.fromkeys(starts.tolist())]
    bell = torch.exp(-0.5 * ((torch.arange(side) - side // 2) / (side / 8)) ** 2)
    total = torch.zeros(length)
    for where in places:
        total[where] += bell
    return [(where, bell / total[where]) for where in places]


@dataclass(frozen=True)
class SlidingWindow:
    plan: Plan
    networks: Sequence[UNet | MambaUNet]  # one for each fold
    compute: Compute

    def run(
        self, image: Tensor, reduce: Reduce, timings: Timings, first_index: Array | None = None
    ) -> Tensor:
        """Mean logits over tiles, folds and mirrorings, for an image of (channels, ...).

        `first_index` is that of its first voxel, in a lattice that the strides are to keep to.
        """
        padded, tile, inside = self._pad(image, first_index)
        for window, batch in self._attempts(prod(tile)):
            try:
                logits = window._blend(padded, tile, batch, reduce, timings)[inside]
                break
            except RuntimeError as error:
                if not _OUT_OF_MEMORY.search(f"{type(error).__name__} {error}"):
                    raise
                device = window.compute.device
                if batch > 1 or device != CPU:
                    step = "trying fewer tiles at once" if batch > 1 else "going on with the CPU"
                    logger.warning("%s ran out of memory; %s", device, step)
        else:
            raise InputError("there is not enough memory to run the model")
        if not logits.sum().isfinite():
            raise InputError(
                f"the network's output on {window.compute} is not finite; "
                "try analysis.half_precision: false"
            )
        return logits

    def _attempts(self, tile_voxels: int) -> Iterator[tuple["SlidingWindow", int]]:
        """Ever less demanding ways to run. The next image starts from the first again."""
        batch = BATCH_VOXELS[self.compute.device.type] // tile_voxels
        while batch > 1:
            yield self, batch
            batch //= 4
        yield self, 1
        if self.compute.device != CPU:
            on_cpu = replace(self, compute=replace(self.compute, device=CPU))
            yield from on_cpu._attempts(tile_voxels)

    def _pad(
        self, image: Tensor, first_index: Array | None
    ) -> tuple[Tensor, list[int], tuple[slice, ...]]:
        """Also gives the size of the tiles, and where the image lies within the padding."""
        sides, tile = np.array(image.shape[1:]), np.array(self.plan.tile)
        mode = "constant" if self.plan.resizing else "replicate"
        if not self.plan.takes_any_size:
            extra = np.maximum(tile - sides, 0)
            before = extra // 2
        elif first_index is None:
            extra = -sides % self.plan.network.multiples
            before = extra // 2
        else:
            before = first_index % np.array(self.plan.network.multiples)
            extra = before + -(before + sides) % self.plan.network.multiples
        inside = (slice(None), *map(slice, before, before + sides))
        if extra.any():
            amounts = np.stack([before, extra - before], axis=1)[::-1].ravel().tolist()
            image = functional.pad(image, amounts, mode=mode)
        sides += extra
        is_untiled = self.plan.may_go_untiled and sides.prod() <= MAX_UNTILED_VOXELS
        return image, (sides if is_untiled else np.minimum(tile, sides)).tolist(), inside

    @torch.inference_mode()
    def _blend(
        self, image: Tensor, tile: list[int], batch: int, reduce: Reduce, timings: Timings
    ) -> Tensor:
        plan, device = self.plan, self.compute.device
        with torch.inference_mode(False):
            networks = [place(network, device) for network in self.networks]
        along_axes = zip(image.shape[1:], tile, strict=True)
        tiles = list(product(*(tile_spans(n, side, plan.tile_overlap) for n, side in along_axes)))
        mirrorings = [
            [axis + 2 for axis in axes]
            for count in range(len(plan.mirror_axes) + 1)
            for axes in combinations(plan.mirror_axes, count)
        ]
        passes = list(product(networks, mirrorings))
        shape = (len(reduce(torch.zeros(len(plan.classes), 1))), *image.shape[1:])
        total = torch.zeros(shape, device=device if prod(shape) <= MAX_GPU_VALUES else CPU)
        for first in range(0, len(tiles), batch):
            some = tiles[first : first + batch]
            inputs = torch.stack([image[:, z, y, x] for (z, _), (y, _), (x, _) in some]).to(device)
            # A tile's passes are averaged before its classes are merged.
            sums = [
                torch.zeros(len(plan.classes), *tile, device=device) for _ in some if passes[1:]
            ]
            for network, axes in passes:
                with timings.stage("network"), self.compute.precision():
                    features = network.features(
                        inputs.flip(axes).to(memory_format=torch.channels_last_3d)
                    )
                    if device.type == "cuda":
                        torch.cuda.synchronize(device)
                features = features.flip(axes) if axes else features
                for index, where in enumerate(some):
                    for slab, logits in _logits(network, features[index], timings):
                        if sums:
                            sums[index][:, slab].add_(logits, alpha=1 / len(passes))
                        else:
                            _add(total, where, slab, reduce(logits))
                del features
            for where, logits in zip(some, sums, strict=False):
                _add(total, where, slice(None), reduce(logits))
        return total.cpu()


def _logits(
    network: UNet | MambaUNet, features: Tensor, timings: Timings
) -> Iterator[tuple[slice, Tensor]]:
    """The head's output for one tile, in float32, a few slices at a time."""
    head, (_, slices, rows, columns) = network.head, features.shape
    assert head.bias is not None
    depth = max(SLAB_VOXELS[features.device.type] // (rows * columns), 1)
    for start in range(0, slices, depth):
        with timings.stage("network"):
            voxels = features[:, start : start + depth].flatten(1).float()
            logits = torch.addmm(head.bias[:, None], head.weight.flatten(1), voxels)
        yield slice(start, start + depth), logits.view(len(logits), -1, rows, columns)


def _add(total: Tensor, where: tuple[TileSpan, ...], slab: slice, logits: Tensor) -> None:
    (z, z_weights), (y, y_weights), (x, x_weights) = where
    weights = z_weights[slab, None, None].to(total) * (y_weights[:, None] * x_weights).to(total)
    total[:, z, y, x][:, slab].addcmul_(logits.to(total), weights)
