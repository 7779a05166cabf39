"""How `serve` and `worker` end: on a signal, or on an error that waiting would not cure."""

import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NoReturn

from sqlalchemy.exc import DatabaseError, OperationalError

from dicom_node.runtime.periodic import PAUSE_SECONDS
from pipelines.errors import InputError
from storage.database import SchemaError

logger = logging.getLogger(__name__)

CLEANUP_SECONDS = 4.0  # for handing back what did not finish


class Lifetime:
    def __init__(self, stop_seconds: float) -> None:
        self.stop = threading.Event()
        self._stop_seconds, self._deadline = stop_seconds, 0.0
        self._status, self._signalled = 0, False

    def run(self, body: Callable[[ExitStack], None]) -> NoReturn:
        """`body` returns once `stop` is set. What it left on the stack then winds things down."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda number, _: self._on_signal(number))
        threading.Thread(target=self._end_in_time, name="deadline", daemon=True).start()
        with self.ending_on_error(), ExitStack() as winding_down:
            with self.ending_on_error():
                body(winding_down)
            self.begin_stopping()
        self._exit()

    def wait_to_start(self, start: Callable[[], str]) -> bool:
        """Call `start` until it names nothing to wait for. False if the process stops first."""
        logged = ""
        while not self.stop.is_set():
            try:
                awaited = start()
            except OperationalError as error:
                awaited = f"the database: {error.orig}".partition("\n")[0]
            if not awaited:
                return True
            if awaited != logged:
                logger.warning("waiting for %s", logged := awaited)
            self.stop.wait(PAUSE_SECONDS)
        return False

    def seconds_left(self) -> float:
        """For work under way, once stopping has begun."""
        return max(self._deadline - time.monotonic(), 0.0)

    @contextmanager
    def ending_on_error(self) -> Iterator[None]:
        """An outage of the database only ends the block; any other error ends the process."""
        try:
            yield
        except OperationalError:
            pass
        except (InputError, SchemaError, OSError) as error:
            logger.error("%s", error)
            self.begin_stopping(2)
        except DatabaseError as error:
            logger.error("the log cannot be used: %s", error.orig)
            self.begin_stopping(2)
        except Exception:
            logger.exception("the node cannot go on")
            self.begin_stopping(1)

    def _on_signal(self, number: int) -> None:
        if self._signalled:
            os._exit(128 + number)  # as safe as a crash, and the children end with their parent
        self._signalled = True
        # The interrupted code may hold the event's lock.
        threading.Thread(target=self.begin_stopping).start()

    def begin_stopping(self, status: int = 0) -> None:
        self._status = self._status or status
        if not self.stop.is_set():
            self._deadline = time.monotonic() + self._stop_seconds
            self.stop.set()

    def _end_in_time(self) -> None:
        """Even if the database or the disk hangs."""
        self.stop.wait()
        time.sleep(self._stop_seconds + CLEANUP_SECONDS)
        logger.warning("stopping took too long, and is cut short")
        self._exit()

    def _exit(self) -> NoReturn:
        logger.info("stopped; unfinished work stays in the queue")
        with suppress(OSError):  # the terminal may have gone
            sys.stderr.flush()
        os._exit(self._status)  # the job engine's threads would keep the interpreter waiting
