"""Training patches for the cyst network: from labelled scans, or with cysts inserted in them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.random import Generator
from scipy import ndimage

from pipelines.adpkd.cysts import as_axial
from pipelines.adpkd.region import Region, RegionModel
from pipelines.geometry.volume import Array, Mask, Volume
from pipelines.inference.intensity import content_box
from pipelines.training.adpkd.backgrounds import T2Background
from pipelines.training.adpkd.contrast import T2Contrast
from pipelines.training.adpkd.fluid import VoxelGeometry
from pipelines.training.adpkd.insertion import CystInserter, draw_diameter_mm
from pipelines.training.augmentation import add_noise, scale_and_shift
from pipelines.training.cases import Tissue, TrainingCase
from pipelines.training.losses import IGNORED
from pipelines.training.patches import along_patient_axes, mirrored, sample_at

MARGIN_MM = 60.0  # kept around the gland
POSITIVE_FRACTION = 63 / 146  # of the paper's training patients
# An inserted cyst that adds less than the first fraction of the gland's brightness looks like the
# gland's own mottling, and is labelled background. Up to the second fraction, the loss ignores it.
FAINT_CONTRAST = (0.2, 0.3)
FULL_WEIGHT_VOXELS = 25  # a larger cyst counts as if it had only the geometric mean with this


@dataclass(frozen=True)
class Slices:
    """A scan around its pancreas, in the plane that it was acquired in."""

    image: Array
    labels: Array
    spacing_mm: Array
    centres: Array  # indices for patches to lie around

    def cut(
        self, centre: Array, shape: tuple[int, ...], pixel_mm: float, rng: Generator
    ) -> tuple[Array, Array]:
        """Turned, scaled and mirrored within the slices, which stay whole."""
        wild = rng.random() < 0.5
        angle = rng.uniform(-np.pi, np.pi) if wild else rng.normal(0, 0.2)
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        scale = rng.lognormal(0, 0.1) * rng.lognormal(0, 0.07, 2)
        scale[1] *= rng.choice([1, -1]) if wild else 1
        offsets = np.indices(shape[1:]).transpose(1, 2, 0) - rng.uniform(0.25, 0.75, 2) * shape[1:]
        at = offsets * pixel_mm * scale @ turn / self.spacing_mm[1:] + centre[1:]
        where = torch.from_numpy(at).float()
        order = np.arange(shape[0]) - int(rng.uniform(0.25, 0.75) * shape[0])
        order = mirrored(centre[0] + order * rng.choice([1, -1]), len(self.image))
        image, labels = (
            sample_at(torch.from_numpy(layer[order]).float(), where, mode, "reflection").numpy()
            for layer, mode in ((self.image, "bicubic"), (self.labels, "nearest"))
        )
        return image, labels


def _around(image: Array, labels: Array, spacing_mm: Array, wanted: Array | None = None) -> Slices:
    """Cropped around the voxels that are `wanted`, or else around the parenchyma."""
    centres = np.argwhere(labels == Tissue.PARENCHYMA if wanted is None else wanted)
    margin = (MARGIN_MM / spacing_mm).astype(int)
    start = (centres.min(axis=0) - margin).clip(0)
    box = tuple(map(slice, start, centres.max(axis=0) + margin + 1))
    return Slices(image[box].astype(np.float16), labels[box].copy(), spacing_mm, centres - start)


def _weights(numbered: Array) -> Array:
    """For each number, the weight of that cyst's voxels in the loss."""
    weights = np.sqrt(FULL_WEIGHT_VOXELS / np.bincount(numbered.ravel()).clip(FULL_WEIGHT_VOXELS))
    weights[0] = 0
    return np.asarray(weights, np.float32)


@dataclass(frozen=True)
class LabelledSource:
    slices: Slices  # z-scored, with the loss's target as its labels
    in_cysts: Array

    @staticmethod
    def of(case: TrainingCase, finder: RegionModel) -> LabelledSource:
        image, tissue, grid = case.read_scan()
        volume = Volume.of(image, grid)
        cysts, region = tissue == Tissue.CYST, finder.find(volume)
        wanted = region.gland.whole() if isinstance(region, Region) else np.ones(grid.shape, bool)
        content = volume.read(content_box(volume))
        image = (image - content.mean()) / max(content.std(), 1e-8)
        numbered, _ = ndimage.label(cysts)
        target = np.where(tissue == Tissue.UNKNOWN, IGNORED, _weights(numbered)[numbered])
        layers = [image, target.astype(np.float16), wanted | cysts]
        (image, target, wanted), spacing_mm = along_patient_axes(layers, as_axial(grid))
        wanted[:, 1::3] &= target[:, 1::3] > 0  # fewer centres to keep
        slices = _around(image, target, spacing_mm, wanted)
        return LabelledSource(slices, np.argwhere(slices.labels > 0))

    @property
    def is_positive(self) -> bool:
        return bool(len(self.in_cysts))

    def patch(
        self, shape: tuple[int, ...], pixel_mm: float, on_cyst: bool, positive: bool, rng: Generator
    ) -> tuple[Array, Array]:
        centres = self.in_cysts if on_cyst else self.slices.centres
        image, target = self.slices.cut(rng.choice(centres), shape, pixel_mm, rng)
        values = scale_and_shift(torch.from_numpy(image), 0.15, 0.15, rng)
        return add_noise(values, 0.1, rng).numpy(), target


@dataclass(frozen=True)
class SimulatedSource:
    slices: Slices  # with tissues as its labels
    contrast: T2Contrast | None  # None: a real, fat-saturated scan

    is_positive = True

    @staticmethod
    def of(background: T2Background, rng: Generator) -> SimulatedSource:
        layers = [background.image, background.tissue]
        if not background.is_ct:
            (image, tissue), spacing_mm = along_patient_axes(layers, as_axial(background.grid))
            return SimulatedSource(_around(image, tissue, spacing_mm), None)
        gland = Mask.of(background.tissue == Tissue.PARENCHYMA, background.grid)
        box = background.grid.box_around(*gland.bounds, margin_mm=20)
        grid = background.grid.crop(box)
        (hu, tissue), spacing_mm = along_patient_axes([layer[box] for layer in layers], grid)
        contrast = T2Contrast.random(rng, fat_saturated=rng.random() < 0.2)
        image = contrast.from_ct(hu, tissue, spacing_mm, rng)
        if rng.random() < 0.6:  # coronal
            image, tissue = (layer.swapaxes(0, 1)[:, ::-1] for layer in (image, tissue))
            spacing_mm = spacing_mm[[1, 0, 2]]
        count = max(round(rng.uniform(3.5, 9) / spacing_mm[0]), 1)
        image = ndimage.uniform_filter1d(image, count, axis=0)[count // 2 :: count]
        image = ndimage.gaussian_filter(image, rng.uniform(0.5, 1.0) / spacing_mm[1:], axes=(1, 2))
        tissue, spacing_mm = tissue[count // 2 :: count], spacing_mm * (count, 1, 1)
        return SimulatedSource(_around(image, tissue, spacing_mm), contrast)

    def patch(
        self, shape: tuple[int, ...], pixel_mm: float, on_cyst: bool, positive: bool, rng: Generator
    ) -> tuple[Array, Array]:
        """`positive`: it must come from a scan with cysts, though it need not show one."""
        image, labels = self.slices.cut(rng.choice(self.slices.centres), shape, pixel_mm, rng)
        tissue, step_mm = labels.astype(np.uint8), self.slices.spacing_mm[0]
        if (contrast := self.contrast) is None:
            # A stronger contrast makes the real ducts and vessels harder mimics.
            gamma, saturated = rng.uniform(0.8, 1.35), rng.random() < 0.88
            image, step_mm = image.clip(0) ** gamma, step_mm * min(rng.uniform(0.6, 1.5), 1.1)
            contrast = T2Contrast.random(rng, saturated, self._brightest**gamma)
            image = image if saturated else contrast.with_bright_fat(image, tissue, rng)
        spacing_mm = np.array([step_mm, pixel_mm, pixel_mm])
        geometry = VoxelGeometry.random(shape, spacing_mm, rng)
        inserter = CystInserter(image, tissue, geometry, contrast.fluid, rng)
        _insert_mimics(inserter, rng)
        has_cysts = on_cyst or positive or rng.random() < POSITIVE_FRACTION
        for _ in range(on_cyst + rng.poisson(min(0.4 * shape[0], 2.5)) if has_cysts else 0):
            inserter.pancreatic_cyst(draw_diameter_mm(rng, large_fraction=0.1))
        target = _target(inserter, rng)
        if rng.random() < 0.3:
            image = ndimage.gaussian_filter(image, rng.uniform(0.4, 0.8), axes=(1, 2))
        return contrast.scanned(image, spacing_mm, rng), target

    @cached_property
    def _brightest(self) -> float:
        return float(self.slices.image.max())


def _target(inserter: CystInserter, rng: Generator) -> Array:
    weights = _weights(inserter.cysts)
    weights[1:][np.less(inserter.contrasts, FAINT_CONTRAST[1])] = IGNORED
    weights[1:][np.less(inserter.contrasts, FAINT_CONTRAST[0])] = 0
    target = np.asarray(weights[inserter.cysts])
    # Large mimics count as little as large cysts, or the network would learn to pass over both.
    for box, fraction in inserter.mimics:
        inside = (fraction > 0.3) & (inserter.cysts[box] == 0)
        if rng.random() ** 2 * inside.sum() > FULL_WEIGHT_VOXELS:
            target[box][inside] = IGNORED
    return target


def _insert_mimics(inserter: CystInserter, rng: Generator) -> None:
    if rng.random() < 0.4:
        inserter.organ_cysts(int(rng.integers(1, 10)))
    if rng.random() < 0.5:
        inserter.duct()
    for _ in range(rng.poisson(0.6)):
        inserter.streak()
    if rng.random() < 0.35:
        inserter.bile_duct(slope=0.15 if rng.random() < 0.75 else 1.0)
    if rng.random() < 0.4:
        inserter.bowel_fluid(4)
