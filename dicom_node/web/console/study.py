"""One study: its history, and the actions on it."""

from collections.abc import Collection
from typing import Annotated, Any

from fastapi import APIRouter, Form, Response
from pydantic import BaseModel, Field

from dicom_node.admin import held_studies, study_actions
from dicom_node.runtime.times import Moment
from dicom_node.web.console.lists import StudyRow
from dicom_node.web.console.timeline import timeline
from dicom_node.web.core.auth import ADMINISTRATORS, AuthenticatedRequest, allow
from dicom_node.web.core.forms import Notice, if_refused
from dicom_node.web.core.lookup import study_or_404
from dicom_node.web.core.pages import done, page
from pipelines.errors import InputError
from storage import queries
from storage.queries import Row
from storage.spool import Spool
from storage.tables.core import StudyStatus

router = APIRouter(tags=["console"])
Viewing = Annotated[AuthenticatedRequest, allow(ADMINISTRATORS, "view study")]
Rerunning = Annotated[AuthenticatedRequest, allow(ADMINISTRATORS, "rerun")]
Resending = Annotated[AuthenticatedRequest, allow(ADMINISTRATORS, "resend")]
Resolving = Annotated[AuthenticatedRequest, allow(ADMINISTRATORS, "resolve study")]


class StudyHistory(StudyRow):
    first_received: Moment
    series: list[Row]
    runs: list[Row] = Field(description="Each with its decisions, results, timings and deliveries.")
    messages: list[Row] = Field(description="Those to the RIS, in their order.")
    events: list[Row]


class Queued(BaseModel):
    message: str


# Generated clients know this route by the operation ID that `name` gives it.
@router.get("/api/v1/studies/{study_uid}", name="story", response_model=StudyHistory)
def history(auth: Viewing, study_uid: str) -> Any:
    with auth.database.read() as session:
        return queries.study_history(session, study_or_404(session, study_uid).uid)


def _page(auth: AuthenticatedRequest, study_uid: str, ticked: Collection[int] = ()) -> Response:
    with auth.database.read() as session:
        stored = study_or_404(session, study_uid)
        is_held = stored.status == StudyStatus.HELD
        held = held_studies.held_identities(session, stored) if is_held else []
        study = queries.study_history(session, study_uid)
        steps = timeline(session, study)
    values = {"held": held, "seen": held_studies.digest_of(held), "ticked": ticked}
    return page(auth.request, "study.html", study=study, steps=steps, **values)


@router.get("/studies/{study_uid}", include_in_schema=False)
def study_page(auth: Viewing, study_uid: str) -> Response:
    return _page(auth, study_uid)


@router.post("/api/v1/studies/{study_uid}/rerun", status_code=202)
def rerun(auth: Rerunning, study_uid: str) -> Queued:
    """Analyse it again, and send the results as a new version."""
    with auth.database.write() as session:
        study = study_or_404(session, study_uid)
        return Queued(message=study_actions.rerun(session, study, auth.user.name))


@router.post("/studies/{study_uid}/rerun", include_in_schema=False)
def rerun_form(auth: Rerunning, study_uid: str) -> Response:
    if_refused(auth.request, lambda: _page(auth, study_uid))
    return done(auth.request, f"/studies/{study_uid}", Notice(rerun(auth, study_uid).message))


@router.post("/api/v1/studies/{study_uid}/resend", status_code=202)
def resend(auth: Resending, study_uid: str) -> Queued:
    """Send its current results again, unchanged."""
    with auth.database.write() as session:
        study = study_or_404(session, study_uid)
        return Queued(message=study_actions.resend(auth.settings, session, study, auth.user.name))


@router.post("/studies/{study_uid}/resend", include_in_schema=False)
def resend_form(auth: Resending, study_uid: str) -> Response:
    if_refused(auth.request, lambda: _page(auth, study_uid))
    return done(auth.request, f"/studies/{study_uid}", Notice(resend(auth, study_uid).message))


@router.post("/studies/{study_uid}/resolve", include_in_schema=False)
def resolve_form(
    auth: Resolving,
    study_uid: str,
    keep: Annotated[list[int], Form(default_factory=list)],
    seen: Annotated[str, Form()] = "",
) -> Response:
    if_refused(auth.request, lambda: _page(auth, study_uid))
    with auth.database.write() as session:
        study = study_or_404(session, study_uid)
        if seen != held_studies.digest_of(held_studies.held_identities(session, study)):
            raise InputError("its images have changed meanwhile; choose again", field="keep")
        # Only now do the ticks surely mean the identities that the page would show.
        if_refused(auth.request, lambda: _page(auth, study_uid, keep))
        spool = Spool(auth.settings.data_dir)
        message = held_studies.resolve(spool, session, study, keep, auth.user.name)
    auth.audit(detail=message)
    return done(auth.request, f"/studies/{study_uid}", Notice(message))
