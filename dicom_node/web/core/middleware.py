"""What holds for every request and every answer, whatever the route."""

import logging
import time
import traceback
from urllib.parse import urlsplit

from fastapi import Request
from prometheus_client import Histogram
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dicom_node.config.addresses import is_loopback
from dicom_node.config.settings import Web
from dicom_node.web.core.auth import SAFE_METHODS, address_of
from dicom_node.web.core.pages import problem

logger = logging.getLogger(__name__)

LONGEST_URL_BYTES = 4096
PROBES = ("/healthz", "/metrics")  # asked by address, and without patient data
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
        request, began, answered = Request(scope), time.perf_counter(), False
        is_static = scope["path"].startswith("/static/")

        async def send_with_headers(message: Message) -> None:
            nonlocal answered
            if message["type"] == "http.response.start":
                answered = True
                headers = MutableHeaders(scope=message)
                headers.update(HEADERS)
                headers["Cache-Control"] = "no-cache" if is_static else "no-store"
                if scope["scheme"] == "https":
                    headers["Strict-Transport-Security"] = "max-age=31536000"
            await send(message)

        if objection := self._objection(request):
            return await problem(request, *objection)(scope, receive, send_with_headers)
        try:
            await self._app(scope, receive, send_with_headers)
        except Exception as error:
            # Neither the address nor the error's text: both may name a patient.
            frames = "".join(traceback.format_tb(error.__traceback__, limit=-8))
            logger.error("%s failed with %s\n%s", _route(scope), type(error).__name__, frames)
            if not answered:
                answer = problem(request, 500, "something went wrong; the node's output has more")
                await answer(scope, receive, send_with_headers)
        self._durations.labels(_route(scope)).observe(time.perf_counter() - began)

    def _objection(self, request: Request) -> tuple[int, str] | None:
        scope, headers = request.scope, request.headers
        if len(scope["raw_path"]) + len(scope["query_string"]) > LONGEST_URL_BYTES:
            return 414, f"the address is longer than {LONGEST_URL_BYTES} bytes"
        if "\0" in scope["path"] or b"%00" in scope["query_string"]:
            return 400, "the address holds a null character"
        if scope["path"] in PROBES:
            return None
        if scope["scheme"] != "https" and not is_loopback(address_of(request)):
            return 403, "use HTTPS; a proxy must be in web.proxies and set X-Forwarded-Proto"
        if not self._is_our_name(headers.get("host", "")):
            return 421, "the node does not go by that host name; web.url sets it"
        if request.method not in SAFE_METHODS and _from_elsewhere(request):
            return 403, "the request came from another site"
        return None

    def _is_our_name(self, host: str) -> bool:
        """A web page can point its own name at this address, unless a certificate is checked."""
        if self._web.certificate and not self._web.url:
            return True
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            return False
        return is_loopback(name) or name == urlsplit(self._web.address).hostname


def _from_elsewhere(request: Request) -> bool:
    """By the browser's word. This covers the sign-in form, which has no session for a token."""
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")


def _route(scope: Scope) -> str:
    """The pattern, never the address that was asked for."""
    return getattr(scope.get("route"), "path", "other")
