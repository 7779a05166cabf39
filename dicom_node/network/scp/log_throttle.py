"""Keeping a fault that comes with every image or call from flooding the log."""

import threading
import time
from collections.abc import Callable

COOLDOWN_SECONDS = 300.0
MAX_REMEMBERED = 1000


class LogThrottle:
    def __init__(self, report: Callable[[str], None]) -> None:
        self._report, self._lock = report, threading.Lock()
        self._said: dict[str, tuple[float, int]] = {}

    def report(self, message: str) -> None:
        """Pass a message on, unless it was said lately; the next one counts those left out."""
        with self._lock:
            said_at, left_out = self._said.pop(message, (-COOLDOWN_SECONDS, 0))
            if time.monotonic() - said_at < COOLDOWN_SECONDS:
                self._said[message] = said_at, left_out + 1
                return
            self._said[message] = time.monotonic(), 0
            if len(self._said) > MAX_REMEMBERED:
                del self._said[next(iter(self._said))]
        self._report(f"{message} (and {left_out} times since last said)" if left_out else message)
