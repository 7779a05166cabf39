"""Running a round of retention every hour, in short slices that hold up no other task."""

import fcntl
import logging
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from dicom_node.config.settings import Settings
from dicom_node.housekeeping.retention import RetentionDecision, RetentionRound
from dicom_node.housekeeping.retention_lock import LOCK, latest_plausible_time, note_round
from storage.database import Database
from storage.spool import Spool
from storage.tables.core import now

logger = logging.getLogger(__name__)

ROUND_EVERY_SECONDS, SLICE_SECONDS = 3600, 0.2
CLOCK_GRACE_SECONDS = 24 * 3600  # for someone to see the alert, and put the clock right


class RetentionTask:
    def __init__(self, settings: Settings, spool: Spool, database: Database) -> None:
        self._settings, self._spool, self._database = settings, spool, database
        self._round: Iterator[RetentionDecision | None] | None = None
        self._removed: Counter[str] = Counter()
        self._due = self._clock_trusted_at = time.monotonic()

    def step(self) -> None:
        if time.monotonic() < self._due:
            return
        with (self._spool.root / LOCK).open("a+") as lock, suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._run_slice()

    def _new_round(self) -> Iterator[RetentionDecision | None]:
        moment, plausible = now(), latest_plausible_time(self._spool.root)
        if moment > plausible and time.monotonic() - self._clock_trusted_at < CLOCK_GRACE_SECONDS:
            yield from RetentionRound(self._settings, self._database, plausible)
            return
        yield from RetentionRound(self._settings, self._database, moment)
        note_round(self._spool.root, moment)
        self._clock_trusted_at = time.monotonic()

    def _run_slice(self) -> None:
        # If this raises, the next step begins a new round.
        decisions = self._round or self._new_round()
        self._round, end = None, time.monotonic() + SLICE_SECONDS
        for decision in decisions:
            if decision and not decision.stays_because:
                self._removed[decision.what] += decision.count
            if time.monotonic() > end:
                self._round = decisions
                return
        if self._removed:
            counts = ", ".join(f"{what}: {count}" for what, count in self._removed.items())
            logger.info("retention removed %s", counts)
        self._removed.clear()
        self._due = time.monotonic() + ROUND_EVERY_SECONDS
