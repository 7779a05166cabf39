"""A study's status, which sums up its runs and deliveries."""

from collections.abc import Sequence

from sqlalchemy.orm import Session

from storage.error_kinds import ErrorKind
from storage.tables.core import (
    Delivery,
    DeliveryState,
    Outgoing,
    RisMessage,
    Run,
    RunState,
    Study,
    StudyStatus,
    log_event,
)

UNFINISHED = (RunState.QUEUED, RunState.RUNNING)
UNSETTLED = (StudyStatus.RECEIVING, StudyStatus.HELD)
IN_PROGRESS = (StudyStatus.RECEIVING, StudyStatus.QUEUED, StudyStatus.ANALYSING)
ALL_REJECTED = "all its images were rejected"
_OUTSTANDING = {
    DeliveryState.PENDING: "results wait for {peer}",
    DeliveryState.FAILED: "results did not reach {peer}",
    DeliveryState.AWAITING_COMMITMENT: "{peer} has yet to commit the results",
    DeliveryState.AWAITING_READING: "{peer} gets the results once a radiologist has signed",
}


def deliveries_of(run: Run) -> list[Delivery]:
    """Of its results, and not of the rejection notes that take them back."""
    return [d for result in run.objects if not result.is_note for d in result.deliveries]


def outstanding(study: Study) -> list[Delivery]:
    """Of every version, since what was signed outlives its version."""
    objects = (result for run in study.published for result in run.objects)
    return [d for result in objects for d in result.deliveries if d.state in _OUTSTANDING]


def unacknowledged(study: Study) -> list[RisMessage]:
    return [message for message in study.messages if message.state == DeliveryState.PENDING]


def undelivered(study: Study) -> str:
    """The outstanding deliveries, in words. Empty if there is none."""
    deliveries: list[Outgoing] = [*outstanding(study), *unacknowledged(study)]
    return next(filter(None, (_described(deliveries, state) for state in _OUTSTANDING)), "")


def _described(deliveries: Sequence[Outgoing], state: DeliveryState) -> str:
    peers = sorted({delivery.peer for delivery in deliveries if delivery.state == state})
    return "; ".join(_OUTSTANDING[state].format(peer=peer) for peer in peers)


def cancel(delivery: Outgoing) -> None:
    """It is no longer outstanding, even if it awaited commitment."""
    if delivery.state in _OUTSTANDING:
        delivery.state = DeliveryState.SENT if delivery.sent else DeliveryState.CANCELLED


def withdraw(session: Session, run: Run) -> None:
    """It is replaced. What people signed still goes, unless it names the wrong patient or study."""
    for delivery in deliveries_of(run):
        if run.misidentified or not delivery.object.is_signed:
            cancel(delivery)
    sent = [d for d in deliveries_of(run) if d.sent and not (d.removal_requested or d.rejected)]
    if run.misidentified and sent:
        peers = ", ".join(sorted({delivery.peer for delivery in sent}))
        message = (
            f"version {run.version} went to {peers} under a patient or study that has "
            "since been corrected or rejected; remove it by hand where no rejection note is sent"
        )
        log_event(session, run.study_uid, message, error=ErrorKind.MISIDENTIFIED_RESULTS)
        for delivery in sent:
            delivery.removal_requested = True


def has_current_results(study: Study) -> bool:
    """Whether they are of its images as they are now. A rerun that failed changes nothing."""
    if study.status in UNSETTLED or study.moved_to or study.rejected:
        return False
    for run in reversed(study.runs):
        if run.state in (RunState.PUBLISHED, RunState.UNCHANGED):
            return run is study.runs[-1] or study.last_received <= run.queued
        if run.state in UNFINISHED or not run.forced:
            break
    return False


def refresh_status(study: Study) -> None:
    """Sum up the study's newest run, its results and their deliveries."""
    if study.status not in UNSETTLED:
        study.status, study.reason = _status(study)


def _status(study: Study) -> tuple[StudyStatus, str]:
    if study.moved_to:
        return StudyStatus.MOVED, f"its images are now in study {study.moved_to}"
    if study.rejected:
        return StudyStatus.REJECTED, ALL_REJECTED
    if study.is_prior and not study.runs:
        return StudyStatus.PRIOR, ""
    last = study.runs[-1]
    if last.state in UNFINISHED:
        return StudyStatus.QUEUED if last.state == RunState.QUEUED else StudyStatus.ANALYSING, ""
    if not has_current_results(study):
        return StudyStatus.FAILED, last.error
    if study.is_prior:
        return StudyStatus.PRIOR, ""
    current = study.published[-1]
    deliveries = deliveries_of(current)
    unfinished: list[Outgoing] = [*outstanding(study), *unacknowledged(study)]
    for state, status in (
        (DeliveryState.PENDING, StudyStatus.SENDING),
        (DeliveryState.FAILED, StudyStatus.UNDELIVERED),
        (DeliveryState.AWAITING_COMMITMENT, StudyStatus.SENDING),
    ):
        if waiting := [delivery for delivery in unfinished if delivery.state == state]:
            plain = _described(waiting, DeliveryState.AWAITING_COMMITMENT)
            reason = next((f"{d.peer}: {d.error}" for d in waiting if d.error), plain)
            return StudyStatus.UNDELIVERED if any(d.overdue for d in waiting) else status, reason
    if last.state == RunState.FAILED:
        return StudyStatus.FAILED, last.error
    if failed := [outcome for outcome in current.outcomes if outcome.status == "failed"]:
        return StudyStatus.FAILED, "; ".join(f"{o.pipeline}: {o.reason}" for o in failed)
    if unread := _described(deliveries, DeliveryState.AWAITING_READING):
        return StudyStatus.AWAITING_READING, unread
    if current.files_removed and not current.outcomes:
        return StudyStatus.SENT, "its results went out earlier, and have since left the log"
    if not any(outcome.status == "assessed" for outcome in current.outcomes):
        latest = last.outcomes or current.outcomes
        return StudyStatus.NOT_ASSESSED, "; ".join(outcome.reason for outcome in latest)
    served = {delivery.peer for delivery in deliveries if delivery.state == DeliveryState.SENT}
    unserved = {d.peer: d.note for d in deliveries if d.note and d.peer not in served}
    why = "; ".join(f"{peer} gets nothing: {note}" for peer, note in unserved.items())
    return StudyStatus.SENT if served else StudyStatus.KEPT, why
