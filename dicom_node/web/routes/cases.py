"""The reading room's pages."""

from typing import Annotated, get_args

from fastapi import APIRouter, Response

from dicom_node.results.assignment import Lane, Subject
from dicom_node.triage.verdicts import (
    MAX_COMMENT,
    MUCINOUS,
    Grade,
    Reader,
    Verdict,
    choices,
    proposal,
)
from dicom_node.web.case_file import case_file
from dicom_node.web.core.auth import READERS, SENIORS, AuthenticatedRequest, allow
from dicom_node.web.core.pages import page
from dicom_node.web.reading.case import AskedOfCases
from dicom_node.web.reading.worklist import LISTS, CaseSearch, find_cases, reader_of

router = APIRouter(include_in_schema=False)


def _list(visit: AuthenticatedRequest, template: str, asked: CaseSearch) -> Response:
    titles = {name: title for name, (title, _) in LISTS.items()}
    if not visit.has(SENIORS):
        del titles["arbitration"]
    found = find_cases(visit, asked)
    return page(visit.request, template, asked=asked, found=found, lists=titles, lanes=list(Lane))


@router.get("/worklist")
def worklist(
    visit: Annotated[AuthenticatedRequest, allow(READERS, "search cases")], asked: AskedOfCases
) -> Response:
    return _list(visit, "worklist.html", asked)


@router.get("/worklist/rows")
def refresh(
    visit: Annotated[AuthenticatedRequest, allow(READERS, "refresh worklist", unattended=True)],
    asked: AskedOfCases,
) -> Response:
    return _list(visit, "worklist_rows.html", asked)


def _offered(subject: Subject) -> list[Verdict]:
    return [
        Verdict(diagnosis=diagnosis, grade=grade)
        for diagnosis in choices(subject)
        for grade in (get_args(Grade) if diagnosis in MUCINOUS else [None])
    ]


@router.get("/cases/{study_uid}")
def show(
    visit: Annotated[AuthenticatedRequest, allow(READERS, "view case")], study_uid: str
) -> Response:
    case = case_file(visit, study_uid)
    own = [r for r in case.readings if r.counts and Reader(r.reader).key == reader_of(visit).key]
    return page(
        visit.request,
        "case.html",
        case=case,
        own=own[-1] if own and case.role else None,
        offered=_offered,
        proposal=proposal,
        most_comment=MAX_COMMENT,
    )
