"""How the work changes over time: by day, or by week over a long period."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from datetime import date, datetime, timedelta
from statistics import fmean, median
from typing import Annotated, TypeVar

from fastapi import APIRouter, Query, Response
from sqlalchemy.orm import Session

from dicom_node.runtime.times import midnight
from dicom_node.web.console.plots import Plot
from dicom_node.web.core.auth import ADMINISTRATORS, AuthenticatedRequest, allow
from dicom_node.web.core.pages import page
from storage import figures
from storage.figures import Closed

T = TypeVar("T")

MAX_DAYS, MAX_SINGLE_DAYS = 730, 62

router = APIRouter(tags=["console"])
Viewing = Annotated[AuthenticatedRequest, allow(ADMINISTRATORS, "view trends")]
Days = Annotated[int, Query(ge=1, le=MAX_DAYS)]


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

    def plot(
        self, title: str, unit: str, series: dict[str, list[float | None]], bars: bool = False
    ) -> Plot:
        return Plot(title=title, unit=unit, labels=self.labels, series=series, bars=bars)


def _volume(session: Session, periods: Periods) -> Plot:
    groups = periods.group((at, at) for at in figures.arrivals(session, periods.since))
    unit = f"studies received each {periods.name}"
    return periods.plot("Volume", unit, {"studies": [len(g) for g in groups]}, bars=True)


def _turnaround(session: Session, periods: Periods) -> Plot:
    groups = [sorted(g) for g in periods.group(figures.turnarounds(session, periods.since))]
    series = {
        "median": [median(g) if g else None for g in groups],
        "90th percentile": [g[math.ceil(0.9 * len(g)) - 1] if g else None for g in groups],
    }
    return periods.plot("Turnaround", "seconds from a complete study to its first results", series)


def _readings(periods: Periods, groups: list[list[Closed]]) -> Plot:
    series: dict[str, list[float | None]] = {
        "made": [sum(case.readings_used for case in g) for g in groups],
        "saved against double reading": [sum(case.readings_saved for case in g) for g in groups],
    }
    return periods.plot("Readings", f"in the cases closed each {periods.name}", series, bars=True)


def _agreement(periods: Periods, groups: list[list[Closed]]) -> Plot:
    cases = Counter(case.ai_model for group in groups for case in group if case.ai_model)
    series = {}
    for model, count in sorted(cases.items()):
        agreed = ([bool(c.ai_agreed) for c in group if c.ai_model == model] for group in groups)
        series[f"{model} (n = {count})"] = [100 * fmean(a) if a else None for a in agreed]
    return periods.plot("Agreement", "% of cases closed with the model's class", series)


@router.get("/api/v1/trends")
def show_trends(auth: Viewing, days: Days = 30) -> list[Plot]:
    """The figures behind the console's plots."""
    periods = Periods(days)
    with auth.database.read() as session:
        closed = periods.group((c.closed, c) for c in figures.closed_cases(session, periods.since))
        studies = [_volume(session, periods), _turnaround(session, periods)]
    return [*studies, _readings(periods, closed), _agreement(periods, closed)]


@router.get("/trends", include_in_schema=False)
def trends_page(auth: Viewing, days: Days = 30) -> Response:
    return page(auth.request, "trends.html", plots=show_trends(auth, days), days=days)
