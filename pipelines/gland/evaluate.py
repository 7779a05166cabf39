"""Gland Dice on the cases that training left out, through the path that the node takes."""

from collections import defaultdict

import numpy as np

from pipelines.errors import InputError
from pipelines.gland.model import Gland, GlandModel
from pipelines.models.folder import Figures
from pipelines.progress import Progress
from pipelines.timing import Timings
from pipelines.training.cases import GLAND, Case
from pipelines.training.metrics import dice
from pipelines.volume import Volume


def gland_dice(model: GlandModel, case: Case) -> float:
    """A gland that the model does not find scores 0."""
    hu, tissue, grid = case.read()
    assert hu is not None and tissue is not None
    found = model.find(Volume.of(hu, grid), Timings())
    return dice(found.mask.whole(), np.isin(tissue, GLAND)) if isinstance(found, Gland) else 0.0


def evaluate(model: GlandModel, cases: list[Case], progress: Progress) -> Figures:
    held_out = [case for case in cases if case.split != "train" and case.image and case.labels]
    if not held_out:
        raise InputError(
            "there are no labelled test cases: add imagesTs and labelsTs, or `split: test`"
        )
    scores = defaultdict(list)
    for done, case in enumerate(held_out, 1):
        scores[f"{case.group}, {case.split}"].append(gland_dice(model, case))
        progress("scoring", done, len(held_out))
    return {
        group: {
            "cases": len(values),
            "mean Dice": round(float(np.mean(values)), 3),
            "median": round(float(np.median(values)), 3),
            "lowest": round(min(values), 3),
        }
        for group, values in scores.items()
    }
