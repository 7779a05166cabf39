"""Subregion Dice, given the gland: in four folds by patient, and on the test cases."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from pipelines.errors import InputError
from pipelines.geometry.volume import Array, Volume
from pipelines.gland.model import Gland, GlandModel
from pipelines.models.folder import Figures
from pipelines.progress import tracked
from pipelines.subregion.landmarks import Landmarks, find_landmarks
from pipelines.subregion.model import SubregionModel, label_gland
from pipelines.subregion.parts import NAMES, by_rule
from pipelines.subregion.pipeline import subregion_model
from pipelines.timing import Timings
from pipelines.training.metrics import dice
from pipelines.training.runs import EvaluationRun, ScoreTable
from pipelines.training.subregion.train import SubregionSample, read_samples, train_model
from pipelines.training.work_folder import TrainingContext, work_folder

FOLDS = 4


def found_landmarks(sample: SubregionSample, gland_model: GlandModel) -> Landmarks:
    """From the vessels that the gland model sees, never from those that made the labels."""
    hu, _, grid = sample.case.read_scan()
    found = gland_model.find(Volume.of(hu, grid), Timings())
    if not isinstance(found, Gland):
        return Landmarks()
    return find_landmarks(sample.gland, found.veins, found.arteries, found.region)


def _by_method(
    sample: SubregionSample, landmarks: Landmarks, joint: SubregionModel, alone: SubregionModel
) -> dict[str, Array]:
    given = (sample.gland, sample.course, sample.image)
    assert joint.plan.bayes
    bayes = label_gland(sample.gland, sample.course, np.log(joint.plan.bayes.map(sample.course)))
    labels = {"Bayes alone": bayes}
    for name, model in (("U-Net alone", alone), ("joint", joint)):
        labels[f"{name}, without vessels"] = model.divide(*given, Landmarks())
        labels[name] = model.divide(*given, landmarks)
    labels["the rule on found vessels"] = (
        by_rule(sample.gland, landmarks) if landmarks.complete else bayes
    )
    return labels


def evaluate(
    run: EvaluationRun, work: Path, preset: str, steps: int | None, seed: int
) -> ScoreTable:
    """Cases without an image help to train each fold, but only cases with one are scored."""
    if not isinstance(model := subregion_model(run.models), SubregionModel):
        raise InputError("only a model from `train subregion` can be scored in folds")
    cases = run.load_cases(of_gland=True)[1]
    work = work_folder(work, cases, "folds", preset, steps, seed)
    context = TrainingContext(work, run.models.compute.device, seed, run.progress, steps)
    samples = read_samples(cases, run.progress)
    pool = [sample for sample in samples if sample.case.split != "test"]
    patients = sorted({sample.case.patient for sample in pool if sample.case.image})
    if len(patients) < FOLDS:
        raise InputError(
            f"{FOLDS} folds need {FOLDS} usable patients with images; there are {len(patients)}"
        )
    order = np.random.default_rng(seed).permutation(len(patients))
    fold_of = {patient: int(place) % FOLDS for patient, place in zip(patients, order, strict=True)}
    scores: dict[str, list[list[float]]] = defaultdict(list)

    def score(
        title: str, cases: list[SubregionSample], joint: SubregionModel, alone: SubregionModel
    ) -> None:
        for sample in tracked(cases, "scoring", run.progress):
            landmarks = found_landmarks(sample, run.models.gland)
            for method, labels in _by_method(sample, landmarks, joint, alone).items():
                scores[f"{title}: {method}"].append(
                    [dice(labels == p, sample.labels == p) for p in NAMES]
                )

    for fold in range(FOLDS):
        rest = [sample for sample in pool if fold_of.get(sample.case.patient) != fold]
        held = [s for s in pool if s.case.image and fold_of[s.case.patient] == fold]
        joint = train_model(f"fold-{fold + 1}-joint", rest, preset, context)
        alone = train_model(f"fold-{fold + 1}-unet", rest, preset, context, with_bayes=False)
        score("four folds", held, joint, alone)
    if tests := [sample for sample in samples if sample.case.split == "test" and sample.case.image]:
        alone = train_model("all-unet", pool, preset, context, with_bayes=False)
        score("test cases", tests, model, alone)
    figures: Figures = {}
    for title, rows in scores.items():
        means = [*np.mean(rows, axis=0), np.mean(rows)]
        named = zip([*NAMES.values(), "mean Dice"], means, strict=True)
        figures[title] = {"cases": len(rows), **{name: round(float(m), 3) for name, m in named}}
    left_out = f"{len(cases) - len(samples)} of {len(cases)} cases have no usable labels"
    return run.table(figures, notes=[f"{left_out} and are left out."])
