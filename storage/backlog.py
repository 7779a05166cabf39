"""Which runs are next, who has them, and what becomes of them when a worker dies."""

from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import ColumnElement, and_, or_, select, true
from sqlalchemy.orm import Session

from storage import runs, workers
from storage.status import refresh_status
from storage.tables.core import Event, Run, RunPriority, RunState, now
from storage.tables.workers import Worker, WorkerState

MAX_CRASHES = 3  # of the inference process
MAX_LOSSES = 6  # of a whole worker, which has many causes other than the study
WINDOW = 64  # runs that are offered to the workers at a time
LONGEST_WAIT_IN_CALMS = 10


@dataclass(frozen=True)
class Offer:
    job_id: str
    run_id: int
    attempt: int  # how many there have been
    priority: int


def _may_start(session: Session, calm: timedelta) -> ColumnElement[bool]:
    """A run's last chance waits until no process has died for a while.

    A study that kills its worker, and one that is hit by a spate of kills, look the same while
    the spate lasts. Only the first still kills once all is calm.
    """
    death = workers.last_death(session)
    if death is None or workers.clock(session) - death >= calm:
        return true()
    return or_(
        and_(Run.crashes < MAX_CRASHES - 1, Run.losses < MAX_LOSSES - 1),
        Run.started < now() - LONGEST_WAIT_IN_CALMS * calm,
    )


def next_up(session: Session, calm: timedelta) -> list[Offer]:
    """The head of the queue. An index gives it in order, however long the queue is."""
    waiting = (
        select(Run.job_id, Run.id, Run.attempt, Run.priority)
        .where(Run.state == RunState.QUEUED, _may_start(session, calm))
        .order_by(Run.priority, Run.id)
        .limit(WINDOW)
    )
    return [Offer(*row) for row in session.execute(waiting)]


def take(
    session: Session, run_id: int, attempt: int, worker: str, calm: timedelta
) -> runs.Claim | None:
    """None if the offer is out of date, so that each attempt is one worker's."""
    offered = select(Run).filter_by(id=run_id, state=RunState.QUEUED, attempt=attempt)
    run = session.scalar(offered.where(_may_start(session, calm)))
    if run is None:
        return None
    run.worker = worker
    return runs.claim(session, run_id)


def hand_back(session: Session, run_id: int, attempt: int, worker: str) -> None:
    """Queue the run again, if this attempt has not ended it and still has it."""
    held = select(Run).filter_by(id=run_id, state=RunState.RUNNING, attempt=attempt, worker=worker)
    if run := session.scalar(held):
        _queue_again(run)


def orphans(session: Session) -> list[Run]:
    """The runs under way whose worker is gone, or unknown as after a restore."""
    present = select(Worker.name).where(Worker.state.not_in(workers.GONE))
    running = select(Run).filter_by(state=RunState.RUNNING)
    return list(session.scalars(running.where(Run.worker.not_in(present))))


def take_back_orphans(session: Session) -> None:
    for run in orphans(session):
        worker = session.get(Worker, run.worker)
        if worker and worker.state == WorkerState.LOST:
            run.losses += 1
            cause = f"{workers.title(run.worker)} was lost while analysing it"
            if run.losses >= MAX_LOSSES:
                held = runs.Claim(run.id, run.attempt, run.study_uid, run.forced, version=0)
                runs.fail(session, held, f"{cause}; it has taken down {run.losses} processes")
                continue
            session.add(Event(study_uid=run.study_uid, is_error=False, message=cause))
        _queue_again(run)


def _queue_again(run: Run) -> None:
    run.state = RunState.QUEUED
    # Whatever keeps sending it back, such as results too large for the disk, may spare the others.
    if run.crashes or run.losses > 1 or run.attempt > 2:
        run.priority = max(run.priority, RunPriority.SUSPECT)
    refresh_status(run.study)
