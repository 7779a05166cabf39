"""One task's predictions against pathology."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit
from sklearn.metrics import brier_score_loss

from pipelines.geometry.volume import Array
from pipelines.pcn.classifiers.tasks import Task
from pipelines.training.metrics import Estimate
from pipelines.training.pcn.cohort import LesionRecord, patients
from pipelines.training.pcn.statistics import delong, platt


@dataclass(frozen=True)
class TaskScores:
    """Of two patients or more with each answer."""

    task: Task
    cases: Sequence[LesionRecord]
    log_odds: Array
    thresholds: Array | float

    @cached_property
    def truth(self) -> Array:
        return np.array([self.task.positive in case.answers for case in self.cases])

    @cached_property
    def probabilities(self) -> Array:
        return np.asarray(expit(self.log_odds))

    @property
    def called(self) -> Array:
        return np.asarray(self.probabilities >= self.thresholds)

    @cached_property
    def auc(self) -> Estimate:
        return delong(self.log_odds, self.truth, np.array([case.patient for case in self.cases]))

    def figures(self) -> dict[str, float | int | str]:
        called, truth = self.called, self.truth
        proportions = {
            "sensitivity": called[truth],
            "specificity": ~called[~truth],
            "PPV": truth[called],
            "NPV": ~truth[~called],
        }
        return {
            "patients": patients(self.cases),
            "lesions": len(truth),
            "positive": int(truth.sum()),
            "AUC": round(self.auc.value, 3),
            "95 % interval": self.auc.range_text(3),
            **{k: round(float(v.mean()), 3) if len(v) else "" for k, v in proportions.items()},
            "Brier": round(float(brier_score_loss(truth, self.probabilities)), 3),
            "expected positive": round(float(self.probabilities.sum()), 1),
            "calibration slope": round(platt(self.log_odds, truth)[0], 2),
        }
