"""Agreement between masks."""

from pipelines.volume import Array


def dice(a: Array, b: Array) -> float:
    """The Dice coefficient of two masks, at least one of which is not empty."""
    return float(2 * (a & b).sum() / (a.sum() + b.sum()))
