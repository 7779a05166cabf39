"""An administrator's actions on one study. Each returns the message that it logged."""

from sqlalchemy.orm import Session

from dicom_node.cases.release import review
from dicom_node.cases.state import announce_case
from dicom_node.config.hl7 import RIS
from dicom_node.config.settings import Settings
from dicom_node.delivery.recipients import recipients
from pipelines.errors import InputError
from storage import resending, ris_messages
from storage.status import (
    UNSETTLED,
    cancel,
    has_current_results,
    outstanding,
    refresh_status,
    unacknowledged,
)
from storage.studies import complete
from storage.tables.cases import Case
from storage.tables.core import DeliveryState, Study, log_event
from storage.tables.priors import is_partial


def logged(session: Session, study: Study, message: str) -> str:
    log_event(session, study.uid, message)
    return message


def rerun(session: Session, study: Study, by: str) -> str:
    if study.moved_to:
        raise InputError(f"{study.reason}; rerun that one")
    if study.rejected:
        raise InputError("all the study's images were rejected, so there is nothing to analyse")
    if study.status in UNSETTLED:
        raise InputError(
            f"the study is {study.status}, so it cannot be analysed yet. {study.reason}".strip()
        )
    if study.images_removed:
        raise InputError(
            "retention has removed the study's images; send it again from the PACS, then rerun it"
        )
    if is_partial(session, study):
        raise InputError(
            "only part of this prior was fetched; use `pancreas-node fetch --study` instead"
        )
    complete(session, study, forced=True)
    return logged(session, study, f"queued for a rerun by {by}")


def resend(settings: Settings, session: Session, study: Study, by: str) -> str:
    peers, remark = [RIS] if _resend_to_ris(settings, session, study) else [], ""
    try:
        with session.begin_nested():
            peers = _resend_objects(settings, session, study) + peers
    except InputError as error:
        if not peers:
            raise
        remark = f"; no DICOM object goes: {error}"
    return logged(session, study, f"queued for sending to {', '.join(peers)} by {by}{remark}")


def _resend_to_ris(settings: Settings, session: Session, study: Study) -> bool:
    if settings.hl7 is None:
        return False
    is_current = has_current_results(study)
    if is_current and (case := session.get(Case, study.uid)):
        announce_case(session, settings, case)  # it may be from before `hl7` was set
    return ris_messages.resend(session, study, is_current)


def _resend_objects(settings: Settings, session: Session, study: Study) -> list[str]:
    """Returns the peers that get some."""
    if not has_current_results(study):
        if retried := resending.retry_failed(study):
            return retried
        raise InputError(f"the study is {study.status}, and has no current results")
    if study.published[-1].files_removed:
        raise InputError(
            "retention has removed this study's result files, so nothing can be sent again; "
            "send the study again if need be, and rerun it"
        )
    peers = recipients(settings, session, study.uid)
    if not peers:
        raise InputError(f"no peer gets the results of studies from {study.sender}")
    if not resending.resend(study, peers):
        raise InputError(f"the study is {study.status}, and has no objects to send")
    review(settings, session, study)
    queued = sorted({d.peer for d in outstanding(study) if d.state == DeliveryState.PENDING})
    if not queued:
        why = study.reason or "the peers' settings hold back every object"
        raise InputError(f"nothing may be sent now: {why}")
    return queued


def cancel_deliveries(session: Session, study: Study, peer: str, by: str) -> str:
    """Cancel a peer's outstanding deliveries, which also ends the alert about them."""
    deliveries = [delivery for delivery in outstanding(study) if delivery.peer == peer]
    if not deliveries and peer.upper() == RIS and unacknowledged(study):
        return _cancel_message(session, study, by)
    if not deliveries:
        raise InputError(f"this study has no outstanding delivery to a peer called {peer[:80]}")
    for delivery in deliveries:
        cancel(delivery)
    refresh_status(study)
    return logged(session, study, f"{len(deliveries)} object(s) for {peer} cancelled by {by}")


def _cancel_message(session: Session, study: Study, by: str) -> str:
    """Only the oldest, which holds up the others. A withdrawal may be among those."""
    oldest, *later = unacknowledged(study)
    cancel(oldest)
    refresh_status(study)
    rest = f"; {len(later)} later message(s) still go" if later else ""
    return logged(session, study, f"{oldest.title} to the RIS cancelled by {by}{rest}")
