"""Which study a candidate model analyses next, and what it has made of them so far."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import delete, exists, func, select
from sqlalchemy.orm import Session, aliased

from storage.status import IN_PROGRESS, has_current_results
from storage.tables.core import Run, RunState, Series, Study
from storage.tables.shadows import ShadowResult, ShadowStatus


class ShadowKey(NamedTuple):
    model: str
    version: str
    role: str


def has_live_work(session: Session) -> bool:
    return bool(session.scalar(select(exists().where(Study.status.in_(IN_PROGRESS)))))


def unshadowed(session: Session, key: ShadowKey, modality: str, since: datetime) -> Iterator[Run]:
    """The current results of the studies that first came after `since`, the oldest first.

    The candidate may have been trained on earlier ones, even if they are analysed again.
    """
    later = aliased(Run)
    runs = (
        select(Run)
        .join(Study)
        .where(
            Study.last_received >= since,  # implied by the next, and indexed
            Study.first_received >= since,
            Study.images_removed.is_(None),
            ~Study.is_prior,
            Run.state == RunState.PUBLISHED,
            exists().where(Series.study_uid == Study.uid, Series.modality == modality),
            ~exists().where(later.study_uid == Run.study_uid, later.version > Run.version),
            ~select(ShadowResult).filter_by(run_id=Run.id, **key._asdict()).exists(),
        )
    )
    ids = session.scalars(runs.with_only_columns(Run.id).order_by(Run.id)).all()
    found = (session.get_one(Run, run_id) for run_id in ids)
    return (run for run in found if has_current_results(run.study))


def claim(session: Session, key: ShadowKey, run: Run) -> int | None:
    """The ID of its row. None if another process has been quicker."""
    if session.scalar(select(ShadowResult.id).filter_by(run_id=run.id, **key._asdict())):
        return None
    session.add(row := ShadowResult(study_uid=run.study_uid, run_id=run.id, **key._asdict()))
    session.flush()
    return row.id


def abandoned(session: Session, begun_before: datetime) -> list[int]:
    """The claims of processes that ended without giving them back."""
    running = select(ShadowResult.id).filter_by(status=ShadowStatus.RUNNING)
    return list(session.scalars(running.where(ShadowResult.at < begun_before)))


def give_back(session: Session, claims: list[int]) -> None:
    running = delete(ShadowResult).filter_by(status=ShadowStatus.RUNNING)
    session.execute(running.where(ShadowResult.id.in_(claims)))


def counts(session: Session, key: ShadowKey) -> dict[str, int]:
    """Of its analyses, by their status."""
    by_status = select(ShadowResult.status, func.count()).filter_by(**key._asdict())
    return dict(session.execute(by_status.group_by(ShadowResult.status)).all())


def last_failure(session: Session, key: ShadowKey) -> str | None:
    failed = select(ShadowResult.reason).filter_by(status=ShadowStatus.FAILED, **key._asdict())
    return session.scalar(failed.order_by(ShadowResult.at.desc()).limit(1))
