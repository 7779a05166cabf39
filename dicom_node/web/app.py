"""Putting the site and its server together."""

import logging
from collections.abc import Iterable
from urllib.parse import urlencode

import uvicorn
from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from fastapi.staticfiles import StaticFiles
from sqlalchemy.exc import DBAPIError
from starlette.exceptions import HTTPException

from dicom_node import NAME, __version__
from dicom_node.accounts.oidc import CALLBACK
from dicom_node.config.settings import Settings
from dicom_node.runtime.database import connect
from dicom_node.web import monitoring
from dicom_node.web.console import lists, overview, routing, study, trends, users
from dicom_node.web.core.auth import API, Auth
from dicom_node.web.core.banner import Banner
from dicom_node.web.core.forms import refused_form
from dicom_node.web.core.middleware import SecurityMiddleware
from dicom_node.web.core.pages import problem, redirect
from dicom_node.web.core.site import Site
from dicom_node.web.reading import case, worklist
from dicom_node.web.signin import account, login, provider
from dicom_node.web.viewer import routes as viewer
from pipelines.errors import InputError, in_brief

logger = logging.getLogger(__name__)

_CONSOLE = (overview, lists, study, routing, trends, users)
_MODULES = (login, provider, account, worklist, case, viewer, *_CONSOLE, monitoring)
ROUTERS = [account.api, *(module.router for module in _MODULES)]
# With /openapi.json and /static.
PUBLIC = ("/login", provider.START, CALLBACK, "/healthz", "/metrics")
MAX_BODY_BYTES = 64 * 1024
MAX_CONNECTIONS = 500


def require_auth(routers: Iterable[APIRouter]) -> None:
    for route in (route for router in routers for route in router.routes):
        if not isinstance(route, APIRoute):
            raise TypeError(f"{route} is of a kind that cannot have auth")
        has_auth = any(isinstance(needed.call, Auth) for needed in route.dependant.dependencies)
        if not has_auth and route.path not in PUBLIC:
            raise TypeError(f"{route.path} has no auth; give it a parameter with `allow`")


def _error_response(request: Request, error: Exception) -> Response:
    if isinstance(error, DBAPIError):
        logger.error("a page cannot use the database: %s", type(error.orig).__name__)
        return problem(request, 503, "the database is not answering; images are still received")
    if isinstance(error, RequestValidationError):
        return problem(request, 422, in_brief(error))
    if isinstance(error, InputError):
        return refused_form(request, error) or problem(request, 400, str(error), error.field)
    assert isinstance(error, HTTPException)
    path, query = request.scope["path"], request.scope["query_string"].decode("latin-1")
    if error.status_code == 401 and not path.startswith(API):
        back = f"{path}?{query}".rstrip("?") if request.method == "GET" else "/"
        return redirect("/login" if back == "/" else f"/login?{urlencode({'next': back})}")
    response = problem(request, error.status_code, error.detail)
    response.headers.update(error.headers or {})
    return response


def create_app(settings: Settings) -> FastAPI:
    app = FastAPI(
        title=NAME,
        version=__version__,
        docs_url=None,  # both load their scripts from other sites
        redoc_url=None,
        redirect_slashes=False,
        max_body_size=MAX_BODY_BYTES,
        # OpenTelemetry would export URLs and errors, which name patients.
        telemetry={"auto_configure": False, "exclude": lambda _: True},
    )
    app.state.site = Site(settings, connect(settings))
    app.state.banner = Banner(settings, app.state.site.database)
    app.state.metrics = monitoring.Metrics(app.state.site)
    require_auth(ROUTERS)
    for router in ROUTERS:
        app.include_router(router)
    app.mount("/static", StaticFiles(packages=[("dicom_node.web", "static")]))
    for kind in (HTTPException, RequestValidationError, InputError, DBAPIError):
        app.add_exception_handler(kind, _error_response)
    app.add_middleware(SecurityMiddleware, web=settings.web, durations=app.state.metrics.durations)
    return app


def server_for(settings: Settings) -> uvicorn.Server:
    web = settings.web
    config = uvicorn.Config(
        create_app(settings),
        log_config=None,
        access_log=False,  # URLs name patients; the audit trail takes its place
        server_header=False,
        lifespan="off",
        ws="none",
        proxy_headers=bool(web.proxies),  # by default it would trust any program on loopback
        forwarded_allow_ips=list(web.proxies),
        limit_concurrency=MAX_CONNECTIONS,
        ssl_certfile=web.certificate,
        ssl_keyfile=web.private_key,
    )
    return uvicorn.Server(config)
