"""Signing in through the hospital's OpenID Connect provider.

It begins with a link, since the pages' security policy lets no form lead to another site.
"""

import logging
from collections.abc import Callable
from functools import partial
from urllib.parse import quote, unquote

from anyio import to_thread
from fastapi import APIRouter, HTTPException, Request, Response

from dicom_node.accounts import provider_users
from dicom_node.accounts.oidc import CALLBACK, AuthorizationFlow, OidcClient, error_code
from dicom_node.config.oidc import Oidc
from dicom_node.web.core import cookies
from dicom_node.web.core.auth import address_of
from dicom_node.web.core.pages import redirect
from dicom_node.web.core.site import Site, TheSite
from dicom_node.web.signin.login import SignIn, sign_in_form, start_session
from pipelines.errors import InputError
from storage.tables.accounts import MAX_AUDIT_DETAIL, AuditEntry

logger = logging.getLogger(__name__)
router = APIRouter(include_in_schema=False)

START = "/login/oidc"
FLOW_SECONDS = 15 * 60
MAX_NEXT = 2000  # a browser drops a cookie of over 4 kB


async def _with_provider(site: Site, step: Callable[[Oidc], Response]) -> Response:
    if site.settings.oidc is None:
        raise HTTPException(404, "this node has no provider; sign in with a local account")
    return await to_thread.run_sync(step, site.settings.oidc, limiter=site.calling_provider)


@router.get(START)
async def start(request: Request, site: TheSite, next: str = "") -> Response:
    return await _with_provider(site, partial(_start, request, site, next))


def _start(request: Request, site: Site, next_path: str, oidc: Oidc) -> Response:
    flow = AuthorizationFlow()
    try:
        response = redirect(OidcClient(oidc, site.settings.web).authorization_url(flow))
    except InputError as error:
        return _provider_failed(request, site, next_path, error)
    back = quote(next_path, safe="")
    remembered = f"{flow.secret}.{back if len(back) <= MAX_NEXT else ''}"
    cookies.write(request, response, cookies.FLOW, remembered, FLOW_SECONDS)
    return response


@router.get(CALLBACK)
async def finish(
    request: Request, site: TheSite, state: str = "", code: str = "", error: str = ""
) -> Response:
    return await _with_provider(site, partial(_finish, request, site, state, code, error))


def _finish(
    request: Request, site: Site, state: str, code: str, error: str, oidc: Oidc
) -> Response:
    secret, _, back = cookies.read(request, cookies.FLOW).partition(".")
    flow, next_path = AuthorizationFlow(secret), unquote(back)
    if not flow.has_state(state):
        message = "this sign-in took too long, or was begun in another tab or browser; try again"
        return _refused(request, site, next_path, 400, message)
    if code:
        response = _sign_in(request, site, oidc, flow, code, next_path)
    else:
        message = f"the provider did not sign you in, and answered with {error_code(error)}"
        response = _refused(request, site, next_path, 401, message)
    cookies.write(request, response, cookies.FLOW, "", seconds=0)
    return response


def _sign_in(
    request: Request, site: Site, oidc: Oidc, flow: AuthorizationFlow, code: str, next_path: str
) -> Response:
    try:
        identity = OidcClient(oidc, site.settings.web).identity(flow, code)
    except InputError as error:
        return _provider_failed(request, site, next_path, error)
    with site.database.write() as session:
        user = provider_users.follow_provider(session, oidc, identity)
        refusal = provider_users.refusal_reason(oidc, identity, user)
        result = refusal or ", ".join(user.roles if user else ())
        session.add(
            AuditEntry(
                user_name=user.name if user else "(unknown)",
                address=address_of(request),
                action="sign in",
                outcome="refused" if refusal else "done",
                detail=f"{identity.subject} at {identity.issuer}: {result}"[:MAX_AUDIT_DETAIL],
            )
        )
        if user and not refusal:
            return start_session(request, site, session, user, next_path)
    return _refused(request, site, next_path, 403, result)


def _provider_failed(request: Request, site: Site, next_path: str, error: InputError) -> Response:
    logger.warning("a sign-in through the provider failed: %s", error)
    message = f"{error}. Local accounts still work"
    return _refused(request, site, next_path, 502, message)


def _refused(request: Request, site: Site, next_path: str, status: int, cause: str) -> Response:
    return sign_in_form(request, site, SignIn(next=next_path), status, InputError(cause))
