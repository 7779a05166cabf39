"""A stored case, and the state that its assignment and readings give it.

Call a function that changes a case within `Database.write`, which serialises writers.
"""

from sqlalchemy import select
from sqlalchemy.orm import Session

from dicom_node.cases.announcements import announce
from dicom_node.cases.findings import finding_rows
from dicom_node.cases.recall import recall
from dicom_node.cases.signing import sign
from dicom_node.cases.worklist import WAITING
from dicom_node.config.settings import Settings
from dicom_node.delivery import release_policy
from dicom_node.results.assignment import Assignment
from dicom_node.triage import agreement, carry_over, machine
from dicom_node.triage.machine import Progress, ReadingEntry, ReadingRole
from dicom_node.triage.verdicts import Reader, Verdict, proposal
from pipelines.errors import InputError
from storage.tables.cases import Case, CaseState, Reading
from storage.tables.core import Study, log_event
from storage.tables.priors import review_later


def case_of(session: Session, study_uid: str) -> Case:
    if case := session.get(Case, study_uid):
        return case
    raise InputError(f"the log has no results of a study {study_uid[:80]}")


def assignment_of(case: Case) -> Assignment:
    return Assignment.model_validate(case.assignment)


def entry_of(reading: Reading) -> ReadingEntry:
    verdicts = {label: Verdict.model_validate(v) for label, v in reading.verdicts.items()}
    reader, role = Reader(reading.reader, reading.senior), ReadingRole(reading.role)
    return ReadingEntry(reader, role, verdicts, reading.comment, reading.legacy)


def visible_readings(case: Case, viewer: Reader | None) -> list[Reading]:
    """While the case awaits a first or second reading, only the viewer's own.

    A rejected case may open again, so there the readings that were never signed stay blinded.
    """
    if case.state not in (CaseState.OPEN, CaseState.REJECTED):
        return case.readings
    signed = last_signed_version(case) if case.state == CaseState.REJECTED else 0
    key = viewer.key if viewer else None
    return [r for r in case.readings if r.reader_key == key or r.version <= signed]


def last_signed_version(case: Case) -> int:
    runs = (run for run in case.study.published if any(o.is_signed for o in run.objects))
    return max((run.version or 0 for run in runs), default=0)


def progress_of(case: Case) -> Progress:
    return machine.progress(assignment_of(case), [entry_of(r) for r in case.current_readings])


def announce_case(session: Session, settings: Settings, case: Case) -> None:
    if settings.hl7:
        announce(session, settings, case, assignment_of(case), progress_of(case))


def raise_urgency(session: Session) -> None:
    """Run at startup, since an earlier release may have judged urgency by another rule."""
    waiting = select(Case).where(Case.state.in_(WAITING))
    for case in session.scalars(waiting.where(~Case.urgent, Case.readings_used > 0)):
        case.urgent = carry_over.is_urgent(assignment_of(case), progress_of(case))


def retire(session: Session, settings: Settings, case: Case, assignment: Assignment) -> None:
    """Give it a lane that nobody reads. Its readings are kept, but no longer count."""
    case.assignment = assignment.model_dump(mode="json")
    case.since_version, case.findings_hash = case.version + 1, ""
    case.flagged_by = case.flag_comment = None
    update_state(session, settings, case)


def update_state(session: Session, settings: Settings, case: Case) -> None:
    """Derive the case's columns from its assignment and readings, and sign it if it is closed."""
    assignment, progress = assignment_of(case), progress_of(case)
    conclusion, worst = progress.conclusion, next(iter(assignment.subjects), None)
    case.state, case.lane = progress.state, assignment.lane
    case.urgent = assignment.urgent or carry_over.is_urgent(assignment, progress)
    case.readings_needed, case.readings_used = assignment.readers, len(progress.standing)
    case.readings_saved = machine.readings_saved(assignment) if conclusion else 0
    case.ai_class = proposal(worst).lesion_class if worst else None
    case.ai_model = (worst.model or None) if worst else None
    case.closed = case.outcome = case.final_class = case.ai_agreed = None
    if conclusion and worst:
        final = conclusion.findings[0].verdict
        case.closed, case.outcome = case.current_readings[-1].at, conclusion.outcome
        case.final_class = final.lesion_class
        case.ai_agreed = case.ai_class == case.final_class or agreement.confirms(final, worst)
    case.findings = finding_rows(assignment, conclusion)
    session.add(case)
    if conclusion:
        sign(session, settings, case, assignment, progress)
        message = f"the case is closed on version {case.version}: {case.outcome}"
        log_event(session, case.study_uid, message)
    study = session.get_one(Study, case.study_uid)
    release_policy.apply(settings, study, case.state, conclusion)
    recall(settings, session, study)
    review_later(session, study.patient_id)
