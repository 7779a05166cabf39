"""One case: its page, and the API through which that page signs and flags it."""

from contextlib import suppress
from importlib import import_module
from typing import Annotated, Any, get_args

from fastapi import APIRouter, HTTPException, Response
from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy.orm import Session

from dicom_node.cases import record
from dicom_node.cases.notices import case_notices
from dicom_node.cases.preview import preview
from dicom_node.cases.signing import drawing_unlocked
from dicom_node.cases.state import progress_of, visible_readings
from dicom_node.results.assignment import Subject
from dicom_node.results.summary import Section
from dicom_node.triage import verdicts
from dicom_node.triage.machine import ReadingRole, role_for
from dicom_node.triage.plausibility import queries
from dicom_node.triage.verdicts import Grade, Outcome, Reader, Verdict
from dicom_node.web.core.auth import READERS, AuthenticatedRequest, allow
from dicom_node.web.core.lookup import study_or_404
from dicom_node.web.core.pages import page
from dicom_node.web.reading.case_file import CaseFile, case_file
from dicom_node.web.reading.form import Fields, for_arbitration
from dicom_node.web.reading.worklist import CaseSearch, search_cases
from pipelines.errors import InputError
from storage.tables.cases import Case, CaseState, Draft

router = APIRouter(tags=["reading"])
Viewing = Annotated[AuthenticatedRequest, allow(READERS, "view case")]
Signing = Annotated[AuthenticatedRequest, allow(READERS, "sign reading")]
Flagging = Annotated[AuthenticatedRequest, allow(READERS, "flag case")]
Previewing = Annotated[AuthenticatedRequest, allow(READERS, "preview report", repeats=True)]
Drafting = Annotated[AuthenticatedRequest, allow(READERS, "save draft", repeats=True)]
Watching = Annotated[AuthenticatedRequest, allow(READERS, "refresh case", unattended=True)]


class FlagRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    version: int = Field(description="Of the results that were read.")
    comment: str = ""


class PreviewRequest(BaseModel):
    verdicts: dict[str, Verdict] = Field(
        description="One for each subject, by its label; then `Added lesion 1` and so on."
    )


class ReadingRequest(FlagRequest, PreviewRequest):
    model_config = ConfigDict(extra="forbid")

    role: ReadingRole = Field(description="As the case gave it; `reading` in a routine study.")
    confirmed: bool = Field(default=False, description="The values that are queried are right.")
    readings_seen: int | None = Field(default=None, description="How many the case listed.")
    previewed: str | None = Field(default=None, description="The `digest` of the preview.")


class ReportPreview(BaseModel):
    outcome: Outcome
    urgent: bool
    next_step: str
    by_rule: dict[str, Outcome] = Field(description="Of each finding, unless you choose another.")
    sections: list[Section]
    queries: list[str] = Field(description="Values that must be corrected or confirmed.")
    digest: str


class DraftForm(BaseModel):
    """The node keeps the page's other fields as they come."""

    model_config = ConfigDict(extra="allow")

    number: int  # higher in a later draft
    basis: str = ""


class CaseStatus(BaseModel):
    """What an open page asks for, to learn that it is out of date."""

    version: int
    basis: str  # a draft's verdicts hold only while this is the same
    notices: list[str]
    draft: dict[str, Any] | None


class Recorded(BaseModel):
    state: CaseState
    outcome: str | None
    next_study_uid: str | None = Field(description="The first other case on your worklist.")


def _recorded(auth: AuthenticatedRequest, case: Case) -> Recorded:
    waiting = (row.study_uid for row in search_cases(auth, CaseSearch(limit=2)).rows)
    following = next((uid for uid in waiting if uid != case.study_uid), None)
    return Recorded(state=CaseState(case.state), outcome=case.outcome, next_study_uid=following)


def _offered(subject: Subject) -> list[Verdict]:
    return [
        Verdict(diagnosis=diagnosis, grade=grade)
        for diagnosis in verdicts.choices(subject)
        for grade in (get_args(Grade) if diagnosis in verdicts.MUCINOUS else [None])
    ]


def _case_or_404(session: Session, study_uid: str) -> Case:
    if (case := session.get(Case, study_uid)) is None:
        raise HTTPException(404, "the log has no results of such a study")
    return case


def _starting_form(case: CaseFile, reader: Reader) -> tuple[dict[str, Fields], str]:
    """With the comment."""
    standing = [reading for reading in case.readings if reading.counts]
    if case.role == ReadingRole.ARBITRATION:
        return for_arbitration(case.assignment.subjects, [r.verdicts for r in standing]), ""
    for own in standing:
        if Reader(own.reader).key == reader.key:
            fields = {label: v.model_dump(mode="json") for label, v in own.verdicts.items()}
            return fields, own.comment
    return {}, ""


def _if_agreed(auth: AuthenticatedRequest, case: CaseFile) -> dict[str, Any] | None:
    """It comes with the page, so that agreeing and signing never wait for the report."""
    agreed = {subject.label: verdicts.proposal(subject) for subject in case.assignment.subjects}
    if case.role == ReadingRole.READING:
        with suppress(InputError):  # the case has changed meanwhile
            return preview_report(
                auth, case.study_uid, PreviewRequest(verdicts=agreed)
            ).model_dump()
    return None


@router.get("/api/v1/cases/{study_uid}")
def show_case(auth: Viewing, study_uid: str) -> CaseFile:
    return case_file(auth, study_uid)


@router.get("/cases/{study_uid}", include_in_schema=False)
def case_page(auth: Viewing, study_uid: str) -> Response:
    # First, so that a change in between makes the page look stale, and never current.
    status = case_status(auth, study_uid)
    case = case_file(auth, study_uid)
    fields, comment = _starting_form(case, auth.reader)
    start = {"fields": fields, "comment": comment, "ifAgreed": _if_agreed(auth, case)}
    return page(
        auth.request,
        "case.html",
        case=case,
        start=start | status.model_dump(),
        added=verdicts.added_subject(verdicts.ADDED),
        parts_of_gland=get_args(verdicts.Part),
        outcomes=[outcome for outcome in Outcome if outcome != Outcome.NO_LESION],
        max_reason=verdicts.MAX_REASON,
        offered=_offered,
        proposal=verdicts.proposal,
        max_comment=verdicts.MAX_COMMENT,
    )


def _basis(case: Case, reader: Reader) -> str:
    # A flag leaves a draft of a routine study valid.
    role = role_for(progress_of(case), reader) or ReadingRole.READING
    return f"{case.since_version} {role} {len(visible_readings(case, reader))}"


@router.get("/cases/{study_uid}/status", include_in_schema=False)
def case_status(auth: Watching, study_uid: str) -> CaseStatus:
    with auth.database.read() as session:
        case, reader = _case_or_404(session, study_uid), auth.reader
        draft = session.get(Draft, (study_uid, reader.key))
        return CaseStatus(
            version=case.version,
            basis=_basis(case, reader),
            notices=case_notices(session, case, reader),
            draft=draft.form if draft else None,
        )


@router.post("/cases/{study_uid}/draft", include_in_schema=False, status_code=204)
def save_draft(auth: Drafting, study_uid: str, form: DraftForm) -> None:
    """Neither a late draft nor one from a tab on an older state replaces a current one."""
    with auth.database.write() as session:
        case = _case_or_404(session, study_uid)
        uid, key, basis = case.study_uid, auth.reader.key, _basis(case, auth.reader)
        saved = session.get(Draft, (uid, key))
        rank = form.basis == basis, form.number
        if saved is None or (saved.form.get("basis") == basis, saved.form["number"]) < rank:
            session.merge(
                Draft(study_uid=uid, reader_key=key, form=form.model_dump(exclude_unset=True))
            )


@router.post("/api/v1/cases/{study_uid}/preview")
def preview_report(auth: Previewing, study_uid: str, body: PreviewRequest) -> ReportPreview:
    """The report and outcome that these verdicts give by themselves. Nothing is recorded."""
    with auth.database.read() as session:
        case = _case_or_404(session, study_uid)
        own = preview(session, auth.settings, case, auth.reader, body.verdicts)
    return ReportPreview(
        outcome=own.conclusion.outcome,
        urgent=own.summary.urgent,
        next_step=own.summary.next_step,
        by_rule={finding.proposed.label: finding.by_rule for finding in own.conclusion.findings},
        sections=own.summary.sections(),
        queries=queries(own.conclusion),
        digest=own.digest,
    )


@router.post("/api/v1/cases/{study_uid}/readings", status_code=201)
def record_reading(auth: Signing, study_uid: str, body: ReadingRequest) -> Recorded:
    """A reading, arbitration or correction. One that closes the case queues the signed report."""
    import_module("dicom_node.reports.signed")  # slow, so not while holding the write lock

    def add(session: Session) -> Case:
        uid = study_or_404(session, study_uid).uid
        return record.record(session, auth.settings, uid, reader=auth.reader, **dict(body))

    return _recorded(auth, drawing_unlocked(auth.database.write, add))


@router.post("/api/v1/cases/{study_uid}/flag", status_code=201)
def flag_case(auth: Flagging, study_uid: str, body: FlagRequest) -> Recorded:
    """Ask for two readings of a routine study. Every reader sees the comment."""
    with auth.database.write() as session:
        uid = study_or_404(session, study_uid).uid
        case = record.flag(session, auth.settings, uid, body.version, auth.reader, body.comment)
    return _recorded(auth, case)
