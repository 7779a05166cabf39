"""Held-out scans whose cysts are known, because they are labelled or were inserted."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from pipelines.geometry.diameters import slice_axes
from pipelines.geometry.volume import Array, Mask, Volume
from pipelines.training.adpkd.backgrounds import T2Background
from pipelines.training.adpkd.contrast import T2Contrast
from pipelines.training.adpkd.fluid import VoxelGeometry
from pipelines.training.adpkd.insertion import CYSTIC_ORGANS, CystInserter, draw_diameter_mm
from pipelines.training.cases import Tissue, TrainingCase

# The paper's 545 cysts lie in about 200 scans.
CYSTS_PER_POSITIVE_SCAN = 2.7
SEED = 0  # fixed, so that every model is scored on the same scans
_NEIGHBOURS = (*CYSTIC_ORGANS, Tissue.SPLEEN)


@dataclass(frozen=True)
class T2HeldOutScan:
    patient: str
    volume: Volume
    cysts: Array  # numbered from 1
    diameters_mm: list[float]
    neighbours: Array  # where the liver, kidneys and spleen are labelled

    @staticmethod
    def labelled(case: TrainingCase) -> "T2HeldOutScan":
        image, tissue, grid = case.read_scan()
        cysts, count = ndimage.label(tissue == Tissue.CYST)
        masks = (Mask.of(cysts == number, grid) for number in range(1, count + 1))
        diameters = [slice_axes(mask).long.length_mm for mask in masks]
        volume, neighbours = Volume.of(image, grid), np.isin(tissue, _NEIGHBOURS)
        return T2HeldOutScan(case.patient, volume, cysts, diameters, neighbours)


def simulated_scans(
    backgrounds: list[T2Background], scans_each: int, fluid: float | None = None
) -> Iterator[T2HeldOutScan]:
    """Each background as it is, then alternately with cysts and with mimics alone."""
    for background in backgrounds:
        for number in range(scans_each):
            rng = np.random.default_rng([SEED, zlib.crc32(background.case.name.encode()), number])
            count = rng.geometric(1 / CYSTS_PER_POSITIVE_SCAN) if number % 2 else 0
            diameters_mm = [draw_diameter_mm(rng) for _ in range(count)]
            yield with_inserted_cysts(background, diameters_mm, rng, number > 0, fluid)


def with_inserted_cysts(
    background: T2Background,
    diameters_mm: list[float],
    rng: Generator,
    altered: bool = True,
    fluid: float | None = None,
    may_clip: bool = True,
) -> T2HeldOutScan:
    """The cysts go into the labelled gland, wherever the region model would find it.

    `fluid` is a multiple of the gland's value. Else it is 1 to 1.8 times the scan's maximum.
    With `may_clip`, most results are clipped at that maximum, as the public scans were.
    """
    image, grid = background.image.copy(), background.grid
    spacing_mm = np.array(grid.spacing_mm)
    contrast = T2Contrast.random(rng, True, float(image.max()))
    geometry = VoxelGeometry.random(grid.shape, spacing_mm, rng)
    inserter = CystInserter(image, background.tissue.copy(), geometry, fluid or contrast.fluid, rng)
    if altered:
        inserter.organ_cysts(int(rng.integers(10, 120)))
        inserter.bowel_fluid(8)
        if rng.random() < 0.7:
            inserter.duct()
        if rng.random() < 0.4:
            inserter.bile_duct(_back_of_the_head(background, rng) * spacing_mm)
        for diameter_mm in diameters_mm:
            inserter.pancreatic_cyst(diameter_mm)
        noise = rng.standard_normal(grid.shape, np.float32) * rng.uniform(0, 0.05)
        image = np.minimum(np.abs(image + noise), contrast.ceiling if may_clip else np.inf)
    # A large cyst pushes its neighbours aside.
    neighbours = np.isin(background.tissue, _NEIGHBOURS) & (inserter.cysts == 0)
    patient, volume = background.case.patient, Volume.of(image, grid)
    return T2HeldOutScan(patient, volume, inserter.cysts, inserter.diameters_mm, neighbours)


def _back_of_the_head(background: T2Background, rng: Generator) -> Array:
    indices = np.argwhere(background.tissue == Tissue.PARENCHYMA)
    x, y, _ = background.grid.points(indices).T
    head = x <= np.percentile(x, 20)
    return np.asarray(rng.choice(indices[head & (y >= np.median(y[head]))]))
