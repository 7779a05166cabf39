"""The node's side of the web server: it holds the port, and restarts the web process if it ends.

That process shares no interpreter with receiving, so no request can slow or crash it.
"""

import errno
import logging
import pickle
import select
import socket
import ssl
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import IO

from dicom_node.config.settings import Settings
from dicom_node.config.tls import Tls
from dicom_node.config.web import Web
from dicom_node.network.tls import configure_context
from pipelines.errors import InputError

logger = logging.getLogger(__name__)

RESTART_SECONDS = 1.0


def check_certificate(web: Web) -> None:
    files = Tls(certificate=web.certificate, private_key=web.private_key)
    configure_context(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), files, "web")


def bind(web: Web) -> socket.socket:
    check_certificate(web)
    try:
        family = socket.getaddrinfo(web.host, web.port)[0][0]
        listener = socket.create_server((web.host, web.port), family=family, backlog=128)
    except OSError as error:
        cause = "the port is already in use" if error.errno == errno.EADDRINUSE else error.strerror
        raise InputError(
            f"cannot serve the web pages on {web.host}:{web.port}: {cause}; "
            "change web.host or web.port"
        ) from error
    # Connections inherit this. Without it, a response's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class WebProcess:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._sending = settings, threading.Lock()
        self._pipe: IO[bytes] | None = None

    def keep_serving(self, listener: socket.socket) -> None:
        """Returns at once. The web process starts at the first request, and ends with the node."""
        threading.Thread(target=self._supervise, args=[listener], name="web", daemon=True).start()

    def send_settings(self) -> None:
        """If the process has ended, the next gets them when it starts."""
        with self._sending, suppress(OSError, ValueError):  # the pipe is broken, or closed
            if self._pipe:
                self._pipe.write(pickle.dumps(self._settings))
                self._pipe.flush()

    def _supervise(self, listener: socket.socket) -> None:
        command = [sys.executable, "-P", "-m", "dicom_node.web.process", str(listener.fileno())]
        waiting = select.poll()
        waiting.register(listener, select.POLLIN)
        while waiting.poll():
            try:
                with subprocess.Popen(
                    command,
                    stdin=subprocess.PIPE,
                    pass_fds=[listener.fileno()],
                    start_new_session=True,  # Ctrl-C is for the node
                ) as process:
                    self._pipe = process.stdin
                    self.send_settings()
                    logger.error("the web process ended with status %d", process.wait())
            except OSError as error:
                logger.error("the web process cannot start: %s", error)
            time.sleep(RESTART_SECONDS)
