"""Two models on the same patients: each one's figure, and the difference with its interval."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from pipelines.geometry.volume import Array
from pipelines.training.metrics import Estimate, wilcoxon_p

_Z = float(stats.norm.ppf(0.975))


@dataclass(frozen=True)
class PairedEstimate:
    first: float
    second: float
    difference: Estimate  # the second minus the first
    p: float | None  # two-sided; None where no pair differs


def paired_means(first: Sequence[float], second: Sequence[float]) -> PairedEstimate | None:
    """With the bootstrap's interval and Wilcoxon's test. None without values."""
    differences = np.subtract(second, first)
    if not (difference := Estimate.mean(differences.tolist())):
        return None
    means = float(np.mean(first)), float(np.mean(second))
    return PairedEstimate(*means, difference, wilcoxon_p(first, second))


def paired_proportions(first: Sequence[bool], second: Sequence[bool]) -> PairedEstimate | None:
    """With McNemar's exact test, and the interval of Bonett and Price (2012).

    Unlike the bootstrap's, that does not shrink to nothing when few patients change.
    """
    if not (count := len(first)):
        return None
    changes = np.array(second, int) - np.array(first, int)
    gained, lost = int((changes > 0).sum()), int((changes < 0).sum())
    up, down = (gained + 1) / (count + 2), (lost + 1) / (count + 2)
    half_width = _Z * np.sqrt((up + down - (up - down) ** 2) / (count + 2))
    difference = Estimate(float(changes.mean()), count, _around(up - down, half_width))
    p = float(stats.binomtest(gained, gained + lost).pvalue) if gained + lost else None
    return PairedEstimate(float(np.mean(first)), float(np.mean(second)), difference, p)


def paired_aurocs(
    first: Sequence[float], second: Sequence[float], truth: Sequence[bool]
) -> PairedEstimate | None:
    """By DeLong's method. None unless each class has two patients."""
    is_ill = np.array(truth, bool)
    if min(is_ill.sum(), (~is_ill).sum()) < 2:
        return None
    one, other = (_orderings(np.array(scores), is_ill) for scores in (first, second))
    change = other - one
    placements = change.mean(axis=1), change.mean(axis=0)
    error, value = np.sqrt(sum(p.var(ddof=1) / len(p) for p in placements)), float(change.mean())
    difference = Estimate(value, len(is_ill), _around(value, _Z * error) if error else None)
    p = float(2 * stats.norm.sf(abs(value) / error)) if error else None
    return PairedEstimate(float(one.mean()), float(other.mean()), difference, p)


def _orderings(scores: Array, is_ill: Array) -> Array:
    """For each ill and each healthy patient: 1 if the ill one scores higher, and half for a tie."""
    return np.asarray((np.sign(scores[is_ill, None] - scores[~is_ill]) + 1) / 2)


def _around(centre: float, half_width: float) -> tuple[float, float]:
    return max(float(centre - half_width), -1.0), min(float(centre + half_width), 1.0)
