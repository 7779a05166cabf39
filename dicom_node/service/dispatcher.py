"""Giving each queued run a job.

Commands and the web process queue a run by adding its row, in the transaction that calls for it.
`serve` passes it on to the job queue, which on SQLite is another database.
"""

from datetime import datetime, timedelta

from sqlalchemy import select, tuple_, update
from sqlalchemy.orm import Session

from dicom_node.config.settings import Settings
from dicom_node.service.jobs import JobQueue
from storage import retries, workers
from storage.database import Database
from storage.runs import any_queued
from storage.tables.core import Run, RunState, now

BATCH = 100
START_TIMEOUT = timedelta(seconds=3)  # a process that can analyse starts its job at once


class Dispatcher:
    def __init__(self, settings: Settings, database: Database, queue: JobQueue) -> None:
        self._database, self._queue = database, queue
        self._cooldown = timedelta(seconds=settings.analysis.takeover_seconds)
        self._kept = timedelta(days=settings.retention.jobs_days)

    def enqueue_new(self) -> None:
        # After a restore there may be many batches, and the priors must not get in first.
        new = select(Run).filter_by(state=RunState.QUEUED, enqueued=False)
        with self._database.read() as session:
            runs = session.scalars(new.order_by(Run.priority, Run.id).limit(BATCH)).all()
            delays = [retries.delay(session, run, self._cooldown) for run in runs]
        for run, delay in zip(runs, delays, strict=True):
            self._queue.enqueue(run.id, run.job_id, retries.priority(run), delay)
        if runs:
            same = tuple_(Run.id, Run.job_id).in_([(run.id, run.job_id) for run in runs])
            with self._database.write() as session:
                session.execute(update(Run).where(same).values(enqueued=True))

    def take_back_unstarted(self) -> None:
        """From a process that waits for its models, or that ended before it could start the job."""
        with self._database.read() as session:
            started = set(session.scalars(select(Run.job_id).filter_by(state=RunState.RUNNING)))
            before = workers.clock(session) - START_TIMEOUT
        self._queue.take_back(self._queue.taken_before(before) - started)

    @staticmethod
    def next_take_back(session: Session) -> datetime | None:
        return now() if any_queued(session) else None

    def reconcile(self) -> None:
        """Requeue the runs whose jobs are lost, as when the queue's tables are. Purge old jobs."""
        with self._database.read() as session:
            waiting = select(Run.id, Run.job_id).filter_by(state=RunState.QUEUED, enqueued=True)
            rows = session.execute(waiting).all()
        unfinished = self._queue.unfinished()
        for run_id, job_id in rows:
            if job_id not in unfinished:
                with self._database.write() as session:
                    retries.hand_back(session, run_id, job_id)
        self._queue.purge(self._kept)
