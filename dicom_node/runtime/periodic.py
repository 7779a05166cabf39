"""Recurring tasks. Each has its own thread, so that a slow one holds up no other."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from datetime import datetime
from functools import partial

from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from storage.database import Database
from storage.tables.core import now

logger = logging.getLogger(__name__)

PAUSE_SECONDS, OUTAGE_SECONDS, RETRY_SECONDS = 0.5, 2.0, 5.0
# For `on_changes`: the pause of a task that a study waits for, and its shortest and longest sleep.
BRIEF_SECONDS, OVERDUE_SECONDS, MAX_SLEEP_SECONDS = 0.05, 0.25, 60.0
# The heartbeat reports an outage, but not a database error that stops one task alone.
FAILURES_BEFORE_LOGGING = 15


class _Task:
    def __init__(self, name: str, step: Callable[[], None]) -> None:
        self._name, self._step, self._failures = name, step, 0

    def run_once(self) -> float:
        """Returns the seconds to wait before the next try, or 0 if all went well."""
        try:
            self._step()
        except OperationalError as error:
            self._failures += 1
            if self._failures == FAILURES_BEFORE_LOGGING:
                logger.error("%s waits for the database: %s", self._name, error.orig)
            return OUTAGE_SECONDS
        except Exception:
            logger.exception("%s failed, and will be tried again", self._name)
            return RETRY_SECONDS
        self._failures = 0
        return 0.0


def repeat(
    name: str, step: Callable[[], None], stop: threading.Event, pause_seconds: float = PAUSE_SECONDS
) -> None:
    def loop() -> None:
        task, pause = _Task(name, step), 0.0
        while not stop.wait(pause):
            pause = max(task.run_once(), pause_seconds)

    threading.Thread(target=loop, name=name, daemon=True).start()


def on_changes(
    name: str,
    step: Callable[[], None],
    stop: threading.Event,
    database: Database,
    next_due: Callable[[Session], datetime | None] = lambda _: None,
    pause_seconds: float = PAUSE_SECONDS,
) -> None:
    """Like `repeat`, for work that is in the log: it sleeps until that changes or work is due."""
    changed, sleep_seconds = database.changes.subscribe(), 0.0

    def step_when_needed() -> None:
        nonlocal sleep_seconds
        changed.wait(sleep_seconds)
        changed.clear()
        sleep_seconds = 0.0  # if it raises, it is tried again
        if stop.is_set():
            return
        step()
        with database.read() as session:
            due = next_due(session)
        until_due = (due - now()).total_seconds() if due else MAX_SLEEP_SECONDS
        sleep_seconds = min(max(until_due, OVERDUE_SECONDS) - pause_seconds, MAX_SLEEP_SECONDS)

    repeat(name, step_when_needed, stop, pause_seconds)


class PeerThreads:
    """At most one thread for each peer, so that a peer that hangs holds up no other."""

    def __init__(self, name: str, work: Callable[[str], None]) -> None:
        self._name, self._work = name, work
        self._threads: dict[str, threading.Thread] = {}
        self._tasks: dict[str, _Task] = {}

    def start(self, peers: Iterable[str]) -> None:
        """Begin the work for each peer that has none under way."""
        for peer in peers:
            if peer not in self._threads or not self._threads[peer].is_alive():
                thread = threading.Thread(target=self._run, args=[peer], daemon=True)
                thread.start()
                self._threads[peer] = thread

    def _run(self, peer: str) -> None:
        task = _Task(f"{self._name} {peer}", partial(self._work, peer))
        time.sleep(self._tasks.setdefault(peer, task).run_once())

    def join(self, seconds_left: Callable[[], float | None] = lambda: None) -> None:
        for thread in list(self._threads.values()):
            thread.join(seconds_left())
