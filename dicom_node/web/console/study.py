"""One study: its history, and the rerun and resend actions."""

from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from dicom_node.admin import study_actions
from dicom_node.runtime.times import Moment
from dicom_node.web.console.lists import StudyRow
from dicom_node.web.console.timeline import timeline
from dicom_node.web.core.auth import ADMINISTRATORS, AuthenticatedRequest, allow
from dicom_node.web.core.lookup import study_or_404
from dicom_node.web.core.pages import page, redirect
from storage import queries
from storage.queries import Row

router = APIRouter(tags=["console"])
Viewing = Annotated[AuthenticatedRequest, allow(ADMINISTRATORS, "view study")]
Rerunning = Annotated[AuthenticatedRequest, allow(ADMINISTRATORS, "rerun")]
Resending = Annotated[AuthenticatedRequest, allow(ADMINISTRATORS, "resend")]


class StudyHistory(StudyRow):
    first_received: Moment
    series: list[Row]
    runs: list[Row] = Field(description="Each with its decisions, results, timings and deliveries.")
    events: list[Row]


class Queued(BaseModel):
    message: str


# Generated clients know this route by the operation ID that `name` gives it.
@router.get("/api/v1/studies/{study_uid}", name="story", response_model=StudyHistory)
def history(auth: Viewing, study_uid: str) -> Any:
    with auth.database.read() as session:
        return queries.study_history(session, study_or_404(session, study_uid).uid)


@router.get("/studies/{study_uid}", include_in_schema=False)
def study_page(auth: Viewing, study_uid: str) -> Response:
    study = history(auth, study_uid)
    with auth.database.read() as session:
        steps = timeline(session, study)
    return page(auth.request, "study.html", study=study, steps=steps)


@router.post("/api/v1/studies/{study_uid}/rerun", status_code=202)
def rerun(auth: Rerunning, study_uid: str) -> Queued:
    """Analyse it again, and send the results as a new version."""
    with auth.database.write() as session:
        study = study_or_404(session, study_uid)
        return Queued(message=study_actions.rerun(session, study, auth.user.name))


@router.post("/studies/{study_uid}/rerun", include_in_schema=False)
def rerun_form(auth: Rerunning, study_uid: str) -> Response:
    rerun(auth, study_uid)
    return redirect(f"/studies/{quote(study_uid)}")


@router.post("/api/v1/studies/{study_uid}/resend", status_code=202)
def resend(auth: Resending, study_uid: str) -> Queued:
    """Send its current results again, unchanged."""
    with auth.database.write() as session:
        study = study_or_404(session, study_uid)
        return Queued(message=study_actions.resend(auth.settings, session, study, auth.user.name))


@router.post("/studies/{study_uid}/resend", include_in_schema=False)
def resend_form(auth: Resending, study_uid: str) -> Response:
    resend(auth, study_uid)
    return redirect(f"/studies/{quote(study_uid)}")
