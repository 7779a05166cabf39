"""Overlap, distances and detection of tumours in labelled cases, by patient."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from pipelines.context import Models, Scan
from pipelines.describe.examination import for_report
from pipelines.errors import InputError
from pipelines.findings import NotAssessed
from pipelines.geometry.volume import Array, Grid, Mask, Volume
from pipelines.models.folder import Figures
from pipelines.progress import tracked
from pipelines.training import metrics
from pipelines.training.cases import Tissue, TrainingCase
from pipelines.training.matching import Matching
from pipelines.training.metrics import Estimate
from pipelines.training.runs import EvaluationRun, ScoreTable
from pipelines.training.samples import check_cases, says_where_tumour_is

MEASURES = {
    "dice": "Dice",
    "hd95_mm": "HD95, mm",
    "surface_mm": "Mean surface distance, mm",
    "sensitivity": "Sensitivity by voxel",
    "specificity": "Specificity by voxel",
}
_DIGITS = {MEASURES["hd95_mm"]: 1, MEASURES["surface_mm"]: 1, MEASURES["specificity"]: 4}
FOUND, CLEAR = "Tumour found, by patient", "No lesion reported, by patient without tumour"


@dataclass(frozen=True)
class CaseScore:
    case: TrainingCase
    truth: Mask
    segmentation: Mask
    not_assessed: str  # the reason, if so; the segmentation is then empty
    measures: dict[str, float]  # distances need two masks; most others, a tumour that a person drew

    @property
    def has_tumour(self) -> bool:
        return bool(self.truth.voxels.any())

    @property
    def is_right(self) -> bool:
        """Any overlap with a tumour; or, without one, an answer that reports none."""
        if self.has_tumour:
            return Matching([self.truth], [self.segmentation]).found[0]
        return not self.not_assessed and not self.segmentation.voxels.any()


def score(
    case: TrainingCase, truth: Array, segmentation: Array, grid: Grid, not_assessed: str = ""
) -> CaseScore:
    measures = {"specificity": 1 - (segmentation & ~truth).sum() / max((~truth).sum(), 1)}
    if truth.any():
        measures["dice"] = metrics.dice(truth, segmentation)
        measures["sensitivity"] = (truth & segmentation).sum() / truth.sum()
        if segmentation.any():
            distances = metrics.surface_distances_mm(truth, segmentation, grid)
            measures["hd95_mm"], measures["surface_mm"] = distances
    is_reference = Tissue.LESION not in case.model_labelled
    plain = {key: float(value) for key, value in measures.items() if is_reference}
    return CaseScore(case, _boxed(truth, grid), _boxed(segmentation, grid), not_assessed, plain)


def _boxed(voxels: Array, grid: Grid) -> Mask:
    corner = (slice(0, 2),) * 3
    return Mask.of(voxels, grid) if voxels.any() else Mask(grid, corner, voxels[corner].copy())


def score_case(case: TrainingCase, models: Models) -> CaseScore:
    hu, tissue, grid = case.read_scan()
    truth = tissue == Tissue.LESION
    segmentation = np.zeros(grid.shape, bool)
    found = for_report(Scan(Volume.of(hu, grid), models), "solid", "indeterminate")
    if isinstance(found, NotAssessed):
        return score(case, truth, segmentation, grid, found.reason)
    for lesion in found.of_kind("solid", "indeterminate"):
        segmentation[lesion.mask.box] |= lesion.mask.voxels
    return score(case, truth, segmentation, grid)


def score_models(run: EvaluationRun, against: str | None) -> dict[str, list[CaseScore]]:
    """By the ID of the model, which runs without the other lesion models."""
    cases = [case for case in run.load_cases()[1] if run.every_case or case.split == "test"]
    if not (cases := [case for case in cases if case.image and says_where_tumour_is(case)]):
        raise InputError(
            "there are no test cases with tumour labels: add imagesTs and labelsTs, or give --all "
            "if the model has seen none of this dataset"
        )
    each = [replace(run.models, lesion_roles=(run.role,))]
    each += [each[0].using(run.role, run.find_model(against, run.role))] if against else []
    if len(named := {str(models.source(run.role).card.id): models for models in each}) < len(each):
        raise InputError("--model and --against are the same model")
    check_cases(cases, run.progress)
    return {
        name: [score_case(case, models) for case in tracked(cases, f"scoring {name}", run.progress)]
        for name, models in named.items()
    }


def by_patient(scores: list[CaseScore], measure: str) -> dict[str, float]:
    """A patient counts once, with the mean of their scans."""
    values = defaultdict(list)
    for each in scores:
        if measure in each.measures:
            values[each.case.patient].append(each.measures[measure])
    return {patient: float(np.mean(own)) for patient, own in values.items()}


def summarise(scores: list[CaseScore]) -> dict[str, Estimate]:
    """A patient is right only if all their scans are."""
    rows = {
        title: Estimate.mean(list(by_patient(scores, measure).values()))
        for measure, title in MEASURES.items()
    }
    for title, with_tumour in ((FOUND, True), (CLEAR, False)):
        these = [each for each in scores if each.has_tumour == with_tumour]
        wrong = {each.case.patient for each in these if not each.is_right}
        rows[title] = Estimate.proportion(p not in wrong for p in {s.case.patient for s in these})
    return {title: estimate for title, estimate in rows.items() if estimate}


def compare(one: list[CaseScore], other: list[CaseScore]) -> dict[str, tuple[int, float | None]]:
    """For each measure: the patients that both have it for, and Wilcoxon's p."""
    tests = {}
    for measure, title in MEASURES.items():
        a, b = by_patient(one, measure), by_patient(other, measure)
        both = [patient for patient in a if patient in b]
        tests[title] = len(both), metrics.wilcoxon_p([a[p] for p in both], [b[p] for p in both])
    return tests


def figures(scores: list[CaseScore]) -> Figures:
    rows: Figures = {}
    for title, each in summarise(scores).items():
        digits = _DIGITS.get(title, 3)
        within = f" ({each.range_text(digits)})" if each.interval else ""
        value = f"{each.value:.{digits}f}{within}"
        rows[title] = {"patients": each.count, "value (95 % interval)": value}
    return rows


def wilcoxon_figures(scores: dict[str, list[CaseScore]]) -> Figures:
    """Empty unless two models were scored."""
    tests = compare(*scores.values()) if len(scores) == 2 else {}
    return {
        title: {"patients": count, "p": "no pair differs" if p is None else f"{p:.3g}"}
        for title, (count, p) in tests.items()
    }


def tables(run: EvaluationRun, scores: dict[str, list[CaseScore]]) -> list[ScoreTable]:
    """Only the first model's figures are for a card."""
    (name, first), *others = scores.items()
    split = "all cases" if run.every_case else "test"
    return [
        run.table({f"{split}: {title}": row for title, row in figures(first).items()}, name),
        *(ScoreTable(figures(own), other) for other, own in others),
        ScoreTable(wilcoxon_figures(scores), "Wilcoxon signed-rank test"),
    ]
