"""What `serve` does for the workers: it lets them in, and takes studies back from dead ones."""

import logging
import os
import time
from collections.abc import Callable

from sqlalchemy import select, update
from sqlalchemy.exc import OperationalError

from dicom_node.config.settings import Settings
from dicom_node.service.heartbeat import mark_of
from storage import backlog, workers
from storage.database import Database
from storage.tables.workers import SERVE, Worker

logger = logging.getLogger(__name__)


class Reaper:
    def __init__(
        self, settings: Settings, database: Database, on_lost: Callable[[list[str]], None]
    ) -> None:
        self._data_dir, self._database, self._on_lost = settings.data_dir, database, on_lost
        self._grace_seconds = settings.analysis.takeover_seconds / 2
        self._in_touch_since = self._last_step = time.monotonic()

    def step(self) -> None:
        try:
            self._admit()
            # After an outage all look dead, until each has had the time to beat again.
            if time.monotonic() - self._last_step > self._grace_seconds:
                self._in_touch_since = time.monotonic()
            self._last_step = time.monotonic()
            self._take_over(judging=self._last_step - self._in_touch_since >= self._grace_seconds)
        except OperationalError:
            self._last_step = float("-inf")
            raise

    def _admit(self) -> None:
        present = select(Worker).where(Worker.state.not_in(workers.GONE), Worker.name != SERVE)
        with self._database.read() as session:
            found = session.scalars(present).all()
        for worker in found:
            try:
                shared = mark_of(self._data_dir, worker.token).stat().st_uid == os.geteuid()
            except FileNotFoundError:
                shared = False
            if shared != worker.admitted:
                logger.info("worker %s %s", worker.name, "has joined" if shared else "is refused")
                with self._database.write(in_turn=False) as session:
                    same = update(Worker).filter_by(name=worker.name, token=worker.token)
                    session.execute(same.values(admitted=shared))

    def _take_over(self, judging: bool) -> None:
        with self._database.read() as session:
            late = judging and workers.overdue(session)
            if not (late or backlog.orphans(session) or workers.long_gone(session)):
                return
        with self._database.write() as session:
            lost = workers.overdue(session) if judging else []
            for worker in lost:
                workers.mark_lost(session, worker)
            backlog.take_back_orphans(session)
            for worker in workers.long_gone(session):
                mark_of(self._data_dir, worker.token).unlink(missing_ok=True)
                session.delete(worker)
        for worker in lost:
            logger.warning("worker %s has gone silent; others take over its work", worker.name)
        self._on_lost([worker.name for worker in lost])
