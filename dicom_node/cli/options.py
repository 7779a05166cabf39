"""The options that commands share, and the settings, database and models that they lead to."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dicom_node.runtime.startup import heavy_imports
from pipelines.errors import InputError

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

    from dicom_node.config.settings import Settings
    from dicom_node.models.store import ModelStore
    from pipelines.context import Models

Config = Annotated[
    Path | None,
    typer.Option("--config", "-c", help="The config file; else ./config.yaml, else the defaults."),
]
StudyUid = Annotated[str, typer.Argument(help="The study's UID, as `log` shows it.")]
Limit = Annotated[
    int | None,
    typer.Option(min=1, max=10**9, help="At most this many rows; the table has 100 by default."),
]


def readable_text(text: str) -> str:
    """The callback of a search option. A terminal in Latin-1 sends ü as a byte that is no UTF-8."""
    try:
        text.encode()
    except UnicodeError:
        raise typer.BadParameter("set the terminal to UTF-8, or leave out the accents") from None
    return text


def settings_from(config: Path | None) -> Settings:
    from dicom_node.config.loading import load_settings
    from dicom_node.housekeeping.permissions import keep_private

    settings = load_settings(config)
    keep_private(settings.data_dir)
    return settings


@contextmanager
def database_session(settings: Settings, write: bool = False) -> Iterator[Session]:
    """For commands on a study or a case, which need a database that exists."""
    from dicom_node.runtime.database import readable_database, writable_database

    with writable_database(settings) if write else readable_database(settings) as database:
        if database is None:
            raise InputError(f"there is no log in {settings.database_location}")
        with database.write() if write else database.read() as session:
            yield session


def model_store(config: Path | None) -> ModelStore:
    from dicom_node.models.store import ModelStore

    return ModelStore(settings_from(config).data_dir)


def models_in_use(config: Path | None) -> Models:
    settings = settings_from(config)
    with heavy_imports():
        from dicom_node.models.cache import models_for
    return models_for(settings)
