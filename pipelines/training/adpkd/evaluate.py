"""The paper's measures, without its credit for an empty outline on an empty scan."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import ndimage

from pipelines import catalogue
from pipelines.adpkd.describe import CYST
from pipelines.adpkd.wording import SENSITIVITY
from pipelines.context import Models, Scan
from pipelines.findings import NotAssessed
from pipelines.geometry.volume import Array, Mask, Volume
from pipelines.training.adpkd.held_out import T2HeldOutScan
from pipelines.training.metrics import dice, share_interval

SIZE_STEPS_MM = (0, 3, 4, 5, 10, np.inf)
SPECIFICITY, PER_CYST, DICE = "Specificity per scan", "Cysts found", "Dice on positive scans"


@dataclass(frozen=True)
class T2Score:
    patient: str
    assessed: bool
    diameters_mm: list[float]
    found: list[bool]  # of each true cyst: a reported one overlaps it
    false_alarms: int
    in_neighbours: int  # reported cysts that lie mostly in the liver, a kidney or the spleen
    dice: float

    @property
    def is_flagged(self) -> bool:
        return any(self.found) or self.false_alarms > 0


def reported(volume: Volume, models: Models) -> list[Mask] | None:
    """Through the node's own pipeline. None: not assessed."""
    outcome = catalogue.assess("adpkd", Scan(volume, models))
    if isinstance(outcome, NotAssessed):
        return None
    return [segment.mask for segment in outcome.segments if segment.kind == CYST]


def score(trial: T2HeldOutScan, masks: list[Mask] | None) -> T2Score:
    marked = np.zeros(trial.cysts.shape, bool)
    for mask in masks or ():
        marked[mask.box] |= mask.voxels
    hit = set(trial.cysts[marked].tolist())
    return T2Score(
        trial.patient,
        masks is not None,
        trial.diameters_mm,
        [number + 1 in hit for number in range(len(trial.diameters_mm))],
        sum(not trial.cysts[mask.box][mask.voxels].any() for mask in masks or ()),
        sum(bool(trial.neighbours[m.box][m.voxels].mean() > 0.5) for m in masks or ()),
        dice(marked, trial.cysts > 0),
    )


def share(outcomes: Iterable[bool], interval: bool = True) -> str:
    values = list(outcomes)
    if not values:
        return "no cases"
    low, high = share_interval(sum(values), len(values))
    spread = f"; {100 * low:.0f} to {100 * high:.0f}" * interval
    return f"{100 * np.mean(values):.0f} % ({sum(values)} of {len(values)}{spread})"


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
        SENSITIVITY: share((any(s.found) for s in positives), interval),
        SPECIFICITY: share(negatives, interval),
        PER_CYST: share((found for _, found in cysts), interval),
        **{title: share(found, interval) for title, found in by_size.items()},
        "False alarms per scan": round(float(np.mean([s.false_alarms for s in scores])), 2),
        "Reported in liver, kidneys or spleen": sum(s.in_neighbours for s in scores),
        DICE: round(float(np.mean([s.dice for s in positives])), 2) if positives else "no cases",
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


def retest_agrees(first: T2Score, second: list[Mask] | None) -> bool:
    """Both scans were assessed, and both or neither show a cyst."""
    return first.assessed and second is not None and first.is_flagged == bool(second)
