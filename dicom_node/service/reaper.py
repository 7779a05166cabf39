"""What `serve` does for the workers: it admits them, and requeues the studies of dead ones."""

import logging
import os
import time
from datetime import datetime, timedelta

from sqlalchemy import func, select, update
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from dicom_node.config.settings import Settings
from dicom_node.service.heartbeat import marker_file
from storage import retries, workers
from storage.database import Database
from storage.tables.core import now
from storage.tables.workers import Worker

logger = logging.getLogger(__name__)


class Reaper:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._data_dir, self._database = settings.data_dir, database
        self._grace_seconds = settings.analysis.takeover_seconds / 2
        self._connected_since = self._last_step = time.monotonic()

    def step(self) -> None:
        try:
            self._admit()
            # After an outage all look dead, until each has had the time to beat again.
            if time.monotonic() - self._last_step > self._grace_seconds:
                self._connected_since = time.monotonic()
            self._last_step = time.monotonic()
            self._take_over(
                may_mark_lost=self._last_step - self._connected_since >= self._grace_seconds
            )
        except OperationalError:
            self._last_step = float("-inf")
            raise

    def next_due(self, session: Session) -> datetime:
        """When a heartbeat may have stopped. A longer sleep would also pass for an outage."""
        seconds = [self._grace_seconds / 2]
        if expires := session.scalar(select(func.min(Worker.expires)).where(*workers.OTHERS)):
            seconds.append((expires - workers.clock(session)).total_seconds())
        return now() + timedelta(seconds=min(seconds))

    def _admit(self) -> None:
        present = select(Worker).where(*workers.OTHERS)
        with self._database.read() as session:
            found = session.scalars(present).all()
        for worker in found:
            try:
                shared = marker_file(self._data_dir, worker.token).stat().st_uid == os.geteuid()
            except FileNotFoundError:
                shared = False
            if shared != worker.admitted:
                logger.info("worker %s %s", worker.name, "has joined" if shared else "is refused")
                with self._database.write(in_turn=False) as session:
                    same = update(Worker).filter_by(name=worker.name, token=worker.token)
                    session.execute(same.values(admitted=shared))

    def _take_over(self, may_mark_lost: bool) -> None:
        with self._database.read() as session:
            late = may_mark_lost and workers.overdue(session)
            if not (late or retries.orphans(session) or workers.long_gone(session)):
                return
        with self._database.write() as session:
            lost = workers.overdue(session) if may_mark_lost else []
            for worker in lost:
                workers.mark_lost(session, worker)
            retries.requeue_orphans(session)
            for worker in workers.long_gone(session):
                marker_file(self._data_dir, worker.token).unlink(missing_ok=True)
                session.delete(worker)
        for worker in lost:
            logger.warning("worker %s has gone silent; others take over its work", worker.name)
