"""Recording a reading or a flag. Call each within `Database.write`, which serialises writers."""

from collections.abc import Mapping

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from dicom_node.accounts.provider_users import may_be_one_of
from dicom_node.cases.preview import preview
from dicom_node.cases.signing import FILES_REMOVED
from dicom_node.cases.state import (
    announce_case,
    assignment_of,
    case_of,
    progress_of,
    update_state,
    visible_readings,
)
from dicom_node.config.settings import Settings
from dicom_node.results.assignment import Lane
from dicom_node.triage import agreement, machine
from dicom_node.triage.lanes import unmarked
from dicom_node.triage.machine import ReadingRole, Refused
from dicom_node.triage.plausibility import queries
from dicom_node.triage.verdicts import Reader, Verdict, checked_comment
from pipelines.errors import InputError
from storage.tables.accounts import User
from storage.tables.cases import Case, CaseState, Draft, Reading
from storage.tables.core import StudyStatus, log_event, now

# Every reader sees a flag, so this one says nothing of the lesion.
ADDED_FLAG = "A lesion was added. Its place is hidden until both readers have signed."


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
    update_state(session, settings, case)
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
    log_event(session, case.study_uid, f"flagged for reading by {reader.name}")
    _drop_draft(session, case, reader)
    update_state(session, settings, case)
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
