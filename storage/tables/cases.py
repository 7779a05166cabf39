"""The tables of cases and readings."""

from __future__ import annotations

from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import Double, ForeignKey, Index, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column, relationship

from storage.tables.core import Base, Study, now


class CaseState(StrEnum):
    ROUTINE = "routine"
    OPEN = "open"  # whatever the first of two readers said
    ARBITRATION = "arbitration"
    CLOSED = "closed"
    REJECTED = "rejected"  # the images that it was of were rejected


class Case(Base):
    """One for each study with results. No column holds a verdict until the case is closed."""

    __tablename__ = "cases"
    __table_args__ = (
        Index("ix_cases_worklist", "state", "urgent", "opened"),
        Index("ix_cases_newest", "state", "opened"),
        # The plots are answered from this index alone.
        Index(
            "ix_cases_closed", "closed", "ai_model", "ai_agreed", "readings_used", "readings_saved"
        ),
    )

    study_uid: Mapped[str] = mapped_column(ForeignKey(Study.uid), primary_key=True)
    version: Mapped[int]
    since_version: Mapped[int]  # the first of today's patient, images and findings
    findings_hash: Mapped[str]
    assignment: Mapped[dict[str, Any]]
    state: Mapped[str]
    lane: Mapped[str] = mapped_column(index=True)
    urgent: Mapped[bool]
    opened: Mapped[datetime] = mapped_column(default=now, index=True)
    closed: Mapped[datetime | None]
    outcome: Mapped[str | None]
    # These four are of the worst lesion, by the node's order.
    ai_class: Mapped[str | None]
    ai_model: Mapped[str | None]
    final_class: Mapped[str | None]
    ai_agreed: Mapped[bool | None]
    readings_needed: Mapped[int]  # without the senior's
    readings_used: Mapped[int]
    readings_saved: Mapped[int]  # against double reading, once closed
    flagged_by: Mapped[str | None]
    flag_comment: Mapped[str | None]

    study: Mapped[Study] = relationship()
    readings: Mapped[list[Reading]] = relationship(order_by="Reading.number")
    findings: Mapped[list[CaseFinding]] = relationship(cascade="all, delete-orphan")

    @property
    def current_readings(self) -> list[Reading]:
        return [reading for reading in self.readings if reading.version >= self.since_version]

    @property
    def is_cleared(self) -> bool:
        """Nothing was found, or its readers have dismissed all that was."""
        return self.state == CaseState.ROUTINE or self.outcome == "no lesion"


class CaseFinding(Base):
    """A lesion or duct of a case's current version. It is derived, and rewritten with the case."""

    __tablename__ = "findings"

    study_uid: Mapped[str] = mapped_column(ForeignKey(Case.study_uid), primary_key=True)
    label: Mapped[str] = mapped_column(primary_key=True)
    kind: Mapped[str]
    ai_diagnosis: Mapped[str | None]  # None if only readers found it
    ai_grade: Mapped[str | None]
    ai_size_mm: Mapped[float | None] = mapped_column(Double)  # a long axis, or a duct's calibre
    class_validated: Mapped[bool | None]  # None if no classifier gave the diagnosis
    # As signed. None until the case is closed.
    final_diagnosis: Mapped[str | None]
    final_grade: Mapped[str | None]
    final_size_mm: Mapped[float | None] = mapped_column(Double)


class Reading(Base):
    """Only ever added. A correction is a further row by the same reader."""

    __tablename__ = "readings"
    __table_args__ = (UniqueConstraint("study_uid", "number"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    study_uid: Mapped[str] = mapped_column(ForeignKey(Case.study_uid))
    number: Mapped[int]  # within the case
    version: Mapped[int]  # of the results that were read
    at: Mapped[datetime] = mapped_column(default=now)
    reader: Mapped[str]
    reader_key: Mapped[str] = mapped_column(index=True)
    senior: Mapped[bool]
    role: Mapped[str]
    verdicts: Mapped[dict[str, Any]]
    comment: Mapped[str]
    # If the reader's password had been reset shortly before.
    reset_by: Mapped[str | None]
    reset_at: Mapped[datetime | None]
    # Release 0.1.0 recorded it. A case that it closed keeps that release's rules.
    legacy: Mapped[bool] = mapped_column(default=False)


class Draft(Base):
    """What a reader has entered and not yet signed. Only they are shown it."""

    __tablename__ = "drafts"

    study_uid: Mapped[str] = mapped_column(ForeignKey(Case.study_uid), primary_key=True)
    reader_key: Mapped[str] = mapped_column(primary_key=True)
    form: Mapped[dict[str, Any]]
