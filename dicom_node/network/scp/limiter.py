"""Listening, and sharing out places so that silent or slow callers keep nobody else out."""

import socket
import socketserver
import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from dicom_node.config.node import Node
from dicom_node.network.scp.connection import ScpSocket

MAX_PENDING_CONNECTIONS = 128
REQUEST_SECONDS = 10.0  # for the TLS handshake and the association request together
EVICT_IDLE_SECONDS = 4.0  # an association that has been silent so long gives way, if all are taken


class AssociationLimiter:
    """Connections that have not yet been admitted take no peer's place."""

    def __init__(self, node: Node, complain: Callable[[str], None]) -> None:
        self._node, self._complain = node, complain
        self._changed = threading.Condition()
        self._is_closed = False
        self._unknown: list[ScpSocket] = []
        self._admitted: list[ScpSocket] = []

    def add(self, line: ScpSocket) -> None:
        with self._changed:
            self._unknown.append(line)
            if self._is_closed:
                line.hang_up()
            if len(self._unknown) > MAX_PENDING_CONNECTIONS:
                counts = Counter(other.address for other in self._unknown)
                oldest = max(self._unknown, key=lambda other: counts[other.address])
                why = f"over {MAX_PENDING_CONNECTIONS} connections have asked for nothing"
                self._cut(oldest, why)

    def remove(self, line: ScpSocket) -> None:
        with self._changed:
            for lines in (self._unknown, self._admitted):
                if line in lines:
                    lines.remove(line)
            self._changed.notify_all()

    def admit(self, line: ScpSocket) -> bool:
        """Give a peer a place, waiting until one is free or can be taken from a silent caller."""
        deadline = time.monotonic() + EVICT_IDLE_SECONDS + 1
        with self._changed, line.busy():
            while len(self._admitted) >= self._node.max_associations:
                idlest = max(self._admitted, key=lambda other: other.silent_seconds)
                if idlest.silent_seconds >= EVICT_IDLE_SECONDS:
                    self._cut(idlest, "it was silent while another caller needed its place")
                elif time.monotonic() < deadline:
                    self._changed.wait(0.1)
                else:
                    return False
            self.remove(line)
            self._admitted.append(line)
        return True

    def cut_off_the_silent(self) -> None:
        idle_seconds = self._node.idle_seconds
        with self._changed:
            for line in self._unknown[:]:
                if line.silent_seconds > REQUEST_SECONDS:
                    self._cut(line, f"no handshake and request within {REQUEST_SECONDS:g} s")
            for line in self._admitted[:]:
                if line.silent_seconds > idle_seconds:
                    self._cut(line, f"it was silent for node.idle_seconds ({idle_seconds:g})")

    def close(self, grace_seconds: float) -> None:
        """A request that is under way has so long to be finished and answered."""
        with self._changed:
            self._is_closed = True
            for line in self._unknown + self._admitted:
                line.wind_down()
            self._changed.wait_for(lambda: not self._unknown + self._admitted, grace_seconds)
            for line in self._unknown + self._admitted:
                line.hang_up()

    def _cut(self, line: ScpSocket, why: str) -> None:
        self._complain(f"hung up on {line.address}: {why}")
        line.hang_up()
        self.remove(line)


class TcpListener(socketserver.ThreadingTCPServer):
    """Each connection gets a thread at once, so that no handshake holds up the next caller."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 512

    def __init__(
        self,
        host: str,
        number: int,
        answer: Callable[[socket.socket, Any], None],
        now_and_then: Callable[[], None],
    ) -> None:
        found = socket.getaddrinfo(host or "0.0.0.0", number, type=socket.SOCK_STREAM)
        self.address_family, *_, address = min(found, key=lambda entry: entry[0])  # IPv4 first
        self._answer, self._now_and_then = answer, now_and_then
        super().__init__(address, socketserver.BaseRequestHandler)  # type: ignore[arg-type]
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()

    def finish_request(self, request: Any, client_address: Any) -> None:
        self._answer(request, client_address)

    def service_actions(self) -> None:
        self._now_and_then()

    def close(self) -> None:
        self.shutdown()
        self.server_close()
