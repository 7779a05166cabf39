"""The job queue. This is the only module that knows DBOS.

DBOS orders the jobs, drops repeats of an ID, holds back delayed jobs, and gives each job to one
process. A job is one attempt at one run, and carries only IDs.
"""

import os
import threading
from collections.abc import Callable, Collection
from datetime import UTC, datetime, timedelta
from typing import Any

from dbos import DBOS, SetEnqueueOptions, SetWorkflowID

from dicom_node import NAME
from dicom_node.config.settings import Settings
from dicom_node.runtime.periodic import BRIEF_SECONDS, on_changes
from pipelines.errors import InputError
from storage.database import Database, connect_arguments, sqlite_url
from storage.runs import any_queued
from storage.tables.core import now
from storage.tables.workers import SERVE

# DBOS runs only jobs of its own version. Add one only if the workflow's arguments or steps change.
VERSION, EARLIER_VERSIONS = "3", ["2"]
QUEUE = "analysis"
POLL_SECONDS = 0.25
PURGED_AT_A_TIME = 1000
_UNFINISHED = {"status": ["DELAYED", "ENQUEUED", "PENDING"], "app_version": VERSION}
# In the names of the threads in which DBOS polls. One that is renamed merely goes on polling.
_POLLERS = ("queue_thread", "queue-worker", "dbos-background-jobs", "dynamic_scheduler_loop")


def refuse_dbos_environment() -> None:
    if names := sorted(name for name in os.environ if name.startswith("DBOS__")):
        raise InputError(
            f"unset {', '.join(names)}: it could make the job engine talk to outside services"
        )


class _PollingGate:
    """DBOS polls from several threads, most of them at a rate that cannot be set.

    While there is no job they have nothing to find, so each waits here, as it takes a connection.
    One that holds another goes on: it has a lock, which DBOS lets go within a minute.
    """

    def __init__(self) -> None:
        self.is_open = threading.Event()
        self.is_open.set()
        self._holders: dict[object, threading.Thread] = {}

    def on_checkout(self, _connection: object, record: object, _proxy: object) -> None:
        thread = threading.current_thread()
        is_poller = any(name in thread.name for name in _POLLERS)
        if is_poller and thread not in list(self._holders.values()):
            self.is_open.wait()
        self._holders[record] = thread

    def on_checkin(self, _connection: object, record: object) -> None:
        self._holders.pop(record, None)


class JobQueue:
    """While the database is down, its methods may block."""

    def __init__(
        self, settings: Settings, worker: str, analyse: Callable[[int, str], None] | None
    ) -> None:
        """Jobs are passed to `analyse` one at a time. Only `serve` sets up the queue."""
        self._gate, self._takes_jobs = _PollingGate(), analyse is not None
        _configure(settings, worker, self._gate)

        # DBOS would count ordinary restarts against a job; `storage.retries` does the counting.
        @DBOS.workflow(name="analyse", max_recovery_attempts=None)
        def workflow(run_id: int, job_id: str) -> None:
            assert analyse is not None
            analyse(run_id, job_id)

        self._workflow = workflow
        try:
            DBOS.listen_queues([QUEUE] if analyse else [])
            DBOS.launch()
            if worker == SERVE:
                DBOS.register_queue(
                    QUEUE,
                    worker_concurrency=1,
                    polling_interval_sec=POLL_SECONDS,
                    on_conflict="always_update",
                )
        except Exception:
            DBOS.destroy(destroy_registry=True)  # or the next try would find it half started
            raise

    def follow(self, database: Database, stop: threading.Event) -> None:
        """From now on, look for a job as soon as the log has a queued run, until none is left."""
        is_open = self._gate.is_open

        def step() -> None:
            with database.read() as session:
                has_work = any_queued(session)
            if has_work:
                is_open.set()
                if self._takes_jobs:
                    DBOS.wake_queue(QUEUE)
            # A job may outlive its run, as when it was taken back, and must still be ended.
            elif is_open.is_set() and not _job_ids(**_UNFINISHED, limit=1):
                is_open.clear()

        def next_due(_session: object) -> datetime | None:
            return now() + timedelta(seconds=1) if is_open.is_set() else None

        on_changes("looking for jobs", step, stop, database, next_due, BRIEF_SECONDS)

    def enqueue(self, run_id: int, job_id: str, priority: int, delay: timedelta) -> None:
        """Does nothing if there is a job with this ID already."""
        options = SetEnqueueOptions(priority=priority, delay_seconds=delay.total_seconds() or None)
        with SetWorkflowID(job_id), options:
            DBOS.enqueue_workflow(QUEUE, self._workflow, run_id, job_id)

    def unfinished(self) -> set[str]:
        return _job_ids(**_UNFINISHED)

    def taken_before(self, moment: datetime) -> set[str]:
        """The jobs that a process took before this time, in UTC, and still has."""
        before = moment.replace(tzinfo=UTC).isoformat()
        return _job_ids(status="PENDING", app_version=VERSION, dequeued_before=before)

    def take_back(self, job_ids: Collection[str]) -> None:
        """Each returns to its place. A process that is still busy with one gets no other."""
        if job_ids:
            DBOS.resume_workflows(list(job_ids))

    def purge(self, kept: timedelta) -> None:
        before = (datetime.now(UTC) - kept).isoformat()
        old = _job_ids(status=["SUCCESS", "ERROR"], end_time=before, limit=PURGED_AT_A_TIME)
        old |= _job_ids(app_version=EARLIER_VERSIONS, limit=PURGED_AT_A_TIME)
        if old:
            DBOS.delete_workflows(list(old))


def _job_ids(**filters: Any) -> set[str]:
    jobs = DBOS.list_workflows(**filters, load_input=False, load_output=False)
    return {job.workflow_id for job in jobs}


def _configure(settings: Settings, worker: str, gate: _PollingGate) -> None:
    url = settings.connection_url
    if url.startswith("sqlite"):
        # The queue has a file of its own, so that its polling never blocks the log.
        url = sqlite_url(settings.data_dir / "jobs.sqlite")
        Database(url).revision()  # connecting turns on write-ahead logging, which DBOS does not
    DBOS(
        config={
            "name": NAME,
            "system_database_url": url,
            "db_engine_kwargs": {
                "connect_args": connect_arguments(url),
                "pool_events": [(gate.on_checkout, "checkout"), (gate.on_checkin, "checkin")],
            },
            "application_version": VERSION,
            "executor_id": worker,
            "run_migrations": worker == SERVE,
            "log_level": "ERROR",  # it warns of an outage at every poll
        }
    )
