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
from pipelines.lesions.kinds import ROLE as KIND_ROLE
from pipelines.lesions.kinds import LesionKind
from pipelines.lesions.sources import CYST_ROLE, SOLID_ROLE, combined
from pipelines.models.folder import Figures
from pipelines.progress import Progress, tracked
from pipelines.training.cases import Tissue, TrainingCase
from pipelines.training.lesions.held_out import HeldOutScan, Origin, Reference, held_out_scans
from pipelines.training.matching import Matching
from pipelines.training.metrics import Estimate
from pipelines.training.partial_labels import LESIONS
from pipelines.training.runs import ScoreTable
from pipelines.training.samples import Sample

MIN_DICE = 0.2  # a lesion with more is found
SIMULATED_FROM_MM = 10
CONTEXT_MM = 40.0
CYSTIC_UNDER_HU = 36  # the rule that the classifier is printed beside


class LesionScore(NamedTuple):
    """A model-labelled reference gives neither Dice nor error."""

    is_found: bool
    dice: float | None  # with the reported lesions of its kind that touch it
    long_axis_mm: float
    error_mm: float | None  # of the long axis, if it was found


class FalsePositive(NamedTuple):
    case: TrainingCase
    volume: Volume
    lesion: FoundLesion


class KindEvidence(NamedTuple):
    """Of a case's largest lesion, given its segmentation."""

    is_cyst: bool
    own: float  # the DenseNet's probability of "cystic"
    segmenters: float
    median_hu: float


def score_reference(reference: Reference, lesions: Sequence[FoundLesion]) -> LesionScore:
    """An indeterminate lesion counts as a cancer that was found, but not as a cyst.

    A cancer is compared with all non-cystic lesions together, so a false positive lowers its Dice.
    """
    truth, long_mm = reference.mask, slice_axes(reference.mask).long.length_mm
    is_cyst = reference.origin != Origin.TUMOUR
    own = [lesion for lesion in lesions if (lesion.kind == "cystic") == is_cyst]
    match = Matching([truth], [lesion.mask for lesion in own], MIN_DICE, pooled=not is_cyst)
    if reference.is_model_labelled:
        return LesionScore(match.found[0], None, long_mm, None)
    error_mm = own[match.closest(0)].axes.long.length_mm - long_mm if match.found[0] else None
    return LesionScore(match.found[0], match.dice[0], long_mm, error_mm)


def kind_evidence(case: TrainingCase, models: Models) -> KindEvidence | None:
    """None for a case without a labelled lesion."""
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
    classified: dict[str, list[tuple[KindEvidence, LesionKind]]] = field(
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
            score = score_reference(reference, lesions)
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
            kind = models.lesion_kind.plan.kind(each.own, each.segmenters)
            self.classified["slabs" if case.is_slab else "scans"].append((each, kind))

    def detection(self) -> dict[str, Estimate | None]:
        fraction, healthy, cancers = (
            Estimate.proportion,
            self.healthy.values(),
            self.cancers.values(),
        )
        rows = {
            "no tumour, with a lesion": fraction(has_lesion for has_lesion, _ in healthy),
            "no tumour, not cleared": fraction(not is_cleared for _, is_cleared in healthy),
            "cancers, urgent by a lesion or the ducts": fraction(map(_is_urgent, cancers)),
            "cancers, with a cyst": fraction(bool(f and f.of_kind("cystic")) for f in cancers),
        }
        if len({is_cancer for is_cancer, _ in self.matched}) == 2:
            auroc = float(roc_auc_score(*zip(*self.matched, strict=True)))
            rows["cancer against none, matched, AUROC"] = Estimate(auroc, len(self.matched))
        errors: dict[str, list[float]] = {"cancers": [], "cysts": []}
        for origin in Origin:
            scores = self.lesions[origin]
            rows[f"{origin}, found"] = fraction(each.is_found for each in scores)
            rows[f"{origin}, Dice"] = Estimate.mean([s.dice for s in scores if s.dice is not None])
            found = [each.error_mm for each in scores if each.error_mm is not None]
            errors["cancers" if origin == Origin.TUMOUR else "cysts"] += found
        for name, own in errors.items():
            rows[f"long axis of {name}, bias in mm"] = Estimate.mean(own)
            rows[f"long axis of {name}, within 3 mm"] = fraction(abs(mm) <= 3 for mm in own)
        unsure = (kind == "indeterminate" for kind in self.reported)
        return rows | {"reported lesions that are indeterminate": fraction(unsure)}

    def kinds(self) -> dict[str, Estimate | None]:
        """Indeterminate counts as wrong."""
        rows = {}
        for name, pairs in self.classified.items():
            right = [(e, kind == ("cystic" if e.is_cyst else "solid")) for e, kind in pairs]
            by_rule = [e.is_cyst == (e.median_hu < CYSTIC_UNDER_HU) for e, _ in pairs]
            rows[f"{name}, kind right"] = [is_right for _, is_right in right]
            rows[f"{name}, kind right by a {CYSTIC_UNDER_HU} HU rule"] = by_rule
            rows[f"{name} with a cyst, kind right"] = [ok for e, ok in right if e.is_cyst]
            rows[f"{name}, indeterminate"] = [kind == "indeterminate" for _, kind in pairs]
        return {title: Estimate.proportion(outcomes) for title, outcomes in rows.items()}

    def tables(self, split: str) -> list[ScoreTable]:
        return [
            ScoreTable(_figures(self.detection(), split), roles=[SOLID_ROLE, CYST_ROLE]),
            ScoreTable(_figures(self.kinds(), split), roles=[KIND_ROLE]),
        ]


def score_cases(
    cases: list[TrainingCase], models: Models, copies: int, seed: int, progress: Progress
) -> Scores:
    scores = Scores()
    for case in tracked(cases, "classifying kinds", progress):
        scores.add_kind(case, models)
    for held_out in held_out_scans(cases, models, copies, seed, progress):
        scores.add(held_out)
    return scores


def _is_urgent(found: Examination | None) -> bool:
    return bool(found and (found.of_kind("solid", "indeterminate") or found.ducts.is_obstructed))


def _figures(rows: dict[str, Estimate | None], split: str) -> Figures:
    return {
        f"{split}: {title}": {
            "of": each.count,
            "value": round(each.value, 3),
            "95 % interval": each.range_text(2),
        }
        for title, each in rows.items()
        if each
    }
