"""Networks with their preprocessing: a scan or a region of it in, classes out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np
import torch
from torch import Tensor

from pipelines.clinical.structures import AROUND_GLAND
from pipelines.errors import InputError
from pipelines.geometry.volume import Array, Box, Grid, Region, Volume
from pipelines.inference.device import Compute
from pipelines.inference.mamba import MambaUNet
from pipelines.inference.outputs import Groups, Outputs
from pipelines.inference.plan import Plan
from pipelines.inference.resized import Resized
from pipelines.inference.sliding_window import SlidingWindow
from pipelines.inference.smoothed import Smoothed
from pipelines.inference.unet import UNet
from pipelines.timing import Timings

MAX_VALUES = 2 * 10**9  # voxels times channels, in and out


def build_network(plan: Plan) -> UNet | MambaUNet:
    kind = MambaUNet if plan.network.mamba else UNet
    return kind(plan.network, plan.inputs, len(plan.classes))


@dataclass(frozen=True)
class Prediction:
    _logits: Tensor
    _outputs: Outputs
    _voxels: Resized | Smoothed

    @property
    def grid(self) -> Grid:
        """The network's own."""
        return self._voxels.grid

    @cached_property
    def _scores(self) -> Tensor:
        scores = self._outputs.scores(self._logits)
        return scores.softmax(dim=0) if isinstance(self._voxels, Smoothed) else scores

    def any_of(self, groups: Sequence[int]) -> Array:
        """On `grid`: the probability of these groups together, numbered as in `probabilities`."""
        if not groups:
            return np.zeros(self.grid.shape, np.float32)
        if isinstance(self._voxels, Smoothed):
            return self._scores[list(groups)].sum(dim=0).numpy()
        rivals = [number for number in range(len(self._scores)) if number not in groups]
        own, rival = (self._scores[list(each)].amax(dim=0) for each in (groups, rivals))
        return (own - rival).sigmoid().numpy()

    def probabilities(self) -> Array:
        """On `grid`: that of none of the groups, then that of each.

        For nnU-Net's networks, each is against its best rival, so that it is over a half exactly
        where nnU-Net would give its label.
        """
        return np.stack([self.any_of([number]) for number in range(len(self._scores))])

    def labels(self) -> tuple[Array, Box]:
        """On a box of the scan's own grid: the number of each voxel's group, from 1, or 0."""
        box = self._voxels.box
        labels = np.empty([axis.stop - axis.start for axis in box], np.uint16)
        for index, plane in enumerate(self._voxels.to_scan(self._logits, self._outputs.needed)):
            labels[index] = self._outputs.winners(*plane).numpy()
        return labels, box


@dataclass(frozen=True)
class StructureMaps:
    """All that a model segments around the gland, so that it runs once for all its roles."""

    names: tuple[str, ...]
    _prediction: Prediction

    @property
    def grid(self) -> Grid:
        return self._prediction.grid

    def of(self, *structures: str) -> Array:
        """The probability of any of them."""
        return self._prediction.any_of([n for n, s in enumerate(self.names, 1) if s in structures])

    def covers(self, region: Region) -> bool:
        (low, high), slack_mm = self.grid.bounds, max(self.grid.spacing_mm) / 2
        return bool((low - slack_mm <= region[0]).all() and (region[1] <= high + slack_mm).all())


@dataclass(frozen=True)
class Segmenter:
    plan: Plan
    networks: Sequence[UNet | MambaUNet]  # one for each fold
    compute: Compute
    previous_stage: Segmenter | None = None

    def structures(self, volume: Volume, region: Region) -> StructureMaps:
        # A model for regions calls a tumour pancreas too; the last group that has a label gets it.
        names = tuple(name for name in AROUND_GLAND if name in self.plan.structures)
        groups = [self.plan.labels_of(name) for name in names]
        return StructureMaps(names, self.predict(volume, region, groups))

    def predict(
        self,
        volume: Volume,
        region: Region | None = None,
        groups: Groups | None = None,
        timings: Timings | None = None,
    ) -> Prediction:
        """Only the `groups` of labels are kept apart; by default, every label is a group.

        `timings` gets the seconds in the forward passes, as "network".
        """
        plan, timings = self.plan, Timings() if timings is None else timings
        outputs = Outputs(plan, [[n] for n in plan.labels] if groups is None else groups)
        voxels = (Resized if plan.resizing else Smoothed)(volume, plan, region)
        if prod(voxels.grid.shape) * (plan.inputs + outputs.channels) > MAX_VALUES:
            raise InputError(
                f"{outputs.channels} classes on {voxels.grid.shape} voxels are over the limit of "
                f"{MAX_VALUES:,} values: is the scan's spacing right?"
            )
        image = voxels.image()[None]
        if previous := self.previous_stage:
            coarse = previous.predict(volume, region and voxels.grid.bounds, None, timings)
            numbers = torch.arange(1, plan.inputs).view(-1, 1, 1, 1)
            image = torch.cat([image, voxels.labels(*coarse.labels()) == numbers])
        turn = [0, *(axis + 1 for axis in voxels.network_axes)]
        logits = SlidingWindow(plan, self.networks, self.compute).run(
            image.permute(turn), outputs.reduce, timings, voxels.first_index
        )
        return Prediction(logits.permute(np.argsort(turn).tolist()), outputs, voxels)
