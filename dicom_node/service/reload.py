"""Reading the config file again on SIGHUP, for its peers and routing rules."""

import logging
import os
import signal
import threading
from collections.abc import Callable
from dataclasses import dataclass
from queue import Empty, SimpleQueue

from dicom_node.config.settings import RELOADED, Settings, changed_keys
from pipelines.errors import InputError

logger = logging.getLogger(__name__)

HANGUP_SECONDS = 5.0  # a terminal that closes sends its SIGHUP within this, if at all


@dataclass(frozen=True)
class Reload:
    succeeded: bool
    message: str


class ConfigReloader:
    """It catches SIGHUP from before the first reading, so that none is fatal or missed."""

    def __init__(self, load: Callable[[], Settings]) -> None:
        self._load = load
        self._terminals = [number for number in (0, 1, 2) if os.isatty(number)]
        self._hangups: SimpleQueue[None] = SimpleQueue()  # a signal handler may put into this
        signal.signal(signal.SIGHUP, lambda *_: self._hangups.put(None))
        self.settings = load()

    def watch(self, on_reload: Callable[[Reload], None], stop: Callable[[], None]) -> None:
        """Returns at once. A terminal that closes sends SIGHUP too, and that means `stop`."""

        def answer() -> None:
            while True:
                self._wait_for_signal()
                if self._has_its_terminals():
                    on_reload(self.reload())
                else:
                    stop()

        threading.Thread(target=answer, name="reloading", daemon=True).start()

    def _has_its_terminals(self) -> bool:
        return all(map(os.isatty, self._terminals))

    def _wait_for_signal(self) -> None:
        """A node in the background can outlive its terminal, and a later SIGHUP is a reload."""
        while True:
            was_open = self._has_its_terminals()
            try:
                return self._hangups.get(timeout=HANGUP_SECONDS if self._terminals else None)
            except Empty:
                if not was_open:
                    self._terminals = []

    def reload(self) -> Reload:
        try:
            new = self._load()
            changed = changed_keys(self.settings, new)
            self.settings.adopt(new)
        except Exception as error:  # no fault in the file may end the node, or its reloading
            cause = error if isinstance(error, InputError) else type(error).__name__
            message = f"the config was not reloaded, and nothing has changed: {cause}"
            logger.error("%s", message)
            return Reload(False, message)
        taken = [key for key in changed if key.partition(".")[0] in RELOADED]
        message = f"reloaded the config; changed: {', '.join(taken) or 'no peer or rule'}"
        if waiting := [key for key in changed if key not in taken]:
            message += f"; a restart is needed for {', '.join(waiting)}"
        logger.log(logging.WARNING if waiting else logging.INFO, "%s", message)
        return Reload(True, message)
