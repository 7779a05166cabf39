"""`train pcn`: the four classifiers from a table, with a nested cross-validation."""

from typing import Literal

import numpy as np

from pipelines.errors import InputError
from pipelines.models.folder import BUNDLED, CARD, Card, Figures, peek_card
from pipelines.pcn.classifiers.cascade import ROLE, Classifiers, Contents
from pipelines.pcn.classifiers.tasks import PAPER_FEATURES, TASKS
from pipelines.progress import tracked
from pipelines.training.pcn.cohort import fingerprints, patients, read_cohort
from pipelines.training.pcn.fitting import TaskTable, cross_validate, fit
from pipelines.training.pcn.plots import save_plots
from pipelines.training.pcn.scores import TaskScores
from pipelines.training.runs import ScoreTable, TrainingRun

MIN_PATIENTS = 10  # with each of a task's answers


def train(
    run: TrainingRun, paper_features: bool, data: Literal["real", "simulated", "not stated"]
) -> list[ScoreTable]:
    """A task with too few patients keeps its bundled classifier."""
    out, seed = run.out, run.seed
    cohort = read_cohort(run.data, PAPER_FEATURES if paper_features else ())
    for note in cohort.notes:
        run.warn(note)
    if (out / CARD).exists() and ((old := peek_card(out)).role != ROLE or old.validations):
        raise InputError(f"{out} holds {old.id}, which would be lost; give another --out")
    bundled = Classifiers.load(BUNDLED / ROLE)
    classifiers, scores, notes = list(bundled.contents.tasks), [], []
    contributions: Figures = {}
    for task in tracked(TASKS, "training", run.progress):
        cases = cohort.of(task)
        if short := [
            f"{patients(cases, answer)} {answer}"
            for answer in (task.positive, task.negative)
            if patients(cases, answer) < MIN_PATIENTS
        ]:
            notes.append(
                f"Task {task.number} is not trained: it needs {MIN_PATIENTS} patients with "
                f"each answer, and has {' and '.join(short)}."
            )
            continue
        sample = TaskTable.of(task, task.paper_features if paper_features else cohort.keys, cases)
        scores.append(TaskScores(task, cases, *cross_validate(sample, seed)))
        classifiers[task.number - 1] = model = fit(sample, seed)
        means = np.abs(model.weigh(sample.only(model.keys))[1]).mean(axis=0)
        for key, mean in sorted(zip(model.keys, means, strict=True), key=lambda pair: -pair[1]):
            contributions[f"task {task.number}: {key}"] = {"mean": f"{mean:.2f}"}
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
    Contents(tasks=classifiers, seen=fingerprints(cohort)).save(out, card)
    title, figures = "Nested cross-validation", {str(each.task): each.figures() for each in scores}
    return [
        ScoreTable(contributions, "Absolute contribution of each feature to the log odds"),
        ScoreTable(figures, title, [save_plots(scores, title, out), *notes]),
    ]
