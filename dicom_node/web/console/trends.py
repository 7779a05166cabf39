"""How the work changes over time: by day, or by week over a long period."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from datetime import date, datetime, timedelta
from statistics import fmean, median
from typing import TypeVar

from sqlalchemy.orm import Session

from dicom_node.admin.log_search import midnight
from dicom_node.web.console.plots import Plot
from storage import figures
from storage.figures import Closed

T = TypeVar("T")

MAX_DAYS, MAX_SINGLE_DAYS = 730, 62


class Periods:
    """Local days or weeks, of which the last ends with today."""

    def __init__(self, days: int) -> None:
        length = 1 if days <= MAX_SINGLE_DAYS else 7
        tomorrow = date.today() + timedelta(1)
        firsts = [tomorrow - timedelta(n * length) for n in range(math.ceil(days / length), 0, -1)]
        self.name = "day" if length == 1 else "week"
        self.labels = [first.isoformat() for first in firsts]
        self._starts = [midnight(first) for first in firsts]
        self.since = self._starts[0]

    def group(self, timed: Iterable[tuple[datetime, T]]) -> list[list[T]]:
        groups: list[list[T]] = [[] for _ in self._starts]
        for at, value in timed:
            groups[bisect_right(self._starts, at) - 1].append(value)
        return groups


def _volume(session: Session, periods: Periods) -> Plot:
    groups = periods.group((at, at) for at in figures.arrivals(session, periods.since))
    return Plot(
        title="Volume",
        unit=f"studies received each {periods.name}",
        labels=periods.labels,
        series={"studies": [len(group) for group in groups]},
        bars=True,
    )


def _turnaround(session: Session, periods: Periods) -> Plot:
    groups = [sorted(g) for g in periods.group(figures.turnarounds(session, periods.since))]
    return Plot(
        title="Turnaround",
        unit="seconds from a complete study to its first results",
        labels=periods.labels,
        series={
            "median": [median(g) if g else None for g in groups],
            "90th percentile": [g[math.ceil(0.9 * len(g)) - 1] if g else None for g in groups],
        },
    )


def _readings(periods: Periods, groups: list[list[Closed]]) -> Plot:
    return Plot(
        title="Readings",
        unit=f"in the cases closed each {periods.name}",
        labels=periods.labels,
        series={
            "made": [sum(case.readings_used for case in group) for group in groups],
            "saved against double reading": [
                sum(case.readings_saved for case in group) for group in groups
            ],
        },
        bars=True,
    )


def _agreement(periods: Periods, groups: list[list[Closed]]) -> Plot:
    cases = Counter(case.ai_model for group in groups for case in group if case.ai_model)
    series = {}
    for model, count in sorted(cases.items()):
        agreed = ([bool(c.ai_agreed) for c in group if c.ai_model == model] for group in groups)
        series[f"{model} (n = {count})"] = [100 * fmean(a) if a else None for a in agreed]
    return Plot(
        title="Agreement",
        unit="% of cases closed with the model's class",
        labels=periods.labels,
        series=series,
    )


def trends(session: Session, days: int) -> list[Plot]:
    periods = Periods(days)
    closed = periods.group((c.closed, c) for c in figures.closed_cases(session, periods.since))
    return [
        _volume(session, periods),
        _turnaround(session, periods),
        _readings(periods, closed),
        _agreement(periods, closed),
    ]
