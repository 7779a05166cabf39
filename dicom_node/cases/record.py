"""Changing a case. Call each function within `Database.write`, which serialises writers."""

import hashlib
from collections.abc import Mapping

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from dicom_node.accounts.provider_users import may_be_one_of
from dicom_node.cases.announcements import announce
from dicom_node.cases.findings import finding_rows
from dicom_node.cases.preview import preview
from dicom_node.cases.recall import recall
from dicom_node.cases.signing import FILES_REMOVED, sign
from dicom_node.cases.worklist import WAITING
from dicom_node.config.settings import Settings
from dicom_node.delivery import release_policy
from dicom_node.results.assignment import Assignment, Lane
from dicom_node.triage import agreement, carry_over, machine
from dicom_node.triage.lanes import GLAND, unmarked
from dicom_node.triage.machine import Progress, ReadingEntry, ReadingRole, Refused
from dicom_node.triage.plausibility import queries
from dicom_node.triage.verdicts import Outcome, Reader, Verdict, checked_comment, proposal
from pipelines.errors import InputError
from storage.error_kinds import ErrorKind
from storage.tables.accounts import User
from storage.tables.cases import Case, CaseState, Draft, Reading
from storage.tables.core import Event, Run, Study, StudyStatus, log_event, now
from storage.tables.priors import review_later

# Every reader sees a flag, so this one says nothing of the lesion.
ADDED_FLAG = "A lesion was added. Its place is hidden until both readers have signed."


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
    signed = _last_signed_version(case) if case.state == CaseState.REJECTED else 0
    key = viewer.key if viewer else None
    return [r for r in case.readings if r.reader_key == key or r.version <= signed]


def _last_signed_version(case: Case) -> int:
    runs = (run for run in case.study.published if any(o.is_signed for o in run.objects))
    return max((run.version or 0 for run in runs), default=0)


def progress_of(case: Case) -> Progress:
    return machine.progress(assignment_of(case), [entry_of(r) for r in case.current_readings])


def follow(session: Session, settings: Settings, run: Run, assignment: Assignment) -> None:
    """Bring the study's case in line with the version that `run` has just published."""
    assert run.version is not None
    case = session.get(Case, run.study_uid)
    findings_hash, moved = _findings_hash(assignment), moved_here(session, run.study_uid)
    if case and case.findings_hash == findings_hash and not moved and _has_same_source(case, run):
        assignment = _refreshed(case, assignment)
    else:
        previous = [*([case] if case else []), *moved]
        case = case or Case(study_uid=run.study_uid)
        assignment = _restart(session, case, previous, assignment, run.version)
        case.since_version, case.findings_hash = run.version, findings_hash
    case.version, case.assignment = run.version, assignment.model_dump(mode="json")
    # A case that stays closed is signed again, or the PACS's newest report would be unverified.
    _update_state(session, settings, case)
    announce_case(session, settings, case)
    for old in moved:
        _mark_moved(session, settings, old)


def announce_case(session: Session, settings: Settings, case: Case) -> None:
    if settings.hl7:
        announce(session, settings, case, assignment_of(case), progress_of(case))


def moved_here(session: Session, study_uid: str) -> list[Case]:
    query = select(Case).join(Study).where(Study.moved_to == study_uid, Case.lane != Lane.MOVED)
    return list(session.scalars(query))


def _has_same_source(case: Case, run: Run) -> bool:
    """Whether the new version is of the patient and the images that its readers were shown."""
    shown = [r for r in run.study.published[:-1] if (r.version or 0) >= case.since_version]
    if not shown or any(previous.misidentified for previous in shown):
        return False
    if shown[-1].images_hash:
        return shown[-1].images_hash == run.images_hash
    return shown[-1].source_hash == run.source_hash


def _refreshed(case: Case, new: Assignment) -> Assignment:
    """For unchanged findings: keep what readers saw or added, and update the score and growth."""
    old = assignment_of(case)
    is_unread = not (case.readings or GLAND in [subject.label for subject in old.subjects])
    if case.state == CaseState.ROUTINE or (is_unread and old.readers == new.readers):
        return new.model_copy(update={"urgent": new.urgent or old.urgent})
    growths = {subject.label: subject.growth for subject in new.subjects}
    if case.readings:  # a comparison may be withdrawn, but none is added that its readers never saw
        seen = {(s.label, s.growth.source) for s in old.subjects if s.growth}
        growths = {label: g for label, g in growths.items() if g and (label, g.source) in seen}
    subjects = [s.model_copy(update={"growth": growths.get(s.label)}) for s in old.subjects]
    return old.model_copy(update={"subjects": subjects, "score": new.score})


def _restart(
    session: Session, case: Case, previous: list[Case], new: Assignment, version: int
) -> Assignment:
    """The new assignment, with the findings, flag and urgency of the `previous` cases."""
    unresolved = [
        c for c in previous if c.state != CaseState.ROUTINE and c.outcome != Outcome.NO_LESION
    ]
    flags = [(c.flagged_by, c.flag_comment) for c in unresolved if c.flagged_by]
    case.flagged_by, case.flag_comment = next(iter(flags), (None, None))
    assignment = carry_over.carry_over_findings(
        new,
        [(assignment_of(c), progress_of(c)) for c in unresolved],
        is_flagged=bool(flags),
        was_read=any(c.readings for c in previous),
    )
    if case.state == CaseState.CLOSED and assignment.readers:
        why = f"version {version} has another patient, other images or other findings"
        _log(session, case, f"the case is reopened: {why}")
    waiting = (c.opened for c in previous if c.state in WAITING)
    case.opened = min(waiting, default=now())
    return assignment


def _mark_moved(session: Session, settings: Settings, case: Case) -> None:
    """Another study's case has taken over. The readings are kept, but no longer count."""
    reason = f"its images and its case are now those of study {case.study.moved_to}"
    _end(session, settings, case, Assignment(lane=Lane.MOVED, reason=reason))


def reject(session: Session, settings: Settings, case: Case) -> None:
    """Take the case off the worklist, since its images were rejected. The readings are kept."""
    if case.urgent or _last_signed_version(case):
        what = "a signed" if _last_signed_version(case) else "an urgent"
        message = f"{what} case was removed, since its images were rejected"
        log_event(session, case.study_uid, message, error=ErrorKind.CASE_REJECTED)
    else:
        _log(session, case, "the case was removed, since its images were rejected")
    session.execute(delete(Draft).filter_by(study_uid=case.study_uid))
    _end(session, settings, case, Assignment(lane=Lane.REJECTED, reason="its images were rejected"))


def _end(session: Session, settings: Settings, case: Case, assignment: Assignment) -> None:
    case.assignment = assignment.model_dump(mode="json")
    case.since_version, case.findings_hash = case.version + 1, ""
    case.flagged_by = case.flag_comment = None
    _update_state(session, settings, case)


def raise_urgency(session: Session) -> None:
    """Run at startup, since an earlier release may have judged urgency by another rule."""
    waiting = select(Case).where(Case.state.in_(WAITING))
    for case in session.scalars(waiting.where(~Case.urgent, Case.readings_used > 0)):
        case.urgent = carry_over.is_urgent(assignment_of(case), progress_of(case))


def record(
    session: Session,
    settings: Settings,
    study_uid: str,
    version: int,
    reader: Reader,
    verdicts: Mapping[str, Verdict],
    comment: str = "",
    role: ReadingRole = ReadingRole.READING,
    *,
    confirmed: bool = False,
    readings_seen: int | None = None,
    previewed: str | None = None,
) -> Case:
    """Add a reading of the results' `version`. If it closes the case, the signed report is queued.

    `role` is what the reader meant to do, so that a blind reading that comes a moment too late is
    refused and never taken for an arbitration. Likewise, `readings_seen` is how many readings they
    were shown, and `previewed` the digest of the report that they were shown.
    """
    case = _case_for_reading(session, study_uid, version)
    is_stale = readings_seen not in (None, len(visible_readings(case, reader)))
    if case.state == CaseState.ROUTINE and any(verdict.place for verdict in verdicts.values()):
        flag(session, settings, study_uid, version, reader, ADDED_FLAG)
    progress = progress_of(case)
    if refusal := machine.refusal_reason(progress, reader, role):
        raise Refused(refusal)
    earlier = [entry.reader for entry in progress.standing]
    if role != ReadingRole.CORRECTION and may_be_one_of(session, reader, earlier):
        raise Refused("an account with your name has read this case, and nobody reads a case twice")
    if is_stale:
        raise Refused("a reading has come or changed since you opened the case; open it again")
    own_report = preview(session, settings, case, reader, verdicts)
    verdicts, comment = own_report.verdicts, checked_comment(comment)
    if previewed not in (None, own_report.digest):
        raise Refused("the report is no longer the one that you were shown; open the case again")
    queried = queries(own_report.conclusion)
    if role == ReadingRole.ARBITRATION and previewed is None:  # the page makes them remove each
        queried += [
            f"this dismisses the lesion that {entry.reader.name} added ({lesion.in_full})"
            for entry in progress.standing
            for lesion in agreement.unmatched(verdicts, entry.verdicts)
        ]
    if queried and not confirmed:
        raise InputError(
            f"{'; '.join(queried)}. If that is right, confirm it: "
            "--confirm in the command, or `confirmed` in the API"
        )
    # Else a correction that is sent twice would put two signed reports in the PACS.
    own = (entry for entry in progress.standing if entry.reader.key == reader.key)
    if any((entry.verdicts, entry.comment) == (verdicts, comment) for entry in own):
        raise Refused("this is recorded already, so there is nothing to correct")
    user = session.scalar(select(User).filter_by(name=reader.name))
    reset = user if user and user.was_reset_recently else None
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
            reset_by=reset.reset_by if reset else None,
            reset_at=reset.reset_at if reset else None,
        )
    )
    _drop_draft(session, case, reader)
    _update_state(session, settings, case)
    if case.state == CaseState.CLOSED:  # no sooner, or the RIS would tell the second reader
        announce_case(session, settings, case)
    return case


def flag(
    session: Session, settings: Settings, study_uid: str, version: int, reader: Reader, comment: str
) -> Case:
    """Ask for two readings of a routine study. Unlike a verdict, every reader sees a flag."""
    case = _case_for_reading(session, study_uid, version)
    if case.state != CaseState.ROUTINE:
        raise Refused(f"only a routine study can be flagged, and this case is {case.state}")
    if not (comment := checked_comment(comment)):
        raise InputError("a flag needs a comment that says where to look")
    if not any(result.kind == "sr" for result in case.study.published[-1].objects):
        raise Refused("the node reported nothing on this study, so there is no report to dispute")
    if case.study.published[-1].files_removed:
        raise Refused(FILES_REMOVED)
    routine = assignment_of(case)
    flagged = unmarked(Lane.FLAGGED, routine.not_assessed)
    case.assignment = flagged.model_dump(mode="json") | {"score": routine.score}
    case.flagged_by, case.flag_comment, case.opened = reader.name, comment, now()
    _log(session, case, f"flagged for reading by {reader.name}")
    _drop_draft(session, case, reader)
    _update_state(session, settings, case)
    return case


def _drop_draft(session: Session, case: Case, reader: Reader) -> None:
    session.execute(delete(Draft).filter_by(study_uid=case.study_uid, reader_key=reader.key))


def _case_for_reading(session: Session, study_uid: str, version: int) -> Case:
    case = case_of(session, study_uid)
    if case.state == CaseState.REJECTED:
        raise Refused(machine.IMAGES_REJECTED)
    if case.study.status == StudyStatus.HELD:
        raise Refused("the study has images of several patients; an administrator must resolve it")
    if moved_to := case.study.moved_to:
        raise Refused(f"the images have moved to study {moved_to}; read that once it is analysed")
    if case.study.published[-1].misidentified:
        why = "the patient has been corrected"
        if case.study.published[-1].rejection:
            why = "some of the images were rejected"
        raise Refused(f"{why}; read the case once it is analysed again")
    if not 1 <= version <= case.version:
        raise InputError(f"the results have no version {version}; the newest is {case.version}")
    if version < case.since_version:
        raise Refused(f"the findings have changed since version {version}; read {case.version}")
    return case


def _findings_hash(assignment: Assignment) -> str:
    """Hash what a reader signs. It leaves out probabilities, the score and the models' names.

    Stored cases hold this hash, so a new field may enter it only where that field is set.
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


def _update_state(session: Session, settings: Settings, case: Case) -> None:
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
        _log(session, case, f"the case is closed on version {case.version}: {case.outcome}")
    study = session.get_one(Study, case.study_uid)
    release_policy.apply(settings, study, case.state, conclusion)
    recall(settings, session, study)
    review_later(session, study.patient_id)


def _log(session: Session, case: Case, message: str) -> None:
    session.add(Event(study_uid=case.study_uid, is_error=False, message=message))
