"""The pancreatic duct and the bile duct, and the signs that they are obstructed."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from pipelines.geometry.diameters import calibre_mm
from pipelines.geometry.volume import Array, Grid, Mask
from pipelines.gland.course import Course
from pipelines.lesions.maps import Maps, mask_on

MIN_DUCT_ML = 0.03
# Calibres are compared as the report shows them, in whole millimetres.
WIDE_DUCT_MM, WIDE_BILE_DUCT_MM = 4, 8
# A cut-off: the duct is wide over this length, and at most half as wide anywhere downstream.
CUT_OFF_LENGTH_MM = 15
# The duct normally ends within this distance of the head's far end, at the papilla.
PAPILLA_MM = 40


@dataclass(frozen=True, eq=False)
class Duct:
    probability: Array  # on `grid`
    grid: Grid
    calibre_mm: float

    @cached_property
    def mask(self) -> Mask:
        return Mask.of(self.probability > 0.5, self.grid)

    @property
    def widest_point(self) -> Array:
        depth_mm = ndimage.distance_transform_edt(np.pad(self.mask.voxels, 1), self.grid.spacing_mm)
        inside = depth_mm[1:-1, 1:-1, 1:-1][self.mask.voxels]
        return np.asarray(self.grid.points(self.mask.indices[inside.argmax()]))

    def on(self, scan: Grid) -> Mask:
        return mask_on(scan, self.probability, self.grid, 0.5)


@dataclass(frozen=True)
class Ducts:
    """None where no duct was segmented."""

    pancreatic: Duct | None = None
    bile: Duct | None = None
    is_cut_off: bool = False
    unsought: tuple[str, ...] = ()  # the structures that no model in use segments

    @staticmethod
    def of(maps: Maps) -> Ducts:
        names = "pancreatic_duct", "bile_duct"
        pancreatic, bile = (_duct(maps, name) for name in names)
        is_cut_off = (
            pancreatic is not None
            and round(pancreatic.calibre_mm) >= WIDE_DUCT_MM
            and has_cut_off(pancreatic, maps.gland)
        )
        unsought = tuple(name for name in names if name not in maps.probabilities)
        return Ducts(pancreatic, bile, is_cut_off, unsought)

    @property
    def pancreatic_mm(self) -> int:
        return round(self.pancreatic.calibre_mm) if self.pancreatic else 0

    @property
    def bile_mm(self) -> int:
        return round(self.bile.calibre_mm) if self.bile else 0

    @property
    def has_double_duct_sign(self) -> bool:
        return self.pancreatic_mm >= WIDE_DUCT_MM and self.bile_mm >= WIDE_BILE_DUCT_MM

    @property
    def is_obstructed(self) -> bool:
        return self.has_double_duct_sign or self.is_cut_off


def _duct(maps: Maps, structure: str) -> Duct | None:
    # A model that knows no cysts takes one for a duct.
    probability = maps[structure] * (maps["cyst"] <= 0.5)
    if not (components := maps.components(probability > 0.5, MIN_DUCT_ML)):
        return None
    probability *= ndimage.binary_dilation(np.any(components, axis=0), iterations=2)
    calibre = calibre_mm(probability, maps.grid)
    return Duct(probability, maps.grid, calibre) if calibre else None


def has_cut_off(duct: Duct, gland: Mask) -> bool:
    course = Course.of(gland)
    where = course.grid.indices(duct.mask.points).T
    along_mm = ndimage.map_coordinates(course.alpha, where, order=1, mode="nearest")
    along_mm *= course.steps_mm.sum()
    # For each millimetre from the head's far end: the diameter of a tube of that much volume.
    mm3 = np.bincount(along_mm.astype(int), minlength=2 * PAPILLA_MM) * duct.grid.voxel_ml.mean()
    widths_mm = 2 * np.sqrt(ndimage.uniform_filter1d(1000 * mm3, 5).clip(0) / np.pi)
    for start in range(PAPILLA_MM, len(widths_mm) - CUT_OFF_LENGTH_MM):
        upstream_mm = np.median(widths_mm[start : start + CUT_OFF_LENGTH_MM])
        if upstream_mm >= WIDE_DUCT_MM and widths_mm[: start - 5].max() <= upstream_mm / 2:
            return True
    return False
