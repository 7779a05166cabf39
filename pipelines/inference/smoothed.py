"""The voxels of the networks that are trained here: a grid along the patient's axes."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from pipelines.geometry.resample import interpolate, nearest, resample
from pipelines.geometry.volume import Array, Box, Grid, Region, Volume
from pipelines.inference.intensity import through
from pipelines.inference.plan import Plan, Window


class Smoothed:
    network_axes = [0, 1, 2]

    def __init__(self, volume: Volume, plan: Plan, region: Region | None) -> None:
        assert isinstance(plan.intensity, Window)
        self._volume, self._window = volume, plan.intensity
        spacing_mm = plan.fixed_spacing_mm
        place = Grid.on_lattice if plan.on_lattice else Grid.covering
        self.grid = place(*(region or volume.grid.bounds), spacing_mm)
        # On the lattice, cropping or padding a scan moves neither the voxels nor the strides.
        index = (self.grid.origins[0, ::-1] / spacing_mm).round().astype(int)
        self.first_index = index if plan.on_lattice else None

    @property
    def box(self) -> Box:
        """The voxels of the scan that `to_scan` gives."""
        return self._volume.grid.box_around(*self.grid.bounds)

    def image(self) -> Tensor:
        hu = resample(self._volume, self.grid, (self._window.low, self._window.high))
        return torch.from_numpy(through(self._window, hu))

    def labels(self, labels: Array, box: Box) -> Tensor:
        """Labels in a box of the scan, here: each voxel takes the nearest."""
        values = nearest(labels, self._volume.grid.crop(box), self.grid)
        return torch.from_numpy(values.astype(np.int16))

    def to_scan(
        self, logits: Tensor, needed: Callable[[Tensor], Tensor]
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """For each slice of `box`: the channels that are `needed`, and their values."""
        channels = needed(logits)
        values = interpolate(logits[channels].numpy(), self.grid, self._volume.grid.crop(self.box))
        return ((channels, plane) for plane in torch.from_numpy(values).unbind(1))
