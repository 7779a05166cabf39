"""What rejected images do to a case. Call `follow_notes` within `Database.write`."""

from sqlalchemy import delete
from sqlalchemy.orm import Session

from dicom_node.cases.provenance import Provenance, standing_findings
from dicom_node.cases.recall import recall
from dicom_node.cases.state import assignment_of, last_signed_version, retire
from dicom_node.cases.versions import moved_here
from dicom_node.config.settings import Settings
from dicom_node.results.assignment import Assignment, Lane
from storage import rejections, ris_messages, studies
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
    void = [case] if case and _is_void(case) else []
    if study.rejected:  # these waited for this study's analysis, which will not come
        void += moved_here(session, study.uid)
    for each in void:
        if each.state != CaseState.REJECTED:
            reject(session, settings, each)
    _take_out_misfiled(session, settings, study, touched)
    _take_back(session, settings, study, is_void=case in void)
    return True


def reject(session: Session, settings: Settings, case: Case) -> None:
    """Take the case off the worklist, since its images were rejected."""
    _log_loss(session, case, "was removed, since its images were rejected")
    session.execute(delete(Draft).filter_by(study_uid=case.study_uid))
    assignment = Assignment(lane=Lane.REJECTED, reason="its images were rejected")
    retire(session, settings, case, assignment)


def _log_loss(session: Session, case: Case, what: str) -> None:
    if case.urgent or last_signed_version(case):
        which = "a signed" if last_signed_version(case) else "an urgent"
        log_event(session, case.study_uid, f"{which} case {what}", error=ErrorKind.CASE_REJECTED)
    else:
        log_event(session, case.study_uid, f"the case {what}")


def _is_void(case: Case) -> bool:
    """A finding in images of poor quality is still this patient's, so only readers dismiss it."""
    is_anothers = case.study.published[-1].misidentified
    return case.study.rejected and (is_anothers or case.state == CaseState.ROUTINE)


def _take_out_misfiled(
    session: Session, settings: Settings, study: Study, touched: dict[str, RejectionReason]
) -> None:
    """Take the findings of another patient's series out of the case, whichever version had them.

    While any of a series' images is in use, its findings stay for the readers.
    """
    holder = session.get_one(Study, study.moved_to or study.uid)
    in_use = {series.uid for series in holder.series}
    misfiled = {uid: why for uid, why in touched.items() if why in MISIDENTIFYING}
    misfiled = {uid: why for uid, why in misfiled.items() if uid not in in_use}
    cases = [session.get(Case, holder.uid), *moved_here(session, holder.uid)] if misfiled else []
    for case in filter(None, cases):
        before, provenance = _at_stake(case), Provenance.of(case)
        provenance.misfiled.update(misfiled)
        provenance.store(case)
        after, shown = _at_stake(case), {s.series_uid for s in assignment_of(case).subjects}
        if after == before and shown.isdisjoint(misfiled):
            continue
        if holder.rejected or not (after or case.flagged_by):
            reject(session, settings, case)
        else:
            _log_loss(session, case, "lost a finding, since its series was rejected")
        if case.study is holder:
            # Nobody can sign it until the next version, which starts from the findings that stand.
            rejections.reject_run(session, holder.published[-1], min(misfiled.values()))
            if not holder.rejected:
                studies.record_changes(session, holder.uid, [], [])
            _take_back(session, settings, holder, is_void=True)


def _at_stake(case: Case) -> dict[str, bool]:
    """The labels of the findings that stand, each with whether it is urgent."""
    found = standing_findings(case, was_read=bool(case.readings))
    urgent = {origin.label for origin in found if origin.urgent}
    return {origin.label: origin.label in urgent for origin in found}


def _take_back(session: Session, settings: Settings, study: Study, is_void: bool) -> None:
    """From the RIS and from the peers."""
    run = next(reversed(study.published), None)
    if run and run.rejection and (is_void or run.rejection in MISIDENTIFYING):
        why = f"its images were rejected ({RejectionReason(run.rejection).meaning})"
        ris_messages.withdraw(session, study, why)
    recall(settings, session, study)
