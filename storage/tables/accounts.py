"""The tables of accounts and the audit trail, and the indexes that the console needs."""

from datetime import datetime, timedelta
from enum import StrEnum

from sqlalchemy import JSON, ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column, relationship

from storage.tables.core import Base, PipelineOutcome, Run, Study, now

# Whoever resets a password can choose the next one. For so long, signatures say who that was.
RESET_IS_RECENT_FOR = timedelta(days=30)
MAX_AUDIT_DETAIL = 1000


class Role(StrEnum):
    RADIOLOGIST = "radiologist"
    SENIOR = "senior"
    ADMINISTRATOR = "administrator"


class CredentialKind(StrEnum):
    SESSION = "session"
    TOKEN = "token"
    INVITATION = "invitation"  # lets its holder choose a password, once
    BROWSER = "browser"  # marks a browser that has signed in before, and opens nothing


class User(Base):
    """Never deleted, so that a name in the audit trail stays one person's."""

    __tablename__ = "users"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    full_name: Mapped[str] = mapped_column(default="")
    roles: Mapped[list[str]] = mapped_column(JSON)
    password_hash: Mapped[str | None]
    disabled: Mapped[bool] = mapped_column(default=False)
    created: Mapped[datetime] = mapped_column(default=now)
    last_signed_in: Mapped[datetime | None]
    reset_by: Mapped[str | None]
    reset_at: Mapped[datetime | None]
    # Who this is at an OpenID Connect provider; None for a local account.
    issuer: Mapped[str | None]
    subject: Mapped[str | None]

    @property
    def was_reset_recently(self) -> bool:
        return self.reset_at is not None and now() - self.reset_at < RESET_IS_RECENT_FOR


class Credential(Base):
    """A random secret that was handed out. Only its digest is kept."""

    __tablename__ = "credentials"

    id: Mapped[int] = mapped_column(primary_key=True)
    digest: Mapped[str] = mapped_column(unique=True)
    kind: Mapped[str]
    # None for the invitation that makes the first administrator.
    user_id: Mapped[int | None] = mapped_column(ForeignKey(User.id), index=True)
    label: Mapped[str] = mapped_column(default="")
    last_used: Mapped[datetime] = mapped_column(default=now)
    expires: Mapped[datetime]

    user: Mapped[User | None] = relationship(lazy="joined")


class AuditEntry(Base):
    __tablename__ = "audit"

    id: Mapped[int] = mapped_column(primary_key=True)
    at: Mapped[datetime] = mapped_column(default=now, index=True)
    user_name: Mapped[str] = mapped_column(index=True)
    address: Mapped[str]
    action: Mapped[str]
    outcome: Mapped[str] = mapped_column(default="done")  # or "refused" or "failed"
    study_uid: Mapped[str | None] = mapped_column(index=True)
    detail: Mapped[str] = mapped_column(default="")


Index("ix_users_provider", User.issuer, User.subject, unique=True)
# A search for part of a name must read every study. Here it finds them in order, and packed.
Index(
    "ix_studies_search",
    Study.last_received,
    Study.uid,
    Study.search_name,
    Study.patient_id,
    Study.accession,
    Study.sender,
    Study.status,
    Study.study_date,
)
Index(
    "ix_outcomes_search", PipelineOutcome.pipeline, PipelineOutcome.status, PipelineOutcome.run_id
)
Index("ix_runs_turnaround", Run.version, Run.finished, Run.queued)
