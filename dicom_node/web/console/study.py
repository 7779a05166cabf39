"""The log in the console: its lists, and one study's story."""

from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Query, Response

from dicom_node.admin import study_actions
from dicom_node.web.console import lists
from dicom_node.web.console.lists import AuditSearch, Lister, Paged, study_called
from dicom_node.web.console.timeline import timeline
from dicom_node.web.core.auth import ADMINISTRATORS, AuthenticatedRequest, allow
from dicom_node.web.core.pages import go_to, page
from pipelines.errors import InputError
from storage import queries
from storage.tables.core import StudyStatus

router = APIRouter(include_in_schema=False)
Asked = Annotated[Paged, Query()]
AskedOfAudit = Annotated[AuditSearch, Query()]


def _list(visit: AuthenticatedRequest, template: str, lister: Lister, search: Paged) -> Response:
    found, error = lists.Page[queries.Row](rows=[], next_offset=None), ""
    try:
        found = lists.find(visit, lister, search)
    except InputError as refusal:
        error = str(refusal)
    values = {"statuses": list(StudyStatus), "peers": visit.settings.peers, "error": error}
    status = 400 if error else 200
    return page(visit.request, template, status, search=search, found=found, **values)


@router.get("/studies")
def search_studies(
    visit: Annotated[AuthenticatedRequest, allow(ADMINISTRATORS, "search studies")], search: Asked
) -> Response:
    return _list(visit, "studies.html", queries.studies, search)


@router.get("/studies.csv")
def export_studies(
    visit: Annotated[AuthenticatedRequest, allow(ADMINISTRATORS, "export studies")], search: Asked
) -> Response:
    return lists.export(visit, queries.studies, search, queries.STUDY_COLUMNS, "studies")


@router.get("/errors")
def search_errors(
    visit: Annotated[AuthenticatedRequest, allow(ADMINISTRATORS, "search errors")], search: Asked
) -> Response:
    return _list(visit, "errors.html", queries.errors, search)


@router.get("/errors.csv")
def export_errors(
    visit: Annotated[AuthenticatedRequest, allow(ADMINISTRATORS, "export errors")], search: Asked
) -> Response:
    return lists.export(visit, queries.errors, search, queries.EVENT_COLUMNS, "errors")


@router.get("/audit")
def search_audit(
    visit: Annotated[AuthenticatedRequest, allow(ADMINISTRATORS, "search audit")],
    search: AskedOfAudit,
) -> Response:
    return _list(visit, "audit.html", search.lister, search)


@router.get("/audit.csv")
def export_audit(
    visit: Annotated[AuthenticatedRequest, allow(ADMINISTRATORS, "export audit")],
    search: AskedOfAudit,
) -> Response:
    return lists.export(visit, search.lister, search, queries.AUDIT_COLUMNS, "audit")


@router.get("/studies/{study_uid}")
def show(
    visit: Annotated[AuthenticatedRequest, allow(ADMINISTRATORS, "view study")], study_uid: str
) -> Response:
    with visit.database.read() as session:
        story = queries.story(session, study_called(session, study_uid).uid)
        steps = timeline(session, story)
    return page(visit.request, "study.html", study=story, steps=steps)


@router.post("/studies/{study_uid}/rerun")
def rerun(
    visit: Annotated[AuthenticatedRequest, allow(ADMINISTRATORS, "rerun")], study_uid: str
) -> Response:
    with visit.database.write() as session:
        study_actions.rerun(session, study_called(session, study_uid), visit.user.name)
    return go_to(f"/studies/{quote(study_uid)}")


@router.post("/studies/{study_uid}/resend")
def resend(
    visit: Annotated[AuthenticatedRequest, allow(ADMINISTRATORS, "resend")], study_uid: str
) -> Response:
    with visit.database.write() as session:
        study = study_called(session, study_uid)
        study_actions.resend(visit.settings, session, study, visit.user.name)
    return go_to(f"/studies/{quote(study_uid)}")
