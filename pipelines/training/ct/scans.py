"""A training scan with what its patches need worked out once, and a patch cut from it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.random import Generator
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from pipelines.geometry.resample import antialias
from pipelines.geometry.volume import Array
from pipelines.training.cases import GLAND, Tissue
from pipelines.training.partial_labels import ANYTHING, LESIONS
from pipelines.training.patches import Pose, Shape, along_patient_axes, noise, stretch
from pipelines.training.samples import Sample
from pipelines.training.simulator.background import BackgroundScan

UNENHANCED_HU = 38.0
FAT_SHEET_MM = 4.0
FAR_MM = 40.0
THIN_PATIENT_CHANCE = 0.35


@dataclass
class TrainingPatch:
    hu: Tensor
    tissue: Tensor  # UNKNOWN outside the scan
    possible: Tensor
    from_gland_mm: Tensor  # negative inside it
    hint: Tensor | None
    places_mm: Tensor  # where each voxel lies in the scan
    spacing_mm: Array

    def holds(self, *tissues: Tissue) -> Tensor:
        return torch.from_numpy(np.isin(np.arange(len(Tissue)), tissues)[self.tissue.numpy()])

    def label(self, where: Tensor, tissue: Tissue) -> None:
        where = where & (self.tissue != Tissue.UNKNOWN)
        self.tissue.masked_fill_(where, tissue)
        self.possible.masked_fill_(where, 1 << tissue)


@dataclass(frozen=True, eq=False)
class TrainingScan:
    """Arrays are in (z, y, x) order, and places in millimetres from the first voxel."""

    hu: Array
    tissue: Array
    possible: Array
    spacing_mm: Array
    false_positives_mm: Array
    hint: Array | None  # labels from an earlier network, as a further input

    @staticmethod
    def of(
        sample: Sample, spacing_mm: tuple[float, float, float], hint: Array | None = None
    ) -> TrainingScan:
        smooth = antialias(np.clip(sample.hu, -200, 400), sample.grid, spacing_mm)
        false = sample.false_positives
        false = np.zeros(smooth.shape, bool) if false is None else false
        arrays = [smooth, sample.tissue, sample.possible, false, *(() if hint is None else [hint])]
        (hu, tissue, possible, false, *hints), spacing = along_patient_axes(arrays, sample.grid)
        places = np.argwhere(false) * spacing
        return TrainingScan(hu, tissue, possible, spacing, places, hints[0] if hints else None)

    def _places(self, voxels: Array) -> Array:
        return np.asarray(np.argwhere(voxels)[::7] * self.spacing_mm, np.float32)

    @cached_property
    def gland_mm(self) -> Array:
        return self._places(np.isin(self.tissue, GLAND))

    @cached_property
    def lesion_mm(self) -> Array:
        return self._places(np.isin(self.tissue, LESIONS))

    @cached_property
    def body_mm(self) -> Array:
        return self._places(self.hu > -120)[::13].copy()

    @cached_property
    def extent_mm(self) -> Array:
        return np.asarray((np.array(self.hu.shape) - 1) * self.spacing_mm)

    @cached_property
    def range_hu(self) -> tuple[float, float]:
        return float(self.hu.min()), float(self.hu.max())

    @cached_property
    def gland_hu(self) -> float:
        values = self.hu[self.tissue == Tissue.PARENCHYMA]
        return float(np.median(values)) if values.size else UNENHANCED_HU

    @cached_property
    def centreline_mm(self) -> Tensor:
        line = BackgroundScan(self.hu, self.tissue, self.spacing_mm).centreline_mm
        return torch.tensor(line[::2], dtype=torch.float32)

    @cached_property
    def _from_gland_mm(self) -> Array:
        distances, gland = np.full(self.hu.shape, FAR_MM, np.float32), np.isin(self.tissue, GLAND)
        for box in ndimage.find_objects(gland.astype(np.uint8)):
            pads = np.ceil(FAR_MM / self.spacing_mm).astype(int)
            box = tuple(
                slice(max(a.start - n, 0), a.stop + n) for a, n in zip(box, pads, strict=True)
            )
            distances[box] = signed_distance_mm(gland[box], self.spacing_mm).clip(max=FAR_MM)
        return distances

    @cached_property
    def _fat_pull_mm(self) -> Tensor:
        """A displacement that narrows sheets of fat, on every second voxel."""
        fat = (self.hu < -10) & (self.hu > -170) & ~np.isin(self.tissue, GLAND)
        sigma = FAT_SHEET_MM / self.spacing_mm
        coarse = ndimage.gaussian_filter(fat.astype(np.float32), sigma)[::2, ::2, ::2]
        pull = -(FAT_SHEET_MM**2) * np.stack(np.gradient(coarse, *(2 * self.spacing_mm)))
        return torch.from_numpy(pull.astype(np.float32))

    def cut(
        self,
        near_mm: Array,
        field_mm: Array,
        shape: Shape,
        spacing_mm: Array,
        pose: Pose,
        rng: Generator,
    ) -> TrainingPatch:
        """A warped patch. Only what lies between the two corners `field_mm` counts as scanned."""
        places = self._warped_places(near_mm, field_mm, shape, spacing_mm, pose, rng)
        low, high = torch.tensor(field_mm, dtype=torch.float32)
        spacing = torch.tensor(self.spacing_mm, dtype=torch.float32)
        within = torch.minimum(torch.maximum(places, low), high)
        outside = (((places - within) / spacing).abs().amax(dim=-1) > 0.5).numpy()
        steps = torch.tensor(self.tissue.strides)
        nearest = ((within / spacing).round().long() * steps).sum(dim=-1).numpy()
        if rng.random() < 0.25:  # mirrored beyond the field, else its edge repeated
            within = 2 * within - places

        def labels(array: Array, beyond: float) -> Tensor:
            values = array.take(nearest)
            values[outside] = beyond
            return torch.from_numpy(values)

        return TrainingPatch(
            sample_linearly(torch.from_numpy(self.hu)[None], within / spacing)[0],
            labels(self.tissue, Tissue.UNKNOWN),
            labels(self.possible, ANYTHING),
            labels(self._from_gland_mm, FAR_MM),
            None if self.hint is None else labels(self.hint, 0),
            places,
            spacing_mm,
        )

    def _warped_places(
        self,
        near_mm: Array,
        field_mm: Array,
        shape: Shape,
        spacing_mm: Array,
        pose: Pose,
        rng: Generator,
    ) -> Tensor:
        half_mm, (low, high) = (np.array(shape) - 1) * spacing_mm / 2, field_mm
        inset = np.minimum(half_mm, (high - low) / 2) * rng.uniform(0.8, 1.0, 3)
        centre = np.clip(near_mm + rng.uniform(-0.6, 0.6, 3) * half_mm, low + inset, high - inset)
        matrix, strength = pose(rng)
        axes = [torch.linspace(-h, h, side // 2) for h, side in zip(half_mm, shape, strict=True)]
        places = torch.stack(torch.meshgrid(*axes, indexing="ij"), dim=-1)
        places = places @ torch.tensor(matrix, dtype=torch.float32) + torch.tensor(centre).float()
        bend = noise((3, 4, 4, 5), rng) * rng.uniform(0, 3.5) * strength
        places += stretch(bend, places.shape[:3]).movedim(0, -1)
        if rng.random() < THIN_PATIENT_CHANCE:  # whose organs touch
            amount, steps = rng.uniform(0.2, 0.8), torch.tensor(2 * self.spacing_mm).float()
            for _ in range(2):
                places += amount * sample_linearly(self._fat_pull_mm, places / steps).movedim(0, -1)
        return stretch(places.movedim(-1, 0), shape).movedim(0, -1).contiguous()


def sample_linearly(channels: Tensor, indices: Tensor) -> Tensor:
    """At fractional indices (z, y, x, 3), repeating the border."""
    scale = 2 / (torch.tensor(channels.shape[1:]) - 1).clamp(min=1)
    grid = (indices * scale - 1).flip(-1)
    return functional.grid_sample(
        channels[None], grid[None], padding_mode="border", align_corners=True
    )[0]


def signed_distance_mm(inside: Array, spacing_mm: Array) -> Array:
    """From a mask's surface, which lies half a voxel beyond its voxels. Negative within it."""
    half_mm = spacing_mm.min() / 2
    outwards, inwards = (ndimage.distance_transform_edt(v, spacing_mm) for v in (~inside, inside))
    return np.asarray(np.where(inside, half_mm - inwards, outwards - half_mm), np.float32)
