"""The job queue. This is the only module that knows DBOS.

The log says what is to be done; DBOS runs it, and resumes it after a restart. Jobs carry
only IDs, and are safe to repeat.
"""

import os
from collections.abc import Callable

from dbos import DBOS, SetEnqueueOptions, SetWorkflowID, error

from dicom_node import NAME
from dicom_node.settings import Settings
from pipelines.errors import InputError
from storage.database import Database

# DBOS resumes only jobs of the same version. Change it only if a workflow's steps change.
WORKFLOWS_VERSION = "1"
EXECUTOR = "node"  # one process for each data_dir, held by its lock
PRIORITY = 100  # jobs without a priority would go ahead of all others
POLL_SECONDS = 0.25


def refuse_dbos_environment() -> None:
    if names := sorted(name for name in os.environ if name.startswith("DBOS__")):
        raise InputError(
            f"unset {', '.join(names)}: it could make the job engine talk to outside services"
        )


class Jobs:
    def __init__(
        self, settings: Settings, analyse: Callable[[int], None], send: Callable[[str], None]
    ) -> None:
        # On SQLite the queue has a file of its own, so that its polling never blocks the log.
        on_sqlite = settings.log_url.startswith("sqlite")
        url = f"sqlite:///{settings.data_dir / 'jobs.sqlite'}" if on_sqlite else settings.log_url
        if on_sqlite:
            Database(url).revision()  # connecting turns on write-ahead logging, which DBOS does not
        DBOS(
            config={
                "name": NAME,
                "system_database_url": url,
                "application_version": WORKFLOWS_VERSION,
                "executor_id": EXECUTOR,
                "log_level": "WARNING",
            }
        )
        self._queues: set[str] = set()
        self._enqueued: set[str] = set()

        # The work records its own failures, so an error here is the database's or the disk's.
        @DBOS.step(
            name="analyse_step", retries_allowed=True, max_interval_seconds=30, max_attempts=100_000
        )
        def analyse_step(run_id: int) -> None:
            analyse(run_id)

        @DBOS.step(name="send_step")
        def send_step(peer: str) -> None:
            send(peer)

        # Restarts of the node must not count against a study; `Analyst` counts crashes.
        @DBOS.workflow(name="analyse", max_recovery_attempts=None)
        def analyse_workflow(run_id: int) -> None:
            analyse_step(run_id)

        @DBOS.workflow(name="send", max_recovery_attempts=None)
        def send_workflow(peer: str) -> None:
            send_step(peer)

        self._analyse, self._send = analyse_workflow, send_workflow
        try:
            DBOS.launch()
        except Exception:
            DBOS.destroy(destroy_registry=True)  # or the next try would find it half started
            raise

    def _queue(self, name: str) -> str:
        if name not in self._queues:
            DBOS.register_queue(name, worker_concurrency=1, polling_interval_sec=POLL_SECONDS)
            self._queues.add(name)
        return name

    def analyse(self, unfinished: dict[str, int]) -> None:
        """Make sure that each of these runs, by job ID, is or was queued."""
        for job_id, run_id in unfinished.items():
            if job_id not in self._enqueued:
                with SetWorkflowID(job_id), SetEnqueueOptions(priority=PRIORITY):
                    DBOS.enqueue_workflow(self._queue("analysis"), self._analyse, run_id)
        self._enqueued = set(unfinished)

    def send(self, peer: str) -> None:
        """Start a round of sending, unless one is under way. Each peer has its own queue."""
        queue = self._queue(f"send to {peer}")
        try:
            with SetEnqueueOptions(priority=PRIORITY, deduplication_id=peer):
                DBOS.enqueue_workflow(queue, self._send, peer)
        except error.DBOSQueueDeduplicatedError:
            pass
