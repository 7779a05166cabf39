"""Sending the messages that are due for the RIS."""

import logging
import socket
import threading
from datetime import timedelta

from dicom_node.config.hl7 import Hl7
from dicom_node.config.settings import Settings
from dicom_node.delivery import oru
from dicom_node.network import mllp
from dicom_node.network.errors import MessageRefused, SendError, Unreachable
from storage import outbox, ris_messages
from storage.database import Database
from storage.error_kinds import ErrorKind
from storage.status import refresh_status
from storage.tables.core import DeliveryState, RisEvent, RisMessage, log_event

logger = logging.getLogger(__name__)


class RisSender:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings, self._database = settings, database
        self._retry_for = timedelta(days=settings.results.retry_days)
        self._stopping = threading.Event()

    def stop(self) -> None:
        """Returns at once. The round ends after the message that is under way."""
        self._stopping.set()

    def has_work(self) -> bool:
        with self._database.read() as session:
            return outbox.next_message(session) is not None

    def send_due(self, peer_name: str) -> None:
        try:
            while not self._stopping.is_set() and self.has_work():
                if (hl7 := self._settings.hl7) is None:
                    raise Unreachable("the configuration no longer has an hl7 section")
                with mllp.connect(hl7, self._settings.tls) as connection:
                    if message := self._take_next(hl7):
                        self._send(connection, hl7, *message)
        except Unreachable as error:
            logger.warning("messages wait for the RIS: %s", error)
            with self._database.write() as session:
                outbox.mark_unreachable(session, peer_name, str(error), self._retry_for, RisMessage)

    def _take_next(self, hl7: Hl7) -> tuple[RisMessage, bool] | None:
        """With whether it had been transmitted before.

        That is noted ahead of sending, so that a withdrawal follows even if the node is killed.
        """
        with self._database.write() as session:
            if (message := outbox.next_message(session)) is None:
                return None
            if message.event == RisEvent.WITHDRAWAL and message.event not in hl7.events:
                message.state, message.note = DeliveryState.WITHHELD, "hl7.events leaves it out"
                advice = f"the RIS gets no withdrawals, so remove its result for {message.subject}"
                log_event(session, message.study_uid, f"{advice} by hand", ErrorKind.RIS_NOT_TOLD)
                refresh_status(message.study)
                return None
            was_transmitted, message.transmitted = message.transmitted, True
            return message, was_transmitted

    def _send(
        self, connection: socket.socket, hl7: Hl7, taken: RisMessage, was_transmitted: bool
    ) -> None:
        try:
            encoded = oru.encode(taken, hl7, self._settings.node.ae_title)
            mllp.send(connection, encoded, taken.control_id, hl7.timeout_seconds)
        except Exception as error:  # whatever stops this message must not stop another study's
            cause = str(error) if isinstance(error, SendError) else type(error).__name__
            logger.warning("study %s: %s waits: %s", taken.study_uid, taken.title, cause)
            why = error.in_full if isinstance(error, SendError) else str(error)
            is_refused = isinstance(error, MessageRefused)
            with self._database.write() as session:
                message = session.get_one(RisMessage, taken.id)
                message.transmitted = was_transmitted or not is_refused
                # A refusal alerts at once, but may pass, as when the RIS has yet to get the order.
                overdue_after = timedelta() if is_refused else self._retry_for
                outbox.count_failure(session, message, why, overdue_after)
        else:
            logger.info("study %s: the RIS accepted %s", taken.study_uid, taken.title)
            with self._database.write() as session:
                message = session.get_one(RisMessage, taken.id)
                outbox.count_success(message, DeliveryState.SENT)
                ris_messages.follow_sent(session, message)
