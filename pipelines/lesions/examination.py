"""One scan's gland, ducts and lesions. `subregion`, `pdac` and `pcn` describe these."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from pipelines.findings import ModelId
from pipelines.geometry import components
from pipelines.geometry.diameters import Axes, slice_axes
from pipelines.geometry.volume import Margins, Mask, Region, Volume
from pipelines.gland.model import Gland
from pipelines.inference.plan import Detection, OperatingPoint
from pipelines.inference.segmenter import Segmenter, StructureMaps
from pipelines.lesions.candidates import Candidate, find_candidates, likeliest_place
from pipelines.lesions.ducts import Ducts
from pipelines.lesions.kinds import KindModel, LesionKind
from pipelines.lesions.maps import Maps
from pipelines.lesions.sources import combined
from pipelines.models.weights import SegmentationModel

# A model's probabilities in at least a region, from `Scan.segment`.
Segmenting = Callable[[ModelId, Segmenter, Region, Margins], StructureMaps]


@dataclass(frozen=True, eq=False)
class FoundLesion:
    kind: LesionKind
    mask: Mask  # on the scan's grid; a cyst's with its wall, septa and nodules
    score: float
    may_be_cut: bool = False  # it reaches the edge of the scan, or of what the networks were shown

    @cached_property
    def axes(self) -> Axes:
        """The one long axis, for the report, the checklist and growth."""
        return slice_axes(self.mask)


@dataclass(frozen=True)
class Examination:
    gland: Gland  # with its lesions
    models: tuple[ModelId, ...] = ()
    lesions: list[FoundLesion] = field(default_factory=list)  # apart, and the largest first
    ducts: Ducts = Ducts()
    score: float = 0.0  # of the case: that of its likeliest place that is no cyst
    phases: tuple[str, ...] = ()  # that all its models were validated on

    def of_kind(self, *kinds: LesionKind) -> list[FoundLesion]:
        return [lesion for lesion in self.lesions if lesion.kind in kinds]


def read_maps(
    volume: Volume, segment: Segmenting, gland: Mask, sources: Sequence[SegmentationModel]
) -> Maps:
    """The region grows while a lesion runs out of it, as the gland's segmentation may miss one."""
    low, high = gland.bounds
    for _ in range(3):
        each = [
            segment(source.card.id, source.segmenter, (low, high), (margin_mm, margin_mm))
            for source in sources
            for margin_mm in [source.detection.margin_mm]
        ]
        means = combined(each, [source.detection.weight for source in sources])
        if not sources[0].detection.score:  # no mean was fitted, so the other must not veto it
            means["tumour"] = each[0].of("tumour")
        maps = Maps(means, each[0].grid, gland, volume)
        if not (marked := maps.components(maps.lesion > 0.5, 1)):
            break
        its_low, its_high = Mask.of(np.any(marked, axis=0), maps.grid).bounds
        if each[0].covers(gland.grid.widened((its_low, its_high), (3, 3))):
            break
        low, high = np.minimum(low, its_low - 8), np.maximum(high, its_high + 8)
    return maps


def decide(
    maps: Maps,
    ducts: Ducts,
    sources: Sequence[SegmentationModel],
    kinds: KindModel,
    point: OperatingPoint,
) -> tuple[list[FoundLesion], float]:
    """First whether each candidate is a lesion, then its kind. Also returns the case score."""
    first, last = sources[0].detection, sources[-1].detection

    def detection(candidate: Candidate) -> Detection:
        """Without a score that was fitted for both models, each keeps its own threshold."""
        return last if candidate.leans_cystic and not first.score else first

    def score(candidate: Candidate) -> float:
        return candidate.score(detection(candidate), ducts.is_obstructed)

    lesions: list[FoundLesion] = []
    not_cystic = [likeliest_place(maps)]
    for candidate in sorted(find_candidates(maps, first.outline_at), key=score, reverse=True):
        kind: LesionKind = "cystic" if candidate.leans_cystic else "solid"
        if score(candidate) >= detection(candidate).threshold(point):
            mask = candidate.mask(maps, (last if kind == "cystic" else first).outline_at)
            # Neighbours may share voxels of the scan; the likelier keeps them.
            if (mask := mask.without(lesion.mask for lesion in lesions)).voxels.any():
                kind = kinds.decide(maps.volume, mask, candidate.cystic)
                lesions.append(FoundLesion(kind, mask, score(candidate), maps.may_cut(mask)))
        not_cystic += [] if kind == "cystic" else [candidate]
    lesions.sort(key=lambda lesion: -lesion.mask.volume_ml)
    return lesions, max(map(score, not_cystic))


def with_lesions(gland: Mask, lesions: list[FoundLesion]) -> Mask:
    if not lesions:
        return gland
    whole = Mask.union([gland, *(lesion.mask for lesion in lesions)])
    return replace(whole, voxels=components.join(whole.voxels, gland.grid.spacing_mm))
