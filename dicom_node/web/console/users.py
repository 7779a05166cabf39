"""Managing users."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from fastapi import APIRouter, Form, HTTPException, Path, Response
from sqlalchemy.orm import Session

from dicom_node.accounts import users
from dicom_node.web.core.auth import ADMINISTRATORS, AuthenticatedRequest, allow
from dicom_node.web.core.forms import Notice, if_refused
from dicom_node.web.core.pages import done, page
from pipelines.errors import InputError
from storage.tables.accounts import Role, User

router = APIRouter(include_in_schema=False, prefix="/users")
Roles = Annotated[list[str], Form(default_factory=list)]
UserId = Annotated[int, Path(ge=1, lt=2**31)]


def _list(auth: AuthenticatedRequest, **typed: object) -> Response:
    """`typed` is what a refused form held."""
    with auth.database.read() as session:
        everyone = users.everyone(session)
    return page(auth.request, "users.html", users=everyone, roles=list(Role), typed=typed)


def _invited(auth: AuthenticatedRequest, user: User, link: str) -> Response:
    text = (
        f"give {user.name} this link, to choose a password. "
        f"It works once, for {users.INVITATION_HOURS} hours, and is not shown again"
    )
    return done(auth.request, "/users", Notice(text, link=link))


@contextmanager
def _changing(
    auth: AuthenticatedRequest, user_id: int, /, **typed: object
) -> Iterator[tuple[Session, User]]:
    if_refused(auth.request, lambda: _list(auth, **typed))
    with auth.database.write() as session:
        user = session.get(User, user_id)
        if user is None:
            raise HTTPException(404, "there is no such user")
        if user.id == auth.user.id:  # this also prevents removing the last administrator
            raise InputError("your own account is changed by another administrator, or by command")
        yield session, user
    auth.audit(detail=users.audit_detail(user))


@router.get("")
def show(auth: Annotated[AuthenticatedRequest, allow(ADMINISTRATORS, "list users")]) -> Response:
    return _list(auth)


@router.post("")
def add(
    auth: Annotated[AuthenticatedRequest, allow(ADMINISTRATORS, "add user")],
    roles: Roles,
    name: Annotated[str, Form()] = "",
    full_name: Annotated[str, Form()] = "",
) -> Response:
    if_refused(auth.request, lambda: _list(auth, name=name, full_name=full_name, roles=roles))
    with auth.database.write() as session:
        user = users.add(session, name, roles, full_name)
        link = users.invite(session, auth.settings.web, user)
    auth.audit(detail=users.audit_detail(user))
    return _invited(auth, user, link)


@router.post("/{user_id}/roles")
def set_roles(
    auth: Annotated[AuthenticatedRequest, allow(ADMINISTRATORS, "set roles")],
    user_id: UserId,
    roles: Roles,
) -> Response:
    with _changing(auth, user_id, user_id=user_id, roles=roles) as (_, user):
        users.set_roles(user, roles)
    return done(auth.request, "/users", Notice(f"the roles of {user.name} are saved"))


@router.post("/{user_id}/reset")
def reset(
    auth: Annotated[AuthenticatedRequest, allow(ADMINISTRATORS, "reset password")], user_id: UserId
) -> Response:
    with _changing(auth, user_id) as (session, user):
        users.note_reset(user, auth.user.name)
        link = users.invite(session, auth.settings.web, user)
    return _invited(auth, user, link)


@router.post("/{user_id}/disable")
def disable(
    auth: Annotated[AuthenticatedRequest, allow(ADMINISTRATORS, "disable user")], user_id: UserId
) -> Response:
    with _changing(auth, user_id) as (session, user):
        users.set_disabled(session, user, True)
    return done(auth.request, "/users", Notice(f"the user {user.name} is disabled"))


@router.post("/{user_id}/enable")
def enable(
    auth: Annotated[AuthenticatedRequest, allow(ADMINISTRATORS, "enable user")], user_id: UserId
) -> Response:
    with _changing(auth, user_id) as (session, user):
        users.set_disabled(session, user, False)
    return done(auth.request, "/users", Notice(f"the user {user.name} is enabled"))
