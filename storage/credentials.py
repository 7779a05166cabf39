"""Sessions, tokens and one-time links: secrets that a copy of the database does not reveal."""

import hashlib
import secrets
from datetime import timedelta

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from storage.tables.accounts import Credential, CredentialKind, User
from storage.tables.core import now


def _digest(secret: str) -> str:
    # 256 random bits cannot be guessed, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode()).hexdigest()


def issue(
    session: Session, kind: CredentialKind, user: User | None, lasts: timedelta, label: str = ""
) -> str:
    session.execute(delete(Credential).where(Credential.expires <= now()))
    secret = secrets.token_urlsafe(32)
    session.add(
        Credential(digest=_digest(secret), kind=kind, user=user, label=label, expires=now() + lasts)
    )
    return secret


def find(session: Session, kind: CredentialKind, secret: str) -> Credential | None:
    """None if it is unknown, of another kind, expired, or a disabled user's."""
    found = session.scalar(select(Credential).filter_by(digest=_digest(secret), kind=kind))
    if found is None or found.expires <= now() or (found.user and found.user.disabled):
        return None
    return found


def end(session: Session, secret: str) -> None:
    session.execute(delete(Credential).filter_by(digest=_digest(secret)))


def end_all(session: Session, user: User | None, *kinds: CredentialKind) -> None:
    """Of these kinds, or else of every kind."""
    theirs = delete(Credential).filter_by(user_id=user.id if user else None)
    session.execute(theirs.where(Credential.kind.in_(kinds or list(CredentialKind))))


def tokens(session: Session, user: User) -> list[Credential]:
    live = select(Credential).where(Credential.expires > now()).order_by(Credential.id)
    return list(session.scalars(live.filter_by(user_id=user.id, kind=CredentialKind.TOKEN)))
