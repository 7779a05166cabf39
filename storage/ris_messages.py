"""What the RIS has been told of a study, and taking that back. `outbox` says what goes when."""

from itertools import takewhile

from sqlalchemy.orm import Session

from storage.status import refresh_status, unacknowledged
from storage.tables.core import DeliveryState, RisEvent, RisMessage, Study, now

_OF_THE_RESULT = ("peer", "version", "identity", "accession", "study_date", "urgent")


def standing(study: Study) -> list[RisMessage]:
    """The results since the last withdrawal that the RIS may have or will get, oldest first."""
    since = takewhile(lambda m: m.event != RisEvent.WITHDRAWAL, reversed(study.messages))
    return [m for m in since if m.transmitted or m.state == DeliveryState.PENDING][::-1]


def withdraw(session: Session, study: Study, reason: str) -> bool:
    """Tell the RIS to disregard the study's result, under the patient and accession that it had.

    What is still unsent is cancelled, since it is now known to be wrong. The RIS shows `reason`
    in that patient's record, so it must name no other. Returns whether anything stood; if nothing
    did, as without `hl7` or at a second call, nothing changes.
    """
    if not (results := standing(study)):
        return False
    for message in results:
        if message.state == DeliveryState.PENDING:
            message.state, message.note, message.error = DeliveryState.CANCELLED, reason, ""
    if known := [message for message in results if message.transmitted]:
        result = _values(known[-1], *_OF_THE_RESULT)
        study.messages.append(RisMessage(event=RisEvent.WITHDRAWAL, reason=reason, **result))
    session.flush()
    refresh_status(study)
    return True


def resend(session: Session, study: Study, results_are_current: bool) -> bool:
    """Try what waits at once, or else repeat the last word. False if there is nothing to send."""
    if waiting := unacknowledged(study):
        waiting[0].due, waiting[0].faults = now(), 0
        return True
    withdrawals = [message for message in study.messages if message.event == RisEvent.WITHDRAWAL]
    results = standing(study)
    if not (results or withdrawals) or (results and not results_are_current):
        return False
    # It gets a new control ID, since a RIS may drop a message whose ID it has seen.
    last = _values((results or withdrawals)[-1], *_OF_THE_RESULT, "event", "reason", "summary")
    study.messages.append(RisMessage(**last))
    session.flush()
    refresh_status(study)
    return True


def _values(message: RisMessage, *names: str) -> dict[str, object]:
    return {name: getattr(message, name) for name in names}
