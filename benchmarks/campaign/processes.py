"""The node's processes, seen from outside: their output, their children, and signals."""

import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from benchmarks.processes import family
from storage.tables.workers import SERVE

_ANALYSING = re.compile(r"study ([0-9.]+): analysing, attempt (\d+)")
_ANALYSING_EARLY = re.compile(r"study ([0-9.]+): analysing early")
_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # Under a limit on file size, Python 3.11 would leave truncated bytecode in the installation.
    "PYTHONDONTWRITEBYTECODE": "1",
}


class Process:
    """`serve`, or a worker of this name. It has a process group of its own."""

    def __init__(self, name: str, config: Path) -> None:
        self.name = name
        self.lines: list[str] = []
        self.has_spoken = False  # since its last start; it handles signals by then
        self.attempts = 0  # analyses that it has begun
        self.on_analysing: Callable[[Process, str, int], None] = lambda *_: None
        self.on_analysing_early: Callable[[Process, str], None] = lambda *_: None
        self.turn = threading.Lock()  # held by whoever is doing something to it
        role = ["serve"] if name == SERVE else ["worker", "--name", name]
        self._command = [sys.executable, "-m", "dicom_node", *role, "--config", str(config)]
        self._popen: subprocess.Popen[str] | None = None

    def start(self) -> None:
        self.has_spoken = False
        self._popen = subprocess.Popen(
            self._command,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=os.environ | _ENVIRONMENT,
            start_new_session=True,
        )
        threading.Thread(target=self._read, args=[self._popen], daemon=True).start()

    def _read(self, popen: subprocess.Popen[str]) -> None:
        assert popen.stdout is not None
        with popen.stdout:
            for line in popen.stdout:
                self.lines.append(line)
                self.has_spoken |= popen is self._popen
                if begun := _ANALYSING.search(line):
                    self.attempts += 1
                    self.on_analysing(self, begun[1], int(begun[2]))
                elif begun := _ANALYSING_EARLY.search(line):
                    self.on_analysing_early(self, begun[1])

    def said(self, words: str) -> int:
        return sum(words in line for line in self.lines)

    @property
    def exit_status(self) -> int | None:
        """If it has ended by itself."""
        popen = self._popen
        return popen.poll() if popen else None

    def family(self) -> list[int]:
        """Itself first, then its children."""
        popen = self._popen
        return family(popen.pid) if popen else []

    def kill_inference(self) -> bool:
        pids = [p for p in self.family() if "spawn_main" in _text(Path(f"/proc/{p}/cmdline"))]
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return bool(pids)

    def signal_all(self, number: signal.Signals) -> None:
        if self._popen:
            with suppress(ProcessLookupError):
                os.killpg(self._popen.pid, number)

    def end(self, number: signal.Signals) -> int | None:
        """The signal goes to it alone: its children must end by themselves."""
        popen, self._popen = self._popen, None
        if popen is None:
            return None
        popen.send_signal(number)
        return popen.wait()


def is_alive(pid: int) -> bool:
    return _text(Path(f"/proc/{pid}/stat")).rpartition(") ")[2][:1] not in ("", "Z")


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:  # it ended just now
        return ""
