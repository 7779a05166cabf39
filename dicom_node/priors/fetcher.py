"""Running the queued queries and retrievals for each PACS, and the reviews that queue them."""

import logging
from datetime import datetime, timedelta

from sqlalchemy import delete, func, select
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from dicom_node.config.peers import Peer
from dicom_node.config.settings import Settings
from dicom_node.network.errors import SendError
from dicom_node.network.scp.storage import StorageObserver, StorageScp
from dicom_node.network.scu import query_retrieve
from dicom_node.network.scu.query_keys import KEYWORDS
from dicom_node.priors import filing, selection
from dicom_node.priors.history import MODALITY
from dicom_node.priors.review import review
from dicom_node.runtime.periodic import PeerThreads
from dicom_node.series.files import IMAGE_CLASSES
from pipelines.errors import InputError
from storage.database import Database
from storage.error_kinds import ErrorKind
from storage.spool import Spool
from storage.tables.core import Study, log_event, now
from storage.tables.priors import Fetch, FetchKind, FetchState, Review, review_later

logger = logging.getLogger(__name__)

# The wait before each retry. A prior can wait overnight, but a user is waiting for a command.
PRIOR_WAITS_SECONDS = (10, 60, 600, 3600, 6 * 3600, 17 * 3600)
COMMAND_WAITS_SECONDS = (2, 5)
REVIEWS_IN_A_STEP = 50


class Fetcher:
    def __init__(
        self, settings: Settings, spool: Spool, database: Database, observer: StorageObserver
    ) -> None:
        self._settings, self._spool, self._database = settings, spool, database
        self._store = StorageScp(settings, spool, observer)
        self.threads = PeerThreads("fetching from", self._ask)

    def step(self) -> None:
        """Waits for no peer: each has a thread of its own."""
        with self._database.read() as session:
            patients = session.scalars(select(Review.patient_id).limit(REVIEWS_IN_A_STEP)).all()
            due = select(Fetch.peer).filter_by(state=FetchState.PENDING).where(Fetch.due <= now())
            peers = session.scalars(due.distinct()).all()
        self.threads.start(peers)
        for patient_id in patients:
            self._review(patient_id)

    @staticmethod
    def next_due(session: Session) -> datetime | None:
        """A review changes the log, and so calls for the next step itself."""
        return session.scalar(select(func.min(Fetch.due)).filter_by(state=FetchState.PENDING))

    def _review(self, patient_id: str) -> None:
        done = delete(Review).filter_by(patient_id=patient_id)
        try:
            with self._database.write() as session:
                session.execute(done)
                review(self._settings, session, patient_id)
        except OperationalError:
            raise
        except Exception as error:  # one patient must not hold up the others
            logger.error("comparing a patient's studies failed; the log has the cause")
            with self._database.write() as session:
                session.execute(done)
                uid = session.scalar(select(Study.uid).filter_by(patient_id=patient_id))
                message = f"comparing this patient's studies failed: {error!r}"
                log_event(session, uid, message, error=ErrorKind.COMPARISON_FAILED)

    def _ask(self, peer_name: str) -> None:
        while fetch := self._begin(peer_name):
            try:
                self._execute(fetch)
            except OperationalError:
                raise
            except Exception as error:
                self._record_failure(fetch, error)

    def _begin(self, peer_name: str) -> Fetch | None:
        """Counting the attempt marks a study as fetched before its first image can come."""
        due = select(Fetch).filter_by(peer=peer_name, state=FetchState.PENDING)
        due = due.where(Fetch.due <= now()).order_by(Fetch.for_study_uid.is_not(None), Fetch.id)
        with self._database.write() as session:
            while fetch := session.scalar(due.limit(1)):
                is_of_prior = fetch.kind == FetchKind.IMAGES and fetch.for_study_uid
                if is_of_prior and not self._is_needed(session, fetch):
                    self._finish(session, fetch, FetchState.DONE, "it has come in another way")
                else:
                    fetch.attempts, fetch.tried = fetch.attempts + 1, None
                    fetch.is_new |= session.get(Study, fetch.wanted) is None
                    return fetch
        return None

    def _is_needed(self, session: Session, fetch: Fetch) -> bool:
        is_unlogged_part = fetch.attempts > 0 and session.get(Study, fetch.wanted) is None
        return is_unlogged_part or selection.needs_fetching(session, self._spool, fetch.wanted)

    def _execute(self, fetch: Fetch) -> None:
        peer = next((p for p in self._settings.peers if p.name == fetch.peer and p.retrieve), None)
        if peer is None:
            raise InputError("the running node's configuration does not let it fetch from there")
        if fetch.kind == FetchKind.IMAGES:
            self._retrieve(peer, fetch)
        else:
            self._search(peer, fetch)

    def _search(self, peer: Peer, search: Fetch) -> None:
        listed = query_retrieve.find_studies(
            self._settings, peer, KEYWORDS[search.kind], search.wanted
        )
        with self._database.write() as session:
            if search.for_study_uid is None:
                uids = [each.uid for each in selection.requested_among(listed)]
            elif study := session.get(Study, search.for_study_uid):
                priors = selection.priors_among(self._settings.priors, session, study, listed)
                uids = [
                    p.uid for p in priors if selection.needs_fetching(session, self._spool, p.uid)
                ]
            else:
                uids = []
            shared = {"peer": peer.name, "for_study_uid": search.for_study_uid}
            session.add_all(
                Fetch(kind=FetchKind.IMAGES, wanted=uid, search_id=search.id, **shared)
                for uid in uids
            )
            message = f"{len(listed)} listed, {len(uids)} to fetch"
            self._finish(session, session.merge(search), FetchState.DONE, message)

    def _retrieve(self, peer: Peer, fetch: Fetch) -> None:
        modalities = {MODALITY} if fetch.for_study_uid else set(IMAGE_CLASSES.values())
        handlers = self._store.handlers()
        series = query_retrieve.retrieve(self._settings, peer, fetch.wanted, modalities, handlers)
        images = len(self._spool.images(fetch.wanted, with_rejected=True))
        if series and not images:
            raise SendError(
                f"{peer.name} says that it has sent the study, but no image came; does it have "
                f"this node's address for {self._settings.node.ae_title}?"
            )
        if not (series or fetch.for_study_uid):
            raise InputError("the study has no CT or MR series")
        with self._database.write() as session:
            fetch = session.merge(fetch)
            self._finish(session, fetch, FetchState.DONE, f"{images} images in {series} series")
            filing.on_fetched(session, fetch)

    def _record_failure(self, fetch: Fetch, error: Exception) -> None:
        cause = error.in_full if isinstance(error, SendError) else str(error) or repr(error)
        waits = PRIOR_WAITS_SECONDS if fetch.for_study_uid else COMMAND_WAITS_SECONDS
        with self._database.write() as session:
            fetch = session.merge(fetch)
            if isinstance(error, InputError) or fetch.attempts > len(waits):
                self._finish(session, fetch, FetchState.FAILED, cause)
                return
            fetch.tried = now()
            if not fetch.message:
                self._log_event(session, fetch, f"failed, and will be tried again: {cause}", True)
            fetch.message, fetch.due = cause, now() + timedelta(seconds=waits[fetch.attempts - 1])

    def _finish(self, session: Session, fetch: Fetch, state: FetchState, message: str) -> None:
        fetch.state, fetch.message, fetch.finished = state, message, now()
        fetch.tried = fetch.tried or fetch.finished
        self._log_event(session, fetch, f"{state}: {message}", state == FetchState.FAILED)

    def _log_event(self, session: Session, fetch: Fetch, outcome: str, is_error: bool) -> None:
        """Log it on the study that it is for, and review that patient again."""
        is_search = fetch.kind != FetchKind.IMAGES
        what = f"searching {fetch.peer}" if is_search else f"fetching {fetch.wanted}"
        study_uid = fetch.for_study_uid or (None if is_search else fetch.wanted)
        purpose = "for priors" if is_search else f"as a prior from {fetch.peer}"
        purpose = purpose if fetch.for_study_uid else "by command"
        message = f"{what} {purpose}, {outcome}"
        log_event(session, study_uid, message, ErrorKind.FETCH_FAILED if is_error else None)
        level = logging.WARNING if is_error else logging.INFO
        logger.log(level, "%s %s: %s", what, purpose, "failed" if is_error else "done")
        if study := fetch.for_study_uid and session.get(Study, fetch.for_study_uid):
            review_later(session, study.patient_id)
