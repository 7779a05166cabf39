"""Opening the log that the settings name, with errors that an administrator can act on."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy.exc import ArgumentError, DBAPIError

from dicom_node import NAME
from dicom_node.config.settings import Settings
from pipelines.errors import InputError
from storage.database import REVISION, Database, SchemaError
from storage.spool import Spool


def connect(settings: Settings) -> Database:
    """A URL's faults are reported without quoting it, since any part may be of a password."""
    url = settings.connection_url
    if not url.startswith("sqlite") and url.count("@") > 1:
        raise _unusable("an @ within the user's name or password must be written %40")
    try:
        database = Database(url)
    except (ArgumentError, ImportError) as error:
        raise _unusable(str(error)) from error
    except ValueError:
        raise _unusable("its port is not a number") from None
    if not database.engine.url.database:
        raise _unusable("it names no database")
    return database


def _unusable(cause: str) -> InputError:
    return InputError(
        f"database_url is not usable: {cause}; write postgresql+psycopg://USER@HOST/NAME"
    )


@contextmanager
def unmigrated_database(settings: Settings) -> Iterator[Database | None]:
    """Of this release or an earlier one. None if the node has never run."""
    if settings.database_url is None and not settings.sqlite_file.exists():
        yield None
        return
    with _opened(settings) as database:
        yield database if database.usable_revision() else None


@contextmanager
def writable_database(settings: Settings) -> Iterator[Database | None]:
    """For commands that change a study or a case. It creates and migrates nothing."""
    with unmigrated_database(settings) as database:
        if database and database.revision() != REVISION:
            raise _older(database)
        yield database


@contextmanager
def readable_database(settings: Settings) -> Iterator[Database | None]:
    """For commands that only read. An earlier release's log on SQLite is read from a copy."""
    with unmigrated_database(settings) as database:
        if database is None or database.revision() == REVISION:
            yield database
        elif database.engine.dialect.name == "sqlite":
            with database.migrated_copy() as copy:
                yield copy
        else:
            raise _older(database)


def _older(database: Database) -> InputError:
    return InputError(
        f"the log has format {database.revision()}, from an earlier release, and is left as it is; "
        f"to bring it to {REVISION}, restart `{NAME} serve` or run `{NAME} migrate`"
    )


@contextmanager
def migrated_database(settings: Settings) -> Iterator[Database]:
    """For commands that write, and may come before this release's first start."""
    if settings.database_url is None and not settings.sqlite_file.exists():
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        settings.sqlite_file.touch(mode=0o600)  # SQLite gives its other files the same mode
    with _opened(settings) as database:
        is_older = database.usable_revision() not in (None, REVISION)
        if is_older and Spool(settings.data_dir).is_in_use():
            raise InputError(
                "a node of an earlier release is running on this log; "
                f"restart `{NAME} serve`, which migrates it"
            )
        database.upgrade()
        yield database


@contextmanager
def _opened(settings: Settings) -> Iterator[Database]:
    database = connect(settings)
    try:
        yield database
    except (DBAPIError, SchemaError) as error:
        raise InputError(f"the log cannot be used: {getattr(error, 'orig', error)}") from error
    finally:
        database.engine.dispose()
