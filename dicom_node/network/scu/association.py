"""Every association that the node requests is opened here."""

import socket
import ssl
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from pynetdicom import AE, build_context, build_role, evt
from pynetdicom.association import Association

from dicom_node.config.peers import Peer
from dicom_node.config.tls import Tls
from dicom_node.network.errors import SopClassRejected, Unreachable
from dicom_node.network.tls import client_context, client_failure_reason, record_errors
from pipelines.errors import InputError

CONNECT_SECONDS, ABORT_SECONDS = 7, 1
ACCEPT_SECONDS = 30  # an archive may first wait for a reverse DNS lookup to time out
MAX_PDU_BYTES = 2**18

Contexts = Iterable[tuple[str, Sequence[str]]]  # each SOP class, with its transfer syntaxes


@contextmanager
def associated(
    ae_title: str,
    tls: Tls,
    peer: Peer,
    contexts: Contexts,
    handlers: Iterable[evt.EventHandlerType] = (),
    as_scp: Iterable[str] = (),
    timeout_seconds: float | None = None,
) -> Iterator[Association]:
    """An established association, or `Unreachable` or `SopClassRejected`.

    `as_scp` are the classes that the peer is to send us, as in C-GET. `timeout_seconds` is for
    each response, in place of the peer's own.
    """
    ae = AE(ae_title)
    ae.connection_timeout, ae.acse_timeout = CONNECT_SECONDS, ACCEPT_SECONDS
    ae.dimse_timeout = ae.network_timeout = timeout_seconds or peer.timeout_seconds
    where, opened = f"{peer.ae_title} at {peer.host}:{peer.port}", threading.Event()
    try:
        context = client_context(tls) if peer.tls else None
        tls_errors = record_errors(context) if context else []
        association = ae.associate(
            peer.host,
            peer.port or 0,
            [build_context(uid, list(map(str, syntaxes))) for uid, syntaxes in contexts],
            peer.ae_title,
            MAX_PDU_BYTES,
            [build_role(uid, scp_role=True) for uid in dict.fromkeys(as_scp)],
            tls_args=(context, peer.host) if context else None,
            evt_handlers=[
                (evt.EVT_CONN_OPEN, send_without_delay),
                (evt.EVT_CONN_OPEN, keep_responses),
                (evt.EVT_CONN_OPEN, lambda _: opened.set()),
                (evt.EVT_ABORTED, _disconnect_soon),
                *handlers,
            ],
        )
    except InputError as error:
        raise Unreachable(f"cannot call {where}: {error}") from error
    except OSError as error:
        raise Unreachable(f"cannot connect to {where}: {error.strerror}") from error
    if not association.is_established:
        raise _failure(association, where, peer.tls, tls_errors, opened.is_set())
    association.acse_timeout = CONNECT_SECONDS  # for the release, on which nothing depends
    try:
        yield association
    except BaseException:
        if association.is_established:
            association.abort()  # an operation may be under way, and would delay a release
        raise
    # pynetdicom's release can wait for ever if a request comes in at the same moment.
    watchdog = _call_later(2 * CONNECT_SECONDS, association.abort)
    association.release()
    watchdog.cancel()


def accepts(association: Association, sop_class: str) -> bool:
    return any(context.abstract_syntax == sop_class for context in association.accepted_contexts)


def _failure(
    association: Association, where: str, tls: bool, tls_errors: list[OSError], opened: bool
) -> Exception:
    if association.is_rejected and (rejection := association.acceptor.primitive):
        return Unreachable(f"{where} rejected the association: {rejection.reason_str}")
    if association.rejected_contexts:
        return SopClassRejected(f"{where} takes none of the classes offered")
    if causes := [error for error in tls_errors if isinstance(error, ssl.SSLError)]:
        return Unreachable(f"TLS with {where} failed: {client_failure_reason(causes[0])}")
    if opened:
        hint = "does it trust our certificate?" if tls else "if it expects TLS, set tls: true"
        return Unreachable(f"{where} did not answer the association; {hint}")
    if tls_errors and isinstance(tls_errors[0], ConnectionResetError | TimeoutError):
        return Unreachable(f"{where} did not answer the TLS handshake; is that its TLS port?")
    return Unreachable(f"cannot connect to {where}")


def send_without_delay(event: evt.Event) -> None:
    if (transport := event.assoc.dul.socket) and transport.socket:
        transport.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def keep_responses(event: evt.Event) -> None:
    """pynetdicom pauses its thread during a request, so that the caller gets the response.

    If that thread wakes late from the last pause it misses this one, and drops the response.
    """
    take, unpaused = event.assoc.dimse.get_msg, event.assoc._reactor_checkpoint

    def take_in_turn(block: bool = False) -> Any:
        return take(block) if block or unpaused.is_set() else (None, None)  # only callers block

    event.assoc.dimse.get_msg = take_in_turn  # type: ignore[method-assign]


def _disconnect_soon(event: evt.Event) -> None:
    """pynetdicom's abort waits for its socket, which blocks if the peer stops within a PDU."""

    def disconnect() -> None:
        if (transport := event.assoc.dul.socket) and (connection := transport.socket):
            with suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)  # beneath any TLS

    _call_later(ABORT_SECONDS, disconnect)


def _call_later(seconds: float, action: Callable[[], None]) -> threading.Timer:
    timer = threading.Timer(seconds, action)
    timer.daemon = True
    timer.start()
    return timer
