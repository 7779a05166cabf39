"""Changing a case. Each function is one step within `Database.write`, where writers take turns."""

import hashlib
from collections.abc import Mapping

from sqlalchemy.orm import Session

from dicom_node.settings import Settings
from dicom_node.triage import clearance, machine
from dicom_node.triage.assignment import Assignment, Lane
from dicom_node.triage.conclusion import Outcome
from dicom_node.triage.lanes import GLAND, TABLE, unmarked
from dicom_node.triage.machine import Entry, Progress, Refused, Role
from dicom_node.triage.signing import FILES_REMOVED, sign
from dicom_node.triage.verdicts import Reader, Verdict, checked, checked_comment, proposal
from pipelines.errors import InputError
from storage.case_tables import Case, CaseState, Reading
from storage.prior_tables import review_later
from storage.schema import Event, Run, Study, StudyStatus, now


def case_of(session: Session, study_uid: str) -> Case:
    if case := session.get(Case, study_uid):
        return case
    raise InputError(f"the log has no results of a study {study_uid[:80]}")


def entry_of(reading: Reading) -> Entry:
    verdicts = {label: Verdict.model_validate(v) for label, v in reading.verdicts.items()}
    return Entry(
        Reader(reading.reader, reading.senior), Role(reading.role), verdicts, reading.comment
    )


def progress_of(case: Case) -> Progress:
    entries = map(entry_of, case.current_readings)
    return machine.progress(Assignment.model_validate(case.assignment), list(entries))


def follow(session: Session, settings: Settings, run: Run, assignment: Assignment) -> None:
    """Bring the study's case in line with the version that `run` has just published."""
    assert run.version is not None
    findings_hash, score = _findings_hash(assignment), assignment.score
    case = session.get(Case, run.study_uid) or Case(study_uid=run.study_uid)
    case.version = run.version
    if case.findings_hash != findings_hash:
        if case.findings_hash is not None:
            assignment = _with_what_is_owed(case, assignment)
        if case.state == CaseState.CLOSED and assignment.readers:
            _log(session, case, f"the case is reopened: version {run.version} has other findings")
        if case.state not in (CaseState.OPEN, CaseState.ARBITRATION):
            case.opened = now()
        case.since_version, case.findings_hash = run.version, findings_hash
        case.assignment = assignment.model_dump(mode="json")
    elif _owes_nothing(case):
        case.assignment = assignment.model_dump(mode="json")
    case.assignment = case.assignment | {"score": score}  # the newest, whatever else is kept
    # A case that stays closed is signed again, or the PACS's newest report would be unverified.
    _settle(session, settings, case)


def record(
    session: Session,
    settings: Settings,
    study_uid: str,
    version: int,
    reader: Reader,
    verdicts: Mapping[str, Verdict],
    comment: str = "",
    role: Role = Role.READING,
) -> Case:
    """Add a reading of the results' `version`. If it closes the case, the signed report is queued.

    `role` is what the reader meant to do, so that a blind reading that comes a moment too late is
    refused and never taken for an arbitration.
    """
    case = _as_read(session, study_uid, version)
    assignment = Assignment.model_validate(case.assignment)
    progress = progress_of(case)
    if objection := machine.objection(progress, reader, role):
        raise Refused(objection)
    verdicts, comment = checked(assignment.subjects, verdicts), checked_comment(comment)
    # Else a correction that is sent twice would put two signed reports in the PACS.
    own = (entry for entry in progress.standing if entry.reader.key == reader.key)
    if any((entry.verdicts, entry.comment) == (verdicts, comment) for entry in own):
        raise Refused("this is recorded already, so there is nothing to correct")
    case.readings.append(
        Reading(
            number=len(case.readings) + 1,
            version=version,
            at=now(),
            reader=reader.name,
            reader_key=reader.key,
            senior=reader.senior,
            role=role,
            verdicts={label: v.model_dump(mode="json") for label, v in verdicts.items()},
            comment=comment,
        )
    )
    _settle(session, settings, case)
    return case


def flag(
    session: Session, settings: Settings, study_uid: str, version: int, reader: Reader, comment: str
) -> Case:
    """Ask for two readings of a routine study. A flag is no verdict, and every reader sees it."""
    case = _as_read(session, study_uid, version)
    if case.state != CaseState.ROUTINE:
        raise Refused(f"only a routine study can be flagged, and this case is {case.state}")
    if not (comment := checked_comment(comment)):
        raise InputError("a flag needs a comment that says where to look")
    if not any(result.kind == "sr" for result in case.study.published[-1].objects):
        raise Refused("the node reported nothing on this study, so there is no report to dispute")
    if case.study.published[-1].files_removed:
        raise Refused(FILES_REMOVED)
    routine = Assignment.model_validate(case.assignment)
    flagged = unmarked(Lane.FLAGGED, routine.not_assessed)
    case.assignment = flagged.model_dump(mode="json") | {"score": routine.score}
    case.flagged_by, case.flag_comment, case.opened = reader.name, comment, now()
    _log(session, case, f"flagged for reading by {reader.name}")
    _settle(session, settings, case)
    return case


def _as_read(session: Session, study_uid: str, version: int) -> Case:
    case = case_of(session, study_uid)
    if case.study.status == StudyStatus.HELD:
        raise Refused("the study has images of several patients; an administrator must resolve it")
    if not 1 <= version <= case.version:
        raise InputError(f"the results have no version {version}; the newest is {case.version}")
    if version < case.since_version:
        raise Refused(f"the findings have changed since version {version}; read {case.version}")
    return case


def _findings_hash(assignment: Assignment) -> str:
    """Of what a reader signs. Probabilities, the score and the models' names may change beneath it.

    Stored cases hold it, so a field that they lack may enter it only where it is set.
    """
    findings = [
        (
            (s.label, s.kind, s.series_uid, str(proposal(s))),
            sorted(s.measurements.items()),
            [(criterion.key, criterion.status) for criterion in s.criteria],
            s.growth.source if s.criteria and s.growth and s.growth.prior_size_mm else None,
            *([s.obstruction] if s.obstruction else []),
        )
        for s in assignment.subjects
    ]
    return hashlib.sha256(repr((assignment.readers, findings)).encode()).hexdigest()


def _owes_nothing(case: Case) -> bool:
    """Whether its assignment is the node's own, with nothing added and nothing read."""
    labels = [subject.label for subject in Assignment.model_validate(case.assignment).subjects]
    return case.state == CaseState.ROUTINE or not (case.readings or GLAND in labels)


def _with_what_is_owed(case: Case, new: Assignment) -> Assignment:
    """A new version cannot dismiss a flag, or a finding that readers have taken up."""
    if case.state == CaseState.ROUTINE or case.outcome == Outcome.NO_LESION:
        case.flagged_by = case.flag_comment = None
    elif case.flagged_by:
        return _with_the_gland(new, Lane.FLAGGED)
    elif _has_lost_a_finding(case, new):
        return _with_the_gland(new, Lane.WITHDRAWN)
    if case.readings and new.readers == 1:
        floors = ["the findings changed after they were read"]
        return new.model_copy(update={"readers": 2, "floors": floors})
    return new


def _has_lost_a_finding(case: Case, new: Assignment) -> bool:
    """One that could not be assessed again has not gone."""
    if not new.subjects:
        return bool(case.readings) or new.lane == Lane.NOT_ASSESSED
    before = {subject.label for subject in Assignment.model_validate(case.assignment).subjects}
    lost = case.lane != Lane.WITHDRAWN and before - {subject.label for subject in new.subjects}
    return bool(lost and (case.readings or new.not_assessed))


def _with_the_gland(new: Assignment, lane: Lane) -> Assignment:
    """So that two readers give a verdict on what the node does not mark."""
    gland = unmarked(lane, new.not_assessed)
    both = {
        "readers": gland.readers,
        "subjects": new.subjects + gland.subjects,
        "floors": [*new.floors, TABLE[lane].reason],
    }
    return new.model_copy(update=both) if new.subjects else gland


def _settle(session: Session, settings: Settings, case: Case) -> None:
    """Derive the case's columns from its assignment and readings, and sign it if it is closed."""
    assignment, progress = Assignment.model_validate(case.assignment), progress_of(case)
    conclusion, worst = progress.conclusion, next(iter(assignment.subjects), None)
    case.state, case.lane, case.urgent = progress.state, assignment.lane, assignment.urgent
    case.readings_needed, case.readings_used = assignment.readers, len(progress.standing)
    case.readings_saved = machine.readings_saved(assignment) if conclusion else 0
    case.ai_class = proposal(worst).lesion_class if worst else None
    case.ai_model = (worst.model or None) if worst else None
    case.closed = case.outcome = case.final_class = case.ai_agreed = None
    if conclusion and worst:
        final = conclusion.findings[0].verdict
        case.closed, case.outcome = case.current_readings[-1].at, conclusion.outcome
        case.final_class = final.lesion_class
        case.ai_agreed = case.ai_class == case.final_class or machine.confirms(final, worst)
    session.add(case)
    if conclusion:
        sign(session, settings, case, assignment, progress)
        _log(session, case, f"the case is closed on version {case.version}: {case.outcome}")
    study = session.get_one(Study, case.study_uid)
    clearance.apply(settings, study, case.state, conclusion)
    review_later(session, study.patient_id)


def _log(session: Session, case: Case, message: str) -> None:
    session.add(Event(study_uid=case.study_uid, is_error=False, message=message))
