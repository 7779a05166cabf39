"""Training cases as arrays, with what their labels say and leave open."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from pipelines.errors import InputError
from pipelines.geometry.volume import Array, Box, Grid, Mask, Volume
from pipelines.progress import Progress, tracked
from pipelines.training.cases import GLAND, PARTS, Tissue, TrainingCase
from pipelines.training.partial_labels import LESIONS, bits, possible_tissues

FLUID_HU = 20.0


@dataclass(frozen=True, eq=False)
class Sample:
    case: TrainingCase
    hu: Array
    tissue: Array  # the label, or a model's best guess
    possible: Array  # the bits of the tissues that each voxel may be
    grid: Grid
    given: frozenset[Tissue]
    false_positives: Array | None = None  # where an earlier model marked a lesion that is none

    @staticmethod
    def of(case: TrainingCase) -> Sample:
        hu, tissue, grid = case.read_scan()
        tissue[np.isin(tissue, PARTS)] = Tissue.PARENCHYMA
        if case.is_slab:  # or the value that stands for a missing pixel would bleed into the rest
            missing = tissue == Tissue.UNKNOWN
            hu = hu[tuple(ndimage.distance_transform_edt(missing, grid.spacing_mm, False, True))]
        given = case.given | ({Tissue.LESION} if case.is_slab else set())
        possible = possible_tissues(tissue, given)
        # A "tumour" with the attenuation of fluid teaches where a lesion is, but not its kind.
        if (tumour := tissue == Tissue.LESION).any() and np.median(hu[tumour]) <= FLUID_HU:
            possible[tumour] = bits(LESIONS)
        return Sample(case, hu.astype(np.float32), tissue, possible, grid, given)

    @property
    def volume(self) -> Volume:
        return Volume.of(self.hu, self.grid)

    @property
    def tumour(self) -> Array:
        return np.asarray(self.tissue == Tissue.LESION)

    @property
    def has_lesion(self) -> bool:
        return bool(np.isin(self.tissue, LESIONS).any())

    @property
    def gland(self) -> Mask:
        return Mask.of(np.isin(self.tissue, GLAND), self.grid)

    @property
    def is_labelled(self) -> bool:
        return Tissue.LESION in self.given

    def around_gland(self, margin_mm: float) -> Sample:
        return self.cropped(self.grid.box_around(*self.gland.bounds, margin_mm=margin_mm))

    def cropped(self, box: Box) -> Sample:
        false = self.false_positives
        return replace(
            self,
            hu=self.hu[box].copy(),
            tissue=self.tissue[box].copy(),
            possible=self.possible[box].copy(),
            grid=self.grid.crop(box),
            false_positives=None if false is None else false[box].copy(),
        )


def says_where_tumour_is(case: TrainingCase) -> bool:
    """Whether the case labels its tumour, or states that it has none."""
    return Tissue.LESION in case.given and not (case.no_pancreas or case.is_slab)


def check_cases(cases: list[TrainingCase], progress: Progress) -> None:
    """Read every file, so that a bad one stops the work before it starts."""
    seen: dict[bytes, TrainingCase] = {}
    for case in tracked(cases, "checking", progress):
        hu, tissue, _ = case.read_scan()
        if hu.min() >= 0:
            raise InputError(f"{case.image} is not in Hounsfield units: it has no value below 0")
        if case.no_tumour and (tissue == Tissue.LESION).any():
            raise InputError(f"{case.labels} marks a tumour, but the recipe says no_tumour")
        twin = seen.setdefault(hashlib.sha256(hu.tobytes()).digest(), case)
        if twin.patient != case.patient:
            raise InputError(
                f"{twin.image} ({twin.split}) and {case.image} ({case.split}) are the same scan, "
                "so one patient could be in two splits or folds"
            )
