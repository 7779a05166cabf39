"""Authentication and roles. The same dependency checks the CSRF token and writes the audit trail.

    def show(uid: str, auth: Annotated[AuthenticatedRequest, allow(READERS, "view case")]): ...

The application refuses to start with a route that has no `allow` and is not listed as public.
"""

import hmac
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from sqlalchemy import update

from dicom_node.config.settings import Settings
from dicom_node.triage.verdicts import Reader
from dicom_node.web.core import cookies
from dicom_node.web.core.site import Site, TheSite
from storage import credentials
from storage.database import Database
from storage.tables.accounts import (
    MAX_AUDIT_DETAIL,
    AuditEntry,
    Credential,
    CredentialKind,
    Role,
    User,
)
from storage.tables.core import now

ADMINISTRATORS = frozenset({Role.ADMINISTRATOR})
READERS = frozenset({Role.RADIOLOGIST, Role.SENIOR})
EVERYONE = frozenset(Role)

API = "/api/"
SAFE_METHODS = ("GET", "HEAD")
_BEARER = HTTPBearer(auto_error=False, description="From `pancreas-node users token`.")


@dataclass
class AuthenticatedRequest:
    """A request whose user has the role that the route needs, with its audit entry."""

    request: Request
    site: Site
    user: User
    entry_id: int | None = None

    @property
    def settings(self) -> Settings:
        return self.site.settings

    @property
    def database(self) -> Database:
        return self.site.database

    @property
    def reader(self) -> Reader:
        return Reader(self.user.name, senior=Role.SENIOR in self.user.roles)

    def audit(self, **columns: str) -> None:
        """Update the audit entry. Do not call this within a write transaction."""
        if self.entry_id is not None:
            with self.database.write() as session:
                session.execute(update(AuditEntry).filter_by(id=self.entry_id).values(columns))


def address_of(request: Request) -> str:
    """The server takes it from `X-Forwarded-For` only if a declared proxy sent that."""
    return request.client.host if request.client else ""


async def _sent_csrf_token(request: Request) -> str:
    if request.method in SAFE_METHODS:
        return ""
    return request.headers.get("x-csrf-token") or str((await request.form()).get("csrf", ""))


@dataclass(frozen=True)
class Auth:
    roles: frozenset[Role]
    action: str
    repeats: bool
    unattended: bool

    def __call__(
        self,
        request: Request,
        site: TheSite,
        bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)],
        csrf_token: Annotated[str, Depends(_sent_csrf_token)],
    ) -> Iterator[AuthenticatedRequest]:
        token = bearer.credentials if bearer and request.scope["path"].startswith(API) else None
        user = request.state.user = self._user(request, site, token)
        refusal = None
        if not self.roles.intersection(user.roles):
            refusal = f"this needs the role {' or '.join(sorted(self.roles))}"
        elif token is None and request.method not in SAFE_METHODS:
            expected = cookies.csrf_token(request)
            if not hmac.compare_digest(csrf_token.encode(), expected.encode()):
                refusal = "the form is out of date; load the page again"
        if refusal:
            self._record(request, site, user, "refused")
            raise HTTPException(403, refusal)
        # Repeated requests share an audit entry only if they are for the same study or search.
        viewed = request.path_params.get("study_uid") or request.scope["query_string"]
        key = (user.id, address_of(request), self.action, viewed)
        due = site.audited.admit({key: 1} if self.repeats or self.unattended else {})
        auth = AuthenticatedRequest(request, site, user)
        try:
            if due:  # before the route runs, so that nothing is shown or done unaudited
                auth.entry_id = self._record(request, site, user, "done")
            yield auth
        except Exception as error:
            if due:
                site.audited.refund(due)
            forbidden = isinstance(error, HTTPException) and error.status_code == 403
            auth.audit(outcome="refused" if forbidden else "failed")
            raise

    def _user(self, request: Request, site: Site, token: str | None) -> User:
        with site.database.read() as session:
            if token is None:
                secret = cookies.read(request, cookies.SESSION)
                credential = credentials.find(session, CredentialKind.SESSION, secret)
            else:
                credential = credentials.find(session, CredentialKind.TOKEN, token)
        idle = now() - credential.last_used if credential else timedelta()
        timed_out = token is None and idle > timedelta(minutes=site.settings.web.idle_minutes)
        if credential is None or credential.user is None or timed_out:
            raise HTTPException(401, "sign in, or send a token", {"WWW-Authenticate": "Bearer"})
        if idle > timedelta(seconds=30) and not self.unattended:
            with site.database.write() as session:
                session.execute(
                    update(Credential).filter_by(id=credential.id).values(last_used=now())
                )
        return credential.user

    def _record(self, request: Request, site: Site, user: User, outcome: str) -> int:
        parameters = [*request.path_params.items(), *request.query_params.multi_items()]
        detail = ", ".join(f"{k}: {v}" for k, v in parameters if v != "" and k != "study_uid")
        entry = AuditEntry(
            user_name=user.name,
            address=address_of(request),
            action=self.action,
            outcome=outcome,
            study_uid=request.path_params.get("study_uid"),
            detail=detail[:MAX_AUDIT_DETAIL],
        )
        with site.database.write() as session:
            session.add(entry)
        return entry.id


def allow(
    roles: frozenset[Role], action: str, *, repeats: bool = False, unattended: bool = False
) -> Any:
    """`action` names it in the audit trail, beside the path's `study_uid` and the query.

    A route that `repeats`, such as that of slices, gets one entry a minute for each user and study
    or query. So does an `unattended` one, which a page polls; it also keeps no session alive.
    """
    return Depends(Auth(roles, action, repeats, unattended), scope="function")
