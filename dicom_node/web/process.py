"""The web process. The node passes the socket's number, and the settings on standard input."""

import asyncio
import os
import pickle
import socket
import sys
import threading
from typing import IO

from dicom_node.config.settings import Settings
from dicom_node.runtime.logs import set_up_logging
from dicom_node.runtime.startup import heavy_imports


def _follow_node(settings: Settings, pipe: IO[bytes]) -> None:
    """The node sends the settings again after a reload. When it ends, so does the pipe."""
    try:
        while True:
            settings.adopt(pickle.load(pipe))
    finally:
        os._exit(0)


def main() -> None:
    # Not sys.stdin itself, whose lock the interpreter needs at its exit.
    pipe = os.fdopen(sys.stdin.fileno(), "rb", closefd=False)
    settings = pickle.load(pipe)
    threading.Thread(target=_follow_node, args=[settings, pipe], daemon=True).start()
    set_up_logging()
    with heavy_imports():
        from dicom_node.web.app import server_for

        server = server_for(settings)

    async def main_loop() -> None:
        """uvicorn's own wakes ten times a second, only to renew the Date header and to stop."""
        while not await server.on_tick(0):
            await asyncio.sleep(1)

    server.main_loop = main_loop  # type: ignore[method-assign]
    server.run([socket.socket(fileno=int(sys.argv[1]))])


if __name__ == "__main__":
    main()
