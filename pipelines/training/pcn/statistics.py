"""Discrimination, calibration and feature selection for binary classifiers."""

import numpy as np
from scipy import optimize, stats
from scipy.special import expit

from pipelines.geometry.volume import Array
from pipelines.training.metrics import Estimate


def delong(scores: Array, truth: Array, patients: Array) -> Estimate:
    """With Obuchowski's (1997) allowance for several lesions in one patient.

    With one lesion each, it is DeLong's interval exactly. Each class needs two patients.
    """
    ranks, owner = stats.rankdata(scores), np.unique(patients, return_inverse=True)[1]
    beaten = {side: ranks[truth == side] - stats.rankdata(scores[truth == side]) for side in (1, 0)}
    # For each lesion, the fraction of the other class's lesions that it is rightly ordered against.
    placements = {1: beaten[1] / len(beaten[0]), 0: 1 - beaten[0] / len(beaten[1])}
    auc, everyone = float(placements[1].mean()), owner.max() + 1
    variance, deviations = 0.0, []
    for side, placed in placements.items():
        own = owner[truth == side]
        deviations.append(np.bincount(own, placed - auc, everyone) / len(placed))
        count = len(np.unique(own))
        variance += count / (count - 1) * (deviations[-1] ** 2).sum()
    variance += 2 * everyone / (everyone - 1) * (deviations[0] * deviations[1]).sum()
    half_width = float(stats.norm.ppf(0.975) * np.sqrt(max(variance, 0)))
    return Estimate(auc, len(truth), (max(auc - half_width, 0), min(auc + half_width, 1)))


def log_loss(log_odds: Array, truth: Array) -> float:
    return float(np.mean(np.logaddexp(0, log_odds) - truth * log_odds))


def platt(log_odds: Array, truth: Array, min_slope: float | None = None) -> tuple[float, float]:
    """The slope and offset that calibrate the log odds; 1 and 0 if they are calibrated."""
    positives, negatives = truth.sum(), len(truth) - truth.sum()
    # Platt's softened targets keep the slope finite where the classes are separable.
    targets = np.where(truth, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    design = np.column_stack([log_odds, np.ones(len(truth))])

    def loss(line: Array) -> tuple[float, Array]:
        fitted = design @ line
        return log_loss(fitted, targets), (expit(fitted) - targets) @ design / len(truth)

    bounds = [(min_slope, None), (None, None)]
    slope, offset = optimize.minimize(loss, [1.0, 0.0], jac=True, bounds=bounds).x
    return float(slope), float(offset)


def mrmr(values: Array, truth: Array, count: int) -> list[int]:
    """Peng's minimum redundancy, maximum relevance: the columns, in the order of their choice.

    Mutual information is estimated from rank correlation, which needs no bins and is steady in
    small cohorts. No column may be constant.
    """
    correlation = np.corrcoef(stats.rankdata(np.column_stack([values, truth]), axis=0).T)
    information = -0.5 * np.log1p(-np.minimum(correlation**2, 0.999))
    relevance, between = information[-1, :-1], information[:-1, :-1]
    chosen: list[int] = []
    for _ in range(min(count, len(relevance))):
        merit = relevance - (between[chosen].mean(axis=0) if chosen else 0)
        merit[chosen] = -np.inf
        chosen.append(int(merit.argmax()))
    return chosen
