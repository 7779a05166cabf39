"""What a candidate model made of live studies. None of it is sent, or shown to a reader."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import JSON, ForeignKey, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from storage.tables.core import Base, Run, Study, now


class ShadowStatus(StrEnum):
    RUNNING = "running"
    ASSESSED = "assessed"
    NOT_ASSESSED = "not_assessed"
    FAILED = "failed"


class ShadowResult(Base):
    """The images of a published run, analysed again with the candidate in one role."""

    __tablename__ = "shadow_results"
    __table_args__ = (UniqueConstraint("run_id", "model", "version", "role"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    study_uid: Mapped[str] = mapped_column(ForeignKey(Study.uid), index=True)
    run_id: Mapped[int] = mapped_column(ForeignKey(Run.id))
    model: Mapped[str]
    version: Mapped[str]
    role: Mapped[str]
    status: Mapped[str] = mapped_column(default=ShadowStatus.RUNNING)
    reason: Mapped[str] = mapped_column(default="")
    # As `triage` in `result.json`. None while it runs, and if the analysis gave no result.
    triage: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    at: Mapped[datetime] = mapped_column(default=now)  # when it began, and then when it ended
