"""The rules for users and passwords, which the pages and `pancreas-node users` share."""

import re
import secrets
import unicodedata
from collections.abc import Iterable, Mapping
from datetime import timedelta
from functools import cache

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError
from sqlalchemy import select
from sqlalchemy.orm import Session

from dicom_node.config.web import Web
from dicom_node.triage.verdicts import Reader
from pipelines.errors import InputError
from storage import credentials
from storage.database import Database
from storage.tables.accounts import AuditEntry, CredentialKind, Role, User
from storage.tables.core import now

MIN_PASSWORD, MAX_PASSWORD = 12, 256
INVITATION_HOURS = 24
_NAME = re.compile(r"\w[\w.@'-]{0,63}")
# RFC 9106's second choice, but in one lane: a sign-in must not take every core from receiving.
_HASHER = PasswordHasher(parallelism=1)


def _normal(text: str) -> str:
    """Keyboards differ in how they compose an accent."""
    return unicodedata.normalize("NFKC", text)


def plain_name(name: str) -> str:
    return _normal(name).strip().lower()


def hash_password(password: str) -> str:
    """Slow on purpose, so call it before a transaction."""
    if not MIN_PASSWORD <= len(password) <= MAX_PASSWORD:
        raise InputError(
            f"a password has {MIN_PASSWORD} to {MAX_PASSWORD} characters", field="password"
        )
    if len(set(password)) < 5:
        raise InputError("a password has at least 5 different characters", field="password")
    return _HASHER.hash(_normal(password))


@cache
def _dummy_hash() -> str:
    return _HASHER.hash(secrets.token_urlsafe())


def password_matches(user: User | None, password: str) -> bool:
    """It takes as long for an unknown user, so that timing reveals no names."""
    known = user.password_hash if user and not user.disabled else None
    try:
        return _HASHER.verify(known or _dummy_hash(), _normal(password))
    except VerificationError:
        return False


def everyone(session: Session) -> list[User]:
    return list(session.scalars(select(User).order_by(User.disabled, User.name)))


def find(session: Session, name: str) -> User | None:
    if not _NAME.fullmatch(name := plain_name(name)):
        return None
    return session.scalar(select(User).filter_by(name=name))


def parse_roles(names: Iterable[str]) -> list[str]:
    given = {word for name in names for word in name.lower().replace(",", " ").split()}
    if not given or not given <= set(Role):
        raise InputError(f"choose one or more of the roles {', '.join(Role)}", field="roles")
    return [role.value for role in Role if role in given]


def checked_full_name(full_name: str) -> str:
    try:
        return Reader(full_name).name if full_name.strip() else ""
    except InputError as error:
        raise InputError(str(error), field="full_name") from error


def find_reader(session: Session, name: str, senior: bool = False) -> Reader:
    """A user's full name stands for that user, or they could read a case once under each."""
    typed, users = Reader(name, senior), everyone(session)
    named = [user for user in users if Reader(user.name).key == typed.key]
    named = named or [u for u in users if u.full_name and Reader(u.full_name).key == typed.key]
    if len(named) > 1:
        raise InputError(f"several users are called {typed.name}; give the user name")
    return Reader(named[0].name, senior) if named else typed


def add(session: Session, name: str, roles: Iterable[str], full_name: str = "") -> User:
    if not _NAME.fullmatch(name := plain_name(name)):
        raise InputError(
            "a user name has up to 64 letters, digits and . @ ' - _, and no space", field="name"
        )
    key = Reader(name).key  # two users with one reader key would see each other's verdicts
    if existing := next((user for user in everyone(session) if Reader(user.name).key == key), None):
        raise InputError(f"there is a user {existing.name} already", field="name")
    user = User(name=name, full_name=checked_full_name(full_name), roles=parse_roles(roles))
    session.add(user)
    session.flush()
    if Role.ADMINISTRATOR in user.roles:
        credentials.end_all(session, None)  # the first link must not outlive this account
    return user


def audit_detail(user: User) -> str:
    return f"{user.name}: {', '.join(user.roles)}"


def require_enabled(user: User) -> None:
    if user.disabled:
        raise InputError(f"{user.name} is disabled; enable the account first")


def require_local(user: User) -> None:
    if user.issuer:
        raise InputError(
            f"the password, name and roles of {user.name} come from {user.issuer}; "
            "change them there, or add a local account"
        )


def set_roles(user: User, roles: Iterable[str]) -> None:
    require_local(user)
    user.roles = parse_roles(roles)


def set_password(session: Session, user: User, password_hash: str | None) -> None:
    """This also ends every session, token and link of the user."""
    require_enabled(user)
    require_local(user)
    user.password_hash = password_hash
    credentials.end_all(session, user)


def note_reset(user: User, by: str) -> None:
    """The note cannot be cleared, or whoever reset the password could hide that they did."""
    user.reset_by, user.reset_at = by, now()


def set_disabled(session: Session, user: User, disabled: bool) -> None:
    user.disabled = disabled
    if disabled:
        credentials.end_all(session, user)


def invite(session: Session, web: Web, user: User | None) -> str:
    """A link at which the user chooses a password. The old password ends now."""
    if user is None:
        credentials.end_all(session, None)
    else:
        set_password(session, user, None)
    code = credentials.issue(
        session, CredentialKind.INVITATION, user, timedelta(hours=INVITATION_HOURS)
    )
    return f"{web.address}/login?code={code}"


def _has_administrator(session: Session) -> bool:
    return any(Role.ADMINISTRATOR in user.roles for user in everyone(session))


def invite_first_administrator(database: Database, web: Web) -> str | None:
    """A new link that makes the first administrator, for as long as there is none."""
    with database.write() as session:
        return None if _has_administrator(session) else invite(session, web, None)


def invited(session: Session, code: str) -> User | None:
    """Whose link this is; None for the first administrator's."""
    invitation = credentials.find(session, CredentialKind.INVITATION, code)
    if invitation is None or (invitation.user is None and _has_administrator(session)):
        raise InputError("this link was used or has expired; ask an administrator for a new one")
    return invitation.user


def accept(session: Session, code: str, name: str, password_hash: str) -> User:
    user = invited(session, code) or add(session, name, [Role.ADMINISTRATOR])
    credentials.end(session, code)
    set_password(session, user, password_hash)
    return user


def make_logins(database: Database, roles: Mapping[str, Role]) -> dict[str, str]:
    """New users by name, each with a random password, which is returned. For the demo."""
    passwords = {name: "-".join(secrets.token_hex(2) for _ in range(4)) for name in roles}
    hashes = {name: _HASHER.hash(password) for name, password in passwords.items()}
    with database.write() as session:
        for name, role in roles.items():
            add(session, name, [role]).password_hash = hashes[name]
            session.add(AuditEntry(user_name="(demo)", address="", action="add user", detail=name))
    return passwords
