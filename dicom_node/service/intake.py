"""Keeping the log in step with the spool, and noticing when a study has gone quiet."""

import logging
import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from datetime import timedelta
from functools import partial

from sqlalchemy import select
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from dicom_node.config.priors import Priors
from dicom_node.priors import filing
from dicom_node.series.files import BadImage
from dicom_node.series.validation import Description, validate_file
from storage import moves, rejections, studies
from storage.database import Database, in_batches
from storage.error_kinds import ErrorKind
from storage.rejection_notes import MISIDENTIFYING
from storage.spool import Spool
from storage.tables.core import Event, Study, StudyStatus, now

logger = logging.getLogger(__name__)

MAX_UNSAVED_EVENTS = 10_000
MAX_UNLOGGED_ARRIVALS = 20_000  # past that, their headers are read again from the spool
BATCH = 500
RETRY_SECONDS = 300.0
# Logging competes with receiving for the GIL, so a stream is logged when it pauses, or this often.
PAUSE_SECONDS, LOGGING_SECONDS = 0.2, 5.0


class Intake:
    """The receiver's threads note arrivals here; one other thread logs them in `catch_up`."""

    def __init__(
        self,
        spool: Spool,
        database: Database,
        quiet_seconds: float,
        priors: Priors | None = None,
        on_senders: Callable[[Session, Study], None] | None = None,
        follow_notes: Callable[[Session, Study], bool] | None = None,
    ) -> None:
        """`on_senders` is called in the transaction that logs who has sent a study.

        `follow_notes` takes rejected images out of the log, and says whether there were any.
        """
        self._follow_notes = follow_notes
        self._spool, self._database, self._quiet_seconds = spool, database, quiet_seconds
        self._priors, self._on_senders = priors or Priors(), on_senders
        self._lock = threading.Lock()
        self._changed: set[str] = set()  # studies whose folders must be scanned
        self._arrivals: dict[str, dict[str, studies.Arrival]] = {}
        self._unlogged = 0
        self._logged_at: dict[str, float] = {}  # of studies that are new or `receiving`
        self._last_heard: dict[str, float] = {}
        self._events: deque[Event] = deque(maxlen=MAX_UNSAVED_EVENTS)
        # Time that the node was down is not quiet: the sender may have been cut off mid-study.
        self._started = time.monotonic()
        self._has_settled = False  # a quiet time has passed since then

    def heard_from(self, study_uid: str, changed: bool) -> None:
        with self._lock:
            self._last_heard[study_uid] = time.monotonic()
            if changed:
                self._changed.add(study_uid)

    def note_arrived(self, study_uid: str) -> None:
        """Unlike an image, a rejection note is no sign that a prior is sent as ordinary work."""
        with self._lock:
            self._changed.add(study_uid)

    def arrived(self, instance_uid: str, description: Description, file: os.stat_result) -> None:
        study_uid = description.labels["StudyInstanceUID"]
        arrival = _arrival(instance_uid, description, file)
        with self._lock:
            self._last_heard[study_uid] = time.monotonic()
            self._unlogged += 1
            if self._unlogged > MAX_UNLOGGED_ARRIVALS:
                self._changed.add(study_uid)
            else:
                self._arrivals.setdefault(study_uid, {})[instance_uid] = arrival

    def report(
        self,
        message: str,
        study_uid: str | None = None,
        error: ErrorKind | None = None,
        cause: str = "",
    ) -> None:
        """`cause` may quote an image, so it goes to the log's events and not to the output."""
        logger.log(logging.WARNING if error else logging.INFO, "%s", message)
        whole = f"{message}: {cause}" if cause else message
        self._events.append(
            Event(at=now(), study_uid=study_uid, is_error=bool(error), message=whole, kind=error)
        )

    @property
    def has_work(self) -> bool:
        """Whether `catch_up` may have any, short of a change to the log by another process."""
        waiting = self._changed, self._arrivals, self._last_heard, self._events
        return any(waiting) or not self._has_settled

    def seconds_to_quiet(self) -> float:
        """Until the next study goes quiet."""
        with self._lock:
            first = min(self._last_heard.values(), default=math.inf)
        seconds = first + self._quiet_seconds - time.monotonic()
        return seconds if seconds > 0 else math.inf

    def reconcile(self) -> None:
        """Find what reached the spool but not the log before the node last stopped."""
        for batch in in_batches(self._spool.study_uids()):
            times = select(Study.uid, Study.folder_modified_ns).where(Study.uid.in_(batch))
            with self._database.read() as session:
                listed = {uid: ns for uid, ns in session.execute(times)}
            changed = [uid for uid in batch if listed.get(uid) != self._spool.modified_ns(uid)]
            with self._lock:
                self._changed.update(changed)
        with self._database.read() as session:
            noted = rejections.unlogged(session, self._spool)
        with self._lock:
            self._changed.update(noted)

    def catch_up(self) -> None:
        """If the database is down this raises, and the next call does the same work."""
        self._log_arrivals()
        with self._lock:
            changed = list(self._changed)
        for study_uid in changed:
            with self._lock:
                self._changed.discard(study_uid)
            self._isolated(study_uid, partial(self._scan_folder, study_uid))
        self._complete_quiet_studies()
        self._save_events()

    def _isolated(self, study_uid: str, work: Callable[[], object]) -> None:
        try:
            work()
        except OperationalError:
            with self._lock:
                self._changed.add(study_uid)
            raise
        except Exception as error:  # one study must not hold up the others
            message = f"study {study_uid} cannot be logged"
            self.report(message, study_uid, ErrorKind.STUDY_NOT_LOGGED, cause=str(error))
            with self._lock:  # its folder is scanned again after that time
                self._last_heard[study_uid] = time.monotonic() + RETRY_SECONDS

    def _log_arrivals(self) -> None:
        """Late images of a study in the log do not wait, since they stop any analysis under way."""
        with self._lock:
            heard = {uid: self._last_heard.get(uid, -math.inf) for uid in self._arrivals}
        moment = time.monotonic()
        for study_uid, heard_at in heard.items():
            if study_uid not in self._logged_at:
                with self._database.read() as session:
                    is_new = session.scalar(select(Study.uid).filter_by(uid=study_uid)) is None
                self._logged_at[study_uid] = moment if is_new else -math.inf
            has_paused = moment - heard_at >= PAUSE_SECONDS
            if has_paused or moment - self._logged_at[study_uid] >= LOGGING_SECONDS:
                self._isolated(study_uid, partial(self._log_arrivals_of, study_uid))

    def _log_arrivals_of(self, study_uid: str) -> None:
        with self._lock:
            arrivals = self._arrivals.pop(study_uid, {})
            self._unlogged = sum(map(len, self._arrivals.values()))
        self._record(study_uid, list(arrivals.values()))

    def _scan_folder(self, study_uid: str) -> None:
        """Log what is in the spool, whatever the receiver has noted."""
        self._log_arrivals_of(study_uid)
        with self._database.read() as session:
            logged = studies.logged_files(session, study_uid)
            is_new = session.get(Study, study_uid) is None
        modified_ns = self._spool.modified_ns(study_uid)
        files = self._spool.images(study_uid, with_rejected=is_new)
        arrivals = []
        for uid, file in files.items():
            if logged.get(uid) != _stamp(file):
                try:
                    whole = validate_file(self._spool.image_path(study_uid, uid))
                    arrivals.append(_arrival(uid, whole.description, file))
                except (BadImage, OSError) as error:
                    message = f"the spooled image {uid} is damaged"
                    self.report(message, study_uid, ErrorKind.IMAGE_UNUSABLE, cause=str(error))
        self._record(study_uid, arrivals)
        senders = self._spool.noted_senders(study_uid)
        with self._database.write() as session:
            if study := session.get(Study, study_uid):
                study.folder_modified_ns = modified_ns
                studies.note_senders(session, study_uid, senders)
                self._take_out_rejected(session, study)
                if self._on_senders:
                    self._on_senders(session, study)

    def _take_out_rejected(self, session: Session, study: Study) -> None:
        has_lost_some = self._follow_notes and self._follow_notes(session, study)
        if has_lost_some and study.status == StudyStatus.RECEIVING:
            self.heard_from(study.uid, changed=False)  # further notes or replacements may follow

    def _record(self, study_uid: str, arrivals: list[studies.Arrival]) -> None:
        if not arrivals:
            return
        rejected = self._spool.rejected(study_uid)
        if late := rejected.intersection(arrival.uid for arrival in arrivals):
            # A PACS may put the patient right and keep the UIDs. Only a person can undo the note.
            may_be_corrected = late & self._spool.rejected(study_uid, MISIDENTIFYING)
            self.report(
                f"study {study_uid}: {len(late)} rejected image(s) came, and are not used",
                study_uid,
                ErrorKind.REJECTED_IMAGE_CAME if may_be_corrected else None,
            )
        with self._database.write() as session:
            logged = studies.logged_files(session, study_uid)
            # A scan of the folder may have logged an image before the receiver noted it.
            arrivals = [a for a in arrivals if logged.get(a.uid) != _stamp(a.file)]
            usable = [arrival for arrival in arrivals if arrival.uid not in rejected]
            # A new study is logged even by rejected images, or retention would never clear them.
            arrivals = usable if session.get(Study, study_uid) else arrivals
            if not arrivals:
                return
            studies.record_changes(session, study_uid, arrivals, gone=[])
            if rejected:
                self._take_out_rejected(session, session.get_one(Study, study_uid))
            for left in moves.follow(session, self._spool, study_uid, usable) - {study_uid}:
                self.heard_from(left, changed=False)  # more of it may follow
        self._logged_at[study_uid] = time.monotonic()
        if replaced := sum(arrival.uid in logged for arrival in arrivals):
            message = f"study {study_uid}: {replaced} image(s) replaced by a resend"
            self.report(message, study_uid)

    def _complete_quiet_studies(self) -> None:
        since = time.monotonic() - self._quiet_seconds
        if self._started > since:
            return
        with self._database.read() as session:
            receiving = set(
                session.scalars(select(Study.uid).filter_by(status=StudyStatus.RECEIVING))
            )
        with self._lock:
            for uid in self._logged_at.keys() - receiving - self._arrivals.keys():
                del self._logged_at[uid]
            quiet = {
                uid: self._last_heard.get(uid)
                for uid in receiving | self._last_heard.keys()
                if self._last_heard.get(uid, since) <= since
            }
        for study_uid, heard_at in quiet.items():
            self._isolated(study_uid, partial(self._on_quiet, study_uid, heard_at))
            with self._lock:
                if self._last_heard.get(study_uid) == heard_at:
                    self._last_heard.pop(study_uid, None)
        self._has_settled = True

    def _on_quiet(self, study_uid: str, heard_at: float | None) -> None:
        self._scan_folder(study_uid)
        if self._last_heard.get(study_uid) != heard_at:
            return  # an image came just now
        with self._database.write() as session:
            study = session.get(Study, study_uid)
            if study is None:
                return
            if study.status != StudyStatus.RECEIVING:
                if study.is_prior and heard_at is not None:
                    ago = timedelta(seconds=time.monotonic() - heard_at)
                    filing.on_resend(session, self._priors, study, now() - ago)
                return
            filing.on_quiet(session, self._priors, study)
        self._logged_at.pop(study_uid, None)
        logger.info(
            "study %s is complete with %d images: %s %s",
            study_uid,
            study.images,
            study.status,
            study.reason,
        )

    def _save_events(self) -> None:
        while events := [self._events[i] for i in range(min(len(self._events), BATCH))]:
            with self._database.write() as session:
                session.add_all(
                    Event(
                        at=e.at,
                        study_uid=e.study_uid,
                        is_error=e.is_error,
                        message=e.message,
                        kind=e.kind,
                    )
                    for e in events
                )
            for _ in events:
                self._events.popleft()


def _stamp(file: os.stat_result) -> tuple[int, int]:
    return file.st_size, file.st_mtime_ns


def _arrival(uid: str, description: Description, file: os.stat_result) -> studies.Arrival:
    labels = description.labels
    return studies.Arrival(
        uid=uid,
        file=file,
        sender=labels["SendingApplicationEntityTitle"],
        identity=description.identity,
        accession=labels["AccessionNumber"],
        study_date=labels["StudyDate"],
        study_description=labels["StudyDescription"],
        series_uid=labels["SeriesInstanceUID"],
        series_number=labels["SeriesNumber"],
        series_description=labels["SeriesDescription"],
        modality=labels["Modality"],
    )
