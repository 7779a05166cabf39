"""Work that recurs. Each chore has its own thread, so that a slow one holds up no other."""

import logging
import threading
from collections.abc import Callable

from sqlalchemy.exc import OperationalError

logger = logging.getLogger(__name__)

PAUSE_SECONDS, OUTAGE_SECONDS, RETRY_SECONDS = 0.5, 2.0, 5.0
FAILURES_IN_SILENCE = 15  # the heartbeat tells of an outage, but not of what stops one chore alone


def keep_doing(
    name: str, step: Callable[[], None], stop: threading.Event, pause_seconds: float = PAUSE_SECONDS
) -> None:
    def repeat() -> None:
        pause, failures = 0.0, 0
        while not stop.wait(pause):
            pause = pause_seconds
            try:
                step()
                failures = 0
            except OperationalError as error:
                pause, failures = max(pause, OUTAGE_SECONDS), failures + 1
                if failures == FAILURES_IN_SILENCE:
                    logger.error("%s waits for the database: %s", name, error.orig)
            except Exception:
                pause = max(pause, RETRY_SECONDS)
                logger.exception("%s failed, and will be tried again", name)

    threading.Thread(target=repeat, name=name, daemon=True).start()
