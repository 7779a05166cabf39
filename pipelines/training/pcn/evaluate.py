"""`evaluate pcn`: frozen classifiers against pathology, and the criteria for validation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import NamedTuple

from pipelines.errors import InputError
from pipelines.models.folder import Card, Figures, Validation
from pipelines.pcn.classifiers.cascade import ROLE, Classifiers, matrix
from pipelines.pcn.classifiers.tasks import IPMN, MALIGNANT, MUCINOUS, SPN, TASKS
from pipelines.training.pcn.cohort import (
    LesionRecord,
    of_task,
    patients,
    read_cohort,
    refuse_overlap,
)
from pipelines.training.pcn.plots import save_plots
from pipelines.training.pcn.scores import TaskScores
from pipelines.training.runs import EvaluationRun, ScoreTable


class ValidationCriterion(NamedTuple):
    patients: int  # with each answer
    auc: float  # for the lower end of the 95 % interval


# Tasks 1 and 2 decide how many radiologists read a case. Tasks 3 and 4 only name the cyst.
CRITERIA = {
    MUCINOUS: ValidationCriterion(30, 0.7),
    MALIGNANT: ValidationCriterion(30, 0.7),
    IPMN: ValidationCriterion(10, 0.6),
    SPN: ValidationCriterion(10, 0.6),
}
# Through tasks 1 and 2 together, at their thresholds, of which an AUC says nothing.
MIN_MALIGNANT_FOUND = 0.75


@dataclass(frozen=True, kw_only=True)
class ValidationTable(ScoreTable):
    """It has the tasks with two patients or more in each class."""

    real_patients: int | None  # None for simulated cases
    malignant: int  # lesions, by pathology
    malignant_found: int
    shortfalls: list[str]

    def recorded_on(self, card: Card) -> Card:
        """Simulated cases leave their figures, and neither validate nor undo a validation."""
        validations, title = card.validations, "simulated cases"
        if self.real_patients is not None:
            latest = Validation(
                version=card.version,
                date=date.today(),
                patients=self.real_patients,
                shortfalls=self.shortfalls,
            )
            validations = [*(validations or []), latest]
            title = f"validation {len(validations)}"
        figures: Figures = {f"{title}: {task}": row for task, row in self.figures.items()}
        figures[f"{title}: malignant lesions"] = {
            "lesions": self.malignant,
            "classed as malignant": self.malignant_found,
        }
        kept = {
            name: row for name, row in card.held_out.items() if not name.startswith(f"{title}:")
        }
        return card.model_copy(update={"held_out": kept | figures, "validations": validations})


def evaluate(run: EvaluationRun, kind_of_patients: str | None, out: Path) -> ValidationTable:
    if run.will_record and not kind_of_patients:
        raise InputError("--record needs --patients real or --patients simulated, for the card")
    model = Classifiers.load(run.models.folder(run.role))
    cohort = read_cohort(run.data, {key for each in model.contents.tasks for key in each.keys})
    refuse_overlap(cohort, model.contents.seen)
    table, scores = validate(model, cohort.cases, kind_of_patients == "real")
    plots = [save_plots(scores, str(model.id), out)] if scores else []
    return replace(table, notes=[*plots, *cohort.notes, *table.notes])


def validate(
    model: Classifiers, lesions: Sequence[LesionRecord], are_real: bool
) -> tuple[ValidationTable, list[TaskScores]]:
    """The lesions are of patients whom the model did not train on."""
    scores, shortfalls = [], []
    for task in TASKS:
        cases, classifier, criterion = (
            of_task(lesions, task),
            model.contents.of(task),
            CRITERIA[task],
        )
        counts = {answer: patients(cases, answer) for answer in (task.positive, task.negative)}
        shortfalls += [
            f"Task {task.number} has {count} patients with {answer}, "
            f"and needs {criterion.patients}."
            for answer, count in counts.items()
            if count < criterion.patients
        ]
        if min(counts.values()) < 2:
            continue
        log_odds = classifier.weigh(matrix(classifier.keys, [case.values for case in cases]))[0]
        scores.append(TaskScores(task, cases, log_odds, classifier.threshold))
        if (low := min(scores[-1].auc.interval or [0])) < criterion.auc:
            shortfalls.append(
                f"Task {task.number}'s AUC may be as low as {low:.3f}, and must be {criterion.auc}."
            )
    malignant = [case for case in lesions if "malignant" in case.answers]
    found = int(model.are_malignant([case.values for case in malignant]).sum()) if malignant else 0
    if found < MIN_MALIGNANT_FOUND * len(malignant):
        shortfalls.append(
            f"{found} of {len(malignant)} malignant lesions are classed as malignant, "
            f"and {MIN_MALIGNANT_FOUND:.0%} must be."
        )
    notes = [
        f"Malignant lesions classed as malignant: {found} of {len(malignant)}.",
        *shortfalls,
        f"This {'does not meet' if shortfalls else 'meets'} the bar for validation.",
    ]
    table = ValidationTable(
        {str(each.task): each.figures() for each in scores},
        str(model.id),
        notes,
        [ROLE],
        real_patients=patients(lesions) if are_real else None,
        malignant=len(malignant),
        malignant_found=found,
        shortfalls=shortfalls,
    )
    return table, scores
