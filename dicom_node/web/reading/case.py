"""Cases as JSON. The case page signs and flags through these calls too."""

from importlib import import_module
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, ConfigDict, Field

from dicom_node.cases import record
from dicom_node.triage.machine import ReadingRole
from dicom_node.triage.verdicts import Verdict
from dicom_node.web.case_file import CaseFile, case_file
from dicom_node.web.console.lists import Page, study_called
from dicom_node.web.core.auth import READERS, AuthenticatedRequest, allow
from dicom_node.web.reading.worklist import CaseRow, CaseSearch, find_cases, reader_of
from storage.tables.cases import Case, CaseState

router = APIRouter(prefix="/api/v1/cases", tags=["reading"])
AskedOfCases = Annotated[CaseSearch, Query()]


class Said(BaseModel):
    model_config = ConfigDict(extra="forbid")

    version: int = Field(description="Of the results that were read.")
    comment: str = ""


class Signed(Said):
    role: ReadingRole = Field(description="As the case gave it when it was read.")
    verdicts: dict[str, Verdict] = Field(description="One for each subject, by its label.")


class Recorded(BaseModel):
    state: CaseState
    outcome: str | None
    next_study_uid: str | None = Field(description="The first other case on your worklist.")


def _recorded(visit: AuthenticatedRequest, case: Case) -> Recorded:
    waiting = (row.study_uid for row in find_cases(visit, CaseSearch(limit=2)).rows)
    following = next((uid for uid in waiting if uid != case.study_uid), None)
    return Recorded(state=CaseState(case.state), outcome=case.outcome, next_study_uid=following)


@router.get("")
def search_cases(
    visit: Annotated[AuthenticatedRequest, allow(READERS, "search cases")], asked: AskedOfCases
) -> Page[CaseRow]:
    """Waiting cases come urgent first, then oldest first; any others, newest first."""
    return find_cases(visit, asked)


@router.get("/{study_uid}")
def show_case(
    visit: Annotated[AuthenticatedRequest, allow(READERS, "view case")], study_uid: str
) -> CaseFile:
    return case_file(visit, study_uid)


@router.post("/{study_uid}/readings", status_code=201)
def record_reading(
    visit: Annotated[AuthenticatedRequest, allow(READERS, "sign reading")],
    study_uid: str,
    said: Signed,
) -> Recorded:
    """A reading, arbitration or correction. One that closes the case queues the signed report."""
    import_module("dicom_node.reports.verified")  # now, and not while other writers wait
    with visit.database.write() as session:
        case = record.record(
            session,
            visit.settings,
            study_called(session, study_uid).uid,
            said.version,
            reader_of(visit),
            said.verdicts,
            said.comment,
            said.role,
        )
    return _recorded(visit, case)


@router.post("/{study_uid}/flag", status_code=201)
def flag_case(
    visit: Annotated[AuthenticatedRequest, allow(READERS, "flag case")], study_uid: str, said: Said
) -> Recorded:
    """Ask for two readings of a routine study. Every reader sees the comment."""
    with visit.database.write() as session:
        uid, reader = study_called(session, study_uid).uid, reader_of(visit)
        case = record.flag(session, visit.settings, uid, said.version, reader, said.comment)
    return _recorded(visit, case)
