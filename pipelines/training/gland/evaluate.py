"""Gland Dice on the cases that training left out, through the path that the node takes."""

from collections import defaultdict

import numpy as np

from pipelines.context import Models, Scan
from pipelines.errors import InputError
from pipelines.gland.plausibility import is_cut_off
from pipelines.lesions.examination import Examination
from pipelines.models.folder import Figures
from pipelines.progress import Progress, tracked
from pipelines.training.cases import TrainingCase
from pipelines.training.metrics import dice
from pipelines.training.samples import Sample


def gland_dice(scan: Scan, sample: Sample) -> float:
    """A gland that the model does not find scores 0."""
    if not isinstance(found := scan.examination, Examination):
        return 0.0
    return dice(found.gland.mask.whole(), sample.gland.whole())


def evaluate(models: Models, cases: list[TrainingCase], progress: Progress) -> Figures:
    held_out = [case for case in cases if case.split != "train" and case.image and case.labels]
    held_out = [case for case in held_out if not case.has_model_labelled_gland]
    if not held_out:
        raise InputError(
            "there are no labelled test cases: add imagesTs and labelsTs, or `split: test`"
        )
    scores, cut_off = defaultdict(list), defaultdict(list)
    for case in tracked(held_out, "scoring", progress):
        sample, group = Sample.of(case), f"{case.group}, {case.split}"
        if is_cut_off(sample.gland):
            cut_off[group].append(case.name)
        else:
            scores[group].append(gland_dice(Scan(sample.volume, models), sample))
    if not scores:
        raise InputError("every labelled test case's gland is cut off by the edge of its scan")
    return {
        group: {
            "cases": len(values),
            "mean Dice": round(float(np.mean(values)), 3),
            "median": round(float(np.median(values)), 3),
            "lowest": round(min(values), 3),
            "left out as cut off": ", ".join(cut_off[group]),
        }
        for group, values in scores.items()
    }
