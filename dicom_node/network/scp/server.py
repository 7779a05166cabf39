"""The SCP server: it listens, negotiates each association, and binds the services."""

import errno
import socket
import ssl
from collections import Counter
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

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
from dicom_node.network.scp.services import OnCommitment, Services, services
from dicom_node.network.scp.storage import StorageObserver, StorageScp
from dicom_node.network.tls import server_context, server_failure_reason
from dicom_node.series.files import IMAGE_CLASSES
from pipelines.errors import InputError
from storage.error_kinds import ErrorKind
from storage.spool import Spool, is_uid

# Each is the result, the source and the reason of an A-ASSOCIATE-RJ.
CALLING_AE_NOT_RECOGNISED, TRANSIENT_NO_REASON, LOCAL_LIMIT_EXCEEDED = (
    (1, 1, 3),
    (2, 1, 1),
    (2, 3, 2),
)
MAX_NAMED_CLASSES = 100


def _request(association: Association) -> A_ASSOCIATE:
    request = association.requestor.primitive
    assert request is not None
    return request


def _requestor(association: Association) -> str:
    return f"{_request(association).calling_ae_title} at {association.requestor.address}"


class Receiver:
    def __init__(
        self,
        settings: Settings,
        spool: Spool,
        observer: StorageObserver,
        on_commitment: OnCommitment | None = None,
    ) -> None:
        self._settings, self._observer = settings, observer
        self._storage = StorageScp(settings, spool, observer)
        self._log = LogThrottle(partial(observer.report, error=ErrorKind.CONNECTION_REFUSED)).report
        self._on_commitment = on_commitment
        self._limiter = AssociationLimiter(settings.node, self._log)
        self._ports = ExitStack()
        self._ae = AE(settings.node.ae_title)
        self._ae.network_timeout = None  # the limiter ends idle associations
        self._ae.acse_timeout = REQUEST_SECONDS + 2

    @property
    def _services(self) -> Services:
        return services(self._on_commitment if self._settings.peers else None, self._log)

    def start(self) -> None:
        node = self._settings.node
        with ExitStack() as ports:
            ports.callback(self._listen("port", node.port, None).close)
            if node.tls_port:
                context = server_context(self._settings.tls)
                ports.callback(self._listen("tls_port", node.tls_port, context).close)
            self._ports = ports.pop_all()

    def stop(self, grace_seconds: float = 0) -> None:
        """Accept no more requests. Those under way have `grace_seconds` to be answered."""
        self._ports.close()
        self._limiter.close(grace_seconds)
        self._storage.close()

    def _listen(self, key: str, number: int, context: ssl.SSLContext | None) -> TcpListener:
        host, handle = self._settings.node.host, partial(self._handle, context)
        try:
            return TcpListener(host, number, handle, self._limiter.disconnect_idle)
        except OSError as error:
            in_use = error.errno == errno.EADDRINUSE
            cause = "the port is already in use" if in_use else error.strerror
            raise InputError(
                f"cannot listen on {host}:{number}: {cause}; change node.host or node.{key}"
            ) from error

    def _handle(
        self, context: ssl.SSLContext | None, connection: socket.socket, address: Any
    ) -> None:
        ignored: Counter[str] = Counter()

        def store(instance: IncomingInstance) -> StoreResponse:
            response, sop_class = self._storage.store(instance), instance.metadata.class_uid
            if sop_class not in IMAGE_CLASSES and not instance.is_stored:
                is_named = is_uid(sop_class) and len(ignored) < MAX_NAMED_CLASSES
                ignored[UID(sop_class).name if is_named else "others"] += 1
            return response

        with ExitStack() as stack, suppress(OSError):  # the requestor has disconnected
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if context:
                connection = context.wrap_socket(
                    connection, server_side=True, do_handshake_on_connect=False
                )
            scp_socket = ScpSocket(
                self._ae, connection, address, self._storage.open, store, self._log
            )
            stack.callback(self._limiter.remove, scp_socket)
            stack.callback(scp_socket.release)
            self._limiter.add(scp_socket)
            if self._handshake(scp_socket):
                self._serve(scp_socket)
        if ignored:
            kinds = ", ".join(f"{count} {name}" for name, count in ignored.items())
            self._observer.report(
                f"accepted and ignored from {_requestor(scp_socket.assoc)}: {kinds}"
            )

    def _handshake(self, scp_socket: ScpSocket) -> bool:
        try:
            if isinstance(scp_socket.connection, ssl.SSLSocket):
                scp_socket.connection.do_handshake()
        except OSError as error:
            cause = server_failure_reason(error)
            self._log(f"the TLS handshake with {scp_socket.address} failed: {cause}")
            return False
        return True

    def _serve(self, scp_socket: ScpSocket) -> None:
        handlers = [
            (event, scp_socket.busy()(handler)) for event, handler in self._services.values()
        ]
        scp_socket.serve([(evt.EVT_REQUESTED, partial(self._on_request, scp_socket)), *handlers])

    def _on_request(self, scp_socket: ScpSocket, event: evt.Event) -> None:
        association, request = event.assoc, _request(event.assoc)
        rejection = CALLING_AE_NOT_RECOGNISED
        try:
            is_tls = isinstance(scp_socket.connection, ssl.SSLSocket)
            certificate = scp_socket.connection.getpeercert() if is_tls else None  # type: ignore[attr-defined]
            with scp_socket.busy():  # a name server may take its time
                why = negotiation.rejection_reason(
                    self._settings.peers, request.calling_ae_title, scp_socket.address, certificate
                )
            if why is None:
                association.acceptor.supported_contexts = negotiation.select_contexts(
                    request.presentation_context_definition_list, self._services
                )
                if self._limiter.accept(scp_socket):
                    return
                limit = self._settings.node.max_associations
                why, rejection = f"node.max_associations ({limit}) is reached", LOCAL_LIMIT_EXCEEDED
        except negotiation.HostUnresolved as error:
            why, rejection = str(error), TRANSIENT_NO_REASON
        except Exception as error:  # pynetdicom would swallow it, and accept the association
            why = f"its request cannot be understood ({type(error).__name__})"
        self._log(f"rejected {_requestor(association)}: {why}")
        association.acse.send_reject(*rejection)
        association.kill()
