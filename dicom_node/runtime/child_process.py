"""Calling functions in a child process, so that a native crash or a memory kill stays there."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from types import FrameType
from typing import Any, TypeVar

from dicom_node.runtime.logs import set_up_logging
from pipelines.errors import InputError

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

INTERRUPT = signal.SIGURG  # a process that does not expect it ignores it
CHECK_SECONDS, YIELD_SECONDS = 0.05, 5.0


class Crashed(Exception):
    """The child died, or hung and was killed. The next call starts a new one."""


class Interrupted(BaseException):
    """The caller no longer wants the result. The child lives on, with all that it has loaded."""


class ChildProcess:
    def __init__(self, name: str) -> None:
        self._name = name
        self._lock = threading.Lock()
        self._child: tuple[BaseProcess, Connection] | None = None
        self.deaths = 0

    def call(
        self,
        timeout_seconds: float,
        function: Callable[..., Result],
        *arguments: object,
        unless: threading.Event | None = None,
    ) -> Result:
        """Calls take turns. The function's `InputError` or `OSError` is raised here.

        Setting `unless` makes it raise `Interrupted`.
        """
        with self._lock:
            process, pipe = self._running()
            try:
                if unless:
                    pipe.send((_interruptibly, (function, *arguments)))
                    has_answered = _poll_or_interrupt(process, pipe, timeout_seconds, unless)
                else:
                    pipe.send((function, arguments))
                    has_answered = pipe.poll(timeout_seconds)
                if not has_answered:
                    self.close()
                    raise Crashed(
                        f"the {self._name} process took over {timeout_seconds:g} s and was stopped"
                    )
                error, result = pipe.recv()
            except (EOFError, OSError):
                if self._child is None:
                    raise Crashed(f"the {self._name} process was told to stop") from None
                process.join()
                self._child, self.deaths = None, self.deaths + 1
                raise Crashed(f"the {self._name} process {_cause_of_death(process)}") from None
        if error:
            raise error
        return result  # type: ignore[no-any-return]

    @property
    def is_alive(self) -> bool:
        child = self._child
        return child is not None and not wait([child[0].sentinel], 0)

    def _running(self) -> tuple[BaseProcess, Connection]:
        child = self._child
        if child is None or not child[0].is_alive():
            self.deaths += child is not None
            context = multiprocessing.get_context("spawn")
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs,), name=self._name, daemon=True)
            process.start()
            theirs.close()
            child = self._child = process, ours
        return child

    def close(self) -> None:
        """Ends the child, and any call that is under way. A later call starts another."""
        child, self._child = self._child, None
        if child:
            child[0].kill()
            child[0].join()


def _poll_or_interrupt(
    process: BaseProcess, pipe: Connection, seconds: float, unless: threading.Event
) -> bool:
    deadline = time.monotonic() + seconds
    while not pipe.poll(CHECK_SECONDS):
        if time.monotonic() > deadline:
            return False
        if unless.is_set() and process.pid:
            deadline = min(deadline, time.monotonic() + YIELD_SECONDS)
            os.kill(process.pid, INTERRUPT)
    return True


def _interruptibly(function: Callable[..., Result], *arguments: object) -> Result:
    """The signal takes effect at the next call of one of our own functions.

    Those may raise in any case, whereas a library might be left with a lock held.
    """

    def on_event(frame: FrameType, event: str, _argument: object) -> None:
        module = frame.f_globals.get("__name__", "")
        is_ours = module.startswith(("dicom_node.", "pipelines.")) and module != __name__
        if event == "call" and is_ours:
            raise Interrupted  # which also removes this hook

    signal.signal(INTERRUPT, lambda *_: sys.setprofile(on_event))
    try:
        return function(*arguments)
    finally:
        signal.signal(INTERRUPT, lambda *_: None)
        sys.setprofile(None)


def _cause_of_death(process: BaseProcess) -> str:
    code = process.exitcode or 0
    if code == -signal.SIGKILL:
        return "was killed, which usually means that memory ran out"
    return f"crashed ({signal.Signals(-code).name})" if code < 0 else f"exited with status {code}"


def stop_signals() -> list[signal.Signals]:
    """Those that ask for an orderly stop. Under `nohup`, a hangup is not one."""
    hangup = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
    return [signal.SIGINT, signal.SIGTERM, *hangup]


def _serve(pipe: Connection) -> None:
    # Stopping is the parent's business; dying of its signal would look like a crash.
    for number in stop_signals():
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    set_up_logging()
    with suppress(EOFError, ConnectionError):  # the parent has gone
        while True:
            pipe.send(_answer(*pipe.recv()))


def _answer(
    function: Callable[..., Any], arguments: tuple[object, ...]
) -> tuple[BaseException | None, Any]:
    try:
        return None, function(*arguments)
    except (InputError, Interrupted) as error:
        return error, None
    except OSError as error:
        return _with_errno(error), None
    except Exception as error:
        logger.exception("a call failed in the child process")
        return RuntimeError(f"{type(error).__name__}: {error}"), None


def _with_errno(error: OSError) -> OSError:
    """pydicom raises a copy that lacks it, and an error's cause does not cross the pipe."""
    while error.errno is None and isinstance(error.__cause__, OSError):
        error = error.__cause__
    return error


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    wait([parent.sentinel])
    os._exit(0)
