"""The web process. The node passes the socket's number, and the settings on standard input."""

import os
import pickle
import socket
import sys
import threading

from dicom_node.runtime.logs import set_up_logging
from dicom_node.runtime.startup import heavy_imports


def _end_with_node() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the node's end of the pipe closes
    os._exit(0)


def main() -> None:
    settings = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_node, daemon=True).start()
    set_up_logging()
    with heavy_imports():
        from dicom_node.web.app import server_for

        server = server_for(settings)
    server.run([socket.socket(fileno=int(sys.argv[1]))])


if __name__ == "__main__":
    main()
