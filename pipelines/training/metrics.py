"""Agreement between outlines, and how sure a mean of it is."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from pipelines.geometry.volume import Array, Grid, Mask

Interval = tuple[float, float]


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


def mean_interval(values: Sequence[float]) -> Interval | None:
    """95 %, by the percentile bootstrap. None for fewer than three values."""
    if len(values) < 3:
        return None
    result = stats.bootstrap([values], np.mean, method="percentile", rng=0)
    return float(result.confidence_interval.low), float(result.confidence_interval.high)


def share_interval(count: int, total: int) -> Interval:
    """95 %, Wilson's."""
    low, high = stats.binomtest(count, total).proportion_ci(method="wilson")
    return float(low), float(high)


def wilcoxon_p(a: Sequence[float], b: Sequence[float]) -> float | None:
    """Two-sided, of pairs. None where no pair differs."""
    return float(stats.wilcoxon(a, b).pvalue) if np.any(np.subtract(a, b)) else None
