"""What each peer has been asked to commit, and what follows from its answer or its silence."""

from collections.abc import Iterable, Mapping
from datetime import timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session

from storage.outbox import WAITS_SECONDS, give_up, note_failure
from storage.status import refresh_status
from storage.tables.core import Delivery, DeliveryState, now

MAX_OBJECTS = 200  # in one request
MIN_REQUESTS = 3  # before silence counts, since the node may have been down and missed a report
MAX_REFUSALS = 5
FIRST_WAIT, LONGEST_WAIT = timedelta(minutes=1), timedelta(hours=1)


def due(session: Session, peer: str) -> list[Delivery]:
    waiting = select(Delivery).filter_by(peer=peer, state=DeliveryState.AWAITING_COMMITMENT)
    oldest = waiting.where(Delivery.due <= now()).order_by(Delivery.due)
    return list(session.scalars(oldest.limit(MAX_OBJECTS)))


def _wait(times: int, timeout: timedelta) -> timedelta:
    doubled: timedelta = FIRST_WAIT * 2 ** min(times - 1, 10)
    return min(doubled, LONGEST_WAIT, timeout / MIN_REQUESTS)


def _refresh(deliveries: Iterable[Delivery]) -> None:
    for study in {delivery.object.run.study for delivery in deliveries}:
        refresh_status(study)


def give_up_on_silence(session: Session, peer: str, timeout: timedelta) -> None:
    overdue = [
        delivery
        for delivery in due(session, peer)
        if len(delivery.transactions.split()) >= MIN_REQUESTS
        and now() - (delivery.sent or now()) >= timeout
    ]
    silence = (
        f"no report on its commitment came in {timeout / timedelta(hours=1):.3g} hours; "
        "can the peer call the node?"
    )
    for delivery in overdue:
        give_up(session, delivery, delivery.error or silence)
    _refresh(overdue)


def begin(session: Session, peer: str, transaction_uid: str, timeout: timedelta) -> list[Delivery]:
    """Note a request before it is made, since its report may come at any moment after."""
    asked = due(session, peer)
    for delivery in asked:
        delivery.transactions = f"{delivery.transactions} {transaction_uid}".strip()
        delivery.due = now() + _wait(len(delivery.transactions.split()), timeout)
        delivery.error, delivery.failing_since, delivery.overdue = "", None, False
    _refresh(asked)
    return asked


def _asked_in(session: Session, peer: str, transaction_uid: str) -> list[Delivery]:
    """A report still counts after a later request, and after the node has given up."""
    states = (DeliveryState.AWAITING_COMMITMENT, DeliveryState.FAILED)
    near = select(Delivery).where(
        Delivery.peer == peer,
        Delivery.state.in_(states),
        Delivery.transactions.contains(transaction_uid, autoescape=True),
    )
    return [d for d in session.scalars(near) if transaction_uid in d.transactions.split()]


def mark_declined(session: Session, peer: str, transaction_uid: str, error: str) -> None:
    """The request itself failed. It is made again, as an unanswered one is."""
    asked = _asked_in(session, peer, transaction_uid)
    for delivery in asked:
        delivery.error = error
    _refresh(asked)


def mark_unreachable(session: Session, peer: str, error: str, overdue_after: timedelta) -> None:
    waiting = due(session, peer)
    for delivery in waiting:
        note_failure(session, delivery, error, overdue_after)
        failing = now() - (delivery.failing_since or now())
        wait_seconds = min(max(failing.total_seconds(), WAITS_SECONDS[0]), WAITS_SECONDS[-1])
        delivery.due = now() + timedelta(seconds=wait_seconds)
    _refresh(waiting)


def mark_not_offered(session: Session, peer: str, error: str) -> None:
    waiting = due(session, peer)
    for delivery in waiting:
        give_up(session, delivery, error)
    _refresh(waiting)


def waive(session: Session, peer: str) -> None:
    """For a peer that is no longer asked for commitment."""
    waiting = due(session, peer)
    for delivery in waiting:
        delivery.state, delivery.error = DeliveryState.SENT, ""
    _refresh(waiting)


def settle(
    session: Session,
    peer: str,
    transaction_uid: str,
    committed: set[str],
    refused: Mapping[str, str],
    timeout: timedelta,
) -> int:
    """Follow a report, by instance UID. Returns how many objects were waiting for it.

    A refused object is sent again. One that the report does not name is asked about again.
    """
    asked = _asked_in(session, peer, transaction_uid)
    for delivery in asked:
        uid = delivery.object.instance_uid
        if uid in refused and delivery.state != DeliveryState.FAILED:
            delivery.refusals += 1
            delivery.error, delivery.transactions = refused[uid], ""
            delivery.state, delivery.failing_since = DeliveryState.PENDING, now()
            delivery.due = now() + _wait(delivery.refusals, timeout)
            if delivery.refusals >= MAX_REFUSALS:
                give_up(session, delivery, f"{refused[uid]}, {MAX_REFUSALS} times")
        elif uid in committed and uid not in refused:
            delivery.state, delivery.committed = DeliveryState.SENT, now()
            delivery.error = delivery.transactions = ""
    _refresh(asked)
    return len(asked)
