"""Opening the log, and keeping its schema current."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from sqlalchemy import URL, Connection, create_engine, event, exc, inspect, make_url, text
from sqlalchemy.orm import Session

from storage.changes import NOTIFY, ChangeListener

REVISION = "0019"  # the newest migration; a test holds it to that
MAX_KEYS_IN_A_STATEMENT = 500
POOL_SIZE = 12  # a change wakes all of `serve`'s tasks at once, and connecting anew is slow
Key = TypeVar("Key")

# libpq's parameters. Without them, a host that has vanished holds a call for many minutes.
_TIMEOUTS = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 4,
    "tcp_user_timeout": 30_000,
}
# A writer that freezes is cut off, or it would hold up every other for ever.
_LIMIT_WRITER = text(
    "SELECT set_config('idle_in_transaction_session_timeout', '30s', true),"
    " set_config('lock_timeout', '60s', true)"
)


class SchemaError(Exception):
    """The log was written by another release."""


def sqlite_url(file: Path) -> str:
    """Quoted, since a folder's name may hold % or ?."""
    return URL.create("sqlite", database=str(file)).render_as_string()


def connect_arguments(url: str) -> dict[str, int]:
    """Timeouts for PostgreSQL, where the URL does not give its own."""
    parts = make_url(url)
    if parts.get_backend_name() != "postgresql":
        return {}
    return {name: value for name, value in _TIMEOUTS.items() if name not in parts.query}


class Database:
    """Whatever passes with time, such as a lost connection, is raised as `OperationalError`."""

    def __init__(self, url: str) -> None:
        # Parameters are patient data, which must not reach the process's log in an error.
        self.engine = create_engine(
            url,
            pool_size=POOL_SIZE,
            pool_pre_ping=True,
            hide_parameters=True,
            connect_args=connect_arguments(url),
        )
        self.changes = ChangeListener(self.engine)
        if self.engine.dialect.name == "sqlite":
            event.listen(self.engine, "connect", _set_up_sqlite)
            event.listen(self.engine, "begin", _begin_sqlite)
        else:
            event.listen(self.engine, "before_cursor_execute", _without_nul, retval=True)

    @contextmanager
    def read(self) -> Iterator[Session]:
        with outages_as_one_error(), Session(self.engine) as session:
            yield session

    @contextmanager
    def write(self, in_turn: bool = True, is_news: bool = True) -> Iterator[Session]:
        """One transaction. Writers take turns, so each can check and then set.

        Without `is_news`, those who wait for `changes` need not be woken.
        """
        engine = self.engine.execution_options(writes=True)
        with (
            outages_as_one_error(),
            Session(engine, expire_on_commit=False) as session,
            session.begin(),
        ):
            if self.engine.dialect.name == "postgresql":
                session.execute(_LIMIT_WRITER)
                if in_turn:
                    session.execute(text("SELECT pg_advisory_xact_lock(hashtext('pancreas-node'))"))
            yield session
            if is_news and self.engine.dialect.name == "postgresql":
                session.flush()
                session.execute(NOTIFY)
        self.changes.note_write()

    def revision(self) -> str | None:
        with outages_as_one_error(), self.engine.connect() as connection:
            return revision_of(connection)

    def usable_revision(self) -> str | None:
        revision = self.revision()
        if revision is not None and revision > REVISION:
            raise SchemaError(f"the log has format {revision}, from a newer release than this one")
        return revision

    def upgrade(self) -> None:
        if self.usable_revision() != REVISION:
            with self.write() as session:
                migrate(session.connection())

    @contextmanager
    def migrated_copy(self) -> Iterator["Database"]:
        """Of a log on SQLite, in a temporary folder that only this user can open."""
        with TemporaryDirectory() as folder:
            file = Path(folder, "log.sqlite")
            with self.engine.execution_options(no_transaction=True).connect() as connection:
                connection.exec_driver_sql("VACUUM INTO ?", (str(file),))
            copy = Database(sqlite_url(file))
            try:
                copy.upgrade()
                yield copy
            finally:
                copy.engine.dispose()


def in_batches(keys: Sequence[Key]) -> Iterator[Sequence[Key]]:
    for start in range(0, len(keys), MAX_KEYS_IN_A_STATEMENT):
        yield keys[start : start + MAX_KEYS_IN_A_STATEMENT]


def revision_of(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    revision: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    return revision


def migrate(connection: Connection, revision: str = "head") -> None:
    from alembic import command  # slow to import, and rarely needed
    from alembic.config import Config

    config = Config()
    folder = Path(__file__).parent / "migrations"
    config.set_main_option("script_location", str(folder).replace("%", "%%"))
    config.attributes["connection"] = connection
    command.upgrade(config, revision)


@contextmanager
def outages_as_one_error() -> Iterator[None]:
    try:
        yield
    except exc.TimeoutError as error:  # every pooled connection is busy
        raise exc.OperationalError(None, None, error) from error
    except exc.DBAPIError as error:
        if error.connection_invalidated and not isinstance(error, exc.OperationalError):
            raise exc.OperationalError(None, None, error.orig or error) from error
        raise


def _without_nul(
    _connection: Connection, _cursor: object, statement: str, parameters: Any, *_: object
) -> tuple[str, Any]:
    """A damaged tag may hold a NUL, which PostgreSQL refuses in text."""

    def cleaned(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: cleaned(item) for name, item in value.items()}
        if isinstance(value, list):
            return list(map(cleaned, value))
        is_damaged = isinstance(value, str) and "\0" in value
        return value.replace("\0", "\N{REPLACEMENT CHARACTER}") if is_damaged else value

    return statement, cleaned(parameters)


def _set_up_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    connection.isolation_level = None  # the driver's own BEGIN comes too late; see below
    for pragma in (
        "busy_timeout=15000",
        "journal_mode=WAL",
        "synchronous=FULL",
        "foreign_keys=ON",
        "secure_delete=ON",
    ):
        connection.execute(f"PRAGMA {pragma}")


def _begin_sqlite(connection: Connection) -> None:
    options = connection.get_execution_options()
    if not options.get("no_transaction"):
        connection.exec_driver_sql("BEGIN IMMEDIATE" if options.get("writes") else "BEGIN")
