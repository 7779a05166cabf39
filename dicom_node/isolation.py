"""Calling functions in a child process, so that a native crash or a memory kill stays there."""

import multiprocessing
import os
import signal
import threading
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, TypeVar

from dicom_node.logs import set_up_logging
from pipelines.errors import InputError

Result = TypeVar("Result")


class Crashed(Exception):
    """The child died, or hung and was killed. The next call starts a new one."""


class Isolated:
    def __init__(self, name: str) -> None:
        self._name = name
        self._lock = threading.Lock()
        self._child: tuple[BaseProcess, Connection] | None = None

    def call(
        self, timeout_seconds: float, function: Callable[..., Result], *arguments: object
    ) -> Result:
        """Calls take turns. The function's `InputError` or `OSError` is raised here."""
        with self._lock:
            process, pipe = self._running()
            try:
                pipe.send((function, arguments))
                if not pipe.poll(timeout_seconds):
                    process.kill()
                    process.join()
                    raise Crashed(
                        f"the {self._name} process took over {timeout_seconds:g} s and was stopped"
                    )
                error, result = pipe.recv()
            except (EOFError, OSError):
                process.join()
                raise Crashed(f"the {self._name} process {_cause_of_death(process)}") from None
        if error:
            raise error
        return result  # type: ignore[no-any-return]

    def _running(self) -> tuple[BaseProcess, Connection]:
        if self._child is None or not self._child[0].is_alive():
            context = multiprocessing.get_context("spawn")
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs,), name=self._name, daemon=True)
            process.start()
            theirs.close()
            self._child = process, ours
        return self._child

    def close(self) -> None:
        if self._child:
            self._child[0].kill()
            self._child[0].join()


def _cause_of_death(process: BaseProcess) -> str:
    code = process.exitcode or 0
    if code == -signal.SIGKILL:
        return "was killed, which usually means that memory ran out"
    return f"crashed ({signal.Signals(-code).name})" if code < 0 else f"exited with status {code}"


def _serve(pipe: Connection) -> None:
    # Stopping is the parent's business; dying of its signal would look like a crash.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    set_up_logging()
    while True:
        try:
            function, arguments = pipe.recv()
        except EOFError:
            return
        answer: tuple[Exception | None, Any]
        try:
            answer = None, function(*arguments)
        except (InputError, OSError) as error:
            answer = error, None
        except Exception as error:
            traceback.print_exc()
            answer = RuntimeError(f"{type(error).__name__}: {error}"), None
        pipe.send(answer)


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    wait([parent.sentinel])
    os._exit(0)
