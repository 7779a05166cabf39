"""Learning that the log has changed, whichever process changed it.

PostgreSQL tells its listeners. SQLite cannot, so one thread reads its counter of commits, which
takes microseconds: at once after a write by this process, and else a few times a second.
"""

import select
import threading
import time
from contextlib import closing, suppress
from typing import Any

from sqlalchemy import Engine, text

_CHANNEL = "pancreas_node"
# Only a transaction that has written has an ID. It is heard when it commits.
NOTIFY = text(f"SELECT pg_notify('{_CHANNEL}', '') WHERE txid_current_if_assigned() IS NOT NULL")
SQLITE_SECONDS, RECONNECT_SECONDS = 0.25, 1.0


class ChangeListener:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._subscribers: list[threading.Event] = []
        self._subscribing, self._has_written = threading.Lock(), threading.Event()

    def subscribe(self) -> threading.Event:
        """It is set after each change, and when the database goes or comes back."""
        changed = threading.Event()
        with self._subscribing:
            self._subscribers.append(changed)
            if len(self._subscribers) == 1:
                threading.Thread(target=self._keep_listening, name="changes", daemon=True).start()
        return changed

    def note_write(self) -> None:
        self._has_written.set()

    def _announce(self) -> None:
        for changed in self._subscribers:
            changed.set()

    def _keep_listening(self) -> None:
        listen = self._read_counter if self._engine.dialect.name == "sqlite" else self._listen
        while True:
            # The subscribers meet the same fault, and report it.
            with suppress(Exception), closing(self._engine.connect()) as connection:
                try:
                    listen(connection.connection.driver_connection)
                finally:
                    connection.invalidate()
            self._announce()
            time.sleep(RECONNECT_SECONDS)

    def _read_counter(self, connection: Any) -> None:
        seen = None
        while True:
            self._has_written.clear()
            if seen != (seen := connection.execute("PRAGMA data_version").fetchall()):
                self._announce()
            self._has_written.wait(SQLITE_SECONDS)

    def _listen(self, connection: Any) -> None:
        connection.autocommit = True
        connection.execute(f"LISTEN {_CHANNEL}")
        readable = select.poll()
        readable.register(connection.fileno(), select.POLLIN)
        while True:
            self._announce()
            readable.poll()  # psycopg's own wait wakes ten times a second
            list(connection.notifies(timeout=0))
