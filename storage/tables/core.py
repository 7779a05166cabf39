"""The log's tables. Times are UTC. A change here needs a migration in `migrations/versions`."""

from __future__ import annotations

import secrets
import uuid
from datetime import UTC, datetime
from enum import IntEnum, StrEnum
from typing import Any, ClassVar

from sqlalchemy import JSON, BigInteger, ForeignKey, Index, MetaData, Text, UniqueConstraint, false
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, relationship, validates

from storage import VERIFIED
from storage.error_kinds import ErrorKind
from storage.folding import folded_name

REJECTION_NOTE = "rejection_note"  # the pipeline and the kind of a note that the node sends


def now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)


def new_job_id() -> str:
    return f"analyse-{uuid.uuid4()}"


class StudyStatus(StrEnum):
    RECEIVING = "receiving"
    HELD = "held"
    QUEUED = "queued"
    ANALYSING = "analysing"
    SENDING = "sending"
    AWAITING_READING = "awaiting_reading"
    SENT = "sent"
    KEPT = "kept"
    PRIOR = "prior"
    NOT_ASSESSED = "not_assessed"
    UNDELIVERED = "undelivered"
    FAILED = "failed"
    MOVED = "moved"  # all its images are now another study's
    REJECTED = "rejected"  # rejection notes name all its images


class RunState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    PUBLISHED = "published"
    UNCHANGED = "unchanged"  # it chose the same images as the version before
    SUPERSEDED = "superseded"  # images changed before it finished
    FAILED = "failed"


class RunPriority(IntEnum):
    """The lowest goes first."""

    NORMAL = 1
    SUSPECT = 2  # it may be what kills processes
    PRIOR = 3


class DeliveryState(StrEnum):
    AWAITING_READING = "awaiting_reading"
    WITHHELD = "withheld"  # by the peer's settings or the readers' verdict
    PENDING = "pending"
    AWAITING_COMMITMENT = "awaiting_commitment"
    SENT = "sent"
    CANCELLED = "cancelled"
    FAILED = "failed"


class RisEvent(StrEnum):
    PRELIMINARY = "preliminary"
    SIGNED = "signed"
    CORRECTION = "correction"
    WITHDRAWAL = "withdrawal"


class Base(DeclarativeBase):
    type_annotation_map: ClassVar[dict[Any, Any]] = {str: Text, dict[str, Any]: JSON}
    metadata = MetaData(
        naming_convention={
            "ix": "ix_%(column_0_label)s",
            "uq": "uq_%(table_name)s_%(column_0_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "pk": "pk_%(table_name)s",
        }
    )


class Study(Base):
    __tablename__ = "studies"

    uid: Mapped[str] = mapped_column(primary_key=True)
    patient_id: Mapped[str] = mapped_column(default="", index=True)
    patient_name: Mapped[str] = mapped_column(default="")
    search_name: Mapped[str] = mapped_column(server_default="")  # follows `patient_name`
    accession: Mapped[str] = mapped_column(default="", index=True)
    study_date: Mapped[str] = mapped_column(default="")
    description: Mapped[str] = mapped_column(default="")
    sender: Mapped[str] = mapped_column(default="")
    images: Mapped[int] = mapped_column(default=0)
    status: Mapped[str] = mapped_column(default=StudyStatus.RECEIVING, index=True)
    reason: Mapped[str] = mapped_column(default="")
    first_received: Mapped[datetime] = mapped_column(default=now)
    last_received: Mapped[datetime] = mapped_column(default=now, index=True)
    # Of the spool folder when the study was complete: if it is the same, no file has changed.
    folder_modified_ns: Mapped[int | None] = mapped_column(BigInteger)
    # A prior is only compared with: it sends no results and opens no case.
    is_prior: Mapped[bool] = mapped_column(default=False, server_default=false())
    images_removed: Mapped[datetime | None]  # by retention
    moved_to: Mapped[str | None] = mapped_column(index=True)
    rejected: Mapped[bool] = mapped_column(default=False, server_default=false())  # all its images

    series: Mapped[list[Series]] = relationship(cascade="all, delete-orphan", order_by="Series.uid")
    runs: Mapped[list[Run]] = relationship(back_populates="study", order_by="Run.id")
    messages: Mapped[list[RisMessage]] = relationship(
        back_populates="study", order_by="RisMessage.id"
    )

    @validates("patient_name")
    def _keep_search_name(self, _key: str, name: str) -> str:
        self.search_name = folded_name(name)
        return name

    @property
    def published(self) -> list[Run]:
        return [run for run in self.runs if run.state == RunState.PUBLISHED]


class Series(Base):
    __tablename__ = "series"

    study_uid: Mapped[str] = mapped_column(ForeignKey(Study.uid), primary_key=True)
    uid: Mapped[str] = mapped_column(primary_key=True)
    number: Mapped[str]
    modality: Mapped[str]
    description: Mapped[str]
    images: Mapped[int]


class StudySender(Base):
    """One of several that sent the same image, of whom its file can name only one."""

    __tablename__ = "senders"

    study_uid: Mapped[str] = mapped_column(ForeignKey(Study.uid), primary_key=True)
    ae_title: Mapped[str] = mapped_column(primary_key=True)


class LoggedNote(Base):
    """A rejection note in the spool that the log has followed."""

    __tablename__ = "rejection_notes"

    study_uid: Mapped[str] = mapped_column(ForeignKey(Study.uid), primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)  # of its file


class Image(Base):
    __tablename__ = "images"

    study_uid: Mapped[str] = mapped_column(ForeignKey(Study.uid), primary_key=True)
    uid: Mapped[str] = mapped_column(primary_key=True, index=True)
    series_uid: Mapped[str]
    sender: Mapped[str]
    patient_id: Mapped[str]
    issuer: Mapped[str]
    patient_name: Mapped[str]
    birth_date: Mapped[str]
    # Of the study, so that it can be named again once another patient's images are set aside.
    accession: Mapped[str] = mapped_column(default="")
    study_date: Mapped[str] = mapped_column(default="")
    description: Mapped[str] = mapped_column(default="")
    size: Mapped[int] = mapped_column(BigInteger)
    modified_ns: Mapped[int] = mapped_column(BigInteger)  # 0 if its file has yet to come again


# The fields of an `Identity`, in its order.
IDENTITY_COLUMNS = (Image.patient_id, Image.issuer, Image.patient_name, Image.birth_date)


class Run(Base):
    """One analysis of a study. It becomes a version of the results if it is published."""

    __tablename__ = "runs"
    __table_args__ = (
        UniqueConstraint("study_uid", "version"),
        Index("ix_runs_to_enqueue", "state", "enqueued", "priority", "id"),
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    job_id: Mapped[str] = mapped_column(default=new_job_id)  # a new one for each attempt
    # Whether the job queue has been given that job.
    enqueued: Mapped[bool] = mapped_column(default=False, server_default=false())
    study_uid: Mapped[str] = mapped_column(ForeignKey(Study.uid), index=True)
    state: Mapped[str] = mapped_column(default=RunState.QUEUED, index=True)
    forced: Mapped[bool] = mapped_column(default=False)
    attempt: Mapped[int] = mapped_column(default=0)
    crashes: Mapped[int] = mapped_column(default=0)  # of the inference process
    losses: Mapped[int] = mapped_column(default=0, server_default="0")  # of a whole worker
    priority: Mapped[int] = mapped_column(default=RunPriority.NORMAL, server_default="1")
    version: Mapped[int | None]
    source_hash: Mapped[str] = mapped_column(default="")
    # Of the analysed images' attributes, and of what they show. Empty where they are not known.
    header_hash: Mapped[str] = mapped_column(default="", server_default="")
    images_hash: Mapped[str] = mapped_column(default="", server_default="")
    # The patient that it was made for, noted when the study's images first change after it.
    identity: Mapped[list[str] | None] = mapped_column(JSON(none_as_null=True))
    # Its objects name a patient or a study that the images no longer do.
    misidentified: Mapped[bool] = mapped_column(default=False, server_default=false())
    rejection: Mapped[str | None]  # the reason, if images that it rests on were rejected
    error: Mapped[str] = mapped_column(default="")
    timings: Mapped[dict[str, Any]] = mapped_column(default=dict)
    queued: Mapped[datetime] = mapped_column(default=now)
    started: Mapped[datetime | None]
    finished: Mapped[datetime | None]
    worker: Mapped[str] = mapped_column(default="", server_default="")  # of the last attempt
    files_removed: Mapped[datetime | None]  # by retention

    study: Mapped[Study] = relationship(back_populates="runs")
    decisions: Mapped[list[Decision]] = relationship(order_by="Decision.id")
    outcomes: Mapped[list[PipelineOutcome]] = relationship(order_by="PipelineOutcome.pipeline")
    objects: Mapped[list[ResultObject]] = relationship(
        back_populates="run", order_by="ResultObject.id"
    )


class Decision(Base):
    """What became of one stack for one pipeline."""

    __tablename__ = "decisions"

    id: Mapped[int] = mapped_column(primary_key=True)
    run_id: Mapped[int] = mapped_column(ForeignKey(Run.id), index=True)
    pipeline: Mapped[str]
    series_uid: Mapped[str]
    stack: Mapped[str]
    chosen: Mapped[bool]
    reason: Mapped[str]


class PipelineOutcome(Base):
    """One pipeline's answer; `details` is its entry in `result.json`."""

    __tablename__ = "outcomes"

    run_id: Mapped[int] = mapped_column(ForeignKey(Run.id), primary_key=True)
    pipeline: Mapped[str] = mapped_column(primary_key=True)
    status: Mapped[str]
    reason: Mapped[str]
    details: Mapped[dict[str, Any]]


class ResultObject(Base):
    __tablename__ = "result_objects"

    id: Mapped[int] = mapped_column(primary_key=True)
    run_id: Mapped[int] = mapped_column(ForeignKey(Run.id), index=True)
    pipeline: Mapped[str]
    kind: Mapped[str]
    file: Mapped[str]
    class_uid: Mapped[str]
    series_uid: Mapped[str]
    instance_uid: Mapped[str]
    # Of a rejection note: its `reason`, and the UIDs of the `instances` that it names.
    rejects: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))

    run: Mapped[Run] = relationship(back_populates="objects")
    deliveries: Mapped[list[Delivery]] = relationship(
        back_populates="object", order_by="Delivery.id"
    )

    @property
    def is_signed(self) -> bool:
        return self.pipeline == VERIFIED

    @property
    def is_note(self) -> bool:
        return self.kind == REJECTION_NOTE


class Outgoing(Base):
    """What the outbox keeps of anything that it sends. Sending it again is a further row."""

    __abstract__ = True

    id: Mapped[int] = mapped_column(primary_key=True)
    peer: Mapped[str]
    state: Mapped[str] = mapped_column(default=DeliveryState.PENDING, index=True)
    attempts: Mapped[int] = mapped_column(default=0)
    error: Mapped[str] = mapped_column(default="")
    due: Mapped[datetime] = mapped_column(default=now)
    failing_since: Mapped[datetime | None]
    # It has been failing for `results.retry_days`, or the RIS refused it. It is still tried.
    overdue: Mapped[bool] = mapped_column(default=False, server_default=false())
    sent: Mapped[datetime | None]
    note: Mapped[str] = mapped_column(default="", server_default="")  # why it is withheld
    # Failures over this very object, unlike those of a peer that is down.
    faults: Mapped[int] = mapped_column(default=0, server_default="0")


class Delivery(Outgoing):
    """Of one object to one peer."""

    __tablename__ = "deliveries"
    __table_args__ = (Index("ix_deliveries_due", "state", "due", "peer"),)

    object_id: Mapped[int] = mapped_column(ForeignKey(ResultObject.id), index=True)
    # Storage commitment: the UIDs of the requests since it was last sent, between spaces.
    transactions: Mapped[str] = mapped_column(default="", server_default="")
    refusals: Mapped[int] = mapped_column(default=0, server_default="0")
    committed: Mapped[datetime | None]
    # It names the wrong patient or study, and an event has asked for its removal from the peer.
    removal_requested: Mapped[bool] = mapped_column(default=False, server_default=false())
    # A rejection note from this peer, or to it, names the object, so the peer never gets it again.
    rejected: Mapped[bool] = mapped_column(default=False, server_default=false())

    object: Mapped[ResultObject] = relationship(back_populates="deliveries")

    @property
    def study(self) -> Study:
        return self.object.run.study

    @property
    def title(self) -> str:
        return self.object.file


class RisMessage(Outgoing):
    """An HL7 message, with the patient and the result as they were when it was queued."""

    __tablename__ = "ris_messages"

    study_uid: Mapped[str] = mapped_column(ForeignKey(Study.uid), index=True)
    # Random, since a restored log would count the same numbers again. MSH-10 holds 20 characters.
    control_id: Mapped[str] = mapped_column(default=lambda: secrets.token_hex(10).upper())
    queued: Mapped[datetime] = mapped_column(default=now)
    event: Mapped[str]
    reason: Mapped[str] = mapped_column(default="")  # for a withdrawal
    version: Mapped[int]  # of the results
    identity: Mapped[list[str]] = mapped_column(JSON)
    accession: Mapped[str]
    study_date: Mapped[str]
    urgent: Mapped[bool]
    summary: Mapped[dict[str, Any]] = mapped_column(default=dict)  # empty in a withdrawal
    # The RIS may have it: it went out at least once without being refused.
    transmitted: Mapped[bool] = mapped_column(default=False)

    study: Mapped[Study] = relationship(back_populates="messages")

    @property
    def title(self) -> str:
        return f"the {self.event} message"

    @property
    def filed_under(self) -> tuple[str, str]:
        """The patient ID and the accession number."""
        return self.identity[0], self.accession

    @property
    def subject(self) -> str:
        return f"patient {self.identity[0]}, accession {self.accession}"


class Event(Base):
    """A refusal, an error or an administrator's action. It may belong to no known study."""

    __tablename__ = "events"

    id: Mapped[int] = mapped_column(primary_key=True)
    at: Mapped[datetime] = mapped_column(default=now, index=True)
    study_uid: Mapped[str | None] = mapped_column(index=True)
    is_error: Mapped[bool]
    message: Mapped[str]
    kind: Mapped[str] = mapped_column(server_default=ErrorKind.OTHER.value)  # of an error


def log_event(
    session: Session, study_uid: str | None, message: str, error: ErrorKind | None = None
) -> None:
    """With `error`, it is an error of that kind."""
    session.add(Event(study_uid=study_uid, is_error=bool(error), message=message, kind=error))
