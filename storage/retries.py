"""What follows when an attempt does not end its run: another attempt, or failure after too many."""

from datetime import timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session

from storage import runs, workers
from storage.error_kinds import ErrorKind
from storage.status import refresh_status
from storage.tables.core import Run, RunPriority, RunState, log_event, new_job_id, now
from storage.tables.workers import Worker, WorkerState

MAX_CRASHES = 3  # of the inference process
MAX_LOSSES = 6  # of a whole worker, which has many causes other than the study
MAX_COOLDOWNS = 10  # that a last attempt waits in all


def priority(run: Run) -> int:
    """Of its next job. The lowest goes first."""
    # Whatever keeps sending it back, such as results too large for the disk, may spare the others.
    is_suspect = run.crashes or run.losses > 1 or run.attempt > 2
    rank = max(run.priority, RunPriority.SUSPECT) if is_suspect else run.priority
    # Among equals, a run that was interrupted has waited longest.
    return 2 * rank if run.attempt else 2 * rank + 1


def delay(session: Session, run: Run, cooldown: timedelta) -> timedelta:
    """A run's last attempt waits until no process has died for `cooldown`.

    While processes keep dying, a study that kills them looks the same as one that is merely hit.
    Only the first still kills once the other deaths have stopped.
    """
    is_last = run.crashes >= MAX_CRASHES - 1 or run.losses >= MAX_LOSSES - 1
    if not is_last or run.started is None or (death := workers.last_death(session)) is None:
        return timedelta()
    longest = run.started + MAX_COOLDOWNS * cooldown - now()
    return max(min(death + cooldown - workers.clock(session), longest), timedelta())


def requeue(run: Run) -> None:
    """It gets a new job, so that no earlier job can start it or hand it back any more."""
    run.state, run.job_id, run.enqueued = RunState.QUEUED, new_job_id(), False
    refresh_status(run.study)


def start(
    session: Session, run_id: int, job_id: str, worker: str, cooldown: timedelta
) -> runs.Claim | None:
    """None if the job is out of date or a repeat, or if a process has died since it was delayed."""
    run = session.scalar(select(Run).filter_by(id=run_id, job_id=job_id, state=RunState.QUEUED))
    if run is None or delay(session, run, cooldown):
        return None
    run.worker = worker
    return runs.claim(session, run_id)


def hand_back(session: Session, run_id: int, job_id: str, worker: str | None = None) -> None:
    """The job is over. Requeue its run, unless that has ended or another worker has started it."""
    is_ours = (Run.state == RunState.RUNNING) & (Run.worker == worker)
    its_run = select(Run).filter_by(id=run_id, job_id=job_id)
    if run := session.scalar(its_run.where((Run.state == RunState.QUEUED) | is_ours)):
        requeue(run)


def count_crash(session: Session, claim: runs.Claim, cause: str) -> None:
    """Only deaths of the inference process count as crashes, not restarts of the node."""
    if run := runs.still_claimed(session, claim):
        run.crashes += 1
        log_event(session, run.study_uid, cause, error=ErrorKind.ANALYSIS_CRASHED)
        if run.crashes >= MAX_CRASHES:
            runs.fail(session, claim, f"{cause}, {run.crashes} times in a row")


def orphans(session: Session) -> list[Run]:
    """The runs under way whose worker is gone or unknown."""
    present = select(Worker.name).where(Worker.state.not_in(workers.GONE))
    running = select(Run).filter_by(state=RunState.RUNNING)
    return list(session.scalars(running.where(Run.worker.not_in(present))))


def requeue_orphans(session: Session) -> None:
    for run in orphans(session):
        worker = session.get(Worker, run.worker)
        if worker and worker.state == WorkerState.LOST:
            run.losses += 1
            cause = f"{workers.title(run.worker)} was lost while analysing it"
            if run.losses >= MAX_LOSSES:
                claim = runs.Claim(run.id, run.attempt, run.study_uid, run.forced, version=0)
                runs.fail(session, claim, f"{cause}; it has taken down {run.losses} processes")
                continue
            log_event(session, run.study_uid, cause)
        requeue(run)
