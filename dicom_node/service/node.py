"""Starting the node's parts, the loop that moves studies along, and winding down."""

import logging
from contextlib import ExitStack, suppress
from datetime import timedelta
from functools import partial
from typing import IO, NoReturn

from sqlalchemy.exc import OperationalError

from dicom_node.accounts import users
from dicom_node.cases import record, release
from dicom_node.cases.release import review
from dicom_node.config.settings import Settings
from dicom_node.delivery.commitment import Commitments
from dicom_node.delivery.sender import ResultSender
from dicom_node.housekeeping.alert_notifier import AlertNotifier
from dicom_node.housekeeping.retention_task import RetentionTask
from dicom_node.network.scp.server import Receiver
from dicom_node.priors.fetcher import Fetcher
from dicom_node.runtime.database import connect
from dicom_node.runtime.periodic import OUTAGE_SECONDS, repeat
from dicom_node.service.analysis_slot import AnalysisSlot
from dicom_node.service.heartbeat import WorkerCondition, WorkerHeartbeat
from dicom_node.service.intake import Intake
from dicom_node.service.jobs import Jobs, refuse_dbos_environment
from dicom_node.service.lifetime import Lifetime
from dicom_node.service.reaper import Reaper
from dicom_node.web import listening
from pipelines.errors import InputError
from storage import backlog, outbox
from storage.spool import Spool
from storage.tables.workers import SERVE, WorkerState

logger = logging.getLogger(__name__)

TICK_SECONDS, PURGE_SECONDS = 0.25, 60.0


def serve(settings: Settings) -> NoReturn:
    """Run until SIGINT, SIGTERM or SIGHUP."""
    refuse_dbos_environment()
    if not settings.analysis.on_serve and settings.log_url.startswith("sqlite"):
        raise InputError(
            "analysis.on_serve is false, but workers need PostgreSQL, so nothing would be "
            "analysed; set database_url"
        )
    lifetime = Lifetime(settings.analysis.stop_seconds)
    lifetime.run(lambda winding_down: _Node(settings, lifetime).run(winding_down))


class _Node:
    def __init__(self, settings: Settings, lifetime: Lifetime) -> None:
        self._settings, self._lifetime, self._stop = settings, lifetime, lifetime.stop
        spool, database = self._spool, self._database = Spool(settings.data_dir), connect(settings)
        self._member = WorkerHeartbeat(settings, database, SERVE)
        quiet_seconds, serve_new = settings.node.quiet_seconds, partial(release.serve_new, settings)
        self._intake = Intake(spool, database, quiet_seconds, settings.priors, serve_new)
        self._commitments = Commitments(settings, database)
        self._courier = ResultSender(settings, spool, database, review)
        self._station = None
        if settings.analysis.on_serve:
            self._station = AnalysisSlot(settings, database, self._member, self._stop)
        self._jobs: Jobs | None = None

    def run(self, winding_down: ExitStack) -> None:
        """What is put on the stack happens at the end, the last first."""
        settings, member, station = self._settings, self._member, self._station
        winding_down.enter_context(_lock(self._spool))
        web_socket = listening.bind(settings.web)
        self._spool.prepare()
        winding_down.callback(member.leave)
        with suppress(OperationalError):
            member.join()  # a second `serve` should be refused before it has taken any image
        if station:
            winding_down.callback(station.finish, self._lifetime.seconds_left)
        receiver = Receiver(settings, self._spool, self._intake, self._commitments.on_report)
        receiver.start()
        winding_down.callback(self._stop_traffic, receiver)
        listening.keep_serving(settings, web_socket)
        logger.info("the web pages are at %s", settings.web.address)
        node = settings.node
        logger.info(
            "listening as %s on %s:%d; data in %s",
            node.ae_title,
            node.host,
            node.port,
            settings.data_dir,
        )
        if station:
            station.keep_ready()
        idle = WorkerCondition(WorkerState.NOT_ANALYSING)
        member.keep_beating(station.condition if station else lambda: idle, self._lifetime)
        repeat("alerts", AlertNotifier(settings, self._database).step, self._stop)
        self._move_studies_along()

    def _move_studies_along(self) -> None:
        pause, said = 0.0, False
        while not self._stop.wait(pause):
            try:
                self._jobs = self._jobs or self._start_jobs()
                self._intake.catch_up()
                pause, said = TICK_SECONDS, False
            except OperationalError as error:
                if not said:
                    logger.error("the database is down; images are still received: %s", error.orig)
                pause, said = OUTAGE_SECONDS, True

    def _start_jobs(self) -> Jobs:
        settings, spool, database = self._settings, self._spool, self._database
        if not self._member.joined:
            self._member.join()
        if link := users.first_way_in(database, settings.web):
            logger.info("there is no administrator yet; this link makes one, once: %s", link)
        with database.write() as session:
            release.follow_settings(settings, session)
            record.raise_urgency(session)
        # Corrections in the spool must be logged before any interrupted job resumes.
        self._intake.reconcile()
        self._intake.catch_up()
        chores = {
            "storage commitment": self._commitments.step,
            "fetching": Fetcher(settings, spool, database, self._intake).step,
            "retention": RetentionTask(settings, spool, database).step,
        }
        analyse = self._station.analyse if self._station else None
        jobs = Jobs(settings, SERVE, analyse, self._courier.send_due)
        chores["watching the workers"] = Reaper(settings, database, jobs.recover).step
        for name, step in chores.items():
            repeat(name, step, self._stop)
        # In an outage DBOS blocks its caller, so these must not be in the main loop.
        repeat("queueing", lambda: self._dispatch(jobs), self._stop, TICK_SECONDS)
        repeat("purging jobs", jobs.purge, self._stop, PURGE_SECONDS)
        return jobs

    def _dispatch(self, jobs: Jobs) -> None:
        calm = timedelta(seconds=self._settings.analysis.takeover_seconds)
        with self._database.read() as session:
            waiting, peers = backlog.next_up(session, calm), outbox.peers_with_work(session)
        for peer in peers:
            jobs.send(peer)
        jobs.offer(waiting)

    def _stop_traffic(self, receiver: Receiver) -> None:
        seconds_left = self._lifetime.seconds_left
        logger.info("stopping; work under way has %.0f s to finish", seconds_left())
        self._courier.stop()
        receiver.stop(seconds_left())
        if self._jobs:
            with suppress(OperationalError):
                self._intake.catch_up()
            self._jobs.wait_for_sending(seconds_left())


def _lock(spool: Spool) -> IO[str]:
    try:
        return spool.lock()
    except BlockingIOError:
        raise InputError(f"the data_dir {spool.root} is in use by another running node") from None
    except OSError as error:
        raise InputError(f"cannot use the data_dir {spool.root}: {error.strerror}") from error
