"""The socket of one association, served by pynetdicom without its polling.

pynetdicom has two threads for an association. Each wakes a thousand times a second to look for
work, and the socket is read 4 kB at a time, for as long as a PDU claims to be. Here they sleep
until there is work, and data go to `DimseProvider` directly. That leans on pynetdicom's queues,
on the names of its states and events (those of PS3.8), and on its polling `ready` and `get_msg`.
"""

import io
import os
import queue
import select
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.transport import AddressInformation, AssociationSocket

from dicom_node.network.scp.c_store_codec import P_DATA_TF, fragments_in
from dicom_node.network.scp.dimse import DimseProvider
from dicom_node.network.scp.incoming import IncomingInstance, InstanceMetadata, StoreResponse

MAX_PDU_BYTES = 2**20
PROGRESS_BYTES = 2**16  # a peer that sends less, and completes no request, counts as idle
WAKE_SECONDS = 0.5  # how late pynetdicom's own timers may be noticed
_TRANSFERRING, _CLOSING, _CONNECTION_CLOSED = "Sta6", "Sta13", "Evt17"
_LOGGING_EVENTS = (evt.EVT_DIMSE_RECV, evt.EVT_DIMSE_SENT, evt.EVT_PDU_RECV, evt.EVT_PDU_SENT)


class _NotifyingQueue(queue.Queue[Any]):
    def __init__(self, notify: Callable[[], None]) -> None:
        super().__init__()
        self._wake = notify

    def put(self, item: Any, block: bool = True, timeout: float | None = None) -> None:
        super().put(item, block, timeout)
        self._wake()


class _CountingReader(io.RawIOBase):
    def __init__(self, connection: socket.socket, count: Callable[[int], None]) -> None:
        self._connection, self._count = connection, count

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._count(received := self._connection.recv_into(buffer))
        return received


class _BlockingDimseProvider(DimseProvider):
    def __init__(self, association: Association, *arguments: Any) -> None:
        super().__init__(association, *arguments)
        self._has_work = threading.Event()
        self.msg_queue = _NotifyingQueue(self._has_work.set)
        association.dul.to_user_queue = _NotifyingQueue(self._has_work.set)

    def get_msg(self, block: bool = False) -> Any:
        self._has_work.clear()
        if self.msg_queue.empty() and self.dul.to_user_queue.empty():
            self._has_work.wait(WAKE_SECONDS)
        return super().get_msg(block)


class ScpSocket(AssociationSocket):
    def __init__(
        self,
        ae: AE,
        connection: socket.socket,
        address: tuple[Any, ...],
        open_instance: Callable[[InstanceMetadata], IncomingInstance],
        store: Callable[[IncomingInstance], StoreResponse],
        log: Callable[[str], None],
    ) -> None:
        association = Association(ae, "acceptor")
        super().__init__(association, client_socket=connection)
        self.connection, self._log = connection, log
        self.address: str = address[0]
        self.progress_at, self.is_busy = time.monotonic(), False
        self._reader = io.BufferedReader(
            _CountingReader(connection, self._note_progress), MAX_PDU_BYTES
        )
        self._arrived, self._consumed, self._next_progress = 0, 0, PROGRESS_BYTES
        self._is_draining, self._unread = False, b""
        self._wakeup = open(os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK), "r+b", buffering=0)  # noqa: SIM115
        self._poll = select.poll()
        for source in (connection, self._wakeup):
            self._poll.register(source, select.POLLIN)
        association.set_socket(self)
        self._dimse = _BlockingDimseProvider(association, open_instance, self.busy()(store), log)
        association.dimse = self._dimse
        association.dul.to_provider_queue = _NotifyingQueue(self._wake)
        association.dul._run_loop_delay = 0
        association.acceptor.ae_title = ae.ae_title
        association.acceptor.maximum_length = MAX_PDU_BYTES
        association.acceptor.implementation_class_uid = ae.implementation_class_uid
        association.acceptor.implementation_version_name = ae.implementation_version_name
        association.acceptor.address_info = AddressInformation.from_tuple(connection.getsockname())
        association.requestor.address_info = AddressInformation.from_tuple(address)
        for event in _LOGGING_EVENTS:
            for handler, _ in list(association.get_handlers(event)):  # type: ignore[misc]
                association.unbind(event, handler)

    def serve(self, handlers: list[Any]) -> None:
        """Run the association to its end, in this thread and one for the upper layer."""
        association = self.assoc
        for event, handler in handlers:
            association.bind(event, handler)
        # pynetdicom would wait out its timeout for a request that can no longer come.
        association.bind(evt.EVT_CONN_CLOSE, lambda _: association.dul.to_user_queue.put(None))  # type: ignore[arg-type]
        association.dul.run = self._run_provider  # type: ignore[method-assign]
        association.run_reactor()

    def _run_provider(self) -> None:
        try:
            self.assoc.dul.run_reactor()
        except Exception as error:  # its state machine raises on some malformed requests
            cause = type(error).__name__
            self._log(f"hung up on {self.address}: its PDU is not understood ({cause})")
            self.assoc.dul.to_user_queue.put(None)  # type: ignore[arg-type]

    def release(self) -> None:
        self.disconnect()
        if self.assoc.dul.is_alive():
            self.assoc.dul.kill_dul()
            self.assoc.dul.join()
        self._dimse.discard_incomplete()
        self._reader.close()
        self._wakeup.close()
        self.connection.close()

    def disconnect(self) -> None:
        """From any thread. Whatever waits on the connection sees it end."""
        with suppress(OSError):  # below TLS, whose state belongs to the reading thread
            socket.socket.shutdown(self.connection, socket.SHUT_RDWR)

    def drain(self) -> None:
        """Disconnect as soon as no request is under way."""
        self._is_draining = True
        self._wake()
        if not self.assoc.is_established:
            self.disconnect()

    @contextmanager
    def busy(self) -> Iterator[None]:
        """The peer is waiting for the node, so this time does not count as idle."""
        self.is_busy = True
        try:
            yield
        finally:
            self.progress_at, self.is_busy = time.monotonic(), False

    @property
    def idle_seconds(self) -> float:
        return 0.0 if self.is_busy else time.monotonic() - self.progress_at

    @property
    def ready(self) -> bool:
        """Whether pynetdicom has a PDU to read. P-DATA-TF PDUs are handled here instead."""
        try:
            while self._await_bytes():
                if self.assoc.dul.state_machine.current_state != _TRANSFERRING:
                    return True
                head = self._read(6)
                length = int.from_bytes(head[2:], "big")
                if len(head) < 6 or head[0] != P_DATA_TF:
                    self._unread = head
                    return True
                if len(body := self._read(length)) < length:
                    raise ConnectionAbortedError
                self._dimse.take(fragments_in(memoryview(body)))
        except OSError:
            self.event_queue.put(_CONNECTION_CLOSED)
        return False

    def _await_bytes(self) -> bool:
        """False once pynetdicom has other work, or should look at its timers."""
        if self.socket is None or self.event_queue.queue:
            return False
        state = self.assoc.dul.state_machine.current_state
        if self._dimse.is_receiving_instance and state == _TRANSFERRING:
            return True
        if self._is_draining and not (self._dimse.has_open_request or self.provider_queue.queue):
            raise ConnectionAbortedError
        if self._arrived > self._consumed and not self.provider_queue.queue:
            return True
        if isinstance(self.socket, ssl.SSLSocket) and self.socket.pending():
            return True
        has_work = state == _CLOSING or self.provider_queue.queue
        sources = [source for source, _ in self._poll.poll(0 if has_work else WAKE_SECONDS * 1000)]
        if self._wakeup.fileno() in sources:
            self._wakeup.read(8)
            return False
        return bool(sources)

    def send(self, bytestream: bytes) -> None:
        """Having answered, Linux delays its next acknowledgement by 40 ms.

        A sender that has not set TCP_NODELAY holds back its next image until that comes.
        """
        super().send(bytestream)
        with suppress(OSError):
            self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)

    def recv(self, nr_bytes: int) -> bytearray:
        head, self._unread = self._unread, b""
        return bytearray(head or self._read(nr_bytes))

    def _read(self, count: int) -> bytes:
        """Fewer bytes only if the connection has ended."""
        if count > MAX_PDU_BYTES:
            self._log(
                f"hung up on {self.address}: it does not speak DICOM, or sends a PDU past the "
                f"limit of {MAX_PDU_BYTES >> 20} MiB"
            )
            raise ConnectionAbortedError
        received = self._reader.read(count)
        self._consumed += len(received)
        return received

    def _note_progress(self, count: int) -> None:
        self._arrived += count
        if self._arrived >= self._next_progress and self.assoc.is_established:
            self.progress_at, self._next_progress = time.monotonic(), self._arrived + PROGRESS_BYTES

    def _wake(self) -> None:
        with suppress(ValueError):  # the socket has closed
            self._wakeup.write((1).to_bytes(8, "little"))
