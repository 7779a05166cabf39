"""The cyst classifiers against pathology and follow-up, and the lesions that may validate them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import NamedTuple

from dicom_node.evaluation.accuracy import Accuracy, Decided
from dicom_node.evaluation.observations import Observation, PredictedLesion
from dicom_node.evaluation.questions import CLASSIFICATIONS, classes
from dicom_node.outcomes.diagnoses import Basis, Truth
from pipelines.pcn.classifiers.cascade import Classifiers
from pipelines.tables import folded
from pipelines.training.pcn.cohort import LesionRecord, identifying_sizes, seen_in_training
from pipelines.training.pcn.evaluate import ValidationTable, validate


class ProvenCyst(NamedTuple):
    record: LesionRecord
    observation: Observation
    label: str
    size_mm: float | None


@dataclass(frozen=True)
class SiteValidation:
    table: ValidationTable
    lesions: int
    accuracies: dict[str, Accuracy]  # by question
    left_out: Counter[str]  # lesions, by the reason
    # By candidate and question: these classifiers and the candidate, on the same cysts.
    candidates: dict[str, dict[str, tuple[Accuracy, Accuracy]]]


def validate_on_site(
    model: Classifiers,
    candidates: Mapping[str, Classifiers],
    observations: Sequence[Observation],
    are_real: bool,
) -> SiteValidation:
    """The model scores the stored measurements anew, so the figures are of this very version."""
    left_out: Counter[str] = Counter()
    cysts = _independent(model, _proven(observations, left_out), left_out)
    table, accuracies = _scored(model, cysts, are_real)
    compared = {}
    for name, candidate in candidates.items():
        unseen = _independent(candidate, cysts, Counter())
        before, after = (_scored(each, unseen, are_real)[1] for each in (model, candidate))
        compared[name] = {question: (before[question], after[question]) for question in before}
    return SiteValidation(table, len(cysts), accuracies, left_out, compared)


def _scored(
    model: Classifiers, cysts: Sequence[ProvenCyst], are_real: bool
) -> tuple[ValidationTable, dict[str, Accuracy]]:
    table, scores = validate(model, [cyst.record for cyst in cysts], are_real)
    questions = {task: question for question, task in CLASSIFICATIONS.items()}
    by_row, accuracies = {cyst.record.row: cyst for cyst in cysts}, {}
    for each in scores:
        own = (by_row[case.row] for case in each.cases)
        answers = zip(own, each.truth, each.called, each.probabilities, strict=True)
        accuracies[questions[each.task]] = Accuracy(
            [
                Decided(cyst.observation, bool(truth), bool(said), float(score), cyst.size_mm)
                for cyst, truth, said, score in answers
            ]
        )
    return table, accuracies


def _proven(observations: Sequence[Observation], left_out: Counter[str]) -> list[ProvenCyst]:
    proven: list[ProvenCyst] = []
    # Readers saw the classifiers' proposal, so their verdicts cannot test it.
    for each in (each for each in observations if each.basis != Basis.READERS):
        cysts = [lesion for lesion in each.lesions if lesion.kind == "cystic"]
        for truth in filter(classes, each.truths):
            cyst = _cyst_of(truth, cysts, is_alone=len(each.truths) == 1)
            if truth.basis == Basis.NOT_STATED:
                left_out["the outcome states no basis"] += 1
            elif not each.patient_id:
                left_out["the patient has no ID"] += 1
            elif not cysts:
                left_out["the node found no cyst on CT"] += 1
            elif truth.lesion and truth.is_relabelled:
                left_out["a later analysis numbered the cysts anew; import the outcome again"] += 1
            elif not cyst:
                left_out["the outcome's column “lesion” names none of the node's cysts"] += 1
            elif all(value is None for value in cyst.features.values()):
                left_out["the cyst's measurements are not stored"] += 1
            else:
                uid, size_mm = each.study.study_uid, truth.size_mm or cyst.long_axis_mm
                case = LesionRecord(each.patient, uid, len(proven), cyst.features, classes(truth))
                proven.append(ProvenCyst(case, each, cyst.label, size_mm))
    return proven


def _cyst_of(truth: Truth, cysts: list[PredictedLesion], is_alone: bool) -> PredictedLesion | None:
    """By its label or its number. Picking the gravest of several would flatter the model."""
    if not truth.lesion:
        return cysts[0] if is_alone and len(cysts) == 1 else None
    names = {folded(truth.lesion), folded(f"Cystic lesion {truth.lesion}")}
    return next((cyst for cyst in cysts if folded(cyst.label) in names), None)


def _independent(
    model: Classifiers, cysts: Sequence[ProvenCyst], left_out: Counter[str]
) -> list[ProvenCyst]:
    """Of each patient whom training did not see, the cysts of the latest study, once each."""
    named = [replace(cyst.record, patient=n) for cyst in cysts for n in cyst.observation.names]
    rows = {case.row for case in seen_in_training(named, model.contents.seen)}
    trained = {cyst.record.patient for cyst in cysts if cyst.record.row in rows}
    by_day = sorted(cysts, key=lambda cyst: cyst.observation.study.day or date.min)
    latest = {cyst.record.patient: cyst.observation for cyst in by_day}
    kept = []
    marks: set[object] = set()
    for cyst in cysts:
        case = cyst.record
        own = {(case.study or case.patient, cyst.label), tuple(identifying_sizes(case))} - {()}
        if case.patient in trained:
            left_out["the classifiers trained on the patient"] += 1
        elif cyst.observation is not latest[case.patient]:
            left_out["the patient has a later study"] += 1
        elif own & marks:
            left_out["it is a copy of another"] += 1
        else:
            kept.append(cyst)
            marks |= own
    return kept
