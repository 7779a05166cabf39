"""Counts and times across all studies. None of them names a patient."""

from datetime import datetime
from typing import NamedTuple

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from storage.status import UNFINISHED
from storage.tables.cases import Case, CaseState
from storage.tables.core import (
    Delivery,
    DeliveryState,
    Outgoing,
    RisMessage,
    Run,
    Study,
    StudyStatus,
)


class Closed(NamedTuple):
    closed: datetime
    ai_model: str | None
    ai_agreed: bool | None
    readings_used: int
    readings_saved: int


def studies_by_status(session: Session) -> dict[str, int]:
    counts = session.execute(select(Study.status, func.count()).group_by(Study.status))
    return {status.value: 0 for status in StudyStatus} | {status: n for status, n in counts}


def waiting_cases(session: Session) -> dict[str, int]:
    """By state."""
    return {
        state.value: session.scalar(select(func.count(Case.state)).filter_by(state=state)) or 0
        for state in (CaseState.OPEN, CaseState.ARBITRATION)
    }


def closed_cases(session: Session, since: datetime) -> list[Closed]:
    columns = select(*(getattr(Case, name) for name in Closed._fields))
    return [Closed(*row) for row in session.execute(columns.where(Case.closed >= since))]


def oldest_unfinished(session: Session) -> datetime | None:
    return session.scalar(select(func.min(Run.queued)).where(Run.state.in_(UNFINISHED)))


def waiting_deliveries(session: Session) -> dict[str, int]:
    """By peer. Those that wait for a reader do not wait for the peer."""
    states = (DeliveryState.PENDING, DeliveryState.AWAITING_COMMITMENT)
    return {
        peer: count
        for table in (Delivery, RisMessage)
        for peer, count in session.execute(
            select(table.peer, func.count()).where(table.state.in_(states)).group_by(table.peer)
        )
    }


def last_received(session: Session, ae_title: str) -> datetime | None:
    times = select(Study.last_received).filter_by(sender=ae_title)
    return session.scalar(times.order_by(Study.last_received.desc()).limit(1))


def last_delivery(
    session: Session, peer: str, state: DeliveryState, table: type[Outgoing] = Delivery
) -> Outgoing | None:
    """Of the newest results, among those that were tried."""
    tried = select(table).filter_by(peer=peer, state=state).where(table.attempts > 0)
    return session.scalar(tried.order_by(table.id.desc()).limit(1))


def arrivals(session: Session, since: datetime) -> list[datetime]:
    return list(session.scalars(select(Study.last_received).where(Study.last_received >= since)))


def turnarounds(session: Session, since: datetime) -> list[tuple[datetime, float]]:
    """When each study's first results were ready, and the seconds since it had been queued."""
    first = select(Run.finished, Run.queued).where(Run.version == 1, Run.finished >= since)
    return [(end, (end - start).total_seconds()) for end, start in session.execute(first) if end]
