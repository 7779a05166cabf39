"""For monitoring. These are public, and hold no patient data."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from sqlalchemy.exc import DBAPIError

from dicom_node.web.core.site import TheSite
from storage.database import REVISION

router = APIRouter(tags=["monitoring"])


@router.get("/healthz", responses={503: {"description": "The database does not answer."}})
def health(site: TheSite) -> Response:
    try:
        if site.database.revision() == REVISION:
            return JSONResponse({"status": "ok"})
    except DBAPIError:
        pass
    return JSONResponse({"status": "the database is not ready"}, 503)


@router.get("/metrics", response_class=Response)
def metrics(request: Request) -> Response:
    """In Prometheus's text format."""
    return Response(request.app.state.metrics.text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)
