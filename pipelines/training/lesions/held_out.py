"""Held-out scans with known lesions: as they are, matched to each other, or with cysts added."""

from __future__ import annotations

import tempfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import ndimage
from scipy.spatial import KDTree

from pipelines.context import Models, Scan
from pipelines.geometry.components import ALL_AROUND
from pipelines.geometry.resample import resample
from pipelines.geometry.volume import Array, Grid, Mask, Volume
from pipelines.gland.model import Gland
from pipelines.progress import Progress, silent, tracked
from pipelines.training.cases import Tissue, TrainingCase
from pipelines.training.ct.augmentation import NARROW_WINDOW_HU
from pipelines.training.ct.grafts import Graft, real_grafts
from pipelines.training.disk_arrays import DiskArrays
from pipelines.training.samples import Sample, says_where_tumour_is
from pipelines.training.simulator.background import BackgroundScan
from pipelines.training.simulator.designs import Design
from pipelines.training.simulator.insertion import Insertion

MARGIN_MM = 45.0  # takes in the left kidney, the gallbladder and the stomach
APART_MM = 10.0
CONTRAST_HU = 30.0
SHRUNK_MM = (10, 20)
MATCHED_MARGINS_MM, MATCHED_SPACING_MM, MATCHED_STEP_HU = np.array([7, 7, 16]), (3.0, 1.5, 1.5), 5


class Origin(StrEnum):
    TUMOUR = "cancers"
    CYST = "real cysts as scanned"
    GRAFTED = "real cysts, grafted"
    SHRUNK = "real cysts, shrunk to 10 to 20 mm"
    SIMULATED = "simulated cysts"


class Reference(NamedTuple):
    origin: Origin
    mask: Mask
    is_model_labelled: bool = False  # it says where a lesion is, but is no measure of an outline


@dataclass(frozen=True)
class HeldOutScan:
    case: TrainingCase
    scan: Scan
    references: list[Reference]
    is_matched: bool = False  # in field of view, HU range and steps, and resolution
    has_other_lesions: bool = False  # the patient's own, beside the inserted references

    @property
    def is_healthy(self) -> bool:
        return not self.references and says_where_tumour_is(self.case)

    @property
    def is_as_scanned(self) -> bool:
        own = (Origin.TUMOUR, Origin.CYST)
        return not self.is_matched and all(each.origin in own for each in self.references)


def held_out_scans(
    cases: list[TrainingCase],
    models: Models,
    copies: int,
    seed: int,
    progress: Progress = silent,
    matched: bool = True,
) -> Iterator[HeldOutScan]:
    """Unenhanced scans are left out. Cysts go into the scans without a lesion, if there are any."""
    backgrounds, grafts, disk = [], [], DiskArrays(Path(tempfile.gettempdir()))
    for case in tracked(cases, "scans as they are", progress):
        if case.is_slab:
            is_cyst = Tissue.CYST in case.tissues.values()
            grafts += real_grafts(Sample.of(case)) if is_cyst and copies else []
        elif case.image and (
            says_where_tumour_is(case) or case.has_tumour or Tissue.CYST in case.given
        ):
            sample = Sample.of(case)
            scan = Scan(sample.volume, models)
            if isinstance(scan.gland, Gland) and scan.phase.name == "unenhanced":
                continue
            yield HeldOutScan(case, scan, references_of(sample))
            sample = with_gland(sample, scan)
            if not case.has_tumour and sample.gland.voxels.any():
                backgrounds.append(disk.keep_fields(sample.around_gland(MARGIN_MM)))
                if matched:
                    own = references_of(sample)
                    yield HeldOutScan(case, Scan(_matched(sample), models), own, is_matched=True)
    healthy = [sample for sample in backgrounds if sample.is_labelled and not sample.has_lesion]
    yield from _with_cysts(healthy or backgrounds, grafts, models, copies, seed, progress)


def with_gland(sample: Sample, scan: Scan) -> Sample:
    """The gland model's segmentation, where the case has none."""
    if Tissue.PARENCHYMA in sample.given or not isinstance(scan.gland, Gland):
        return sample
    found = scan.gland.mask.whole() & (sample.tissue == Tissue.OTHER)
    return replace(sample, tissue=np.where(found, np.uint8(Tissue.PARENCHYMA), sample.tissue))


def references_of(sample: Sample) -> list[Reference]:
    numbered, count = ndimage.label(sample.tissue == Tissue.CYST, ALL_AROUND)
    confirmed = sample.case.model_labelled
    cysts = [
        Reference(Origin.CYST, Mask.of(numbered == n + 1, sample.grid), Tissue.CYST in confirmed)
        for n in range(count)
    ]
    if not sample.tumour.any():
        return cysts
    tumour = Mask.of(sample.tumour, sample.grid)
    return [Reference(Origin.TUMOUR, tumour, Tissue.LESION in confirmed), *cysts]


def _matched(sample: Sample) -> Volume:
    region = sample.grid.widened(sample.gland.bounds, (MATCHED_MARGINS_MM, MATCHED_MARGINS_MM))
    grid = Grid.covering(*region, MATCHED_SPACING_MM)
    hu = resample(sample.volume, grid, NARROW_WINDOW_HU)
    return Volume.of((hu / MATCHED_STEP_HU).round() * MATCHED_STEP_HU, grid)


def _with_cysts(
    backgrounds: list[Sample],
    grafts: list[Graft],
    models: Models,
    copies: int,
    seed: int,
    progress: Progress,
) -> Iterator[HeldOutScan]:
    """For each copy and real cyst: a scan with it, and one with it shrunk and a simulated cyst."""
    donors: list[Graft | None] = [*grafts] or [None] * len(backgrounds)
    donors = donors * copies if backgrounds else []
    for number, graft in enumerate(tracked(donors, "scans with inserted cysts", progress)):
        for is_second in (False, True) if graft else (True,):
            suited = _suited(backgrounds, graft) if graft else backgrounds
            sample = suited[(2 * number + is_second if graft else number) % len(suited)]
            rng = np.random.default_rng([seed, number, zlib.crc32(sample.case.name.encode())])
            insertion = Insertion(background_of(sample), rng)
            placed: dict[Origin, Array | None] = {}
            if graft and is_second:
                scale = min(rng.uniform(*SHRUNK_MM) / graft.long_axis_mm, 1)
                placed[Origin.SHRUNK] = _graft(insertion, graft, scale, rng)
            elif graft:
                placed[Origin.GRAFTED] = _graft(insertion, graft, 1, rng)
            if is_second:
                insertion.mimic()
                placed[Origin.SIMULATED] = insert_apart(insertion)
            references = [
                Reference(origin, _mask_of(voxels, sample.grid))
                for origin, voxels in placed.items()
                if voxels is not None
            ]
            if references:
                scan = Scan(Volume.of(insertion.hu, sample.grid), models)
                yield HeldOutScan(
                    sample.case, scan, references, has_other_lesions=sample.has_lesion
                )


def _suited(backgrounds: list[Sample], graft: Graft) -> list[Sample]:
    """A cyst from a bright gland may have the very attenuation of a dim or fatty one."""
    return [
        sample
        for sample in backgrounds
        if np.median(sample.hu[sample.tissue == Tissue.PARENCHYMA]) >= graft.median_hu + CONTRAST_HU
    ] or backgrounds


def background_of(sample: Sample) -> BackgroundScan:
    return BackgroundScan(sample.hu, sample.tissue, np.array(sample.grid.spacing_mm))


def _mask_of(voxels: Array, grid: Grid) -> Mask:
    inside = np.zeros(grid.shape, bool)
    inside[tuple(voxels.T)] = True
    return Mask.of(inside, grid)


def _graft(insertion: Insertion, graft: Graft, scale: float, rng: Generator) -> Array:
    """With its own attenuation and texture, at a random place in the gland."""
    background = insertion.background
    box, hu, fraction = graft.placed(
        rng.choice(background.sites_mm), background.hu.shape, background.spacing_mm, scale
    )
    insertion.hu[box] += fraction.numpy() * (hu.numpy() - insertion.hu[box])
    inside = fraction.numpy() > 0.5
    insertion.tissue[box][inside] = Tissue.CYST
    return np.asarray(np.argwhere(inside) + [axis.start for axis in box])


def insert_apart(insertion: Insertion, design: Design | None = None) -> Array | None:
    """A cyst that runs into another, or off the scan, has no single true mask and long axis."""
    hu, tissue = insertion.hu.copy(), insertion.tissue.copy()
    spacing_mm = insertion.background.spacing_mm
    others = KDTree(np.argwhere(tissue == Tissue.CYST) * spacing_mm)
    for _ in range(8):
        voxels = insertion.cyst(design)
        if (
            voxels is not None
            and (voxels > 0).all()
            and (voxels + 1 < hu.shape).all()
            and others.query(voxels * spacing_mm)[0].min() > APART_MM
        ):
            return voxels
        insertion.hu[:], insertion.tissue[:] = hu, tissue
    return None
