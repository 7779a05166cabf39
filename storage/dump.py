"""The log's rows as lines of JSON, which SQLite and PostgreSQL can both be filled from."""

import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import islice
from pathlib import Path

from sqlalchemy import Connection, DateTime, MetaData, Table, func, inspect, select
from sqlalchemy.orm import Session

from storage.database import Database
from storage.tables import (
    accounts,  # noqa: F401
    cases,  # noqa: F401
    exports,  # noqa: F401
    housekeeping,  # noqa: F401
    outcomes,  # noqa: F401
    priors,  # noqa: F401
    shadows,  # noqa: F401
)
from storage.tables.core import Base
from storage.tables.workers import Worker

BATCH = 2000


@contextmanager
def snapshot(database: Database) -> Iterator[Session]:
    """The log at one moment, while others go on writing. On SQLite, any reading is like that."""
    engine = database.engine
    if engine.dialect.name == "postgresql":
        engine = engine.execution_options(isolation_level="REPEATABLE READ")
    with Session(engine) as session:
        yield session


def _tables(connection: Connection, names: set[str]) -> list[Table]:
    found = MetaData()
    with warnings.catch_warnings(action="ignore"):  # of indexes that cannot be described
        found.reflect(connection, only=sorted(names))
    return found.sorted_tables


def write_tables(session: Session, folder: Path) -> None:
    """As they are, which may be as an earlier release left them."""
    wanted = Base.metadata.tables.keys() - {Worker.__tablename__}  # who is alive is of no use later
    connection = session.connection()
    for table in _tables(connection, wanted & set(inspect(connection).get_table_names())):
        rows = session.execute(select(table).execution_options(yield_per=BATCH)).mappings()
        with (folder / f"{table.name}.jsonl").open("x") as file:
            for row in rows:
                print(json.dumps(dict(row), default=datetime.isoformat), file=file)


def load_tables(connection: Connection, folder: Path) -> None:
    """Into empty tables, as they were in the release that wrote them."""
    for table in _tables(connection, {path.stem for path in folder.iterdir()}):
        times = [column.name for column in table.columns if isinstance(column.type, DateTime)]
        with (folder / f"{table.name}.jsonl").open() as lines:
            while rows := [json.loads(line) for line in islice(lines, BATCH)]:
                for row in rows:
                    row |= {name: datetime.fromisoformat(row[name]) for name in times if row[name]}
                connection.execute(table.insert(), rows)
        if connection.dialect.name == "postgresql" and table.autoincrement_column is not None:
            key = table.autoincrement_column
            sequence = func.pg_get_serial_sequence(table.name, key.name)
            connection.execute(select(func.setval(sequence, func.max(key))))
