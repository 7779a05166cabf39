"""What each user does for themselves."""

from typing import Annotated

from anyio import to_thread
from fastapi import APIRouter, Form, Response

from dicom_node.accounts import users
from dicom_node.cases.views import signed_after_a_reset
from dicom_node.web.core import cookies
from dicom_node.web.core.auth import EVERYONE, AuthenticatedRequest, allow
from dicom_node.web.core.pages import go_to, links_for, page
from dicom_node.web.reading.worklist import reader_of
from dicom_node.web.signin import passwords
from dicom_node.web.signin.login import start_session
from pipelines.errors import InputError
from storage import credentials
from storage.tables.accounts import User

router = APIRouter(include_in_schema=False)
Typed = Annotated[str, Form()]


@router.get("/")
def home(visit: Annotated[AuthenticatedRequest, allow(EVERYONE, "open home page")]) -> Response:
    return go_to(links_for(visit.user)[0].path)


@router.get("/account")
def show(
    visit: Annotated[AuthenticatedRequest, allow(EVERYONE, "view account")], changed: bool = False
) -> Response:
    with visit.database.read() as session:
        readings = signed_after_a_reset(session, reader_of(visit))
    return page(visit.request, "account.html", changed=changed, error="", readings=readings)


@router.post("/account/password")
async def change_password(
    visit: Annotated[AuthenticatedRequest, allow(EVERYONE, "change password")],
    current: Typed = "",
    password: Typed = "",
    again: Typed = "",
) -> Response:
    request, site = visit.request, visit.site

    def change(password_hash: str) -> Response:
        with visit.database.write() as session:
            user = session.get_one(User, visit.user.id)
            if user.password_hash != visit.user.password_hash or user.disabled:
                raise InputError("the account was changed just now; sign in again")
            users.set_password(session, user, password_hash)
            return start_session(request, site, session, user, "/account?changed=1")

    try:
        _, fits = await passwords.check(request, site, visit.user.name, current)
        if not fits:
            raise InputError("the current password is wrong")
        return await to_thread.run_sync(change, await passwords.hash_new(site, password, again))
    except InputError as error:
        await to_thread.run_sync(lambda: visit.note(outcome="failed"))
        return page(request, "account.html", 400, changed=False, error=str(error), readings=[])


@router.post("/logout")
def sign_out(visit: Annotated[AuthenticatedRequest, allow(EVERYONE, "sign out")]) -> Response:
    with visit.database.write() as session:
        credentials.end(session, cookies.read(visit.request, cookies.SESSION))
    response = go_to("/login")
    cookies.write(visit.request, response, cookies.SESSION, "", seconds=0)
    return response
