"""Two models in one role, each beside the others in use, on patients that none trained on."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import TypeVar

from pipelines.context import Models, Scan
from pipelines.describe.examination import for_report
from pipelines.lesions.examination import Examination
from pipelines.training.cases import Tissue, TrainingCase
from pipelines.training.gland.evaluate import gland_dice
from pipelines.training.lesions.evaluate import score_reference
from pipelines.training.lesions.held_out import Origin, references_of
from pipelines.training.lineage import CaseIdentity, lineage_of
from pipelines.training.paired import (
    PairedEstimate,
    paired_aurocs,
    paired_means,
    paired_proportions,
)
from pipelines.training.samples import Sample, says_where_tumour_is

T = TypeVar("T")

COMPARABLE_ROLES = ("gland", "pdac", "lesions", "lesion-kind")
TUMOUR_FOUND, CYSTS_FOUND, CLEAR = "Tumour found", "All cysts found", "No lesion, none reported"
TUMOUR_DICE, CYST_DICE, GLAND_DICE = "Tumour Dice", "Cyst Dice", "Gland Dice"
AUROC = "Tumour against none, AUROC"
ANSWERS, DICES = (TUMOUR_FOUND, CYSTS_FOUND, CLEAR), (TUMOUR_DICE, CYST_DICE, GLAND_DICE)
CHANGED_DICE = 0.1


@dataclass(frozen=True)
class CaseResult:
    """One model's. It has only the answers and Dice that the case's labels can judge."""

    case: TrainingCase
    has_tumour: bool | None  # None: its labels do not say
    reported: tuple[str, ...]  # the kinds of the lesions
    not_assessed: str  # the reason, if so; every answer then counts as wrong
    score: float
    is_right: dict[str, bool]
    dice: dict[str, float]

    def differs_from(self, other: "CaseResult") -> bool:
        said = [(r.reported, bool(r.not_assessed), r.is_right) for r in (self, other)]
        moved = (abs(value - other.dice[key]) >= CHANGED_DICE for key, value in self.dice.items())
        return said[0] != said[1] or any(moved)


Pair = tuple[CaseResult, CaseResult]


def seen_patients(cases: Sequence[TrainingCase], folders: Iterable[Path]) -> dict[Path, set[str]]:
    """For each model that trained on some of these patients, which those are."""
    identities = [(case.patient, CaseIdentity.of([case])) for case in cases]
    seen = {
        folder: {patient for patient, identity in identities if identity.is_in(lineage)}
        for folder in folders
        for lineage in [lineage_of(folder)]
    }
    return {folder: patients for folder, patients in seen.items() if patients}


def assess(sample: Sample, models: Models) -> CaseResult:
    case, scan = sample.case, Scan(sample.volume, models)
    found = for_report(scan, "solid", "indeterminate", "cystic")
    if isinstance(found, Examination):
        lesions, score, reason = found.lesions, found.score, ""
    else:
        lesions, score, reason = [], 0.0, found.reason
    references, is_right, dice = references_of(sample), {}, {}
    for origin, answer, overlap in (
        (Origin.TUMOUR, TUMOUR_FOUND, TUMOUR_DICE),
        (Origin.CYST, CYSTS_FOUND, CYST_DICE),
    ):
        if scores := [score_reference(r, lesions) for r in references if r.origin == origin]:
            is_right[answer] = all(each.is_found for each in scores)
        if dices := [each.dice for each in scores if each.dice is not None]:
            dice[overlap] = fmean(dices)
    if says_where_tumour_is(case) and not references:
        is_right[CLEAR] = not lesions and not reason
    if (
        Tissue.PARENCHYMA in case.given
        and not case.has_model_labelled_gland
        and sample.gland.voxels.any()
    ):
        dice[GLAND_DICE] = gland_dice(scan, sample)
    has_tumour = case.has_tumour or (
        bool(sample.tumour.any()) if says_where_tumour_is(case) else None
    )
    kinds = tuple(sorted(lesion.kind for lesion in lesions))
    return CaseResult(case, has_tumour, kinds, reason, score, is_right, dice)


def compare_by_patient(pairs: Sequence[Pair]) -> dict[str, PairedEstimate]:
    """A patient counts once: right if all their scans are, with their mean Dice and top score."""
    rows = {}
    for key in ANSWERS:
        rows[key] = paired_proportions(*_pooled(pairs, lambda each: each.is_right, key, all))
    for key in DICES:
        rows[key] = paired_means(*_pooled(pairs, lambda each: each.dice, key, fmean))
    patients = _by_patient(pair for pair in pairs if pair[0].has_tumour is not None)
    first, second = ([max(pair[n].score for pair in own) for own in patients] for n in (0, 1))
    truth = [any(one.has_tumour for one, _ in own) for own in patients]
    rows[AUROC] = paired_aurocs(first, second, truth)
    return {title: row for title, row in rows.items() if row}


def _by_patient(pairs: Iterable[Pair]) -> list[list[Pair]]:
    patients = defaultdict(list)
    for pair in pairs:
        patients[pair[0].case.patient].append(pair)
    return list(patients.values())


def _pooled(
    pairs: Sequence[Pair],
    values: Callable[[CaseResult], Mapping[str, T]],
    key: str,
    pool: Callable[[list[T]], T],
) -> tuple[list[T], list[T]]:
    """Each model's value for each patient who has one."""
    patients = _by_patient(pair for pair in pairs if key in values(pair[0]))
    first, second = ([pool([values(p[n])[key] for p in own]) for own in patients] for n in (0, 1))
    return first, second
