"""A training scan with what its patches need worked out once, and a patch cut from it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.random import Generator
from scipy import ndimage
from scipy.spatial import KDTree
from torch import Tensor

from pipelines.geometry import components
from pipelines.geometry.diameters import signed_distance_mm
from pipelines.geometry.resample import antialias
from pipelines.geometry.volume import Array, Grid, Mask, box_of
from pipelines.gland.course import Course
from pipelines.training.augmentation import stretch
from pipelines.training.cases import GLAND, Tissue
from pipelines.training.disk_arrays import DiskArrays
from pipelines.training.partial_labels import ANYTHING, LESIONS
from pipelines.training.patches import Pose, Shape, along_patient_axes, random_warp, sample_at
from pipelines.training.samples import Sample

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
    disk: DiskArrays | None = None  # for the arrays that are worked out from these

    @staticmethod
    def of(
        sample: Sample, spacing_mm: tuple[float, float, float], hint: Array | None, disk: DiskArrays
    ) -> TrainingScan:
        smooth = antialias(np.clip(sample.hu, -200, 400), sample.grid, spacing_mm)
        false = sample.false_positives
        false = np.zeros(smooth.shape, bool) if false is None else false
        arrays = [smooth, sample.tissue, sample.possible, false, *(() if hint is None else [hint])]
        (hu, tissue, possible, false, *hints), spacing = along_patient_axes(arrays, sample.grid)
        places = np.argwhere(false) * spacing
        hint = hints[0] if hints else None
        return disk.keep_fields(TrainingScan(hu, tissue, possible, spacing, places, hint, disk))

    def _kept(self, array: Array) -> Array:
        return self.disk.keep(array) if self.disk else array

    def _places(self, voxels: Array, every: int = 7) -> Array:
        return self._kept(np.asarray(np.argwhere(voxels)[::every] * self.spacing_mm, np.float32))

    @cached_property
    def gland_mm(self) -> Array:
        return self._places(np.isin(self.tissue, GLAND))

    @cached_property
    def lesion_mm(self) -> Array:
        return self._places(np.isin(self.tissue, LESIONS))

    @cached_property
    def body_mm(self) -> Array:
        return self._places(self.hu > -120, every=91)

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
        """From head to tail along the gland's middle, drawn to the duct where that is labelled."""
        if not len(self.gland_mm):
            return torch.zeros(0, 3)
        grid, gland = Grid.axial(self.hu.shape, self.spacing_mm), np.isin(self.tissue, GLAND)
        course = Course.of(Mask.of(components.join(gland, grid.spacing_mm), grid))
        along_mm = np.r_[0, course.steps_mm.cumsum()]
        steps = np.arange(0, along_mm[-1], 0.5)
        line = np.stack([np.interp(steps, along_mm, axis) for axis in course.path.T[::-1]], axis=1)
        for voxels in (gland, self.tissue == Tissue.DUCT):
            line = _drawn_to(line, np.argwhere(voxels) * self.spacing_mm)
        return torch.tensor(line[::2], dtype=torch.float32)

    @cached_property
    def _from_gland_mm(self) -> Array:
        distances, gland = np.full(self.hu.shape, FAR_MM, np.float32), np.isin(self.tissue, GLAND)
        if gland.any():
            box = box_of(gland, pad=np.ceil(FAR_MM / self.spacing_mm))
            distances[box] = signed_distance_mm(gland[box], self.spacing_mm).clip(max=FAR_MM)
        return self._kept(distances)

    @cached_property
    def _fat_pull_mm(self) -> Tensor:
        """A displacement that narrows sheets of fat, on every second voxel."""
        fat = (self.hu < -10) & (self.hu > -170) & ~np.isin(self.tissue, GLAND)
        sigma = FAT_SHEET_MM / self.spacing_mm
        coarse = ndimage.gaussian_filter(fat.astype(np.float32), sigma)[::2, ::2, ::2]
        pull = -(FAT_SHEET_MM**2) * np.stack(np.gradient(coarse, *(2 * self.spacing_mm)))
        return torch.from_numpy(self._kept(pull.astype(np.float32)))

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
        size_mm, halved = np.subtract(shape, 1) * spacing_mm, tuple(side // 2 for side in shape)
        places = random_warp(near_mm, field_mm, size_mm, halved, pose, rng)
        if rng.random() < THIN_PATIENT_CHANCE:
            places = self._with_less_fat(places, rng.uniform(0.2, 0.8))
        places = stretch(places, shape).movedim(0, -1).contiguous()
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
            sample_at(torch.from_numpy(self.hu)[None], within / spacing)[0],
            labels(self.tissue, Tissue.UNKNOWN),
            labels(self.possible, ANYTHING),
            labels(self._from_gland_mm, FAR_MM),
            None if self.hint is None else labels(self.hint, 0),
            places,
            spacing_mm,
        )

    def _with_less_fat(self, places: Tensor, amount: float) -> Tensor:
        """As in a thin patient, whose organs touch."""
        steps = torch.tensor(2 * self.spacing_mm).float()
        for _ in range(2):
            places = places + amount * sample_at(self._fat_pull_mm, places.movedim(0, -1) / steps)
        return places


def _drawn_to(line: Array, points: Array) -> Array:
    """Each stretch of the line moves to the middle of the points nearest to it, if it has any."""
    nearest, pulls = KDTree(line).query(points)[1], np.zeros((len(line), 4))
    np.add.at(pulls, nearest, np.c_[points - line[nearest], np.ones(len(points))])
    pulls = ndimage.gaussian_filter1d(pulls, 8, axis=0)
    return np.asarray(line + pulls[:, :3] / (pulls[:, 3:] + 0.05))
