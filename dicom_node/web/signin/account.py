"""A user's own account: home page, password and signing out."""

from typing import Annotated

from anyio import to_thread
from fastapi import APIRouter, Form, Response
from pydantic import BaseModel

from dicom_node.accounts import users
from dicom_node.cases.views import signed_after_a_reset
from dicom_node.web.core import cookies
from dicom_node.web.core.auth import EVERYONE, AuthenticatedRequest, allow
from dicom_node.web.core.forms import if_refused
from dicom_node.web.core.pages import links_for, page, redirect
from dicom_node.web.signin import passwords
from dicom_node.web.signin.login import start_session
from pipelines.errors import InputError
from storage import credentials
from storage.tables.accounts import Role, User

router = APIRouter(include_in_schema=False)
api = APIRouter(tags=["console"])
FormField = Annotated[str, Form()]
Viewing = Annotated[AuthenticatedRequest, allow(EVERYONE, "view account")]


class Me(BaseModel):
    name: str
    full_name: str
    roles: list[Role]


@api.get("/api/v1/me")
def me(auth: Viewing) -> Me:
    """Whose token this is."""
    return Me.model_validate(auth.user, from_attributes=True)


@router.get("/")
def home(auth: Annotated[AuthenticatedRequest, allow(EVERYONE, "open home page")]) -> Response:
    return redirect(links_for(auth.user)[0].path)


@router.get("/account")
def show(auth: Viewing, changed: bool = False) -> Response:
    with auth.database.read() as session:
        readings = signed_after_a_reset(session, auth.reader)
    return page(auth.request, "account.html", changed=changed, readings=readings)


@router.post("/account/password")
async def change_password(
    auth: Annotated[AuthenticatedRequest, allow(EVERYONE, "change password")],
    current: FormField = "",
    password: FormField = "",
    again: FormField = "",
) -> Response:
    request, site = auth.request, auth.site

    def change(password_hash: str) -> Response:
        with auth.database.write() as session:
            user = session.get_one(User, auth.user.id)
            if user.password_hash != auth.user.password_hash or user.disabled:
                raise InputError("the account was changed just now; sign in again")
            users.set_password(session, user, password_hash)
            return start_session(request, site, session, user, "/account?changed=1")

    if_refused(request, lambda: show(auth))
    _, matches = await passwords.check(request, site, auth.user.name, current)
    if not matches:
        raise InputError("the current password is wrong", field="current")
    return await to_thread.run_sync(change, await passwords.hash_new(site, password, again))


@router.post("/logout")
def sign_out(auth: Annotated[AuthenticatedRequest, allow(EVERYONE, "sign out")]) -> Response:
    with auth.database.write() as session:
        credentials.end(session, cookies.read(auth.request, cookies.SESSION))
    response = redirect("/login")
    cookies.write(auth.request, response, cookies.SESSION, "", seconds=0)
    return response
