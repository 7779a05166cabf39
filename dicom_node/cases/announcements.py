"""What the RIS is told of a case. Call these in the transaction that changes the case."""

from sqlalchemy.orm import Session

from dicom_node.cases.signing import signed_summary
from dicom_node.config.hl7 import RIS
from dicom_node.config.settings import Settings
from dicom_node.results.assignment import Assignment
from dicom_node.results.study_result import FILE_NAME, StudyResult
from dicom_node.results.summary import Summary
from dicom_node.triage.machine import Progress
from storage import ris_messages
from storage.error_kinds import ErrorKind
from storage.spool import Spool
from storage.studies import further_senders_of, identity_of, senders_of
from storage.tables.cases import Case
from storage.tables.core import RisEvent, RisMessage, Study, log_event

REOPENED = "The study has changed since the signed report, which this replaces."
UNDISMISSED = "An earlier finding is not found now. It stands until a radiologist dismisses it."


def announce(
    session: Session, settings: Settings, case: Case, assignment: Assignment, progress: Progress
) -> None:
    """Queue the case's signed report, or else the AI's summary, unless the RIS has it already."""
    study = case.study
    if settings.hl7 is None or not _is_announced(session, settings, study):
        return
    ris_messages.withdraw_misfiled(session, study)
    patient, told = identity_of(session, study), ris_messages.standing(study)
    is_final = any(message.event != RisEvent.PRELIMINARY for message in told)
    kind = RisEvent.SIGNED if progress.conclusion else RisEvent.PRELIMINARY
    event = RisEvent.CORRECTION if is_final else kind  # in HL7, nothing else follows a final result
    if kind not in settings.hl7.events:
        return
    summary: Summary | None
    if progress.conclusion:
        summary = signed_summary(session, case, assignment, progress)
    else:
        summary = _unverified(settings, case, assignment, told, is_final)
    if summary is None:
        return
    content = {
        "identity": list(patient),
        "accession": study.accession,
        "study_date": study.study_date,
        "urgent": summary.urgent,
        "summary": summary.model_dump(mode="json"),
    }
    if told and all(getattr(told[-1], name) == value for name, value in content.items()):
        return
    if event not in settings.hl7.events:
        advice = f"the RIS gets no corrections, so correct its report for {told[-1].subject}"
        log_event(session, study.uid, f"{advice} by hand", ErrorKind.RIS_NOT_TOLD)
        return
    if not (patient.patient_id and study.accession):
        lacking = "accession number" if patient.patient_id else "patient ID"
        why = f"the study has no {lacking} to file it under"
        log_event(
            session, study.uid, f"the RIS gets no {kind} result: {why}", ErrorKind.RIS_NOT_TOLD
        )
        return
    message = RisMessage(peer=RIS, event=event, version=case.version, **content)
    ris_messages.queue(session, study, message)


def _is_announced(session: Session, settings: Settings, study: Study) -> bool:
    """A RIS that has a result must hear of its correction, whoever sent that."""
    senders = senders_of(session, study.uid) or {study.sender}  # its images may all be rejected
    senders |= further_senders_of(session, study.uid)
    return bool(ris_messages.standing(study) or senders & settings.announced_senders)


def _unverified(
    settings: Settings, case: Case, assignment: Assignment, told: list[RisMessage], is_final: bool
) -> Summary | None:
    """The summary that the DICOM objects have. The case's own assignment may name a class that
    they withhold. None if there is nothing to say.
    """
    run = case.study.published[-1]
    if not (run.objects or assignment.readers or told):  # not assessed, and the PACS is not told
        return None
    if any(m.summary["signatures"] and m.version >= case.since_version for m in told):
        return None  # its readers now disagree, and what they signed stands until that is settled
    folder = Spool(settings.data_dir).result_folder(run.study_uid, run.id, run.attempt)
    try:
        summary = StudyResult.model_validate_json((folder / FILE_NAME).read_bytes()).summary
    except FileNotFoundError:  # after retention
        return None
    if not summary.impression:  # release 0.1.0 stored none
        return None
    # A RIS shows only the newest text, so that must not pass for an all-clear.
    notes = [REOPENED] if is_final else []
    notes += [UNDISMISSED] if assignment.withdrawn else []
    # An undismissed finding also outlasts a withdrawal, as of another patient's series.
    earlier = told or (case.study.messages if assignment.withdrawn else [])
    stays_urgent = bool(earlier) and earlier[-1].urgent and assignment.urgent
    changes = {"replaces": " ".join(notes), "urgent": summary.urgent or stays_urgent}
    return summary.model_copy(update=changes)
