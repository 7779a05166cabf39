"""Asking peers to commit the results that they were sent, and taking their reports."""

import logging
import threading
from datetime import datetime, timedelta
from functools import partial

from pydicom import Dataset
from pydicom.uid import generate_uid
from sqlalchemy import func, select
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from dicom_node.config.peers import Peer
from dicom_node.config.settings import Settings
from dicom_node.network.errors import SendError, SopClassRejected, Unreachable
from dicom_node.network.scu.commitment import CommitmentReport, commitment_association
from dicom_node.network.status import Status
from dicom_node.runtime.periodic import PeerThreads
from storage import commitments, outbox
from storage.database import Database
from storage.tables.core import Delivery, DeliveryState

logger = logging.getLogger(__name__)


class Commitments:
    """All state is in the log. Each peer is asked in a thread of its own."""

    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings, self._database = settings, database
        self._threads = PeerThreads("asking for commitment from", self.ask_due)
        self._settled: dict[str, threading.Event] = {}  # by the UID of each request under way

    def step(self) -> None:
        with self._database.read() as session:
            names = outbox.peers_with_due(session, DeliveryState.AWAITING_COMMITMENT)
        self._threads.start(names)

    @staticmethod
    def next_due(session: Session) -> datetime | None:
        first = select(func.min(Delivery.due))
        return session.scalar(first.filter_by(state=DeliveryState.AWAITING_COMMITMENT))

    def ask_due(self, peer_name: str) -> None:
        """One request, for what has waited longest."""
        peer = next((p for p in self._settings.peers if p.name == peer_name), None)
        try:
            if peer is None:
                raise Unreachable(f"the configuration no longer has a peer {peer_name}")
            with self._database.write() as session:
                if not peer.commitment:
                    commitments.waive(session, peer_name)
                    return
                commitments.give_up_on_silence(session, peer_name, _timeout(peer))
                if not commitments.due(session, peer_name):
                    return
            self._request(peer)
        except (Unreachable, SopClassRejected) as error:
            logger.warning("commitment waits for %s: %s", peer_name, error)
            retry_for = timedelta(days=self._settings.results.retry_days)
            with self._database.write() as session:
                if isinstance(error, SopClassRejected):
                    commitments.mark_not_offered(session, peer_name, str(error))
                else:
                    commitments.mark_unreachable(session, peer_name, str(error), retry_for)

    def _request(self, peer: Peer) -> None:
        uid = generate_uid(prefix=None)
        settled = self._settled[uid] = threading.Event()
        ae_title, tls = self._settings.node.ae_title, self._settings.tls
        on_report = partial(self.on_report, peer.ae_title)
        try:
            with commitment_association(ae_title, tls, peer, on_report, settled) as send_request:
                with self._database.write() as session:
                    asked = commitments.begin(session, peer.name, uid, _timeout(peer))
                    objects = [(d.object.class_uid, d.object.instance_uid) for d in asked]
                send_request(uid, objects)
        except (Unreachable, SopClassRejected):
            raise
        except SendError as error:
            logger.warning("commitment waits for %s: %s", peer.name, error)
            with self._database.write() as session:
                commitments.mark_declined(session, peer.name, uid, error.in_full)
        finally:
            del self._settled[uid]

    def on_report(self, ae_title: str, information: Dataset) -> int:
        """An N-EVENT-REPORT from an accepted peer. Returns the status to answer with."""
        peer = next((p for p in self._settings.peers if ae_title and p.ae_title == ae_title), None)
        if peer is None:
            return Status.NOT_AUTHORISED
        report = CommitmentReport.of(information)
        if not report.transaction_uid:
            return Status.INVALID_ARGUMENT_VALUE
        try:
            with self._database.write() as session:
                waited = commitments.settle(
                    session,
                    peer.name,
                    report.transaction_uid,
                    report.committed,
                    report.refused,
                    _timeout(peer),
                )
        except OperationalError:
            return Status.PROCESSING_FAILURE  # it is asked again once the database is back
        if waited:
            counts = len(report.committed), len(report.refused)
            logger.info("%s committed %d object(s), and refused %d", peer.name, *counts)
            if settled := self._settled.get(report.transaction_uid):
                settled.set()
        else:
            # Success all the same: it may be a repeat, which a failure would only bring again.
            logger.info("%s reported on a commitment that nothing waits for", peer.name)
        return Status.SUCCESS


def _timeout(peer: Peer) -> timedelta:
    return timedelta(hours=peer.commitment_hours)
