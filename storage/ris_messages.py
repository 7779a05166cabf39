"""What the RIS has been told of a study, and taking that back. `outbox` says what goes when."""

from collections.abc import Iterator
from itertools import takewhile

from sqlalchemy import select
from sqlalchemy.orm import Session

from storage.error_kinds import ErrorKind
from storage.status import refresh_status, unacknowledged
from storage.tables.cases import Case
from storage.tables.core import DeliveryState, RisEvent, RisMessage, Study, log_event, now

_OF_THE_RESULT = ("peer", "version", "identity", "accession", "study_date", "urgent")


def standing(study: Study) -> list[RisMessage]:
    """The results since the last withdrawal that the RIS may have or will get, oldest first."""
    since = takewhile(lambda m: m.event != RisEvent.WITHDRAWAL, reversed(study.messages))
    return [m for m in since if m.transmitted or m.state == DeliveryState.PENDING][::-1]


def queue(session: Session, study: Study, message: RisMessage) -> None:
    """A RIS files by accession, so the message also replaces other studies' results for that order.

    Those that are graver go again after it, or an all-clear on one study could hide a cancer.
    """
    study.messages.append(message)
    session.flush()
    refresh_status(study)
    for graver in _graver_results(session, message):
        _repeat(session, graver)


def follow_sent(session: Session, message: RisMessage) -> None:
    """It may have been overtaken, and has then replaced a graver result, which goes again."""
    for graver in _graver_results(session, message):
        if graver.id > message.id and graver.state == DeliveryState.SENT:
            _repeat(session, graver)


def _graver_results(session: Session, message: RisMessage) -> Iterator[RisMessage]:
    """Of the last results of the order's other studies."""
    patient_id, accession = message.filed_under
    others = select(Study).filter_by(patient_id=patient_id, accession=accession)
    for other in session.scalars(others.where(Study.uid != message.study_uid)).all():
        for last in standing(other)[-1:]:
            is_replaced = last.filed_under == message.filed_under
            if is_replaced and _gravity(session, last) > _gravity(session, message):
                yield last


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
        queue(session, study, RisMessage(event=RisEvent.WITHDRAWAL, reason=reason, **result))
    refresh_status(study)
    return True


def withdraw_misfiled(session: Session, study: Study) -> bool:
    """Withdraw what stands under a patient ID or accession number that the study no longer has."""
    if all(m.filed_under == (study.patient_id, study.accession) for m in standing(study)):
        return False
    return withdraw(session, study, "its patient ID or accession number was corrected")


def resend(session: Session, study: Study, results_are_current: bool) -> bool:
    """Try what waits at once, or else repeat the last word. False if there is nothing to send."""
    if waiting := unacknowledged(study):
        waiting[0].due, waiting[0].faults = now(), 0
        return True
    withdrawals = [message for message in study.messages if message.event == RisEvent.WITHDRAWAL]
    results = standing(study)
    if not (results or withdrawals) or (results and not results_are_current):
        return False
    _repeat(session, (results or withdrawals)[-1])
    return True


def follow_restore(session: Session) -> None:
    """What waited at the time of the backup may have gone since, and more after it."""
    waiting = session.scalars(select(RisMessage).filter_by(state=DeliveryState.PENDING)).all()
    for message in waiting:
        message.transmitted = True  # so that a withdrawal follows it, and does not just cancel it
    for study_uid, message in {message.study_uid: message for message in waiting}.items():
        advice = (
            f"the RIS gets the backup's messages for {message.subject}; if that study was signed, "
            "corrected or rejected after the backup, the RIS now has an outdated result"
        )
        log_event(session, study_uid, advice, ErrorKind.RIS_NOT_TOLD)


def _repeat(session: Session, message: RisMessage) -> None:
    """With a new control ID, since a RIS may drop a message whose ID it has seen."""
    values = _values(message, *_OF_THE_RESULT, "event", "reason", "summary")
    queue(session, message.study, RisMessage(**values))


def _gravity(session: Session, message: RisMessage) -> tuple[bool, ...]:
    """Higher is graver. Any result outranks a withdrawal."""
    if message.event == RisEvent.WITHDRAWAL:
        return ()
    case = session.get_one(Case, message.study_uid)
    # The RIS hears of a flag only once it is signed. Until then it gets the AI's all-clear.
    is_only_flagged = case.lane == "flagged" and not message.summary["signatures"]
    return message.urgent, not case.is_cleared, not is_only_flagged


def _values(message: RisMessage, *names: str) -> dict[str, object]:
    return {name: getattr(message, name) for name in names}
