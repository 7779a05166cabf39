"""Keeping an error that comes with every image or call from flooding the log."""

import threading
import time
from collections.abc import Callable

COOLDOWN_SECONDS = 300.0
MAX_REMEMBERED = 1000


class LogThrottle:
    def __init__(self, report: Callable[[str], None]) -> None:
        self._report, self._lock = report, threading.Lock()
        self._logged: dict[str, tuple[float, int]] = {}

    def report(self, message: str) -> None:
        """Pass a message on, unless it is in its cooldown. The next one counts those suppressed."""
        with self._lock:
            logged_at, suppressed = self._logged.pop(message, (-COOLDOWN_SECONDS, 0))
            if time.monotonic() - logged_at < COOLDOWN_SECONDS:
                self._logged[message] = logged_at, suppressed + 1
                return
            self._logged[message] = time.monotonic(), 0
            if len(self._logged) > MAX_REMEMBERED:
                del self._logged[next(iter(self._logged))]
        repeats = f" (and {suppressed} times since last said)" if suppressed else ""
        self._report(message + repeats)
