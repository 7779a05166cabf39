"""How sure the model must be of a lesion to report it. Test cases have no part in this."""

from dataclasses import replace
from math import floor

import numpy as np

from pipelines import nifti
from pipelines.gland.model import Gland, GlandModel
from pipelines.pdac.lesions import LesionModel
from pipelines.progress import Progress
from pipelines.timing import Timings
from pipelines.training.cases import Case

LOWEST, HIGHEST = 0.3, 0.95


def false_confidences(
    model: LesionModel, gland_model: GlandModel, healthy: list[Case], progress: Progress
) -> list[float]:
    """For each scan without a tumour, that of its likeliest lesion; 0 if there is none."""
    highest = []
    for done, case in enumerate(healthy, 1):
        assert case.image and case.split != "test"
        volume = nifti.read_volume(case.image)
        if isinstance(gland := gland_model.find(volume, Timings()), Gland):
            candidates = model.read(volume, gland.mask).plausible
            highest.append(candidates[0].confidence if candidates else 0.0)
        progress("setting the operating point", done, len(healthy))
    return highest


def least_confidence(false: list[float]) -> float:
    """In steps of 0.05, the first that clears 19 in 20 of these scans, or all of fewer."""
    cleared = float(np.quantile(false, 0.95, method="higher")) if false else 0.45
    return min(max((floor(20 * cleared) + 1) / 20, LOWEST), HIGHEST)


def with_least_confidence(model: LesionModel, least: float) -> LesionModel:
    plan = model.segmenter.plan
    detection = plan.detection.model_copy(update={"least_confidence": least})
    changed = plan.model_copy(update={"detection": detection})
    return replace(model, segmenter=replace(model.segmenter, plan=changed))
