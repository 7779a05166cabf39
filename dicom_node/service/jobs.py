"""The job queue. This is the only module that knows DBOS.

The log says what is to be done; DBOS shares it out. A job is one attempt at one run, carries only
IDs, and does nothing if the log has moved on. So any job may be lost or repeated: a run that is
still waiting gets another.
"""

import logging
import os
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from dbos import DBOS, SetEnqueueOptions, SetWorkflowID

from dicom_node import NAME
from dicom_node.config.settings import Settings
from pipelines.errors import InputError
from storage.backlog import Offer
from storage.database import Database, connect_arguments, sqlite_url

logger = logging.getLogger(__name__)

# DBOS runs only jobs of the same version. Change it only if a workflow's steps change.
WORKFLOWS_VERSION = "2"
ANALYSIS, FORMER_PEERS = "analysis", "send to former peers"
POLL_SECONDS, CHECK_SECONDS = 0.25, 1.0
STUCK_SECONDS = 3.0  # a job that has left the queue claims its run at once, if it can
PURGED_AT_A_TIME = 1000
FINISHED = ["SUCCESS", "ERROR", "CANCELLED"]


def refuse_dbos_environment() -> None:
    if names := sorted(name for name in os.environ if name.startswith("DBOS__")):
        raise InputError(
            f"unset {', '.join(names)}: it could make the job engine talk to outside services"
        )


class Jobs:
    def __init__(
        self,
        settings: Settings,
        executor: str,
        analyse: Callable[[int, int], None] | None,
        send: Callable[[str], None] | None = None,
    ) -> None:
        """Only `serve` sends, and only it sets up the queues."""
        self._kept = timedelta(days=settings.retention.jobs_days)
        self._queues = {peer.name: f"send to peer {peer.name}" for peer in settings.peers}
        self._offered: set[str] = set()
        self._checked = 0.0
        self._stuck_since: dict[str, float] = {}
        self._asked_to_send: dict[str, float] = {}
        self._sending: set[str] = set()
        self._sent = threading.Condition()
        _configure(settings, executor, migrating=send is not None)

        @DBOS.step(name="analyse_step")
        def analyse_step(run_id: int, attempt: int) -> None:
            assert analyse is not None
            analyse(run_id, attempt)

        @DBOS.step(name="send_step")
        def send_step(peer: str) -> None:
            assert send is not None
            self._send_round(send, peer)

        # DBOS would count ordinary restarts against a job; `storage.backlog` does the counting.
        @DBOS.workflow(name="analyse", max_recovery_attempts=None)
        def analyse_workflow(run_id: int, attempt: int) -> None:
            analyse_step(run_id, attempt)

        @DBOS.workflow(name="send", max_recovery_attempts=None)
        def send_workflow(peer: str) -> None:
            send_step(peer)

        self._analyse, self._send = analyse_workflow, send_workflow
        sending = [*self._queues.values(), FORMER_PEERS] if send else []
        try:
            DBOS.listen_queues([*sending, ANALYSIS] if analyse else sending)
            DBOS.launch()
            for name in [*sending, ANALYSIS] if send else []:
                DBOS.register_queue(
                    name,
                    worker_concurrency=1,
                    polling_interval_sec=POLL_SECONDS,
                    on_conflict="always_update",
                )
        except Exception:
            DBOS.destroy(destroy_registry=True)  # or the next try would find it half started
            raise

    def offer(self, waiting: list[Offer]) -> None:
        """Make sure that each has a job in the queue, whatever became of an earlier one."""
        offers = {f"{o.job_id}-{o.attempt}-{o.priority}": o for o in waiting}
        moment = time.monotonic()
        is_known = offers.keys() <= self._offered and moment - self._checked < CHECK_SECONDS
        if is_known or not offers:
            return
        found = DBOS.list_workflows(workflow_ids=list(offers), load_input=False, load_output=False)
        jobs = {job.workflow_id: job for job in found}
        stuck = {}
        for job_id, offer in offers.items():
            if (job := jobs.get(job_id)) is None:
                self._enqueue(job_id, offer)
            elif (job.status, job.app_version) != ("ENQUEUED", WORKFLOWS_VERSION):
                since = self._stuck_since.get(job_id, moment)
                if moment - since < STUCK_SECONDS:
                    stuck[job_id] = since
                elif (job.status, job.app_version) == ("PENDING", WORKFLOWS_VERSION):
                    DBOS.resume_workflows([job_id], queue_name=ANALYSIS)
                else:
                    DBOS.delete_workflows([job_id])
                    self._enqueue(job_id, offer)
        self._offered, self._stuck_since, self._checked = set(offers), stuck, moment

    def _enqueue(self, job_id: str, offer: Offer) -> None:
        # Among equals, a run that was interrupted has waited longest.
        priority = 2 * offer.priority + (offer.attempt == 0)
        with SetWorkflowID(job_id), SetEnqueueOptions(priority=priority):
            DBOS.enqueue_workflow(ANALYSIS, self._analyse, offer.run_id, offer.attempt)

    def send(self, peer: str) -> None:
        """Start a round of sending, unless one is under way. Each peer has its own queue."""
        asked = self._asked_to_send.get(peer)
        if peer in self._sending or (asked and time.monotonic() - asked < STUCK_SECONDS):
            return
        self._asked_to_send[peer] = time.monotonic()
        with SetEnqueueOptions(priority=1):
            DBOS.enqueue_workflow(self._queues.get(peer, FORMER_PEERS), self._send, peer)

    def _send_round(self, send: Callable[[str], None], peer: str) -> None:
        with self._sent:
            self._sending.add(peer)
        try:
            send(peer)
            self._asked_to_send.pop(peer, None)
        except Exception as error:
            logger.error("sending to %s will be tried again: %s", peer, error)
            self._asked_to_send[peer] = time.monotonic()
        finally:
            with self._sent:
                self._sending.discard(peer)
                self._sent.notify_all()

    def wait_for_sending(self, seconds: float) -> None:
        with self._sent:
            self._sent.wait_for(lambda: not self._sending, seconds)

    def recover(self, executors: list[str]) -> None:
        """Put the jobs of dead workers back in the queue."""
        DBOS.recover_workflows(executors)

    def purge(self) -> None:
        old = DBOS.list_workflows(
            status=FINISHED,
            end_time=(datetime.now(UTC) - self._kept).isoformat(),
            limit=PURGED_AT_A_TIME,
            load_input=False,
            load_output=False,
        )
        if old:
            DBOS.delete_workflows([job.workflow_id for job in old])


def _configure(settings: Settings, executor: str, migrating: bool) -> None:
    url = settings.log_url
    if url.startswith("sqlite"):
        # The queue has a file of its own, so that its polling never blocks the log.
        url = sqlite_url(settings.data_dir / "jobs.sqlite")
        Database(url).revision()  # connecting turns on write-ahead logging, which DBOS does not
    DBOS(
        config={
            "name": NAME,
            "system_database_url": url,
            "db_engine_kwargs": {"connect_args": connect_arguments(url)},
            "application_version": WORKFLOWS_VERSION,
            "executor_id": executor,
            "run_migrations": migrating,
            "log_level": "ERROR",  # it warns of an outage at every poll
        }
    )
