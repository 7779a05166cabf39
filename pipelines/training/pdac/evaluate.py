"""Overlap, distances and detection of tumours in labelled cases, by patient."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from pipelines.context import Models, Scan
from pipelines.describe.examination import for_report
from pipelines.findings import NotAssessed
from pipelines.geometry.volume import Array, Grid, Mask, Volume
from pipelines.models.folder import Figures
from pipelines.training import metrics
from pipelines.training.cases import Tissue, TrainingCase
from pipelines.training.metrics import Interval

MEASURES = {
    "dice": "Dice",
    "hd95_mm": "HD95, mm",
    "surface_mm": "Mean surface distance, mm",
    "sensitivity": "Sensitivity by voxel",
    "specificity": "Specificity by voxel",
}
FOUND, CLEAR = "Tumour found, by patient", "No lesion reported, by patient without tumour"


@dataclass(frozen=True)
class CaseScore:
    case: TrainingCase
    truth: Mask
    outline: Mask
    not_assessed: str  # the reason, if so; the outline is then empty
    measures: dict[str, float]  # distances need two outlines; all but specificity, a tumour

    @property
    def has_tumour(self) -> bool:
        return bool(self.truth.voxels.any())

    @property
    def is_right(self) -> bool:
        """Any overlap with a tumour; or, without one, an answer that reports none."""
        if self.has_tumour:
            return self.measures["dice"] > 0
        return not self.not_assessed and not self.outline.voxels.any()


def score(
    case: TrainingCase, truth: Array, outline: Array, grid: Grid, not_assessed: str = ""
) -> CaseScore:
    measures = {"specificity": 1 - (outline & ~truth).sum() / max((~truth).sum(), 1)}
    if truth.any():
        measures["dice"] = metrics.dice(truth, outline)
        measures["sensitivity"] = (truth & outline).sum() / truth.sum()
        if outline.any():
            distances = metrics.surface_distances_mm(truth, outline, grid)
            measures["hd95_mm"], measures["surface_mm"] = distances
    plain = {key: float(value) for key, value in measures.items()}
    return CaseScore(case, _boxed(truth, grid), _boxed(outline, grid), not_assessed, plain)


def _boxed(voxels: Array, grid: Grid) -> Mask:
    corner = (slice(0, 2),) * 3
    return Mask.of(voxels, grid) if voxels.any() else Mask(grid, corner, voxels[corner].copy())


def score_case(case: TrainingCase, models: Models) -> CaseScore:
    hu, tissue, grid = case.read()
    assert hu is not None
    truth = np.zeros(grid.shape, bool) if tissue is None else tissue == Tissue.LESION
    outline = np.zeros(grid.shape, bool)
    found = for_report(Scan(Volume.of(hu, grid), models), "solid", "indeterminate")
    if isinstance(found, NotAssessed):
        return score(case, truth, outline, grid, found.reason)
    for lesion in found.of_kind("solid", "indeterminate"):
        outline[lesion.mask.box] |= lesion.mask.voxels
    return score(case, truth, outline, grid)


@dataclass(frozen=True)
class Summary:
    title: str
    patients: int
    value: float  # a mean, or a share
    interval: Interval | None

    def __str__(self) -> str:
        digits = 4 if self.title == MEASURES["specificity"] else 1 if "mm" in self.title else 3
        within = " ({1:.{0}f} to {2:.{0}f})".format(digits, *self.interval) if self.interval else ""
        return f"{self.value:.{digits}f}{within}"


def by_patient(scores: list[CaseScore], measure: str) -> dict[str, float]:
    """A patient counts once, with the mean of their scans."""
    values = defaultdict(list)
    for each in scores:
        if measure in each.measures:
            values[each.case.patient].append(each.measures[measure])
    return {patient: float(np.mean(own)) for patient, own in values.items()}


def summarise(scores: list[CaseScore]) -> list[Summary]:
    """A patient is right only if all their scans are."""
    rows = []
    for measure, title in MEASURES.items():
        if values := list(by_patient(scores, measure).values()):
            rows.append(
                Summary(title, len(values), float(np.mean(values)), metrics.mean_interval(values))
            )
    for title, with_tumour in ((FOUND, True), (CLEAR, False)):
        these = [each for each in scores if each.has_tumour == with_tumour]
        if total := len({each.case.patient for each in these}):
            right = total - len({each.case.patient for each in these if not each.is_right})
            rows.append(Summary(title, total, right / total, metrics.share_interval(right, total)))
    return rows


def compare(one: list[CaseScore], other: list[CaseScore]) -> dict[str, tuple[int, float | None]]:
    """For each measure: the patients that both have it for, and Wilcoxon's p."""
    tests = {}
    for measure, title in MEASURES.items():
        a, b = by_patient(one, measure), by_patient(other, measure)
        both = [patient for patient in a if patient in b]
        tests[title] = len(both), metrics.wilcoxon_p([a[p] for p in both], [b[p] for p in both])
    return tests


def figures(scores: list[CaseScore], split: str) -> Figures:
    """For a card."""
    return {
        f"{split}: {row.title}": {"patients": row.patients, "value (95 % interval)": str(row)}
        for row in summarise(scores)
    }
