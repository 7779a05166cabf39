"""Requests to a PACS, merged patient IDs, and the patients whose studies are compared again."""

from datetime import datetime
from enum import StrEnum

from sqlalchemy import JSON, delete, select
from sqlalchemy.orm import Mapped, Session, mapped_column

from storage.identity import is_placeholder
from storage.tables.core import Base, Study, now


class FetchKind(StrEnum):
    """What `Fetch.wanted` is. The first three are searches, which lead to the fourth."""

    PATIENT = "patient"
    ACCESSION = "accession"
    STUDY = "study"
    IMAGES = "images"  # a study's UID


class FetchState(StrEnum):
    PENDING = "pending"
    DONE = "done"
    FAILED = "failed"


class Fetch(Base):
    __tablename__ = "fetches"

    id: Mapped[int] = mapped_column(primary_key=True)
    peer: Mapped[str]
    kind: Mapped[str]
    wanted: Mapped[str] = mapped_column(index=True)
    # The study whose priors are sought. None if an administrator asked.
    for_study_uid: Mapped[str | None] = mapped_column(index=True)
    search_id: Mapped[int | None]  # the search that found these images
    is_new: Mapped[bool] = mapped_column(default=False)  # the log lacked the study until then
    state: Mapped[str] = mapped_column(default=FetchState.PENDING, index=True)
    message: Mapped[str] = mapped_column(default="")  # how it ended, or the last error
    attempts: Mapped[int] = mapped_column(default=0)
    due: Mapped[datetime] = mapped_column(default=now)
    tried: Mapped[datetime | None]  # when the last attempt ended; None during one
    finished: Mapped[datetime | None]


class Review(Base):
    """One of this patient's studies has changed, which may change what the others report."""

    __tablename__ = "reviews"

    patient_id: Mapped[str] = mapped_column(primary_key=True)


class PatientMerge(Base):
    """The two identities are one patient's. Each is kept as the fields of an `Identity`."""

    __tablename__ = "patient_merges"

    old_id: Mapped[str] = mapped_column(primary_key=True)
    kept_id: Mapped[str] = mapped_column(index=True)
    old: Mapped[list[str]] = mapped_column(JSON)
    kept: Mapped[list[str]] = mapped_column(JSON)
    at: Mapped[datetime] = mapped_column(default=now)


def review_later(session: Session, patient_id: str) -> None:
    if not is_placeholder(patient_id):
        session.merge(Review(patient_id=patient_id))


def forget_searches(session: Session, study_uid: str) -> None:
    """The next review asks for its priors again."""
    searches = delete(Fetch).filter_by(kind=FetchKind.PATIENT, for_study_uid=study_uid)
    session.execute(searches.where(Fetch.state != FetchState.PENDING))


def retrievals(session: Session, study_uid: str) -> list[Fetch]:
    """Those that may have brought images of this study, the oldest first."""
    begun = select(Fetch).filter_by(kind=FetchKind.IMAGES, wanted=study_uid)
    return list(session.scalars(begun.where(Fetch.attempts > 0).order_by(Fetch.id)))


def is_partial(session: Session, study: Study) -> bool:
    """Whether it is a prior that came by fetching, and was never fetched to the end."""
    fetches = retrievals(session, study.uid) if study.is_prior else []
    return any(f.is_new for f in fetches) and all(f.state != FetchState.DONE for f in fetches)
