"""The accounts of the provider's users. Each belongs to one issuer and subject, never to a name."""

import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from dicom_node.accounts import users
from dicom_node.config.oidc import Oidc
from dicom_node.triage.verdicts import MAX_NAME, Reader
from storage import credentials
from storage.folding import folded_name
from storage.tables.accounts import Role, User

MAX_GROUPS_SHOWN = 10


@dataclass(frozen=True)
class ProviderIdentity:
    issuer: str
    subject: str
    user_name: str
    full_name: str
    groups: list[str] | None  # None if the provider sent no such claim


def follow_provider(session: Session, oidc: Oidc, identity: ProviderIdentity) -> User | None:
    """The account, with today's name and roles. Nobody gets a new one without a role."""
    groups = set(identity.groups or ())
    roles = [role.value for role in Role if groups.intersection(getattr(oidc.roles, role))]
    user = session.scalar(select(User).filter_by(issuer=identity.issuer, subject=identity.subject))
    if user is None:
        if not roles:
            return None
        user = users.add(session, _free_name(session, identity.user_name), roles)
        user.issuer, user.subject = identity.issuer, identity.subject
    user.roles, user.full_name = roles, _signable(identity.full_name) or user.full_name
    if not roles:
        credentials.end_all(session, user)
    return user


def refusal_reason(oidc: Oidc, identity: ProviderIdentity, user: User | None) -> str | None:
    if user and user.disabled:
        return f"the account {user.name} is disabled here; ask an administrator"
    if user and user.roles:
        return None
    if identity.groups is None:
        return (
            f"the provider sent no claim '{oidc.groups_claim}' for {identity.user_name}, so there "
            "is no role; an administrator can check the groups, oidc.groups_claim and oidc.scopes"
        )
    shown = ", ".join(identity.groups[:MAX_GROUPS_SHOWN]) or "none"
    more = " and others" if len(identity.groups) > MAX_GROUPS_SHOWN else ""
    return (
        f"no group of {identity.user_name} ({shown}{more}) has a role in oidc.roles; "
        "ask an administrator"
    )


def _cut(text: str, max_bytes: int) -> str:
    return text.encode(errors="ignore")[:max_bytes].decode(errors="ignore")


def _signable(full_name: str) -> str:
    """As a DICOM person name can hold it."""
    text = "".join(c for c in re.sub(r"[\\=^\s]", " ", full_name) if c.isprintable())
    text = _cut(" ".join(text.split()), MAX_NAME).strip()
    return text if re.search(r"\w", text) else ""


def _free_name(session: Session, given: str) -> str:
    """It has an @, which leaves the plain name to a local account."""
    name = users.plain_name(given).rpartition("\\")[2]  # without a Windows domain
    name = _cut(re.sub(r"^\W+|[^\w.@'-]", "", name), MAX_NAME - 10) or "user"
    name = name if "@" in name else f"{name}@sso"
    taken = {Reader(user.name).key for user in users.everyone(session)}
    candidates = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(name for name in candidates if Reader(name).key not in taken)


def may_be_one_of(session: Session, reader: Reader, others: Iterable[Reader]) -> bool:
    """Whether the reader shares a name with one of the others, and either is the provider's user.

    An administrator gives out local accounts, but the provider's come unasked, also to a person who
    has one already.
    """

    def described(who: Reader) -> tuple[bool, list[set[str]]]:
        user = users.find(session, who.name)
        names = [who.name.partition("@")[0], user.full_name if user else ""]
        words = [set(re.findall(r"\w+", folded_name(name))) for name in names]
        return bool(user and user.issuer), [name for name in words if name]

    from_provider, ours = described(reader)
    return any(
        # A title or a middle name may be in one of them only.
        one == other or (len(one & other) > 1 and (one < other or other < one))
        for also_from_provider, theirs in map(described, others)
        if from_provider or also_from_provider
        for one, other in itertools.product(ours, theirs)
    )
