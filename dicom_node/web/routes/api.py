"""The console's queries and actions as JSON."""

from typing import Annotated, Any

from fastapi import APIRouter
from pydantic import BaseModel, Field

from dicom_node.admin import study_actions
from dicom_node.web.console import lists
from dicom_node.web.console.lists import Page, study_called
from dicom_node.web.console.overview import Moment, Overview, overview
from dicom_node.web.console.plots import Plot
from dicom_node.web.console.study import Asked, AskedOfAudit
from dicom_node.web.console.trends import trends
from dicom_node.web.core.auth import ADMINISTRATORS, EVERYONE, AuthenticatedRequest, allow
from dicom_node.web.routes.console import Days
from storage import queries
from storage.queries import Row
from storage.tables.accounts import Role
from storage.tables.core import StudyStatus

router = APIRouter(prefix="/api/v1", tags=["console"])


class Me(BaseModel):
    name: str
    full_name: str
    roles: list[Role]


class StudyRow(BaseModel):
    study_uid: str
    status: StudyStatus
    images: int
    patient_id: str
    patient_name: str
    accession: str
    study_date: str
    description: str
    sender: str
    received: Moment
    version: int | None
    reason: str


class Story(StudyRow):
    first_received: Moment
    series: list[Row]
    runs: list[Row] = Field(description="Each with its decisions, results, timings and deliveries.")
    events: list[Row]


class ErrorRow(BaseModel):
    at: Moment
    study_uid: str | None
    message: str


class AuditRow(BaseModel):
    at: Moment
    user_name: str
    address: str
    action: str
    outcome: str
    study_uid: str | None
    detail: str


class Queued(BaseModel):
    message: str


@router.get("/me", response_model=Me)
def me(visit: Annotated[AuthenticatedRequest, allow(EVERYONE, "view account")]) -> Any:
    """Whose token this is."""
    return visit.user


@router.get("/studies", response_model=Page[StudyRow])
def search_studies(
    visit: Annotated[AuthenticatedRequest, allow(ADMINISTRATORS, "search studies")], search: Asked
) -> Any:
    """The newest first."""
    return lists.find(visit, queries.studies, search)


@router.get("/studies/{study_uid}", response_model=Story)
def story(
    visit: Annotated[AuthenticatedRequest, allow(ADMINISTRATORS, "view study")], study_uid: str
) -> Any:
    with visit.database.read() as session:
        return queries.story(session, study_called(session, study_uid).uid)


@router.post("/studies/{study_uid}/rerun", status_code=202)
def rerun(
    visit: Annotated[AuthenticatedRequest, allow(ADMINISTRATORS, "rerun")], study_uid: str
) -> Queued:
    """Analyse it again, and send the results as a new version."""
    with visit.database.write() as session:
        study = study_called(session, study_uid)
        return Queued(message=study_actions.rerun(session, study, visit.user.name))


@router.post("/studies/{study_uid}/resend", status_code=202)
def resend(
    visit: Annotated[AuthenticatedRequest, allow(ADMINISTRATORS, "resend")], study_uid: str
) -> Queued:
    """Send its current results again, unchanged."""
    with visit.database.write() as session:
        study = study_called(session, study_uid)
        return Queued(message=study_actions.resend(visit.settings, session, study, visit.user.name))


@router.get("/errors", response_model=Page[ErrorRow])
def search_errors(
    visit: Annotated[AuthenticatedRequest, allow(ADMINISTRATORS, "search errors")], search: Asked
) -> Any:
    return lists.find(visit, queries.errors, search)


@router.get("/audit", response_model=Page[AuditRow])
def search_audit(
    visit: Annotated[AuthenticatedRequest, allow(ADMINISTRATORS, "search audit")],
    search: AskedOfAudit,
) -> Any:
    return lists.find(visit, search.lister, search)


@router.get("/overview")
def show_overview(
    visit: Annotated[AuthenticatedRequest, allow(ADMINISTRATORS, "view overview")],
) -> Overview:
    with visit.database.read() as session:
        return overview(visit.settings, session)


@router.get("/trends")
def show_trends(
    visit: Annotated[AuthenticatedRequest, allow(ADMINISTRATORS, "view trends")], days: Days = 30
) -> list[Plot]:
    """The figures behind the console's plots."""
    with visit.database.read() as session:
        return trends(session, days)
