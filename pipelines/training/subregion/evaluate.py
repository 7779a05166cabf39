"""Subregion Dice, given the gland: in four folds by patient, and on the test cases."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import torch

from pipelines.errors import InputError
from pipelines.geometry.volume import Array, Volume
from pipelines.gland.model import Gland, GlandModel
from pipelines.models.folder import Figures
from pipelines.progress import Progress
from pipelines.subregion.landmarks import Landmarks, find_landmarks
from pipelines.subregion.model import SubregionModel, label_gland
from pipelines.subregion.parts import NAMES, by_rule
from pipelines.timing import Timings
from pipelines.training.metrics import dice
from pipelines.training.subregion.train import Size, SubregionSample, train_model

FOLDS = 4


def found_landmarks(sample: SubregionSample, gland_model: GlandModel) -> Landmarks:
    """From the vessels that the gland model sees, never from those that made the labels."""
    hu, _, grid = sample.case.read()
    assert hu is not None
    found = gland_model.find(Volume.of(hu, grid), Timings())
    if not isinstance(found, Gland):
        return Landmarks()
    return find_landmarks(sample.gland, found.veins, found.arteries, found.region)


def _answers(
    sample: SubregionSample, landmarks: Landmarks, joint: SubregionModel, alone: SubregionModel
) -> dict[str, Array]:
    given = (sample.gland, sample.course, sample.image)
    assert joint.plan.bayes
    bayes = label_gland(sample.gland, sample.course, np.log(joint.plan.bayes.map(sample.course)))
    answers = {"Bayes alone": bayes}
    for name, model in (("U-Net alone", alone), ("joint", joint)):
        answers[f"{name}, without vessels"] = model.divide(*given, Landmarks())
        answers[name] = model.divide(*given, landmarks)
    answers["the rule on found vessels"] = (
        by_rule(sample.gland, landmarks) if landmarks.complete else bayes
    )
    return answers


def evaluate(
    samples: list[SubregionSample],
    model: SubregionModel,
    gland_model: GlandModel,
    size: Size,
    work: Path,
    device: torch.device,
    seed: int,
    progress: Progress,
) -> Figures:
    """Cases without an image help to train each fold, but only cases with one are scored."""
    pool = [sample for sample in samples if sample.case.split != "test"]
    patients = sorted({sample.case.patient for sample in pool if sample.case.image})
    if len(patients) < FOLDS:
        raise InputError(
            f"{FOLDS} folds need {FOLDS} usable patients with images; there are {len(patients)}"
        )
    order = np.random.default_rng(seed).permutation(len(patients))
    fold_of = {patient: int(place) % FOLDS for patient, place in zip(patients, order, strict=True)}
    scores: dict[str, list[list[float]]] = defaultdict(list)

    def train(name: str, cases: list[SubregionSample], with_bayes: bool) -> SubregionModel:
        return train_model(cases, size, work / f"{name}.pt", device, seed, progress, with_bayes)

    def score(
        title: str, cases: list[SubregionSample], joint: SubregionModel, alone: SubregionModel
    ) -> None:
        for done, sample in enumerate(cases, 1):
            landmarks = found_landmarks(sample, gland_model)
            for method, labels in _answers(sample, landmarks, joint, alone).items():
                scores[f"{title}: {method}"].append(
                    [dice(labels == p, sample.labels == p) for p in NAMES]
                )
            progress("scoring", done, len(cases))

    for fold in range(FOLDS):
        rest = [sample for sample in pool if fold_of.get(sample.case.patient) != fold]
        held = [s for s in pool if s.case.image and fold_of[s.case.patient] == fold]
        joint = train(f"fold-{fold + 1}-joint", rest, with_bayes=True)
        score("four folds", held, joint, train(f"fold-{fold + 1}-unet", rest, with_bayes=False))
    if tests := [sample for sample in samples if sample.case.split == "test" and sample.case.image]:
        score("test cases", tests, model, train("all-unet", pool, with_bayes=False))
    return {
        title: {
            "cases": len(rows),
            **{
                name: round(float(np.mean(rows, axis=0)[part - 1]), 3)
                for part, name in NAMES.items()
            },
            "mean Dice": round(float(np.mean(rows)), 3),
        }
        for title, rows in scores.items()
    }
