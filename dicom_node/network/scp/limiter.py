"""Listening, and limiting associations so that idle or slow peers cannot block the others."""

import socket
import socketserver
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from dicom_node.config.node import Node
from dicom_node.network.scp.connection import ScpSocket

MAX_PENDING_CONNECTIONS = 128
REQUEST_SECONDS = 10.0  # for the TLS handshake and the association request together
EVICT_IDLE_SECONDS = 4.0  # at the limit, an association that is idle so long is ended
TICK_SECONDS = 1.0  # how late an idle connection may be noticed


class AssociationLimiter:
    """A connection counts towards node.max_associations only once it is accepted."""

    def __init__(self, node: Node, log: Callable[[str], None]) -> None:
        self._node, self._log = node, log
        self._changed = threading.Condition()
        self._is_closed = False
        self._pending: list[ScpSocket] = []
        self._accepted: list[ScpSocket] = []

    def add(self, scp_socket: ScpSocket) -> None:
        with self._changed:
            self._pending.append(scp_socket)
            if self._is_closed:
                scp_socket.disconnect()
            if len(self._pending) > MAX_PENDING_CONNECTIONS:
                counts = Counter(other.address for other in self._pending)
                oldest = max(self._pending, key=lambda other: counts[other.address])
                why = f"over {MAX_PENDING_CONNECTIONS} connections have asked for nothing"
                self._disconnect(oldest, why)

    def remove(self, scp_socket: ScpSocket) -> None:
        with self._changed:
            for sockets in (self._pending, self._accepted):
                if scp_socket in sockets:
                    sockets.remove(scp_socket)
            self._changed.notify_all()

    def accept(self, scp_socket: ScpSocket) -> bool:
        """At the limit, wait a few seconds for an association to end, or end an idle one."""
        deadline = time.monotonic() + EVICT_IDLE_SECONDS + 1
        with self._changed, scp_socket.busy():
            while len(self._accepted) >= self._node.max_associations:
                idlest = max(self._accepted, key=lambda other: other.idle_seconds)
                if idlest.idle_seconds >= EVICT_IDLE_SECONDS:
                    self._disconnect(idlest, "it was silent while another caller needed its place")
                elif time.monotonic() < deadline:
                    self._changed.wait(0.1)
                else:
                    return False
            self.remove(scp_socket)
            self._accepted.append(scp_socket)
        return True

    def disconnect_idle(self) -> None:
        idle_seconds = self._node.idle_seconds
        with self._changed:
            for scp_socket in self._pending[:]:
                if scp_socket.idle_seconds > REQUEST_SECONDS:
                    self._disconnect(
                        scp_socket, f"no handshake and request within {REQUEST_SECONDS:g} s"
                    )
            for scp_socket in self._accepted[:]:
                if scp_socket.idle_seconds > idle_seconds:
                    self._disconnect(
                        scp_socket, f"it was silent for node.idle_seconds ({idle_seconds:g})"
                    )

    def close(self, grace_seconds: float) -> None:
        """A request that is under way has `grace_seconds` to be finished and answered."""
        with self._changed:
            self._is_closed = True
            for scp_socket in self._pending + self._accepted:
                scp_socket.drain()
            self._changed.wait_for(lambda: not self._pending + self._accepted, grace_seconds)
            for scp_socket in self._pending + self._accepted:
                scp_socket.disconnect()

    def _disconnect(self, scp_socket: ScpSocket, why: str) -> None:
        self._log(f"hung up on {scp_socket.address}: {why}")
        scp_socket.disconnect()
        self.remove(scp_socket)


class TcpListener(socketserver.ThreadingTCPServer):
    """Each connection gets a thread at once, so that no handshake holds up the next one."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 512

    def __init__(
        self,
        host: str,
        number: int,
        handle: Callable[[socket.socket, Any], None],
        on_tick: Callable[[], None],
    ) -> None:
        found = socket.getaddrinfo(host or "0.0.0.0", number, type=socket.SOCK_STREAM)
        self.address_family, *_, address = min(found, key=lambda entry: entry[0])  # IPv4 first
        self._handle, self._on_tick = handle, on_tick
        super().__init__(address, socketserver.BaseRequestHandler)  # type: ignore[arg-type]
        threading.Thread(target=self.serve_forever, args=(TICK_SECONDS,), daemon=True).start()

    def finish_request(self, request: Any, client_address: Any) -> None:
        self._handle(request, client_address)

    def service_actions(self) -> None:
        self._on_tick()

    def close(self) -> None:
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)  # or the loop would sleep out its tick
        self.shutdown()
        self.server_close()
