"""Why retention keeps something that is old enough to remove. With no reason, it is removed."""

from datetime import datetime

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from dicom_node.cases.worklist import WAITING
from dicom_node.config.settings import Settings
from storage.merges import MergedPatient
from storage.spool import Spool
from storage.status import IN_PROGRESS, deliveries_of, undelivered
from storage.studies import logged_files, own_runs, senders_of
from storage.tables.cases import Case
from storage.tables.core import Study, StudyStatus

FINISHED = (
    StudyStatus.SENT,
    StudyStatus.KEPT,
    StudyStatus.NOT_ASSESSED,
    StudyStatus.PRIOR,
    StudyStatus.MOVED,
    StudyStatus.REJECTED,
)


def _patient_has(session: Session, study: Study, condition: ColumnElement[bool]) -> bool:
    """Matched by ID alone. That may include another hospital's patient, but misses no prior."""
    ids = MergedPatient(session, study.patient_id).ids
    theirs = select(Study.uid).outerjoin(Case).where(Study.patient_id.in_(ids))
    return bool(study.patient_id and session.scalar(theirs.where(condition).limit(1)))


def _why_needed(session: Session, study: Study, before: datetime) -> str:
    if outstanding := undelivered(study):
        return outstanding
    if study.status not in FINISHED:
        return f"the study is {study.status}"
    case = session.get(Case, study.uid)
    if case and case.state in WAITING:
        return "its case waits for a reader"
    if _patient_has(session, study, Case.state.in_(WAITING) | Study.status.in_(IN_PROGRESS)):
        return "another study of the patient is unfinished or unread"
    times = [study.last_received, case.closed if case else None]
    for run in study.runs:
        times += [run.finished, *(delivery.sent for delivery in deliveries_of(run))]
    if any(moment and moment >= before for moment in times):
        return "it was analysed, signed or sent too recently"
    return ""


def why_images_stay(settings: Settings, session: Session, study: Study, before: datetime) -> str:
    if study.is_prior and not (own_runs(study) or study.rejected):
        return "it is a prior that has not been analysed yet"
    if why := _why_needed(session, study, before):
        return why
    archives = {peer.ae_title for peer in settings.peers if peer.ae_title and peer.is_archive}
    if not senders_of(session, study.uid) <= archives:
        return "its sender is no peer that keeps images, so this may be the only copy"
    return ""


def why_results_stay(session: Session, study: Study, before: datetime) -> str:
    if why := _why_needed(session, study, before):
        return why
    if study.status == StudyStatus.KEPT and not study.published[-1].files_removed:
        return "no peer got its results, so this is the only copy"
    return ""


def why_record_stays(session: Session, study: Study, before: datetime) -> str:
    if why := _why_needed(session, study, before):
        return why
    if _patient_has(session, study, Study.last_received >= before):
        return "the patient has a more recent study"
    return ""


def has_unlogged_images(spool: Spool, session: Session, study_uid: str) -> bool:
    """Such as those that came while the database was down, or that cannot be read."""
    logged = logged_files(session, study_uid)
    return any(
        logged.get(uid) != (file.st_size, file.st_mtime_ns)
        for uid, file in spool.images(study_uid).items()
    )
