"""The state of `serve` and its workers, by their heartbeats."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from storage.error_kinds import ErrorKind
from storage.tables.core import Run, RunState, log_event, now
from storage.tables.workers import SERVE, Worker, WorkerState

GONE = (WorkerState.STOPPED, WorkerState.LOST)
OTHERS = (Worker.state.not_in(GONE), Worker.name != SERVE)  # those that `serve` watches
REMEMBERED = timedelta(days=1)  # a container comes back under a new name


@dataclass(frozen=True)
class WorkerListing:
    name: str
    host: str
    state: str
    problem: str
    seen: datetime
    study_uid: str | None  # what it is analysing


def clock(session: Session) -> datetime:
    if session.get_bind().dialect.name == "sqlite":
        return now()
    moment: datetime = session.scalars(select(func.timezone("UTC", func.clock_timestamp()))).one()
    return moment


def state_at(worker: Worker, moment: datetime) -> str:
    if worker.state in GONE or moment < worker.expires:
        return worker.state
    return WorkerState.STOPPED if worker.state == WorkerState.STOPPING else WorkerState.LOST


def listed(session: Session) -> list[WorkerListing]:
    """`serve` and every worker that was seen lately, by name."""
    moment = clock(session)
    running = select(Run.worker, Run.study_uid).filter_by(state=RunState.RUNNING)
    studies = {name: study_uid for name, study_uid in session.execute(running)}
    return [
        WorkerListing(w.name, w.host, state_at(w, moment), w.problem, w.seen, studies.get(w.name))
        for w in session.scalars(select(Worker).order_by(Worker.name))
    ]


def last_death(session: Session) -> datetime | None:
    return session.scalar(select(func.max(Worker.last_death)))


def overdue(session: Session) -> list[Worker]:
    """Those whose heartbeat has stopped, and who are not yet marked as lost. Only `serve` asks."""
    late = *OTHERS, Worker.expires <= clock(session)
    return list(session.scalars(select(Worker).where(*late)))


def mark_lost(session: Session, worker: Worker) -> None:
    """For one that has ended without saying so."""
    if worker.state == WorkerState.STOPPING:
        worker.state = WorkerState.STOPPED
    elif worker.state not in GONE:
        worker.state, worker.last_death = WorkerState.LOST, clock(session)
        message = f"{title(worker.name)} on {worker.host} was lost: it died, hung or was cut off"
        log_event(session, None, message, error=ErrorKind.WORKER_LOST)


def long_gone(session: Session) -> list[Worker]:
    old = Worker.state.in_(GONE), Worker.seen < clock(session) - REMEMBERED
    return list(session.scalars(select(Worker).where(*old)))


def title(name: str) -> str:
    return "`serve`" if name == SERVE else f"worker {name}"
