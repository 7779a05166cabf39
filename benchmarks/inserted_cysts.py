"""Cysts inserted in real scans, to learn how much the size of one differs between scans."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dicom_node.series.pixels import Decoder
from dicom_node.series.stacks import build_stacks
from dicom_node.series.study import read_study
from pipelines import nifti
from pipelines.context import Models, Scan
from pipelines.geometry.volume import Array, Grid, Mask, Volume
from pipelines.gland.model import Gland
from pipelines.lesions.examination import Examination, FoundLesion
from pipelines.lesions.growth.describe import middle
from pipelines.pcn.phases import MIN_CORRELATION, sample
from pipelines.pcn.registration import Motion, Target
from pipelines.training.cases import Tissue, TrainingCase
from pipelines.training.lesions.held_out import MARGIN_MM, background_of, insert_apart, with_gland
from pipelines.training.samples import Sample
from pipelines.training.simulator.background import BackgroundScan
from pipelines.training.simulator.designs import Design
from pipelines.training.simulator.insertion import Insertion

_SHAPES = (
    (Design(15), Design(28, elongation=1.3)),
    (Design(20), Design(24, lobes=3)),
    (Design(18, elongation=1.2), Design(30, lobes=2, wall_mm=1.5)),
    (Design(16, fluid_hu=18), Design(26, lobes=3, chambers=3)),
    (Design(22, elongation=1.4), Design(25, fluid_hu=2)),
    (Design(19, lobes=2), Design(35, elongation=1.2)),
)
MAX_THICKNESS_MM = 5.1


class InsertedCyst(NamedTuple):
    design: Design
    cyst: FoundLesion | None  # None: it was not found


def inserted_in(case: TrainingCase, models: Models, seed: int) -> Iterator[InsertedCyst]:
    """Two at a time, at random places. Half of the copies get slices twice as thick, if thin."""
    whole = Sample.of(case)
    scene = with_gland(whole, Scan(whole.volume, models)).around_gland(MARGIN_MM)
    background = background_of(scene)
    own = zlib.crc32(case.name.encode())
    for number, pair in enumerate(_SHAPES):
        insertion = Insertion(background, np.random.default_rng([seed, number, own]))
        designs = [replace(d, shape_seed=2 * number + n) for n, d in enumerate(pair)]
        truths = {design: insert_apart(insertion, design) for design in reversed(designs)}
        volume = Volume.of(insertion.hu, scene.grid)
        if (number + own) % 2 and 2 * scene.grid.spacing_mm[0] < MAX_THICKNESS_MM:
            volume = thickened(insertion.hu, scene.grid)
        examined = Scan(volume, models).examination
        found = examined.of_kind("cystic") if isinstance(examined, Examination) else []
        for design, voxels in truths.items():
            if voxels is not None:
                centre = scene.grid.points(voxels).mean(axis=0)
                near = (c for c in found if _away_mm(c.mask, centre) < design.diameter_mm / 2)
                yield InsertedCyst(design, next(near, None))


@dataclass(frozen=True, eq=False)
class PatientScan:
    """A scan of a patient, cut to the gland's surroundings, to insert cysts in."""

    volume: Volume
    gland: Mask
    background: BackgroundScan

    @staticmethod
    def of(whole: Volume, models: Models) -> "PatientScan":
        gland = Scan(whole, models).gland
        assert isinstance(gland, Gland)
        box = whole.grid.box_around(*gland.mask.bounds, margin_mm=MARGIN_MM)
        grid, hu, inside = whole.grid.crop(box), whole.read(box), gland.mask.within(box)
        background = BackgroundScan(
            hu, np.array(inside * Tissue.PARENCHYMA, np.uint8), np.array(grid.spacing_mm)
        )
        return PatientScan(Volume.of(hu, grid), Mask.of(inside, grid), background)

    def site(self, seed: int) -> Array:
        """A random point within the gland."""
        site_mm = np.random.default_rng(seed).choice(self.background.sites_mm)
        return self.volume.grid.points(np.rint(site_mm / self.background.spacing_mm).astype(int))

    def motion_to(self, other: "PatientScan") -> Motion:
        target = Target.around(sample(self.gland), self.volume)
        motion = target.register(other.volume, middle(other.gland) - middle(self.gland))
        assert motion and target.correlation(motion.undone(other.volume)) >= MIN_CORRELATION
        return motion

    def with_cyst(self, diameter_mm: float, point: Array, seed: int) -> Volume | None:
        """None if there is no room. The seed gives its shape."""
        grid, insertion = self.volume.grid, Insertion(self.background, np.random.default_rng(seed))
        design = Design(diameter_mm, shape_seed=seed)
        if insertion.cyst_at(design, grid.indices(point) * self.background.spacing_mm) is None:
            return None
        return Volume.of(insertion.hu, grid)


def thickened(hu: Array, grid: Grid) -> Volume:
    even = len(hu) // 2 * 2
    values, origins = ((each[:even:2] + each[1:even:2]) / 2 for each in (hu, grid.origins))
    return Volume.of(values, replace(grid, origins=origins))


def _away_mm(mask: Mask, point: Array) -> float:
    return float(np.linalg.norm(middle(mask) - point))


def one_patients_scans(data: Path, models: Models) -> tuple[PatientScan, PatientScan]:
    """Two real studies: an arterial phase with 2 mm pixels, and another date's portal phase."""
    arterial = nifti.read_volume(data / "abdomen-ct" / "hcc_005_other_date_arterial.nii.gz")
    study = read_study(sorted((data / "dicom" / "three-phase-ct").rglob("*.dcm")))
    portal = next(s for s in build_stacks(study.frames) if s.first.header.SeriesNumber == 103)
    return PatientScan.of(arterial, models), PatientScan.of(Decoder().volume(portal), models)
