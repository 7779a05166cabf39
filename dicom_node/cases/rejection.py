"""What rejected images do to a case. Call `follow_notes` within `Database.write`."""

from sqlalchemy import delete
from sqlalchemy.orm import Session

from dicom_node.cases.recall import recall
from dicom_node.cases.state import assignment_of, last_signed_version, progress_of, retire
from dicom_node.cases.versions import moved_here
from dicom_node.config.settings import Settings
from dicom_node.results.assignment import Assignment, Lane
from storage import rejections, ris_messages
from storage.error_kinds import ErrorKind
from storage.rejection_notes import MISIDENTIFYING, RejectionReason
from storage.spool import Spool
from storage.tables.cases import Case, CaseState, Draft
from storage.tables.core import Study, log_event


def follow_notes(settings: Settings, session: Session, study: Study) -> bool:
    """Whether the study has lost images to a note just now."""
    peer_names = {peer.ae_title: peer.name for peer in settings.peers if peer.ae_title}
    if not (touched := rejections.follow(session, Spool(settings.data_dir), study, peer_names)):
        return False
    case = session.get(Case, study.uid)
    void = [case] if case and _is_void(case, touched) else []
    if study.rejected:  # these waited for this study's analysis, which will not come
        void += moved_here(session, study.uid)
    for each in void:
        if each.state != CaseState.REJECTED:
            reject(session, settings, each)
    run = next(reversed(study.published), None)
    if run and run.rejection and (case in void or run.rejection in MISIDENTIFYING):
        why = f"its images were rejected ({RejectionReason(run.rejection).meaning})"
        ris_messages.withdraw(session, study, why)
    recall(settings, session, study)
    return True


def reject(session: Session, settings: Settings, case: Case) -> None:
    """Take the case off the worklist, since its images were rejected."""
    if case.urgent or last_signed_version(case):
        what = "a signed" if last_signed_version(case) else "an urgent"
        message = f"{what} case was removed, since its images were rejected"
        log_event(session, case.study_uid, message, error=ErrorKind.CASE_REJECTED)
    else:
        log_event(session, case.study_uid, "the case was removed, since its images were rejected")
    session.execute(delete(Draft).filter_by(study_uid=case.study_uid))
    assignment = Assignment(lane=Lane.REJECTED, reason="its images were rejected")
    retire(session, settings, case, assignment)


def _is_void(case: Case, touched: set[str]) -> bool:
    """A finding in images of poor quality is still this patient's, so only readers dismiss it.

    In doubt the case stays, and its next version carries the findings over.
    """
    study, run = case.study, case.study.published[-1]
    if study.rejected:
        return run.misidentified or case.state == CaseState.ROUTINE
    sources = {subject.series_uid for subject in assignment_of(case).subjects}
    verdicts = (v for entry in progress_of(case).standing for v in entry.verdicts.values())
    # Its series may also have left by a move, which dismisses nothing.
    if not sources & touched or None in sources or any(verdict.place for verdict in verdicts):
        return False
    return run.rejection in MISIDENTIFYING and sources.isdisjoint(s.uid for s in study.series)
