"""Signing in, with a password or a one-time link."""

import re
from datetime import timedelta
from typing import Annotated

from anyio import to_thread
from fastapi import APIRouter, Form, Request, Response
from pydantic import BaseModel, Field
from sqlalchemy.orm import Session

from dicom_node.accounts import users
from dicom_node.web.core import cookies
from dicom_node.web.core.auth import address_of
from dicom_node.web.core.forms import Refusal
from dicom_node.web.core.pages import page, redirect
from dicom_node.web.core.site import Site, TheSite
from dicom_node.web.signin import passwords
from pipelines.errors import InputError
from storage import credentials
from storage.tables.accounts import AuditEntry, CredentialKind, User
from storage.tables.core import now

router = APIRouter(include_in_schema=False)

KNOWN_BROWSER_LIFETIME = timedelta(days=90)
# A path of this site. Browsers read `//`, `/\` and `/<tab>/` as the start of another site's URL.
_LOCAL_PATH = re.compile(r"/(?!/)[!-\[\]-~]*")


class SignIn(BaseModel):
    name: str = Field(default="", max_length=256)
    password: str = ""
    again: str = ""
    code: str = ""
    next: str = ""


def start_session(
    request: Request, site: Site, session: Session, user: User, next_path: str = "/"
) -> Response:
    response = redirect(next_path if _LOCAL_PATH.fullmatch(next_path) else "/")
    for purpose, kind, lifetime in (
        (cookies.SESSION, CredentialKind.SESSION, timedelta(hours=site.settings.web.session_hours)),
        (cookies.browser_of(user.name), CredentialKind.BROWSER, KNOWN_BROWSER_LIFETIME),
    ):
        credentials.end(session, cookies.read(request, purpose))
        seconds = None if kind == CredentialKind.SESSION else int(lifetime.total_seconds())
        secret = credentials.issue(session, kind, user, lifetime)
        cookies.write(request, response, purpose, secret, seconds)
    user.last_signed_in = now()
    return response


def sign_in_form(
    request: Request, site: Site, form: SignIn, status: int, error: InputError | None = None
) -> Response:
    values = {"form": form, "error": error, "refusal": Refusal(error)}
    if not form.code:
        # The whole address, since the provider returns to that host, which must have the cookie.
        address = site.settings.web.address if site.settings.oidc else None
        return page(request, "login.html", status, address=address, **values)
    with site.database.read() as session:
        invited = users.invited(session, form.code)
    return page(request, "welcome.html", status, invited=invited, **values)


@router.get("/login")
def show(request: Request, site: TheSite, code: str = "", next: str = "") -> Response:
    return sign_in_form(request, site, SignIn(code=code, next=next), 200)


@router.post("/login")
async def sign_in(request: Request, site: TheSite, form: Annotated[SignIn, Form()]) -> Response:
    if form.code:
        return await _use_link(request, site, form)
    user, matches = await passwords.check(request, site, form.name, form.password)
    return await to_thread.run_sync(_finish_sign_in, request, site, form, user, matches)


def _finish_sign_in(
    request: Request, site: Site, form: SignIn, user: User | None, matches: bool
) -> Response:
    with site.database.write() as session:
        # An unknown name may be a password typed into the wrong field, so it is not stored.
        name = user.name if user else "(unknown)"
        entry = AuditEntry(user_name=name, address=address_of(request), action="sign in")
        session.add(entry)
        if user and matches:
            current = session.get_one(User, user.id)  # it may have changed during the check
            if current.password_hash == user.password_hash and not current.disabled:
                return start_session(request, site, session, current, form.next)
        entry.outcome = "refused"
    wrong = InputError("the name or the password is wrong", field="password")
    return sign_in_form(request, site, form, 401, wrong)


async def _use_link(request: Request, site: Site, form: SignIn) -> Response:
    def accept(password_hash: str) -> Response:
        with site.database.write() as session:
            user = users.accept(session, form.code, form.name, password_hash)
            address = address_of(request)
            session.add(AuditEntry(user_name=user.name, address=address, action="use link"))
            return start_session(request, site, session, user)

    await to_thread.run_sync(sign_in_form, request, site, form, 200)  # rejects a bad link early
    try:
        password_hash = await passwords.hash_new(site, form.password, form.again)
        return await to_thread.run_sync(accept, password_hash)
    except InputError as error:
        return await to_thread.run_sync(sign_in_form, request, site, form, 400, error)
