"""The SCP: who is let in, on which port, and what is done with their requests."""

import errno
import socket
import ssl
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from pydicom import Dataset
from pydicom.uid import UID
from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.pdu_primitives import A_ASSOCIATE

from dicom_node.config.settings import Settings
from dicom_node.network import negotiation
from dicom_node.network.scp.connection import ScpSocket
from dicom_node.network.scp.incoming import IncomingInstance, StoreResponse
from dicom_node.network.scp.limiter import REQUEST_SECONDS, AssociationLimiter, TcpListener
from dicom_node.network.scp.log_throttle import LogThrottle
from dicom_node.network.scp.storage import SUCCESS, StorageObserver, StorageScp
from dicom_node.network.tls import server_context
from dicom_node.series.files import IMAGE_CLASSES
from pipelines.errors import InputError
from storage.spool import Spool, is_uid

# Each is the result, the source and the reason of an A-ASSOCIATE-RJ.
CALLING_AE_NOT_RECOGNISED, NOT_JUST_NOW, LOCAL_LIMIT_EXCEEDED = (1, 1, 3), (2, 1, 1), (2, 3, 2)
PROCESSING_FAILURE = 0x0110
MAX_NAMED_CLASSES = 100


def _request(association: Association) -> A_ASSOCIATE:
    request = association.requestor.primitive
    assert request is not None
    return request


def _caller(association: Association) -> str:
    return f"{_request(association).calling_ae_title} at {association.requestor.address}"


class Receiver:
    def __init__(
        self,
        settings: Settings,
        spool: Spool,
        listener: StorageObserver,
        on_commitment: Callable[[str, Dataset], int] | None = None,
    ) -> None:
        self._settings, self._listener = settings, listener
        self._on_commitment = on_commitment if settings.peers else None
        self._store = StorageScp(settings, spool, listener)
        self._complain = LogThrottle(listener.report).report
        self._switchboard = AssociationLimiter(settings.node, self._complain)
        self._ports = ExitStack()
        self._ae = AE(settings.node.ae_title)
        self._ae.network_timeout = None  # the switchboard's to judge
        self._ae.acse_timeout = REQUEST_SECONDS + 2

    def start(self) -> None:
        node = self._settings.node
        with ExitStack() as ports:
            ports.callback(self._listen("port", node.port, None).close)
            if node.tls_port:
                context = server_context(self._settings.tls)
                ports.callback(self._listen("tls_port", node.tls_port, context).close)
            self._ports = ports.pop_all()

    def stop(self, grace_seconds: float = 0) -> None:
        """Images that are on their way get so long to be stored and answered. No more are taken."""
        self._ports.close()
        self._switchboard.close(grace_seconds)
        self._store.close()

    def _listen(self, key: str, number: int, context: ssl.SSLContext | None) -> TcpListener:
        host, answer = self._settings.node.host, partial(self._answer, context)
        try:
            return TcpListener(host, number, answer, self._switchboard.cut_off_the_silent)
        except OSError as error:
            in_use = error.errno == errno.EADDRINUSE
            cause = "the port is already in use" if in_use else error.strerror
            raise InputError(
                f"cannot listen on {host}:{number}: {cause}; change node.host or node.{key}"
            ) from error

    def _answer(
        self, context: ssl.SSLContext | None, connection: socket.socket, address: Any
    ) -> None:
        ignored: Counter[str] = Counter()

        def store(parcel: IncomingInstance) -> StoreResponse:
            if (kind := parcel.envelope.class_uid) not in IMAGE_CLASSES:
                is_named = is_uid(kind) and len(ignored) < MAX_NAMED_CLASSES
                ignored[UID(kind).name if is_named else "others"] += 1
            return self._store.answer(parcel)

        with ExitStack() as stack, suppress(OSError):  # the caller has gone already
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if context:
                connection = context.wrap_socket(
                    connection, server_side=True, do_handshake_on_connect=False
                )
            line = ScpSocket(self._ae, connection, address, self._store.open, store, self._complain)
            stack.callback(self._switchboard.remove, line)
            stack.callback(line.release)
            self._switchboard.add(line)
            if self._has_shaken_hands(line):
                self._serve(line)
        if ignored:
            kinds = ", ".join(f"{count} {name}" for name, count in ignored.items())
            self._listener.report(
                f"accepted and ignored from {_caller(line.assoc)}: {kinds}", is_error=False
            )

    def _has_shaken_hands(self, line: ScpSocket) -> bool:
        try:
            if isinstance(line.connection, ssl.SSLSocket):
                line.connection.do_handshake()
        except OSError as error:
            cause = negotiation.handshake_fault(error)
            self._complain(f"the TLS handshake with {line.address} failed: {cause}")
            return False
        return True

    def _serve(self, line: ScpSocket) -> None:
        def on_echo(_event: evt.Event) -> int:
            with line.busy():
                return SUCCESS

        line.serve(
            [
                (evt.EVT_REQUESTED, partial(self._on_request, line)),
                (evt.EVT_C_ECHO, on_echo),
                (evt.EVT_N_EVENT_REPORT, partial(self._on_event_report, line)),
            ]
        )

    def _on_request(self, line: ScpSocket, event: evt.Event) -> None:
        association, request = event.assoc, _request(event.assoc)
        rejection = CALLING_AE_NOT_RECOGNISED
        try:
            is_tls = isinstance(line.connection, ssl.SSLSocket)
            certificate = line.connection.getpeercert() if is_tls else None  # type: ignore[attr-defined]
            with line.busy():  # a name server may take its time
                why = negotiation.rejection_reason(
                    self._settings.peers, request.calling_ae_title, line.address, certificate
                )
            if why is None:
                association.acceptor.supported_contexts = negotiation.select_contexts(
                    request.presentation_context_definition_list, bool(self._on_commitment)
                )
                if self._switchboard.admit(line):
                    return
                limit = self._settings.node.max_associations
                why, rejection = f"node.max_associations ({limit}) is reached", LOCAL_LIMIT_EXCEEDED
        except negotiation.HostUnresolved as error:
            why, rejection = str(error), NOT_JUST_NOW
        except Exception as error:  # pynetdicom would swallow it, and let the caller in
            why = f"its request cannot be understood ({type(error).__name__})"
        self._complain(f"rejected {_caller(association)}: {why}")
        association.acse.send_reject(*rejection)
        association.kill()

    def _on_event_report(self, line: ScpSocket, event: evt.Event) -> tuple[int, None]:
        if not self._on_commitment or event.context.abstract_syntax != negotiation.COMMITMENT:
            return PROCESSING_FAILURE, None
        try:
            with line.busy():
                sender = _request(event.assoc).calling_ae_title
                return self._on_commitment(sender, event.event_information), None
        except Exception as error:  # pynetdicom would swallow it
            cause = type(error).__name__
            self._complain(f"a commitment report of {_caller(event.assoc)} was not taken: {cause}")
            return PROCESSING_FAILURE, None
