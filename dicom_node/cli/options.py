"""The `--config` option that most commands share, and what it leads to."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dicom_node.runtime.startup import heavy_imports

if TYPE_CHECKING:
    from dicom_node.config.settings import Settings
    from pipelines.context import Models

Config = Annotated[
    Path | None,
    typer.Option("--config", "-c", help="The config file; else ./config.yaml, else the defaults."),
]


def settings_from(config: Path | None) -> Settings:
    from dicom_node.config.settings import load_settings
    from dicom_node.housekeeping.permissions import keep_private

    settings = load_settings(config)
    keep_private(settings.data_dir)
    return settings


def models_from(config: Path | None, role: str = "", model: str | None = None) -> Models:
    """Those in use. If a `model` is given, by folder or name, it takes the role."""
    from dicom_node.models.store import ModelStore

    settings = settings_from(config)
    with heavy_imports():
        from dicom_node.models.cache import models_for

    models = models_for(settings)
    if model is None:
        return models
    return models.using(role, ModelStore(settings.data_dir).find(model, role))
