"""`train pcn`: the four classifiers from a table, with an honest estimate of how they do."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from pipelines.errors import InputError
from pipelines.models.folder import BUNDLED, CARD, Card, peek_card
from pipelines.pcn.classifiers.cascade import ROLE, Classifiers, Contents
from pipelines.pcn.classifiers.tasks import TASKS, Task
from pipelines.progress import Progress
from pipelines.training.pcn.cohort import Cohort, patients, remember
from pipelines.training.pcn.fitting import TaskTable, cross_validate, fit
from pipelines.training.pcn.scores import TaskScores

FEWEST_PATIENTS = 10  # with each of a task's answers


@dataclass(frozen=True)
class Trained:
    scores: list[TaskScores]  # of the nested cross-validation
    weights: dict[Task, dict[str, float]]  # each feature's mean absolute push on the log odds
    notes: list[str]


def train(
    cohort: Cohort,
    paper_features: bool,
    data: Literal["real", "simulated", "not stated"],
    seed: int,
    out: Path,
    progress: Progress,
) -> Trained:
    """A task with too few patients keeps its bundled classifier."""
    if (out / CARD).exists() and ((old := peek_card(out)).role != ROLE or old.validations):
        raise InputError(f"{out} holds {old.id}, which would be lost; give another --out")
    bundled = Classifiers.load(BUNDLED / ROLE)
    classifiers, scores, weights, notes = list(bundled.contents.tasks), [], {}, []
    for task in TASKS:
        progress("training", task.number - 1, len(TASKS))
        cases = cohort.of(task)
        if short := [
            f"{patients(cases, answer)} {answer}"
            for answer in (task.positive, task.negative)
            if patients(cases, answer) < FEWEST_PATIENTS
        ]:
            notes.append(
                f"Task {task.number} is not trained: it needs {FEWEST_PATIENTS} patients with "
                f"each answer, and has {' and '.join(short)}."
            )
            continue
        sample = TaskTable.of(task, task.paper_features if paper_features else cohort.keys, cases)
        scores.append(TaskScores(task, cases, *cross_validate(sample, seed)))
        classifiers[task.number - 1] = model = fit(sample, seed)
        pushes = np.abs(model.weigh(sample.only(model.keys))[1]).mean(axis=0)
        weights[task] = dict(zip(model.keys, pushes.tolist(), strict=True))
    if not scores:
        raise InputError(f"{cohort.path} has too few patients. {' '.join(notes)}")
    if notes:
        notes.append(f"An untrained task keeps the classifier of {bundled.id}, with its limits.")
    choice = "the paper's features" if paper_features else "features chosen by mRMR and SHAP"
    card = Card(
        name=out.resolve().name,
        role=ROLE,
        version="",
        licence="not stated",
        data=data,
        training=f"{len(cohort.cases)} lesions of {patients(cohort.cases)} patients; {choice}; "
        f"seed {seed}.",
        sources=[f"The table {cohort.path.name}"],
        limits=["It knows only IPMN, MCN, SCN and SPN.", *notes],
        held_out={f"nested cross-validation: {each.task}": each.figures() for each in scores},
    )
    Contents(tasks=classifiers, seen=remember(cohort)).save(out, card)
    return Trained(scores, weights, notes)
