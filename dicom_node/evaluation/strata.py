"""The groups of studies for which each figure is given again."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import date
from functools import cache
from typing import TypeVar

from dicom_node.evaluation.observations import Observation

T = TypeVar("T")
Level = tuple[float, str]  # its place among the others, and its name
UNKNOWN: Level = (float("inf"), "not known")
SIZE = "Lesion size"


@cache  # these are asked for each study and question
def _named(name: str) -> Level:
    return (0, name) if name else UNKNOWN


@cache
def _banded(mm: float | None, *limits: float) -> Level:
    if mm is None:
        return UNKNOWN
    if mm > limits[-1]:
        return limits[-1] + 1, f"over {limits[-1]:g} mm"
    upper = next(limit for limit in limits if mm <= limit)
    lower = [f"over {limit:g}, " for limit in limits if limit < upper][-1:]
    return upper, f"{''.join(lower)}up to {upper:g} mm"


@cache
def _month(day: date | None) -> Level:
    return _named(day.isoformat()[:7] if day else "")


# Each takes a study and its lesion's size.
STRATA: dict[str, Callable[[Observation, float | None], Level]] = {
    "Truth": lambda each, _: _named(each.basis),
    "Scanner": lambda each, _: _named(each.acquisition.scanner),
    "Phase": lambda each, _: _named(each.acquisition.phase),
    "Slice thickness": lambda each, _: _banded(each.acquisition.slice_thickness_mm, 1.5, 3),
    SIZE: lambda _, size_mm: _banded(size_mm, 10, 20, 40),
    "Month": lambda each, _: _month(each.study.day),
}


def split(stratum: str, items: Iterable[tuple[T, Observation, float | None]]) -> dict[str, list[T]]:
    """Each item comes with its study and its lesion's size."""
    levels, level_of = defaultdict(list), STRATA[stratum]
    for item, observation, size_mm in items:
        levels[level_of(observation, size_mm)].append(item)
    return {level[1]: levels[level] for level in sorted(levels)}
