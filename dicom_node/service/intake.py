"""Keeping the log in step with the spool, and noticing when a study has gone quiet."""

import logging
import os
import threading
import time
from collections import deque
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.exc import OperationalError

from dicom_node.series.files import BadImage, identity_of, read_dataset, text
from storage import studies
from storage.database import Database
from storage.schema import Event, Study, StudyStatus, now
from storage.spool import Spool

logger = logging.getLogger(__name__)

MOST_UNSAVED_EVENTS = 10_000


class Intake:
    """The receiver's threads leave word here; one other thread acts on it in `catch_up`."""

    def __init__(self, spool: Spool, database: Database, quiet_seconds: float) -> None:
        self._spool, self._database, self._quiet_seconds = spool, database, quiet_seconds
        self._lock = threading.Lock()
        self._changed: set[str] = set()
        self._last_heard: dict[str, float] = {}
        self._events: deque[Event] = deque(maxlen=MOST_UNSAVED_EVENTS)
        # Time that the node was down is not quiet: the sender may have been cut off mid-study.
        self._started = time.monotonic()

    def heard_from(self, study_uid: str, changed: bool) -> None:
        with self._lock:
            self._last_heard[study_uid] = time.monotonic()
            if changed:
                self._changed.add(study_uid)

    def report(self, message: str, study_uid: str | None = None, is_error: bool = True) -> None:
        logger.log(logging.WARNING if is_error else logging.INFO, "%s", message)
        self._events.append(
            Event(at=now(), study_uid=study_uid, is_error=is_error, message=message)
        )

    def reconcile(self) -> None:
        """Find what reached the spool but not the log before the node last stopped."""
        with self._database.read() as session:
            listed = {
                uid: ns for uid, ns in session.execute(select(Study.uid, Study.folder_modified_ns))
            }
        for study_uid in self._spool.study_uids():
            if listed.get(study_uid) != self._spool.study_folder(study_uid).stat().st_mtime_ns:
                with self._lock:
                    self._changed.add(study_uid)

    def catch_up(self) -> None:
        """If the database is down this raises, and the next call does the same work."""
        with self._lock:
            changed = list(self._changed)
        for study_uid in changed:
            with self._lock:
                self._changed.discard(study_uid)
            try:
                self._sync(study_uid)
            except OperationalError:
                with self._lock:
                    self._changed.add(study_uid)
                raise
            except Exception as error:  # one study must not hold up the others
                self.report(f"study {study_uid} cannot be logged: {error}", study_uid)
        self._complete_quiet_studies()
        while self._events:
            with self._database.write() as session:
                event = self._events[0]
                session.add(
                    Event(
                        at=event.at,
                        study_uid=event.study_uid,
                        is_error=event.is_error,
                        message=event.message,
                    )
                )
            self._events.popleft()

    def _sync(self, study_uid: str) -> None:
        files = self._spool.images(study_uid)
        with self._database.read() as session:
            logged = studies.logged_files(session, study_uid)
        arrivals = []
        for uid, file in files.items():
            if logged.get(uid) != (file.st_size, file.st_mtime_ns):
                try:
                    arrivals.append(_arrival(uid, self._spool.image_path(study_uid, uid), file))
                except (BadImage, OSError) as error:
                    self.report(f"the spooled image {uid} is damaged: {error}", study_uid)
        if arrivals:
            with self._database.write() as session:
                studies.record_changes(session, study_uid, arrivals, gone=[])
            if replaced := sum(arrival.uid in logged for arrival in arrivals):
                self.report(
                    f"study {study_uid}: {replaced} image(s) replaced by a resend",
                    study_uid,
                    False,
                )

    def _complete_quiet_studies(self) -> None:
        since = time.monotonic() - self._quiet_seconds
        with self._lock:
            self._last_heard = {uid: at for uid, at in self._last_heard.items() if at > since}
            busy = self._changed | set(self._last_heard)
        if self._started > since:
            return
        with self._database.read() as session:
            receiving = set(
                session.scalars(select(Study.uid).filter_by(status=StudyStatus.RECEIVING))
            )
        for study_uid in receiving - busy:
            folder = self._spool.study_folder(study_uid)
            modified_ns = folder.stat().st_mtime_ns if folder.is_dir() else None
            if study_uid in self._last_heard:
                continue  # an image came just now, and may be in that time already
            with self._database.write() as session:
                study = session.get_one(Study, study_uid)
                study.folder_modified_ns = modified_ns
                studies.complete(session, study)
            logger.info(
                "study %s is complete with %d images: %s %s",
                study_uid,
                study.images,
                study.status,
                study.reason,
            )


def _arrival(uid: str, path: Path, file: os.stat_result) -> studies.Arrival:
    header = read_dataset(path, header_only=True)
    if not text(header, "SeriesInstanceUID"):
        raise BadImage("it has no SeriesInstanceUID")
    return studies.Arrival(
        uid=uid,
        file=file,
        sender=text(header.file_meta, "SendingApplicationEntityTitle"),
        identity=identity_of(header),
        accession=text(header, "AccessionNumber"),
        study_date=text(header, "StudyDate"),
        study_description=text(header, "StudyDescription"),
        series_uid=text(header, "SeriesInstanceUID"),
        series_number=text(header, "SeriesNumber"),
        series_description=text(header, "SeriesDescription"),
        modality=text(header, "Modality"),
    )
