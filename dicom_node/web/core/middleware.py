"""The checks on every request, and the security headers of every response."""

import logging
import time
import traceback
from urllib.parse import urlsplit

from fastapi import Request
from prometheus_client import Histogram
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dicom_node.config.addresses import is_loopback
from dicom_node.config.web import Web
from dicom_node.web.core.auth import SAFE_METHODS, address_of
from dicom_node.web.core.pages import problem

logger = logging.getLogger(__name__)

MAX_URL_BYTES = 4096
PROBES = ("/healthz", "/metrics")  # monitors call them by IP address; they hold no patient data
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class SecurityMiddleware:
    def __init__(self, app: ASGIApp, web: Web, durations: Histogram) -> None:
        self._app, self._web, self._durations = app, web, durations

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, began, responded = Request(scope), time.perf_counter(), False
        is_static = scope["path"].startswith("/static/")

        async def send_with_headers(message: Message) -> None:
            nonlocal responded
            if message["type"] == "http.response.start":
                responded = True
                headers = MutableHeaders(scope=message)
                headers.update(HEADERS)
                headers["Cache-Control"] = "no-cache" if is_static else "no-store"
                if scope["scheme"] == "https":
                    headers["Strict-Transport-Security"] = "max-age=31536000"
            await send(message)

        if rejection := self._rejection(request):
            return await problem(request, *rejection)(scope, receive, send_with_headers)
        try:
            await self._app(scope, receive, send_with_headers)
        except Exception as error:
            # Neither the URL nor the error's text: both may name a patient.
            frames = "".join(traceback.format_tb(error.__traceback__, limit=-8))
            logger.error("%s failed with %s\n%s", _route(scope), type(error).__name__, frames)
            if not responded:
                response = problem(request, 500, "something went wrong; the node's output has more")
                await response(scope, receive, send_with_headers)
        self._durations.labels(_route(scope)).observe(time.perf_counter() - began)

    def _rejection(self, request: Request) -> tuple[int, str] | None:
        scope, headers = request.scope, request.headers
        if len(scope["raw_path"]) + len(scope["query_string"]) > MAX_URL_BYTES:
            return 414, f"the address is longer than {MAX_URL_BYTES} bytes"
        if "\0" in scope["path"] or b"%00" in scope["query_string"]:
            return 400, "the address holds a null character"
        if scope["path"] in PROBES:
            return None
        if scope["scheme"] != "https" and not is_loopback(address_of(request)):
            return 403, "use HTTPS; a proxy must be in web.proxies and set X-Forwarded-Proto"
        if not self._is_allowed_host(headers.get("host", "")):
            return 421, "the node does not go by that host name; web.url sets it"
        if request.method not in SAFE_METHODS and _is_cross_site(request):
            return 403, "the request came from another site"
        return None

    def _is_allowed_host(self, host: str) -> bool:
        """Against DNS rebinding, which a checked certificate also prevents."""
        if self._web.certificate and not self._web.url:
            return True
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            return False
        return is_loopback(name) or name == urlsplit(self._web.address).hostname


def _is_cross_site(request: Request) -> bool:
    """By the browser's headers. This also covers the sign-in form, which has no CSRF token."""
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")


def _route(scope: Scope) -> str:
    """The route's pattern. The URL itself may name a patient."""
    return getattr(scope.get("route"), "path", "other")
