"""Which results and messages wait for which peer, and when to try again."""

from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import Select, and_, case, func, or_, select, union, update
from sqlalchemy.orm import Session, aliased

from storage import VERIFIED
from storage.error_kinds import ErrorKind
from storage.status import UNSETTLED, refresh_status
from storage.tables.core import (
    REJECTION_NOTE,
    Delivery,
    DeliveryState,
    ResultObject,
    RisEvent,
    RisMessage,
    Run,
    Study,
    StudyStatus,
    log_event,
    now,
)

# After each failure. With the wait for a connection, a peer that is down is tried every minute.
WAITS_SECONDS = (1, 2, 4, 8, 16, 32, 45)
HELD_BACK = (DeliveryState.AWAITING_READING, DeliveryState.WITHHELD)
_WITH_CURRENT_RESULTS = (StudyStatus.SENDING, StudyStatus.UNDELIVERED)
_IS_NOTE = ResultObject.kind == REJECTION_NOTE


def _rightly_addressed() -> Select[Delivery]:
    deliveries = select(Delivery).join(ResultObject).join(Run).join(Study)
    return deliveries.where(~Run.misidentified | _IS_NOTE)


def _sendable() -> Select[Delivery]:
    """AI results wait while their images change. A signed report waits only to know whose it is."""
    is_signed = and_(ResultObject.pipeline == VERIFIED, Study.status.not_in(UNSETTLED))
    return _rightly_addressed().where(
        Delivery.state == DeliveryState.PENDING,
        or_(Study.status.in_(_WITH_CURRENT_RESULTS), is_signed, _IS_NOTE),
    )


def _due(peer: str) -> Select[Delivery]:
    return _sendable().where(Delivery.peer == peer, Delivery.due <= now())


def _sendable_messages() -> Select[RisMessage]:
    """The oldest of its study, and of its order, since a RIS shows an order's last message alone.

    A result waits to know whose it is, and a withdrawal does not. That wait may be for a person,
    so other studies' messages overtake it, and `ris_messages.follow_sent` puts the order right.
    """
    queued, its_study = aliased(RisMessage), aliased(Study)
    is_settled = or_(its_study.status.not_in(UNSETTLED), queued.event == RisEvent.WITHDRAWAL)
    oldest = select(func.min(queued.id)).where(queued.state == DeliveryState.PENDING)
    of_study = oldest.group_by(queued.study_uid)
    of_order = oldest.join(its_study, queued.study).where(is_settled).group_by(queued.accession)
    is_first = and_(RisMessage.id.in_(of_study), RisMessage.id.in_(of_order))
    return select(RisMessage).join(Study).where(is_first)


def _due_messages() -> Select[RisMessage]:
    return _sendable_messages().where(RisMessage.due <= now())


def next_message(session: Session) -> RisMessage | None:
    """Those that have failed come last, since each may cost a timeout; else the urgent first."""
    order = (RisMessage.faults, RisMessage.urgent.desc(), RisMessage.id)
    return session.scalar(_due_messages().order_by(*order).limit(1))


def peers_with_due(session: Session, state: DeliveryState) -> list[str]:
    due = select(Delivery.peer).where(Delivery.state == state, Delivery.due <= now())
    return sorted(session.scalars(due.distinct()))


def next_due(session: Session) -> datetime | None:
    """Of any delivery or message."""
    firsts = (
        _sendable().with_only_columns(Delivery.due).order_by(Delivery.due),
        _sendable_messages().with_only_columns(RisMessage.due).order_by(RisMessage.due),
    )
    return min(filter(None, (session.scalar(first.limit(1)) for first in firsts)), default=None)


def peers_with_work(session: Session) -> list[str]:
    peers = peers_with_due(session, DeliveryState.PENDING)
    return [peer for peer in peers if session.scalar(select(_due(peer).exists()))]


def next_batch(session: Session, peer: str) -> list[Delivery]:
    """The objects of the result that has been due longest, in the order they were made.

    Objects that have failed at this peer come after all others, since each may cost a timeout.
    """
    first = session.scalar(_due(peer).order_by(Delivery.faults, Delivery.due).limit(1))
    if first is None:
        return []
    batch = _sendable().where(
        Delivery.peer == peer, Run.id == first.object.run_id, Delivery.faults <= first.faults
    )
    return list(session.scalars(batch.order_by(Delivery.id)))


def is_sendable(session: Session, delivery_id: int) -> bool:
    return session.scalar(_sendable().where(Delivery.id == delivery_id)) is not None


def mark_sent(session: Session, delivery_id: int, needs_commitment: bool = False) -> None:
    """Also if it was withdrawn on its way, since the peer has it all the same."""
    delivery = session.get_one(Delivery, delivery_id)
    # What had gone once before is withdrawn as "sent". No status or resend looks at it again.
    withdrawn = delivery.state in (DeliveryState.CANCELLED, DeliveryState.SENT)
    # An archive may act on a rejection note and not keep it.
    asks = needs_commitment and not (withdrawn or delivery.object.is_note)
    delivery.transactions, delivery.committed = "", None
    count_success(delivery, DeliveryState.AWAITING_COMMITMENT if asks else DeliveryState.SENT)


def count_success(delivery: Delivery | RisMessage, state: DeliveryState) -> None:
    delivery.state = state
    delivery.sent = delivery.due = now()
    delivery.error = delivery.note = ""
    delivery.failing_since, delivery.overdue = None, False
    delivery.attempts += 1
    refresh_status(delivery.study)


def mark_failed(session: Session, delivery_id: int, error: str, overdue_after: timedelta) -> None:
    count_failure(session, session.get_one(Delivery, delivery_id), error, overdue_after)


def count_failure(
    session: Session, delivery: Delivery | RisMessage, error: str, overdue_after: timedelta
) -> None:
    """Try again later, however long it has been failing."""
    if delivery.state != DeliveryState.PENDING:
        return
    # From when it was due, or a late first try would end the alert that it is stuck.
    delivery.failing_since = delivery.failing_since or min(delivery.due, now())
    wait_seconds = WAITS_SECONDS[min(delivery.attempts, len(WAITS_SECONDS) - 1)]
    delivery.due = now() + timedelta(seconds=wait_seconds)
    delivery.attempts += 1
    delivery.faults += 1
    note_failure(session, delivery, error, overdue_after)
    refresh_status(delivery.study)


def note_failure(
    session: Session, delivery: Delivery | RisMessage, error: str, overdue_after: timedelta
) -> None:
    delivery.failing_since, delivery.error = delivery.failing_since or now(), error
    if not delivery.overdue and now() - delivery.failing_since >= overdue_after:
        delivery.overdue = True
        message = f"{delivery.title} is overdue at {delivery.peer}, and still tried: {error}"
        is_message = isinstance(delivery, RisMessage)
        kind = ErrorKind.MESSAGE_OVERDUE if is_message else ErrorKind.DELIVERY_OVERDUE
        log_event(session, delivery.study.uid, message, kind)


def mark_refused(session: Session, delivery_id: int, error: str) -> None:
    """The peer does not take such an object, so trying again is of no use until a person acts."""
    delivery = session.get_one(Delivery, delivery_id)
    if delivery.state == DeliveryState.PENDING:
        delivery.attempts += 1
        give_up(session, delivery, error)
        refresh_status(delivery.object.run.study)


def move_to_the_back(session: Session, delivery_ids: list[int]) -> None:
    due = (Delivery.state == DeliveryState.PENDING) & (Delivery.due < now())
    session.execute(update(Delivery).where(Delivery.id.in_(delivery_ids), due).values(due=now()))


def give_up(session: Session, delivery: Delivery, error: str) -> None:
    delivery.state, delivery.error = DeliveryState.FAILED, error
    message = f"gave up sending {delivery.object.file} to {delivery.peer}: {error}"
    log_event(session, delivery.study.uid, message, error=ErrorKind.DELIVERY_FAILED)


def mark_unreachable(
    session: Session,
    peer: str,
    error: str,
    overdue_after: timedelta,
    table: type[Delivery | RisMessage] = Delivery,
) -> None:
    """One failed connection stands for everything that is due for the peer.

    That may be days of results, and all other writers wait meanwhile, so no row is loaded.
    """
    due: Select[Any] = _due(peer) if table is Delivery else _due_messages()
    moment = now()
    newly_overdue = due.where(table.failing_since <= moment - overdue_after, ~table.overdue)
    for delivery in session.scalars(newly_overdue).all():
        count_failure(session, delivery, error, overdue_after)
    sending = due.where(Study.status.in_(_WITH_CURRENT_RESULTS))
    studies = Study.uid.in_(sending.with_only_columns(Study.uid).correlate(None))
    session.execute(update(Study).where(studies).values(reason=f"{peer}: {error}"))
    later = [moment + timedelta(seconds=seconds) for seconds in WAITS_SECONDS]
    session.execute(
        update(table)
        .where(table.id.in_(due.with_only_columns(table.id).correlate(None)))
        .values(
            failing_since=func.coalesce(table.failing_since, table.due),
            due=case(dict(enumerate(later)), value=table.attempts, else_=later[-1]),
            attempts=table.attempts + 1,
            error=error,
        )
    )


def stuck_since(session: Session) -> dict[str, datetime]:
    """For each peer, since when a delivery or a request for commitment has been unanswered.

    What waits for a reader or for an analysis is not stuck, and what was given up is `undelivered`.
    """
    unsent = _sendable().with_only_columns(
        Delivery.peer, func.min(func.coalesce(Delivery.failing_since, Delivery.due))
    )
    unacknowledged = _sendable_messages().with_only_columns(
        RisMessage.peer, func.min(func.coalesce(RisMessage.failing_since, RisMessage.due))
    )
    uncommitted = select(Delivery.peer, func.min(Delivery.sent)).where(
        Delivery.state == DeliveryState.AWAITING_COMMITMENT
    )
    since: dict[str, datetime] = {}
    for query in (unsent, unacknowledged, uncommitted):
        for peer, moment in session.execute(query.group_by(query.selected_columns.peer)):
            assert moment is not None
            since[peer] = min(moment, since.get(peer, moment))
    return since


def studies_needing_a_person(session: Session) -> int:
    """Those with a delivery that was given up, is overdue, or waits for a failed analysis."""
    is_tried = Delivery.state.in_((DeliveryState.PENDING, DeliveryState.AWAITING_COMMITMENT))
    is_held_back = and_(
        Delivery.state == DeliveryState.PENDING,
        Study.status == StudyStatus.FAILED,
        ResultObject.pipeline != VERIFIED,
        ~_IS_NOTE,
    )
    is_given_up = Delivery.state == DeliveryState.FAILED
    found = _rightly_addressed().where(
        is_tried | is_given_up, or_(is_given_up, Delivery.overdue, is_held_back)
    )
    at_the_ris = select(RisMessage.study_uid).filter_by(state=DeliveryState.PENDING, overdue=True)
    studies = union(found.with_only_columns(Run.study_uid), at_the_ris)
    return session.scalar(select(func.count()).select_from(studies.subquery())) or 0


def queue(delivery: Delivery) -> None:
    delivery.state, delivery.due, delivery.failing_since = DeliveryState.PENDING, now(), None
    delivery.error = delivery.note = ""
    delivery.faults, delivery.refusals, delivery.overdue = 0, 0, False
