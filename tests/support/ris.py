"""A RIS's MLLP listener. It is built on python-hl7, and the node on hl7apy."""

import asyncio
import threading
from contextlib import suppress

import pytest
from hl7.mllp import start_hl7_server

from dicom_node.demo.pacs import free_port
from tests.support.peers import wait_for

SILENT, HANG_UP = "silent", "hang up"


class Message:
    def __init__(self, parsed):
        self.parsed = parsed

    def __getitem__(self, place):
        """Unescaped. `PID.5.1.2` is field 5, repetition 1, component 2. `OBX2` is the second."""
        try:
            return self.parsed[place]
        except IndexError:
            return ""

    @property
    def status(self):
        return self["OBR.25"]

    @property
    def text(self):
        lines = self.parsed.segment("OBX")(5)
        return "\n".join(self.parsed.unescape(str(line)) for line in lines)

    def ack(self, code="AA"):
        return framed(self.parsed.create_ack(code))


def framed(reply):
    return b"\x0b" + str(reply).encode() + b"\x1c\r"


class Ris:
    """`answer` is an acknowledgement code, SILENT, HANG_UP, bytes, or a function that gives one of
    those for a message. `heard` has every message that came, and `accepted` those with AA or CA.
    """

    def __init__(self):
        self.port, self.answer, self.heard, self.accepted = free_port(), "AA", [], []
        self.hangs_up = False  # after its answer
        self._thread = None

    def as_setting(self, **more):
        return {"host": "127.0.0.1", "port": self.port} | more

    @property
    def statuses(self):
        return "".join(message.status for message in self.accepted)

    def wait_for(self, statuses):
        """Such as "PF". Returns the last message."""
        wait_for(lambda: len(self.accepted) >= len(statuses))
        assert self.statuses == statuses
        return self.accepted[-1]

    def start(self, tls=None):
        listening = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve(tls, listening)])
        self._thread.start()
        assert listening.wait(30)
        return self

    def stop(self):
        if self._thread:
            self._loop.call_soon_threadsafe(self._stopping.set)
            self._thread.join()
            self._thread = None

    async def _serve(self, tls, listening):
        self._loop, self._stopping = asyncio.get_running_loop(), asyncio.Event()
        server = await start_hl7_server(
            self._converse, "127.0.0.1", self.port, encoding="utf-8", ssl=tls
        )
        listening.set()
        await self._stopping.wait()
        server.close()

    async def _converse(self, reader, writer):
        with suppress(asyncio.IncompleteReadError, asyncio.CancelledError, OSError):
            while True:
                message = Message(await reader.readmessage())
                self.heard.append(message)
                answer = self.answer(message) if callable(self.answer) else self.answer
                if answer in ("AA", "CA"):
                    self.accepted.append(message)
                if answer not in (SILENT, HANG_UP):
                    writer.write(answer if isinstance(answer, bytes) else message.ack(answer))
                    await writer.drain()
                if answer == HANG_UP or self.hangs_up:
                    break
        writer.close()


@pytest.fixture
def ris():
    """Listening, and accepting every message."""
    listener = Ris().start()
    yield listener
    listener.stop()
