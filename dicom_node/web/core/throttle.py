"""Counting attempts in a sliding window."""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass

WINDOW_MINUTES = 15


@dataclass
class Attempt:
    at: float
    keys: list[Hashable]


class Throttle:
    def __init__(
        self,
        window_seconds: float = WINDOW_MINUTES * 60,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._window_seconds, self._clock = window_seconds, clock
        self._lock = threading.Lock()
        self._attempts: deque[Attempt] = deque()
        self._counts: Counter[Hashable] = Counter()

    def admit(self, limits: Mapping[Hashable, int]) -> Attempt | None:
        """Count an attempt against each key, unless one of them is at its limit.

        It is counted before its outcome is known, or parallel attempts would all get in.
        """
        with self._lock:
            while self._attempts and self._attempts[0].at <= self._clock() - self._window_seconds:
                self._uncount(self._attempts.popleft())
            if any(self._counts[key] >= limit for key, limit in limits.items()):
                return None
            self._attempts.append(Attempt(self._clock(), list(limits)))
            self._counts.update(list(limits))
            return self._attempts[-1]

    def refund(self, attempt: Attempt) -> None:
        with self._lock:
            self._uncount(attempt)

    def _uncount(self, attempt: Attempt) -> None:
        while attempt.keys:
            key = attempt.keys.pop()
            self._counts[key] -= 1
            if not self._counts[key]:
                del self._counts[key]
