"""The lesion models' scores together, on patients that they never saw."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from sklearn.metrics import roc_auc_score

from pipelines.context import Models
from pipelines.describe.examination import shared_concerns
from pipelines.geometry.components import largest
from pipelines.geometry.diameters import slice_axes
from pipelines.geometry.resample import interpolate
from pipelines.geometry.volume import Mask, Volume
from pipelines.lesions.examination import Examination, FoundLesion
from pipelines.lesions.kinds import LesionKind
from pipelines.lesions.sources import combined
from pipelines.models.folder import Figures
from pipelines.progress import Progress
from pipelines.training import metrics
from pipelines.training.cases import Tissue, TrainingCase
from pipelines.training.lesions.held_out import HeldOutScan, Origin, Reference, held_out_scans
from pipelines.training.partial_labels import LESIONS
from pipelines.training.samples import Sample

FOUND_OVER_DICE = 0.2
SIMULATED_FROM_MM = 10
CONTEXT_MM = 40.0
CYSTIC_UNDER_HU = 36  # the rule that the classifier is printed beside


class LesionScore(NamedTuple):
    case: str
    dice: float  # with the reported lesions of its kind that touch it
    long_axis_mm: float
    error_mm: float | None  # of the long axis, if it was found


class FalsePositive(NamedTuple):
    case: TrainingCase
    volume: Volume
    lesion: FoundLesion


class KindEvidence(NamedTuple):
    """Of a case's largest lesion, given its outline."""

    is_cyst: bool
    own: float  # the DenseNet's probability of "cystic"
    outliners: float
    median_hu: float


def dice_of(one: Mask, other: Mask) -> float:
    both = int(one.within(other.box)[other.voxels].sum())
    return float(2 * both / (one.voxels.sum() + other.voxels.sum()))


def score_reference(name: str, reference: Reference, lesions: Sequence[FoundLesion]) -> LesionScore:
    """An indeterminate lesion counts as a cancer that was found, but not as a cyst.

    A cancer is held against all the lesions that are no cyst, so a false one lowers its Dice.
    """
    truth, long_mm = reference.mask, slice_axes(reference.mask).long.length_mm
    is_cyst = reference.origin != Origin.TUMOUR
    own = [lesion for lesion in lesions if (lesion.kind == "cystic") == is_cyst]
    best = max(own, key=lambda lesion: dice_of(lesion.mask, truth), default=None)
    if best is None:
        return LesionScore(name, 0.0, long_mm, None)
    dice = dice_of(best.mask if is_cyst else Mask.union([each.mask for each in own]), truth)
    error_mm = best.axes.long.length_mm - long_mm if dice > FOUND_OVER_DICE else None
    return LesionScore(name, dice, long_mm, error_mm)


def kind_evidence(case: TrainingCase, models: Models) -> KindEvidence | None:
    """None for a case without an outlined lesion."""
    if not set(LESIONS) & set(case.tissues.values()):
        return None
    sample, sources = Sample.of(case), models.lesion_sources
    if not (voxels := largest(np.isin(sample.tissue, LESIONS))).any():
        return None
    lesion = Mask.of(voxels, sample.grid)
    region = sample.grid.widened(lesion.bounds, (CONTEXT_MM, CONTEXT_MM))
    each = [source.segmenter.structures(sample.volume, region) for source in sources]
    maps = combined(each, [source.detection.weight for source in sources])
    near = sample.grid.crop(lesion.box)
    cyst, tumour = (
        interpolate(maps[name][None], each[0].grid, near)[0][lesion.voxels].sum() + 1e-6
        for name in ("cyst", "tumour")
    )
    return KindEvidence(
        bool(np.mean(sample.tissue[voxels] == Tissue.CYST) > 0.5),
        models.lesion_kind.cystic(sample.volume, lesion),
        float(cyst / (cyst + tumour)),
        float(np.median(sample.hu[lesion.box][lesion.voxels])),
    )


@dataclass
class Scores:
    lesions: dict[Origin, list[LesionScore]] = field(default_factory=lambda: defaultdict(list))
    healthy: dict[str, tuple[bool, bool]] = field(default_factory=dict)  # has a lesion, is cleared
    cancers: dict[str, Examination | None] = field(default_factory=dict)
    matched: list[tuple[bool, float]] = field(default_factory=list)  # is a cancer, case score
    reported: list[LesionKind] = field(default_factory=list)
    false_positives: list[FalsePositive] = field(default_factory=list)
    judged: dict[str, list[tuple[KindEvidence, LesionKind]]] = field(
        default_factory=lambda: defaultdict(list)
    )

    def add(self, held_out: HeldOutScan) -> None:
        case, scan = held_out.case, held_out.scan
        found = scan.examination if isinstance(scan.examination, Examination) else None
        has_cancer = case.has_tumour or any(r.origin == Origin.TUMOUR for r in held_out.references)
        if held_out.is_matched:
            self.matched.append((has_cancer, found.score if found else 0.0))
            return
        lesions = found.lesions if found else []
        self.reported += [lesion.kind for lesion in lesions]
        for reference in held_out.references:
            score = score_reference(case.name, reference, lesions)
            if reference.origin != Origin.SIMULATED or score.long_axis_mm >= SIMULATED_FROM_MM:
                self.lesions[reference.origin].append(score)
        if held_out.is_healthy:
            is_clear = found and not scan.doubt and not shared_concerns(scan, found).dilated_duct
            self.healthy[case.name] = bool(lesions), bool(is_clear and not lesions)
            self.false_positives += [FalsePositive(case, scan.volume, each) for each in lesions]
        elif has_cancer and held_out.is_as_scanned:
            self.cancers[case.name] = found

    def add_kind(self, case: TrainingCase, models: Models) -> None:
        if each := kind_evidence(case, models):
            kind = models.lesion_kind.plan.kind(each.own, each.outliners)
            self.judged["slabs" if case.is_slab else "scans"].append((each, kind))

    def detection(self) -> Figures:
        rows = _share("no tumour, with a lesion", [has for has, _ in self.healthy.values()])
        rows |= _share("no tumour, not cleared", [not clear for _, clear in self.healthy.values()])
        cancers = self.cancers.values()
        rows |= _share("cancers, urgent by a lesion or the ducts", list(map(_is_urgent, cancers)))
        rows |= _share("cancers, with a cyst", [bool(f and f.of_kind("cystic")) for f in cancers])
        if len({is_cancer for is_cancer, _ in self.matched}) == 2:
            auroc = float(roc_auc_score(*zip(*self.matched, strict=True)))
            rows |= _row("cancer against none, matched, AUROC", len(self.matched), auroc, None)
        errors: dict[str, list[float]] = {"cancers": [], "cysts": []}
        for origin in Origin:
            scores = self.lesions[origin]
            rows |= _share(f"{origin}, found", [each.error_mm is not None for each in scores])
            rows |= _mean(f"{origin}, Dice", [each.dice for each in scores])
            found = [each.error_mm for each in scores if each.error_mm is not None]
            errors["cancers" if origin == Origin.TUMOUR else "cysts"] += found
        for name, own in errors.items():
            rows |= _mean(f"long axis of {name}, bias in mm", own)
            rows |= _share(f"long axis of {name}, within 3 mm", [abs(mm) <= 3 for mm in own])
        unsure = [kind == "indeterminate" for kind in self.reported]
        return rows | _share("reported lesions that are indeterminate", unsure)

    def kinds(self) -> Figures:
        """Indeterminate counts as wrong."""
        rows: Figures = {}
        for name, judged in self.judged.items():
            right = [(e, kind == ("cystic" if e.is_cyst else "solid")) for e, kind in judged]
            by_rule = [e.is_cyst == (e.median_hu < CYSTIC_UNDER_HU) for e, _ in judged]
            rows |= _share(f"{name}, kind right", [is_right for _, is_right in right])
            rows |= _share(f"{name}, kind right by a {CYSTIC_UNDER_HU} HU rule", by_rule)
            rows |= _share(f"{name} with a cyst, kind right", [ok for e, ok in right if e.is_cyst])
            rows |= _share(
                f"{name}, indeterminate", [kind == "indeterminate" for _, kind in judged]
            )
        return rows


def score_cases(
    cases: list[TrainingCase], models: Models, copies: int, seed: int, progress: Progress
) -> Scores:
    scores = Scores()
    for done, case in enumerate(cases, 1):
        scores.add_kind(case, models)
        progress("judging kinds", done, len(cases))
    for held_out in held_out_scans(cases, models, copies, seed, progress):
        scores.add(held_out)
    return scores


def _is_urgent(found: Examination | None) -> bool:
    return bool(found and (found.of_kind("solid", "indeterminate") or found.ducts.is_obstructed))


def _row(title: str, count: int, value: float, interval: metrics.Interval | None) -> Figures:
    within = "{:.2f} to {:.2f}".format(*interval) if interval else ""
    return {title: {"of": count, "value": round(value, 3), "95 % interval": within}}


def _share(title: str, hits: list[bool]) -> Figures:
    if not hits:
        return {}
    count, total = sum(hits), len(hits)
    return _row(title, total, count / total, metrics.share_interval(count, total))


def _mean(title: str, values: list[float]) -> Figures:
    if not values:
        return {}
    return _row(title, len(values), float(np.mean(values)), metrics.mean_interval(values))
