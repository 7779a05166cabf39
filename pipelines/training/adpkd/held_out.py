"""Scans whose cysts are known, to score a model on: labelled ones, or ones with cysts planted."""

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
    name: str
    patient: str
    volume: Volume
    cysts: Array  # numbered from 1
    diameters_mm: list[float]
    neighbours: Array  # where the liver, kidneys and spleen are labelled

    @staticmethod
    def labelled(case: TrainingCase) -> "T2HeldOutScan":
        image, tissue, grid = case.read()
        assert image is not None and tissue is not None
        cysts, count = ndimage.label(tissue == Tissue.CYST)
        masks = (Mask.of(cysts == number, grid) for number in range(1, count + 1))
        diameters = [slice_axes(mask).long.length_mm for mask in masks]
        volume, neighbours = Volume.of(image, grid), np.isin(tissue, _NEIGHBOURS)
        return T2HeldOutScan(case.name, case.patient, volume, cysts, diameters, neighbours)


def simulated_scans(
    hosts: list[T2Background], scans_each: int, fluid: float | None = None
) -> Iterator[T2HeldOutScan]:
    """Of each host: itself, untouched; then, in turn, one with cysts and one with only decoys."""
    for host in hosts:
        for number in range(scans_each):
            rng = np.random.default_rng([SEED, zlib.crc32(host.case.name.encode()), number])
            diameters = rng.geometric(1 / CYSTS_PER_POSITIVE_SCAN) if number % 2 else 0
            yield planted(
                host, [draw_diameter_mm(rng) for _ in range(diameters)], rng, number > 0, fluid
            )


def planted(
    host: T2Background,
    diameters_mm: list[float],
    rng: Generator,
    touched: bool = True,
    fluid: float | None = None,
    may_clip: bool = True,
) -> T2HeldOutScan:
    """The cysts go into the host's own outline, whatever the region model would make of it.

    `fluid` is a multiple of the gland's value. Else it is 1 to 1.8 times the host's highest.
    With `may_clip`, most results are cut off at that highest value, as the public hosts were.
    """
    image, grid = host.image.copy(), host.grid
    spacing_mm = np.array(grid.spacing_mm)
    sequence = T2Contrast.random(rng, True, float(image.max()))
    slab = VoxelGeometry.random(grid.shape, spacing_mm, rng)
    planter = CystInserter(image, host.tissue.copy(), slab, fluid or sequence.fluid, rng)
    if touched:
        planter.organ_cysts(int(rng.integers(10, 120)))
        planter.bowel_fluid(8)
        if rng.random() < 0.7:
            planter.duct()
        if rng.random() < 0.4:
            planter.bile_duct(_back_of_the_head(host, rng) * spacing_mm)
        for diameter_mm in diameters_mm:
            planter.pancreatic_cyst(diameter_mm)
        noise = rng.standard_normal(grid.shape, np.float32) * rng.uniform(0, 0.05)
        image = np.minimum(np.abs(image + noise), sequence.ceiling if may_clip else np.inf)
    # A large cyst pushes its neighbours aside.
    neighbours = np.isin(host.tissue, _NEIGHBOURS) & (planter.cysts == 0)
    name, volume = host.case.name, Volume.of(image, grid)
    return T2HeldOutScan(
        name, host.case.patient, volume, planter.cysts, planter.diameters_mm, neighbours
    )


def _back_of_the_head(host: T2Background, rng: Generator) -> Array:
    indices = np.argwhere(host.tissue == Tissue.PARENCHYMA)
    x, y, _ = host.grid.points(indices).T
    head = x <= np.percentile(x, 20)
    return np.asarray(rng.choice(indices[head & (y >= np.median(y[head]))]))
