"""Scoring the two models on T2. Unlike in the paper, a scan without cysts earns no Dice."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy import ndimage

from pipelines import catalogue, nifti
from pipelines.adpkd.cysts import MIN_IN_GLAND
from pipelines.adpkd.pipeline import region_model
from pipelines.adpkd.region import Region
from pipelines.adpkd.wording import NO_CASES, REAL_FIGURES, SENSITIVITY
from pipelines.clinical.codes import CYST
from pipelines.context import Models, Scan
from pipelines.errors import InputError
from pipelines.findings import NotAssessed
from pipelines.geometry.volume import Array, Mask, Volume
from pipelines.models.folder import Figures
from pipelines.training.adpkd.datasets import T2Data
from pipelines.training.adpkd.held_out import T2HeldOutScan
from pipelines.training.cases import Tissue
from pipelines.training.matching import Matching
from pipelines.training.metrics import Estimate, dice
from pipelines.training.runs import EvaluationRun, ScoreTable

SIZE_STEPS_MM = (0, 3, 4, 5, 10, np.inf)
SPECIFICITY, PER_CYST, DICE = "Specificity per scan", "Cysts found", "Dice on positive scans"


@dataclass(frozen=True)
class T2Score:
    patient: str
    assessed: bool
    diameters_mm: list[float]
    found: list[bool]  # of each true cyst: a reported one overlaps it
    false_positives: int
    in_neighbours: int  # reported cysts that lie mostly in the liver, a kidney or the spleen
    dice: float

    @property
    def is_flagged(self) -> bool:
        return any(self.found) or self.false_positives > 0


def reported(volume: Volume, models: Models) -> list[Mask] | None:
    """Through the node's own pipeline. None: not assessed."""
    outcome = catalogue.assess("adpkd", Scan(volume, models))
    if isinstance(outcome, NotAssessed):
        return None
    return [segment.mask for segment in outcome.segments if segment.kind == CYST]


def score(scan: T2HeldOutScan, masks: list[Mask] | None) -> T2Score:
    marked = np.zeros(scan.cysts.shape, bool)
    for mask in masks or ():
        marked[mask.box] |= mask.voxels
    numbers = range(1, len(scan.diameters_mm) + 1)
    match = Matching([Mask.of(scan.cysts == n, scan.volume.grid) for n in numbers], masks or [])
    return T2Score(
        scan.patient,
        masks is not None,
        scan.diameters_mm,
        match.found,
        sum(match.is_false_positive),
        sum(bool(scan.neighbours[m.box][m.voxels].mean() > 0.5) for m in masks or ()),
        dice(marked, scan.cysts > 0),
    )


def percentage(outcomes: Iterable[bool], interval: bool = True) -> str:
    if not (each := Estimate.proportion(outcomes)):
        return NO_CASES
    within = f"; {each.range_text(0, scale=100)}" if interval else ""
    return f"{100 * each.value:.0f} % ({round(each.value * each.count)} of {each.count}{within})"


def summarise(scores: Sequence[T2Score], interval: bool = True) -> dict[str, float | int | str]:
    """A positive scan counts only if a true cyst is found. One not assessed is never right."""
    positives = [s for s in scores if s.found]
    cysts = [pair for s in scores for pair in zip(s.diameters_mm, s.found, strict=True)]
    by_size = {
        f"Cysts {_size(low, high)}": [found for mm, found in cysts if low <= mm < high]
        for low, high in pairwise(SIZE_STEPS_MM)
    }
    negatives = (s.assessed and not s.is_flagged for s in scores if not s.found)
    return {
        "Patients": len({s.patient for s in scores}),
        "Scans": len(scores),
        "Not assessed": sum(not s.assessed for s in scores),
        SENSITIVITY: percentage((any(s.found) for s in positives), interval),
        SPECIFICITY: percentage(negatives, interval),
        PER_CYST: percentage((found for _, found in cysts), interval),
        **{title: percentage(found, interval) for title, found in by_size.items()},
        "False alarms per scan": round(float(np.mean([s.false_positives for s in scores])), 2),
        "Reported in liver, kidneys or spleen": sum(s.in_neighbours for s in scores),
        DICE: round(float(np.mean([s.dice for s in positives])), 2) if positives else NO_CASES,
    }


def _size(low: float, high: float) -> str:
    if np.isinf(high):
        return f"of {low} mm or more"
    return f"from {low} to under {high} mm" if low else f"under {high} mm"


def label_agreement(one: Array, other: Array) -> list[bool]:
    """For each cyst of the two masks together: whether each covers more than half of it."""
    numbered, count = ndimage.label(one | other)
    covered = [ndimage.mean(mask, numbered, np.arange(1, count + 1)) for mask in (one, other)]
    return [bool(min(pair) > 0.5) for pair in zip(*covered, strict=True)]


def evaluate(
    run: EvaluationRun,
    second_labels: Path | None,
    retest: Path | None,
    scans_each: int,
    fluid: float | None,
    are_real: bool,
) -> ScoreTable:
    data = T2Data.load(run.data, run.root)
    if not data.labelled and (are_real or second_labels or retest or run.every_case):
        raise InputError(
            "--real-cysts, --second-labels, --retest and --all are for labelled cysts, "
            f"and {run.data} only has scans to insert cysts into"
        )
    if data.labelled and fluid:
        raise InputError(f"--fluid is for inserted cysts, and {run.data} has labelled ones")
    if run.every_case:
        data = replace(data, labelled=[replace(case, split="test") for case in data.labelled])
    if not (cases := data.cases("test")):
        raise InputError(
            "there are no test cases: add imagesTs and labelsTs, or give --all if the model has "
            "seen none of this dataset"
        )
    seconds = _same_names([case.labels for case in cases], second_labels, run)
    repeats = _same_names([case.image for case in cases], retest, run)
    scores, agreed, repeated = [], [], []
    for number, scan in enumerate(data.held_out("test", scans_each, run.progress, fluid)):
        scores.append(first := score(scan, reported(scan.volume, run.models)))
        if second := seconds.get(number):
            other = T2HeldOutScan.labelled(replace(cases[number], labels=second))
            agreed += label_agreement(scan.cysts > 0, other.cysts > 0)
        if repeat := repeats.get(number):
            # They agree if both were assessed, and both or neither show a cyst.
            again = reported(nifti.read_volume(repeat), run.models)
            repeated.append(
                first.assessed and again is not None and first.is_flagged == bool(again)
            )
    figures = summarise(scores)
    if seconds:
        figures["Cysts that both label sets agree on"] = percentage(agreed)
    if repeats:
        figures["Test-retest agreement"] = percentage(repeated)
    notes = ["In brackets are the count and the 95 % interval."]
    if data.labelled:
        return run.table({REAL_FIGURES if are_real else "labelled cysts, test": figures}, "", notes)
    notes.append(
        "Simulated cysts are easier than real ones, and one patient's scans are much alike."
    )
    title = "planted cysts, test" + (f", fluid {fluid:g} times the gland" if fluid else "")
    return run.table({title: figures}, "", notes)


def _same_names(
    files: list[Path | None], folder: Path | None, run: EvaluationRun
) -> dict[int, Path]:
    """By the index of each file: the one of its name in `folder`, if there is one."""
    if folder is None:
        return {}
    names = {number: file.name for number, file in enumerate(files) if file}
    found = {n: folder / name for n, name in names.items() if (folder / name).is_file()}
    if not found:
        raise InputError(f"{folder} has no file named as one of the cases', such as {names[0]}")
    if len(found) < len(names):
        run.warn(f"{folder} has files for {len(found)} of the {len(names)} cases.")
    return found


def evaluate_region(run: EvaluationRun) -> ScoreTable:
    """Cysts are sought within the region, so what it covers matters more than its Dice."""
    backgrounds = T2Data.load(run.data, run.root).backgrounds
    figures: Figures = {}
    for split in ("validation", "test"):
        rows = []
        for scan in backgrounds.read_t2(split):
            found = region_model(run.models).find(Volume.of(scan.image, scan.grid))
            truth = scan.tissue == Tissue.PARENCHYMA
            segmentation, searched = np.zeros((2, *truth.shape), bool)
            if isinstance(found, Region):
                segmentation = found.gland.whole()
                searched[found.gland.box] = found.in_gland >= MIN_IN_GLAND
            rows.append((dice(segmentation, truth), searched[truth].mean()))
        if rows:
            overlaps, covered = np.array(rows).T
            figures[f"T2, {split}"] = {
                "cases": len(rows),
                "mean Dice": round(float(overlaps.mean()), 2),
                "lowest": round(float(overlaps.min()), 2),
                "share of the gland searched": round(float(covered.mean()), 2),
            }
    if not figures:
        raise InputError(f"{run.data} lists no validation or test scans under `hosts`")
    return run.table(figures)
