"""One case: its page, and the API through which that page signs and flags it."""

from importlib import import_module
from typing import Annotated, get_args

from fastapi import APIRouter, Response
from pydantic import BaseModel, ConfigDict, Field

from dicom_node.cases import record
from dicom_node.results.assignment import Subject
from dicom_node.triage import verdicts
from dicom_node.triage.machine import ReadingRole
from dicom_node.triage.verdicts import Grade, Reader, Verdict
from dicom_node.web.core.auth import READERS, AuthenticatedRequest, allow
from dicom_node.web.core.lookup import study_or_404
from dicom_node.web.core.pages import page
from dicom_node.web.reading.case_file import CaseFile, case_file
from dicom_node.web.reading.worklist import CaseSearch, search_cases
from storage.tables.cases import Case, CaseState

router = APIRouter(tags=["reading"])
Viewing = Annotated[AuthenticatedRequest, allow(READERS, "view case")]
Signing = Annotated[AuthenticatedRequest, allow(READERS, "sign reading")]
Flagging = Annotated[AuthenticatedRequest, allow(READERS, "flag case")]


class FlagRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    version: int = Field(description="Of the results that were read.")
    comment: str = ""


class ReadingRequest(FlagRequest):
    role: ReadingRole = Field(description="As the case gave it when it was read.")
    verdicts: dict[str, Verdict] = Field(description="One for each subject, by its label.")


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


@router.get("/api/v1/cases/{study_uid}")
def show_case(auth: Viewing, study_uid: str) -> CaseFile:
    return case_file(auth, study_uid)


@router.get("/cases/{study_uid}", include_in_schema=False)
def case_page(auth: Viewing, study_uid: str) -> Response:
    case = case_file(auth, study_uid)
    own = [r for r in case.readings if r.counts and Reader(r.reader).key == auth.reader.key]
    return page(
        auth.request,
        "case.html",
        case=case,
        own=own[-1] if own and case.role else None,
        offered=_offered,
        proposal=verdicts.proposal,
        most_comment=verdicts.MAX_COMMENT,
    )


@router.post("/api/v1/cases/{study_uid}/readings", status_code=201)
def record_reading(auth: Signing, study_uid: str, body: ReadingRequest) -> Recorded:
    """A reading, arbitration or correction. One that closes the case queues the signed report."""
    import_module("dicom_node.reports.signed")  # slow, so not while holding the write lock
    with auth.database.write() as session:
        uid = study_or_404(session, study_uid).uid
        case = record.record(session, auth.settings, uid, reader=auth.reader, **dict(body))
    return _recorded(auth, case)


@router.post("/api/v1/cases/{study_uid}/flag", status_code=201)
def flag_case(auth: Flagging, study_uid: str, body: FlagRequest) -> Recorded:
    """Ask for two readings of a routine study. Every reader sees the comment."""
    with auth.database.write() as session:
        uid = study_or_404(session, study_uid).uid
        case = record.flag(session, auth.settings, uid, body.version, auth.reader, body.comment)
    return _recorded(auth, case)
