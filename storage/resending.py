"""Queuing a study's results again, at an administrator's request."""

from storage.outbox import HELD_BACK, queue
from storage.status import cancel, outstanding, refresh_status
from storage.tables.core import (
    Delivery,
    DeliveryState,
    ResultObject,
    Study,
    now,
)


def retry_failed(study: Study) -> list[str]:
    """Queue the rejection notes and signed reports that were given up. Returns their peers."""
    owed = [d for d in outstanding(study) if d.object.is_note or d.object.is_signed]
    failed = [delivery for delivery in owed if delivery.state == DeliveryState.FAILED]
    for delivery in failed:
        _send_again(delivery.object, delivery.peer, delivery)
    return sorted({delivery.peer for delivery in failed})


def resend(study: Study, peers: list[str]) -> int:
    """Queue the current results again, and earlier signed reports that are outstanding.

    They keep their UIDs. Returns how many deliveries.
    """
    results = dict.fromkeys([*(d.object for d in outstanding(study)), *study.published[-1].objects])
    for result in results:
        last = {delivery.peer: delivery for delivery in result.deliveries}
        if result.is_note:  # it is for its own peer alone
            for peer, delivery in last.items():
                _send_again(result, peer, delivery)
            continue
        for delivery in last.values():
            if delivery.peer not in peers:
                cancel(delivery)
        for peer in peers:
            _send_again(result, peer, last.get(peer))
    refresh_status(study)
    return len(results) * len(peers)


def _send_again(result: ResultObject, peer: str, last: Delivery | None) -> None:
    """What became of an earlier delivery stays in the log."""
    if last and not last.sent and last.state == DeliveryState.PENDING:
        last.due, last.faults = now(), 0
    elif last and not last.sent and last.state in HELD_BACK:
        queue(last)
    else:
        if last:
            cancel(last)
        result.deliveries.append(Delivery(peer=peer, state=DeliveryState.PENDING))
