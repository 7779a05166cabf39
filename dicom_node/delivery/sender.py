"""Sending the saved results that are due for one peer."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from pathlib import Path

from pydicom.uid import DeflatedExplicitVRLittleEndian
from sqlalchemy.orm import Session

from dicom_node.config.peers import Peer
from dicom_node.config.settings import Settings
from dicom_node.network import stow
from dicom_node.network.errors import AssociationAborted, SendError, SopClassRejected, Unreachable
from dicom_node.network.negotiation import UNCOMPRESSED
from dicom_node.network.scu.storage import StorageScu
from storage import outbox
from storage.database import Database
from storage.spool import Spool
from storage.tables.core import Delivery, Study

logger = logging.getLogger(__name__)

Store = Callable[[Path], None]


class ResultSender:
    def __init__(
        self,
        settings: Settings,
        spool: Spool,
        database: Database,
        review: Callable[[Settings, Session, Study], None],
    ) -> None:
        """`review` applies the release policy to a study, just before its objects are sent."""
        self._review = review
        self._settings, self._spool, self._database = settings, spool, database
        self._retry_for = timedelta(days=settings.results.retry_days)
        self._stopping = threading.Event()

    def stop(self) -> None:
        """Returns at once. Each round ends after the object that is under way."""
        self._stopping.set()

    def send_due(self, peer_name: str) -> None:
        peer = next((p for p in self._settings.peers if p.name == peer_name), None)
        try:
            if peer is None or not peer.takes_results:
                raise Unreachable(
                    f"the configuration no longer has a peer {peer_name} that takes results"
                )
            while not self._stopping.is_set() and self._send_batch(peer):
                if peer not in self._settings.peers:  # reloaded; the next round has the new entry
                    break
        except Unreachable as error:
            logger.warning("results wait for %s: %s", peer_name, error)
            with self._database.write() as session:
                outbox.mark_unreachable(session, peer_name, str(error), self._retry_for)

    def _file(self, delivery: Delivery) -> Path:
        run = delivery.object.run
        return self._spool.result_folder(run.study_uid, run.id, run.attempt) / delivery.object.file

    def _send_batch(self, peer: Peer) -> bool:
        """One result's objects over one association. False when nothing is due."""
        with self._database.write() as session:
            batch = outbox.next_batch(session, peer.name)
            if not batch:
                return False
            self._review(self._settings, session, batch[0].object.run.study)
            files = {delivery.id: self._file(delivery) for delivery in batch}
            classes = dict.fromkeys(delivery.object.class_uid for delivery in batch)
        with self._connection(peer, classes) as store:
            for delivery_id, path in files.items():
                with self._database.read() as session:
                    if not outbox.is_sendable(session, delivery_id):
                        continue
                if self._stopping.is_set():
                    break
                if not self._send(store, peer, delivery_id, path):
                    with self._database.write() as session:
                        outbox.move_to_the_back(session, list(files))
                    break
        return True

    @contextmanager
    def _connection(self, peer: Peer, classes: Iterable[str]) -> Iterator[Store]:
        if peer.dicomweb:
            seconds = peer.timeout_seconds
            yield partial(stow.store, peer.dicomweb, timeout_seconds=seconds, as_kept=peer.compress)
            return
        offers = (
            [UNCOMPRESSED, [DeflatedExplicitVRLittleEndian]] if peer.compress else [UNCOMPRESSED]
        )
        contexts = [(uid, syntaxes) for uid in classes for syntaxes in offers]
        with StorageScu(self._settings.node.ae_title, peer, contexts, self._settings.tls) as scu:
            yield scu.store

    def _send(self, store: Store, peer: Peer, delivery_id: int, path: Path) -> bool:
        """False if the peer broke off: other results then get their turn first."""
        study_uid = path.parent.parent.name
        try:
            store(path)
        except Unreachable:
            raise
        except Exception as error:  # whatever stops this object must not stop the next
            logger.warning(
                "study %s: %s did not reach %s: %s", study_uid, path.name, peer.name, error
            )
            why = error.in_full if isinstance(error, SendError) else str(error)
            with self._database.write() as session:
                if isinstance(error, SopClassRejected):
                    outbox.mark_refused(session, delivery_id, why)
                else:
                    outbox.mark_failed(session, delivery_id, why, self._retry_for)
            return not isinstance(error, AssociationAborted)
        logger.info("study %s: sent %s to %s", study_uid, path.name, peer.name)
        with self._database.write() as session:
            outbox.mark_sent(session, delivery_id, peer.commitment)
            if peer.send_rejections:  # what this replaces may now be rejected there
                self._review(self._settings, session, session.get_one(Study, study_uid))
        return True
