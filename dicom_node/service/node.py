"""Starting the node's parts, and stopping them in order."""

import gc
import logging
from contextlib import ExitStack, suppress
from functools import partial
from typing import IO, NoReturn

from sqlalchemy.exc import OperationalError

from dicom_node.accounts import users
from dicom_node.cases import rejection, release
from dicom_node.cases.release import review
from dicom_node.cases.state import raise_urgency
from dicom_node.config.hl7 import RIS
from dicom_node.delivery.commitment import Commitments
from dicom_node.delivery.ris_sender import RisSender
from dicom_node.delivery.sender import ResultSender
from dicom_node.housekeeping.alert_notifier import AlertNotifier
from dicom_node.housekeeping.retention_task import RetentionTask
from dicom_node.network.scp.server import Receiver
from dicom_node.priors.fetcher import Fetcher
from dicom_node.runtime.database import connect
from dicom_node.runtime.periodic import (
    BRIEF_SECONDS,
    OUTAGE_SECONDS,
    PeerThreads,
    on_changes,
    repeat,
)
from dicom_node.service.analysis_slot import AnalysisSlot
from dicom_node.service.dispatcher import Dispatcher
from dicom_node.service.heartbeat import WorkerCondition, WorkerHeartbeat
from dicom_node.service.intake import Intake
from dicom_node.service.jobs import JobQueue, refuse_dbos_environment
from dicom_node.service.lifetime import Lifetime
from dicom_node.service.reaper import Reaper
from dicom_node.service.reload import ConfigReloader, Reload
from dicom_node.service.shadow import ShadowRunner
from dicom_node.web import listening
from pipelines.errors import InputError
from storage import outbox
from storage.spool import Spool
from storage.tables.workers import SERVE, WorkerState

logger = logging.getLogger(__name__)

TICK_SECONDS, ALERT_SECONDS, RECONCILE_SECONDS = 0.25, 5.0, 60.0


def serve(reloader: ConfigReloader) -> NoReturn:
    """Run until SIGINT or SIGTERM."""
    settings = reloader.settings
    refuse_dbos_environment()
    if not settings.analysis.on_serve and settings.connection_url.startswith("sqlite"):
        raise InputError(
            "analysis.on_serve is false, but workers need PostgreSQL, so nothing would be "
            "analysed; set database_url"
        )
    lifetime = Lifetime(settings.analysis.stop_seconds)
    lifetime.run(lambda winding_down: _Node(reloader, lifetime).run(winding_down))


class _Node:
    def __init__(self, reloader: ConfigReloader, lifetime: Lifetime) -> None:
        self._reloader, settings = reloader, reloader.settings
        self._web = listening.WebProcess(settings)
        self._settings, self._lifetime, self._stop = settings, lifetime, lifetime.stop
        spool, database = self._spool, self._database = Spool(settings.data_dir), connect(settings)
        self._heartbeat = WorkerHeartbeat(settings, database, SERVE)
        on_senders = partial(release.address_to_new_peers, settings)
        quiet_seconds = settings.node.quiet_seconds
        follow_notes = partial(rejection.follow_notes, settings)
        self._intake = Intake(
            spool, database, quiet_seconds, settings.priors, on_senders, follow_notes
        )
        self._commitments = Commitments(settings, database)
        self._sender = ResultSender(settings, spool, database, review)
        self._sending = PeerThreads("sending to", self._sender.send_due)
        self._ris_sender = RisSender(settings, database)
        self._announcing = PeerThreads("sending to", self._ris_sender.send_due)
        self._slot = None
        if settings.analysis.on_serve:
            self._slot = AnalysisSlot(settings, database, self._heartbeat, self._stop)
        self._has_started = False

    def run(self, winding_down: ExitStack) -> None:
        """What is put on the stack happens at the end, the last first."""
        settings, heartbeat, slot = self._settings, self._heartbeat, self._slot
        winding_down.enter_context(_lock(self._spool))
        web_socket = listening.bind(settings.web)
        self._spool.prepare()
        winding_down.callback(heartbeat.leave)
        with suppress(OperationalError):
            heartbeat.join()  # a second `serve` should be refused before it has taken any image
        if slot:
            winding_down.callback(slot.finish, self._lifetime.seconds_left)
        receiver = Receiver(settings, self._spool, self._intake, self._commitments.on_report)
        receiver.start()
        winding_down.callback(self._stop_traffic, receiver)
        self._web.keep_serving(web_socket)
        self._reloader.watch(self._on_reload, self._lifetime.begin_stopping)
        logger.info("the web pages are at %s", settings.web.address)
        node = settings.node
        logger.info(
            "listening as %s on %s:%d; data in %s",
            node.ae_title,
            node.host,
            node.port,
            settings.data_dir,
        )
        if slot:
            slot.keep_ready()
        idle = WorkerCondition(WorkerState.NOT_ANALYSING)
        heartbeat.keep_beating(slot.condition if slot else lambda: idle, self._lifetime)
        repeat("alerts", AlertNotifier(settings, self._database).step, self._stop, ALERT_SECONDS)
        if self._lifetime.wait_to_start(self._start_work):
            if slot:
                shadow = ShadowRunner(settings, self._database, slot.condition, self._stop)
                shadow.start(winding_down)
            self._log_images()

    def _on_reload(self, reload: Reload) -> None:
        follow = partial(release.follow_settings, self._settings)
        self._heartbeat.note_reload(reload, self._lifetime, follow)
        self._web.send_settings()

    def _log_images(self) -> None:
        """In the main thread, so that an error that waiting would not cure ends the node."""
        intake, changed = self._intake, self._database.changes.subscribe()
        while not self._stop.wait(min(TICK_SECONDS, intake.seconds_to_quiet())):
            if not (changed.is_set() or intake.has_work):
                continue
            changed.clear()
            try:
                intake.catch_up()
            except OperationalError:  # the heartbeat reports it, and images are still received
                changed.set()
                self._stop.wait(OUTAGE_SECONDS)

    def _start_work(self) -> str:
        settings, spool, database, stop = self._settings, self._spool, self._database, self._stop
        if not self._heartbeat.joined:
            self._heartbeat.join()
        if link := users.invite_first_administrator(database, settings.web):
            logger.info("there is no administrator yet; this link makes one, once: %s", link)
        with database.write() as session:
            release.follow_settings(settings, session)
            raise_urgency(session)
        # Corrections in the spool must be logged before any interrupted job resumes.
        self._intake.reconcile()
        self._intake.catch_up()
        queue = JobQueue(settings, SERVE, self._slot.analyse if self._slot else None)
        dispatcher = Dispatcher(settings, database, queue)
        queue.follow(database, stop)
        if self._slot:
            self._slot.analyse_early()
        reaper, commitments = Reaper(settings, database), self._commitments
        fetcher = Fetcher(settings, spool, database, self._intake)
        on_changes("queueing", dispatcher.enqueue_new, stop, database, pause_seconds=BRIEF_SECONDS)
        take_back = dispatcher.take_back_unstarted
        on_changes("taking back jobs", take_back, stop, database, dispatcher.next_take_back)
        repeat("checking the queue", dispatcher.reconcile, stop, RECONCILE_SECONDS)
        on_changes("watching the workers", reaper.step, stop, database, reaper.next_due)
        on_changes("sending", self._send_due, stop, database, outbox.next_due, BRIEF_SECONDS)
        on_changes("storage commitment", commitments.step, stop, database, commitments.next_due)
        on_changes("fetching", fetcher.step, stop, database, fetcher.next_due)
        repeat("retention", RetentionTask(settings, spool, database).step, stop)
        self._has_started = True
        gc.freeze()  # or a full collection would walk every library's objects while images wait
        return ""

    def _send_due(self) -> None:
        with self._database.read() as session:
            self._sending.start(outbox.peers_with_work(session))
        if self._ris_sender.has_work():
            self._announcing.start([RIS])

    def _stop_traffic(self, receiver: Receiver) -> None:
        seconds_left = self._lifetime.seconds_left
        logger.info("stopping; work under way has %.0f s to finish", seconds_left())
        self._sender.stop()
        self._ris_sender.stop()
        receiver.stop(seconds_left())
        if self._has_started:
            with suppress(OperationalError):
                self._intake.catch_up()
        self._sending.join(seconds_left)
        self._announcing.join(seconds_left)


def _lock(spool: Spool) -> IO[str]:
    try:
        return spool.lock()
    except BlockingIOError:
        raise InputError(f"the data_dir {spool.root} is in use by another running node") from None
    except OSError as error:
        raise InputError(f"cannot use the data_dir {spool.root}: {error.strerror}") from error
