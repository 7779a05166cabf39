"""The gland around the lesions: its parts, its parenchyma and its duct."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from pipelines.clinical.structures import PARTS
from pipelines.findings import Findings, NotAssessed
from pipelines.geometry.diameters import calibre_mm
from pipelines.geometry.volume import Array, Mask
from pipelines.lesions.ducts import Duct
from pipelines.lesions.examination import FoundLesion
from pipelines.pcn.phases import sample


@dataclass(frozen=True, eq=False)
class Anatomy:
    gland: Mask
    lesions: list[FoundLesion]
    main_duct: Duct | None
    parts: Findings | NotAssessed

    @property
    def cysts(self) -> list[FoundLesion]:
        return [lesion for lesion in self.lesions if lesion.kind == "cystic"]

    @property
    def is_divided(self) -> bool:
        return isinstance(self.parts, Findings)

    @cached_property
    def _parts(self) -> tuple[KDTree, Array]:
        assert isinstance(self.parts, Findings)
        points = [sample(part.mask, 10_000) for part in self.parts.segments]
        return KDTree(np.concatenate(points)), np.repeat(range(len(PARTS)), list(map(len, points)))

    def nearest_part(self, points: Array) -> Array:
        """Its place in `PARTS`. The nearest, since a lesion may bulge from the gland."""
        tree, part_of = self._parts
        return np.asarray(part_of[tree.query(points)[1]])

    def fractions(self, mask: Mask) -> Array:
        nearest = self.nearest_part(sample(mask, 2000))
        return np.bincount(nearest, minlength=len(PARTS)) / len(nearest)

    @cached_property
    def duct_mm(self) -> dict[str, float | None]:
        """By part; None where no duct was segmented, or the gland was not divided."""
        if not self.is_divided or not (duct := self.main_duct):
            return dict.fromkeys(PARTS)
        near = ndimage.binary_dilation(duct.probability > 0.5, iterations=2)
        part_of = np.full(duct.grid.shape, -1, np.int8)
        part_of[near] = self.nearest_part(duct.grid.points(np.argwhere(near)))
        own = [calibre_mm(duct.probability * (part_of == n), duct.grid) for n in range(len(PARTS))]
        # The widest part has the duct's one calibre, which cutting it at a border could change.
        widest = max(mm or 0 for mm in own)
        own = [duct.calibre_mm if mm == widest else mm and min(mm, duct.calibre_mm) for mm in own]
        return dict(zip(PARTS, own, strict=True))

    @cached_property
    def parenchyma(self) -> Mask:
        ducts = [self.main_duct.on(self.gland.grid)] if self.main_duct else []
        return self.gland.without([*ducts, *(lesion.mask for lesion in self.lesions)])
