"""One task's answers beside pathology."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

from pipelines.geometry.volume import Array
from pipelines.pcn.classifiers.tasks import Task
from pipelines.training.pcn.cohort import LesionRecord, patients
from pipelines.training.pcn.statistics import Auc, delong, platt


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

    @cached_property
    def auc(self) -> Auc:
        return delong(self.log_odds, self.truth, np.array([case.patient for case in self.cases]))

    def figures(self) -> dict[str, float | int | str]:
        called, truth = self.probabilities >= self.thresholds, self.truth
        shares = {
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
            "95 % interval": f"{self.auc.low:.3f} to {self.auc.high:.3f}",
            **{name: round(float(s.mean()), 3) if len(s) else "" for name, s in shares.items()},
            "Brier": round(float(np.mean((self.probabilities - truth) ** 2)), 3),
            "expected positive": round(float(self.probabilities.sum()), 1),
            "calibration slope": round(platt(self.log_odds, truth)[0], 2),
        }
