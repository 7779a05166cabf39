"""Agreement between segmentations, and figures with their confidence intervals."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from pipelines.geometry.volume import Array, Grid, Mask

_Z = float(stats.norm.ppf(0.975))


@dataclass(frozen=True)
class Estimate:
    """A figure, the number of observations behind it, and its 95 % interval if it has one."""

    value: float
    count: int
    interval: tuple[float, float] | None = None

    @staticmethod
    def mean(values: Sequence[float]) -> "Estimate | None":
        """With the percentile bootstrap's interval, from three values up. None without values."""
        if len(values) < 3:
            return Estimate(float(np.mean(values)), len(values)) if values else None
        low, high = stats.bootstrap(
            [values], np.mean, method="percentile", rng=0
        ).confidence_interval
        return Estimate(float(np.mean(values)), len(values), (float(low), float(high)))

    @staticmethod
    def proportion(
        outcomes: Iterable[bool], patients: Iterable[object] | None = None
    ) -> "Estimate | None":
        """Of those that are true, with Wilson's interval. None without outcomes.

        With each outcome's patient, the interval has Kish's effective sample size. That takes one
        patient's outcomes as fully correlated, so it never exceeds the number of patients.
        """
        if not (values := list(outcomes)):
            return None
        value, size = int(sum(values)) / len(values), float(len(values))
        if patients is not None:
            size = size**2 / sum(count**2 for count in Counter(patients).values())
        # SciPy's takes whole counts only.
        shrink = _Z**2 / size
        centre = (value + shrink / 2) / (1 + shrink)
        reach = math.sqrt(shrink * value * (1 - value) + shrink**2 / 4) / (1 + shrink)
        low, high = centre - reach if value else 0.0, centre + reach if value < 1 else 1.0
        return Estimate(value, len(values), (low, high))

    def range_text(self, digits: int, scale: float = 1) -> str:
        """Such as `0.61 to 0.92`; empty without an interval."""
        return " to ".join(f"{scale * end:z.{digits}f}" for end in self.interval or ())


def dice(a: Array, b: Array) -> float:
    total = a.sum() + b.sum()
    return float(2 * (a & b).sum() / total) if total else 1.0


def surface_distances_mm(a: Array, b: Array, grid: Grid) -> tuple[float, float]:
    """HD95 and the mean distance, both ways, of two masks that are not empty."""
    from monai.metrics.utils import get_mask_edges, get_surface_distance

    box = Mask.of(a | b, grid).box
    one, other = get_mask_edges(np.pad(a[box], 1), np.pad(b[box], 1), crop=False)[:2]
    both = [
        np.asarray(get_surface_distance(start, end, spacing=grid.spacing_mm))
        for start, end in ((one, other), (other, one))
    ]
    return max(float(np.percentile(d, 95)) for d in both), float(np.concatenate(both).mean())


def wilcoxon_p(a: Sequence[float], b: Sequence[float]) -> float | None:
    """Two-sided, of pairs. None where no pair differs."""
    return float(stats.wilcoxon(a, b).pvalue) if np.any(np.subtract(a, b)) else None
