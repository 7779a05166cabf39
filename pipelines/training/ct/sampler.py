"""Drawing training patches: which scan, which place in it, and what is done to it."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.random import Generator

from pipelines.errors import InputError
from pipelines.geometry.volume import Array
from pipelines.training.augmentation import log_uniform
from pipelines.training.cases import Tissue
from pipelines.training.ct import augmentation, insertion
from pipelines.training.ct.grafts import Graft, normal_graft, real_grafts, simulated_graft
from pipelines.training.ct.scans import TrainingPatch, TrainingScan
from pipelines.training.disk_arrays import DiskArrays
from pipelines.training.patches import Pose, Shape, box_near, gentle_pose
from pipelines.training.samples import Sample
from pipelines.training.simulator import designs
from pipelines.training.simulator.designs import Design

T = TypeVar("T")

SIMULATED_GRAFTS = 160
SIZES_MM = {Tissue.CYST: (9.5, 55), Tissue.LESION: (11, 42), Tissue.PARENCHYMA: (12, 32)}


@dataclass(frozen=True)
class Chances:
    """For each patch."""

    healthy: float = 0.5  # of a scan without a lesion, however few they are
    on_lesion: float = 0.65  # of being centred near the scan's own lesion
    on_gland: float = 0.85  # of the rest
    # Of a field of view that ends near the gland, as in much public data with tumours.
    cropped: float = 1.0
    tumour: float = 0.0  # grafted into a healthy gland
    cyst: float = 0.0
    normal: float = 0.0
    mimic: float = 0.0
    dilated_duct: float = 0.0
    slabs: float = 0.0
    fatty: float = 0.1
    no_fat: float = 0.05  # between the organs
    unenhanced: float = 0.0


class PatchSampler:
    def __init__(
        self,
        samples: Sequence[Sample],
        spacing_mm: tuple[float, float, float],
        chances: Chances,
        folder: Path,
        pose: Pose = gentle_pose,
        hints: Sequence[Array] | None = None,
    ) -> None:
        """What it works out for each sample takes up disk space in `folder` while it lives."""
        self._samples, self._chances, self._pose = samples, chances, pose
        self._spacing_mm, self._disk = np.array(spacing_mm), DiskArrays(folder)
        self.scans: list[TrainingScan] = []
        self._slabs: list[TrainingScan] = []
        patients = []
        for number, sample in enumerate(samples):
            scan = TrainingScan.of(sample, spacing_mm, hints[number] if hints else None, self._disk)
            (self._slabs if sample.case.is_slab else self.scans).append(scan)
            patients += [] if sample.case.is_slab else [sample.case.patient]
        if not self.scans:
            raise InputError("no training case is a scan with a pancreas; slabs alone do not do")
        self._healthy = np.array([not len(scan.lesion_mm) for scan in self.scans])
        weights = 1 / np.array([patients.count(patient) for patient in patients])
        for group, fraction in (
            (self._healthy, chances.healthy),
            (~self._healthy, 1 - chances.healthy),
        ):
            weights[group] *= fraction / max(weights[group].sum(), 1e-9)
        self._weights = weights / weights.sum()
        self._ranges_hu = [scan.range_hu for scan in self.scans if len(scan.lesion_mm)]

    def prepare(self, threads: int) -> None:
        """Work out now what patches need, or each drawing process would do it for itself."""
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(_fill_caches, [self, *self.scans]))

    def _healthy_glands(self, count: int, rng: Generator) -> list[TrainingScan]:
        glands = [scan for scan in self.scans if len(scan.gland_mm)]
        glands = [scan for scan in glands if not len(scan.lesion_mm)] or glands
        return [glands[index] for index in rng.integers(len(glands), size=count)]

    @cached_property
    def _grafts(self) -> dict[Tissue, list[list[Graft]]]:
        """For each kind, pools that are drawn from equally often."""
        rng, few = np.random.default_rng(0), min(SIMULATED_GRAFTS, 2 * len(self._samples))
        real = [
            replace(graft, channels=self._disk.keep_tensor(graft.channels))
            for sample in self._samples
            for graft in real_grafts(sample)
        ]
        cysts, tumours = ([g for g in real if g.kind == k] for k in (Tissue.CYST, Tissue.LESION))
        simulated = [simulated_graft(designs.draw_cyst(rng), Tissue.CYST, rng) for _ in range(few)]
        bowel = [
            simulated_graft(Design.draw(designs.BOWEL, rng), Tissue.CYST, rng)
            for _ in range(few // 8 + 1)
        ]
        normal = [g for scan in self._healthy_glands(few, rng) if (g := normal_graft(scan, rng))]
        pools = {
            Tissue.CYST: [cysts, cysts, simulated],
            Tissue.LESION: [tumours],
            Tissue.PARENCHYMA: [normal],
            Tissue.OTHER: [cysts, simulated, bowel],
        }
        return {kind: [pool for pool in each if pool] for kind, each in pools.items()}

    @cached_property
    def _slab_pools(self) -> list[list[TrainingScan]]:
        """Slabs of tumours, cysts and normal gland, so that a slab is no sign of a lesion."""
        if not self._slabs:
            return []
        rng, normal = np.random.default_rng(0), []
        for scan in self._healthy_glands(len(self._slabs) // 2 + 1, rng):
            centre_mm = scan.gland_mm[rng.integers(len(scan.gland_mm))]
            reach_mm = rng.uniform((4, 18, 18), (9, 36, 40)) - scan.spacing_mm / 2
            box, _ = box_near(centre_mm, reach_mm, scan.hu.shape, scan.spacing_mm)
            hu, tissue, possible = (a[box].copy() for a in (scan.hu, scan.tissue, scan.possible))
            normal.append(TrainingScan(hu, tissue, possible, scan.spacing_mm, np.zeros(0), None))
        cysts = [slab for slab in self._slabs if (slab.tissue == Tissue.CYST).any()]
        solid = [slab for slab in self._slabs if slab not in cysts]
        return [pool for pool in (solid, solid, solid, cysts, normal, normal) if pool]

    def draw(self, shape: Shape, rng: Generator) -> TrainingPatch:
        chances, index = self._chances, rng.choice(len(self.scans), p=self._weights)
        scan = self.scans[index]
        patch = self.cut(scan, shape, rng)
        if len(scan.lesion_mm) and rng.random() < 0.3:
            augmentation.change_lesion_contrast(patch, scan.gland_hu, rng)
        if scan.gland_hu > insertion.MIN_GLAND_HU and rng.random() < chances.fatty:
            augmentation.make_gland_fatty(patch, rng)
        if len(scan.gland_mm):
            self._graft(patch, scan, rng)
        if self._slabs and rng.random() < chances.slabs:
            for _ in range(2):
                insertion.paste_slab(patch, _one_of(self._slab_pools, rng), rng)
        self.augment(patch, scan, rng)
        return patch

    def cut(self, scan: TrainingScan, shape: Shape, rng: Generator) -> TrainingPatch:
        pools = (
            (scan.lesion_mm, self._chances.on_lesion),
            (scan.false_positives_mm, 0.25),
            (scan.gland_mm, self._chances.on_gland),
        )
        pool = next((p for p, chance in pools if len(p) and rng.random() < chance), scan.body_mm)
        field_mm = np.array([np.zeros(3), scan.extent_mm])
        if len(scan.gland_mm) and rng.random() < self._chances.cropped:
            margin_mm = rng.uniform((6, 6, 6), (24, 13, 13))
            around = scan.gland_mm.min(axis=0) - margin_mm, scan.gland_mm.max(axis=0) + margin_mm
            field_mm = np.clip(around, *field_mm)
        near_mm = pool[rng.integers(len(pool))]
        patch = scan.cut(near_mm, field_mm, shape, self._spacing_mm, self._pose, rng)
        # Healthy scans are clipped as those with lesions were, or the range would tell them apart.
        if self._ranges_hu and not len(scan.lesion_mm):
            patch.hu.clamp_(*self._ranges_hu[rng.integers(len(self._ranges_hu))])
        return patch

    def _graft(self, patch: TrainingPatch, scan: TrainingScan, rng: Generator) -> None:
        chances, is_healthy = self._chances, not len(scan.lesion_mm)
        # Scans with a lesion have dilated ducts of their own, and less room.
        rarity = 1.0 if is_healthy else 0.4
        if rng.random() < chances.normal * rarity:
            self.insert(patch, scan, Tissue.PARENCHYMA, rng)
        site = None
        if is_healthy and rng.random() < chances.tumour:
            site = self.insert(patch, scan, Tissue.LESION, rng)
        if site is not None and rng.random() < 0.5:  # the tumour obstructs the duct
            _, along = augmentation.along_gland(scan, patch.places_mm[tuple(site)][None])
            augmentation.dilate_duct(patch, scan, rng, float(along) + 0.01)
        elif is_healthy and rng.random() < chances.dilated_duct:
            augmentation.dilate_duct(patch, scan, rng)
        for kind, chance in (
            (Tissue.CYST, chances.cyst),
            (Tissue.CYST, chances.cyst * 0.6),
            (Tissue.OTHER, chances.mimic),
        ):
            if rng.random() < chance * rarity:
                self.insert(patch, scan, kind, rng)

    def insert(
        self, patch: TrainingPatch, scan: TrainingScan, kind: Tissue, rng: Generator
    ) -> Array | None:
        """A graft of this kind at about its own size, or shrunk. OTHER is a mimic."""
        if not self._grafts[kind]:
            return None
        graft = _one_of(self._grafts[kind], rng)
        low, high = SIZES_MM[graft.kind]
        high = np.clip(1.15 * graft.long_axis_mm, low, high)
        size_mm = log_uniform(low, high, rng)
        size_mm = high * rng.uniform(0.75, 1) if rng.random() < 0.3 else size_mm
        if kind != Tissue.OTHER:
            return insertion.insert_in_gland(patch, graft, size_mm, rng)
        insertion.insert_beside_gland(patch, graft, size_mm, scan.gland_hu, rng)
        return None

    def augment(self, patch: TrainingPatch, scan: TrainingScan, rng: Generator) -> None:
        if rng.random() < self._chances.no_fat:
            augmentation.fill_fat(patch, self.scans[rng.integers(len(self.scans))], rng)
        if (phase := rng.random()) < 0.5:
            augmentation.change_phase(patch, rng, unenhanced=phase < self._chances.unenhanced)
        hu = augmentation.change_resolution(patch.hu, scan.spacing_mm, self._spacing_mm, rng)
        patch.hu = augmentation.change_scanner(hu, rng)


def _fill_caches(owner: object) -> None:
    for name, member in vars(type(owner)).items():
        if isinstance(member, cached_property):
            getattr(owner, name)


def _one_of(pools: Sequence[Sequence[T]], rng: Generator) -> T:
    pool = pools[int(rng.integers(len(pools)))]
    return pool[int(rng.integers(len(pool)))]
