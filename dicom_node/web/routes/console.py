"""The node as a whole: now, and over time."""

from typing import Annotated

from fastapi import APIRouter, Form, HTTPException, Query, Response

from dicom_node.network.connectivity import try_peer
from dicom_node.network.errors import SendError
from dicom_node.web.console.overview import overview
from dicom_node.web.console.trends import MAX_DAYS, trends
from dicom_node.web.core.auth import ADMINISTRATORS, AuthenticatedRequest, allow
from dicom_node.web.core.pages import page

router = APIRouter(include_in_schema=False)
Days = Annotated[int, Query(ge=1, le=MAX_DAYS)]


def _overview(visit: AuthenticatedRequest, notice: str = "", error: str = "") -> Response:
    with visit.database.read() as session:
        state = overview(visit.settings, session)
    values = {"node": visit.settings.node, "notice": notice, "error": error}
    return page(visit.request, "overview.html", state=state, **values)


@router.get("/console")
def show_overview(
    visit: Annotated[AuthenticatedRequest, allow(ADMINISTRATORS, "view overview")],
) -> Response:
    return _overview(visit)


@router.post("/console/echo")
def call_peer(
    visit: Annotated[AuthenticatedRequest, allow(ADMINISTRATORS, "call peer")],
    name: Annotated[str, Form()],
) -> Response:
    peer = next((p for p in visit.settings.peers if p.name == name), None)
    if peer is None or not (peer.port or peer.dicomweb):
        raise HTTPException(404, "there is no such peer with a port or a URL")
    visit.note(detail=peer.name)
    try:
        worked = try_peer(visit.settings, peer)
    except SendError as error:
        return _overview(visit, error=str(error))
    return _overview(visit, notice=worked)


@router.get("/trends")
def show_trends(
    visit: Annotated[AuthenticatedRequest, allow(ADMINISTRATORS, "view trends")], days: Days = 30
) -> Response:
    with visit.database.read() as session:
        return page(visit.request, "trends.html", plots=trends(session, days), days=days)
