"""A process's row in the table of workers: its name, its heartbeat, and its settings' digests."""

import hashlib
import json
import logging
import math
import socket
import threading
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from sqlalchemy import update
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from dicom_node import __version__
from dicom_node.config.settings import Settings
from dicom_node.service.lifetime import Lifetime
from dicom_node.service.reload import Reload
from pipelines.errors import InputError
from pipelines.models.folder import BUNDLED, CARD
from storage import retries, workers
from storage.database import REVISION, Database, SchemaError
from storage.error_kinds import ErrorKind
from storage.name_lock import NameLock
from storage.tables.accounts import AuditEntry
from storage.tables.core import log_event
from storage.tables.workers import SERVE, Worker, WorkerState

logger = logging.getLogger(__name__)

CHECK_SECONDS = 0.5
# On SQLite no worker can take over, and each beat wakes every task that waits for a change.
BEATS_PER_TAKEOVER = {"postgresql": 6, "sqlite": 3}
# How a peer is reached is no concern of a worker, which need not hold its secrets.
_PEER_ROUTE = {"host", "port", "tls", "dicomweb", "timeout_seconds", "compress"}


@dataclass(frozen=True)
class WorkerCondition:
    state: WorkerState
    problem: str = ""
    deaths: int = 0  # of its inference process


def marker_file(data_dir: Path, token: str) -> Path:
    """A worker makes this file. If `serve` finds it, they share the folder."""
    return data_dir / "workers" / token


def setup_of(settings: Settings) -> dict[str, str]:
    """All that shapes a result and where it goes. Installed models are in the shared data_dir."""
    parts = {
        "release": __version__,
        "bundled models": [card.read_text() for card in sorted(BUNDLED.glob(f"*/{CARD}"))],
        "peers": [peer.model_dump(mode="json", exclude=_PEER_ROUTE) for peer in settings.peers],
        "hl7": settings.hl7 and [sorted(settings.announced_senders), sorted(settings.hl7.events)],
        **settings.model_dump(mode="json", include={"routing", "results", "triage", "priors"}),
    }
    return {
        name: hashlib.sha256(json.dumps(part, sort_keys=True).encode()).hexdigest()[:16]
        for name, part in parts.items()
    }


class WorkerHeartbeat:
    def __init__(self, settings: Settings, database: Database, name: str) -> None:
        self.name, self.token = name, uuid.uuid4().hex
        self.joined = self.admitted = self._is_database_down = False
        self._settings, self._database = settings, database
        self._lease = timedelta(seconds=settings.analysis.takeover_seconds)
        self._name_lock, self._beating = NameLock(database, name), threading.Lock()
        self._setup = setup_of(settings)
        self._differing: list[str] = []
        self._deaths, self._recorded_at = 0, -math.inf
        self._marker = marker_file(settings.data_dir, self.token)

    def join(self) -> bool:
        """False if a worker must wait, since `serve` has never run on this database."""
        if self.name != SERVE and not self._serve_has_run():
            return False
        is_free = self._name_lock.hold()
        if self.name == SERVE:
            if not is_free and self._database.revision() != REVISION:
                raise InputError("another `serve` is running on this database; stop it first")
            self._database.upgrade()
            self._marker.parent.mkdir(mode=0o700, exist_ok=True)
        else:
            self._make_marker()
        with self._database.write() as session:
            before = session.get(Worker, self.name)
            if before and before.token != self.token:
                self._replace(session, before, is_free)
            moment = workers.clock(session)
            session.merge(
                Worker(
                    name=self.name,
                    token=self.token,
                    host=socket.gethostname(),
                    state=WorkerState.STARTING,
                    problem="",
                    setup=self._setup,
                    admitted=None,
                    seen=moment,
                    expires=moment + self._lease,
                )
            )
        self.joined = True
        return True

    def _serve_has_run(self) -> bool:
        if self._database.revision() is None:
            return False
        self._check_revision()
        with self._database.read() as session:
            return session.get(Worker, SERVE) is not None

    def _check_revision(self) -> None:
        if (revision := self._database.revision()) != REVISION:
            raise SchemaError(
                f"the log has format {revision} and this release uses {REVISION}; "
                "run the same release on every host, and start `serve` first"
            )

    def _make_marker(self) -> None:
        try:
            self._marker.touch()
        except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
            raise self._not_shared(error.strerror) from error

    def _not_shared(self, cause: str | None) -> InputError:
        return InputError(
            f"the data_dir {self._settings.data_dir} is not the one that `serve` uses ({cause}); "
            "mount the same folder here, and run as the same user id"
        )

    def _replace(self, session: Session, before: Worker, is_free: bool) -> None:
        if not is_free and workers.state_at(before, workers.clock(session)) not in workers.GONE:
            advice = (
                "add hosts with `pancreas-node worker`"
                if self.name == SERVE
                else "give this one another --name"
            )
            raise InputError(
                f"{workers.title(self.name)} is already running on this database, "
                f"on host {before.host}; {advice}"
            )
        workers.mark_lost(session, before)
        retries.requeue_orphans(session)
        marker_file(self._settings.data_dir, before.token).unlink(missing_ok=True)

    def unfit_reason(self) -> str:
        """Why this process should take no study just now, if it should not."""
        if self._differing:
            return f"it differs from `serve` in {', '.join(self._differing)}; make them the same"
        if self.name != SERVE and not self._marker.exists():
            return f"the shared data_dir is no longer at {self._settings.data_dir}"
        return ""

    def beat(self, condition: WorkerCondition) -> None:
        with self._beating:
            if not self.joined:
                return
            self._name_lock.hold()
            self._check_revision()
            # If the data_dir hangs, so does the heartbeat, and others take over.
            self.unfit_reason()
            with self._database.read() as session:
                me, serve = session.get(Worker, self.name), session.get(Worker, SERVE)
            if me is None or me.token != self.token:
                raise InputError(f"another process has become {workers.title(self.name)} meanwhile")
            if me.admitted is False:
                raise self._not_shared("`serve` finds no file of this worker's there")
            theirs = serve.setup if serve and self.name != SERVE else self._setup
            self._differing = [key for key, ours in self._setup.items() if theirs.get(key) != ours]
            self.admitted = bool(me.admitted)
            known = WorkerCondition(WorkerState(me.state), me.problem, self._deaths)
            has_changed = condition != known or me.setup != self._setup
            if has_changed or self._is_due():
                self._record(condition, known, is_news=has_changed)

    def _is_due(self) -> bool:
        interval = self._lease / BEATS_PER_TAKEOVER[self._database.engine.dialect.name]
        return time.monotonic() - self._recorded_at >= interval.total_seconds()

    def _record(
        self, condition: WorkerCondition, known: WorkerCondition, is_news: bool = True
    ) -> None:
        began = time.monotonic()
        with self._database.write(in_turn=False, is_news=is_news) as session:
            moment = workers.clock(session)
            mine = update(Worker).filter_by(name=self.name, token=self.token)
            mine = mine.values(state=condition.state, problem=condition.problem, setup=self._setup)
            if condition.deaths != known.deaths:
                mine = mine.values(last_death=moment)
            session.execute(mine.values(seen=moment, expires=moment + self._lease))
            if condition.problem not in ("", known.problem):
                message = f"{workers.title(self.name)} takes no studies: {condition.problem}"
                log_event(session, None, message, error=ErrorKind.WORKER_UNFIT)
        self._deaths, self._recorded_at = condition.deaths, began

    def note_reload(
        self, reload: Reload, lifetime: Lifetime, follow: Callable[[Session], None] | None = None
    ) -> None:
        """Returns at once. It is audited, with `follow`, as soon as the database answers."""
        self._setup = setup_of(self._settings)

        def record() -> str:
            if not self.joined:
                return "the log, to record the reload"
            with self._database.write() as session:
                entry = AuditEntry(user_name="(signal)", address=self.name, action="reload config")
                entry.detail = reload.message
                session.add(entry)
                if not reload.succeeded:
                    entry.outcome = "failed"
                    message = f"{workers.title(self.name)}: {reload.message}"
                    log_event(session, None, message, error=ErrorKind.RELOAD_FAILED)
                elif follow:
                    follow(session)
            return ""

        threading.Thread(target=lifetime.wait_to_start, args=[record], daemon=True).start()

    def keep_beating(self, condition: Callable[[], WorkerCondition], lifetime: Lifetime) -> None:
        """In a thread, until the process ends."""

        def repeat() -> None:
            changed, last = self._database.changes.subscribe(), None
            with lifetime.ending_on_error():
                while not lifetime.stop.is_set():
                    is_news = last != (last := condition()) or changed.is_set()
                    if is_news or self._is_due() or self._is_database_down:
                        changed.clear()
                        self._try_to_beat(last)
                    lifetime.stop.wait(CHECK_SECONDS)
                # Said at once, so that even a kill from now on is not held against a study.
                while True:
                    self._try_to_beat(WorkerCondition(WorkerState.STOPPING, deaths=self._deaths))
                    time.sleep(CHECK_SECONDS)

        threading.Thread(target=repeat, name="heartbeat", daemon=True).start()

    def _try_to_beat(self, condition: WorkerCondition) -> None:
        try:
            self.beat(condition)
        except OperationalError as error:
            if not self._is_database_down:
                logger.error("the database is down: %s", error.orig)
            self._is_database_down = True
        else:
            if self._is_database_down:
                logger.info("the database is back")
            self._is_database_down = False

    def leave(self) -> None:
        with self._beating:
            joined, self.joined = self.joined, False
            try:
                if joined:
                    self._record(
                        WorkerCondition(WorkerState.STOPPED), WorkerCondition(WorkerState.STOPPED)
                    )
            finally:
                self._name_lock.release()
                if self._marker.parent.is_dir():
                    self._marker.unlink(missing_ok=True)
