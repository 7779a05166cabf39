"""`evaluate pcn`: frozen classifiers against pathology, and the bar for calling them validated."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import NamedTuple

from pipelines.models.folder import Card, Figures, Validation
from pipelines.pcn.classifiers.cascade import Classifiers, matrix
from pipelines.pcn.classifiers.tasks import IPMN, MALIGNANT, MUCINOUS, SPN, TASKS
from pipelines.training.pcn.cohort import Cohort, patients, read_cohort, refuse_overlap
from pipelines.training.pcn.scores import TaskScores


class Bar(NamedTuple):
    patients: int  # with each answer
    auc: float  # for the lower end of the 95 % interval


# Tasks 1 and 2 decide how many radiologists read a case. Tasks 3 and 4 only name the cyst.
BARS = {MUCINOUS: Bar(30, 0.7), MALIGNANT: Bar(30, 0.7), IPMN: Bar(10, 0.6), SPN: Bar(10, 0.6)}
# Through tasks 1 and 2 together, at their thresholds, of which an AUC says nothing.
MIN_MALIGNANT_FOUND = 0.75


@dataclass(frozen=True)
class Evaluation:
    cohort: Cohort
    scores: list[TaskScores]  # of the tasks that have two patients with each answer
    malignant: int  # lesions, by pathology
    malignant_found: int
    shortfalls: list[str]

    def recorded_on(self, card: Card, of_real_patients: bool) -> Card:
        """Simulated cases leave their figures, and neither validate nor undo a validation."""
        validations, title = card.validations, "simulated cases"
        if of_real_patients:
            latest = Validation(
                version=card.version,
                date=date.today(),
                patients=patients(self.cohort.cases),
                shortfalls=self.shortfalls,
            )
            validations = [*(validations or []), latest]
            title = f"validation {len(validations)}"
        figures: Figures = {f"{title}: {each.task}": each.figures() for each in self.scores}
        figures[f"{title}: malignant lesions"] = {
            "lesions": self.malignant,
            "classed as malignant": self.malignant_found,
        }
        kept = {
            name: row for name, row in card.held_out.items() if not name.startswith(f"{title}:")
        }
        return card.model_copy(update={"held_out": kept | figures, "validations": validations})


def evaluate(model: Classifiers, table: Path) -> Evaluation:
    cohort = read_cohort(table, {key for each in model.contents.tasks for key in each.keys})
    refuse_overlap(cohort, model.contents.seen)
    scores, shortfalls = [], []
    for task in TASKS:
        cases, classifier, bar = cohort.of(task), model.contents.of(task), BARS[task]
        counts = {answer: patients(cases, answer) for answer in (task.positive, task.negative)}
        shortfalls += [
            f"Task {task.number} has {count} patients with {answer}, and needs {bar.patients}."
            for answer, count in counts.items()
            if count < bar.patients
        ]
        if min(counts.values()) < 2:
            continue
        log_odds = classifier.weigh(matrix(classifier.keys, [case.values for case in cases]))[0]
        scores.append(TaskScores(task, cases, log_odds, classifier.threshold))
        if (low := scores[-1].auc.low) < bar.auc:
            shortfalls.append(
                f"Task {task.number}'s AUC may be as low as {low:.3f}, and must be {bar.auc}."
            )
    malignant = [case for case in cohort.cases if "malignant" in case.answers]
    found = sum(model.classify(case.values).cyst_class == "malignant" for case in malignant)
    if found < MIN_MALIGNANT_FOUND * len(malignant):
        shortfalls.append(
            f"{found} of {len(malignant)} malignant lesions are classed as malignant, "
            f"and {MIN_MALIGNANT_FOUND:.0%} must be."
        )
    return Evaluation(cohort, scores, len(malignant), found, shortfalls)
