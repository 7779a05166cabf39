"""The `--config` option that most commands share."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from dicom_node.settings import Settings

Config = Annotated[
    Path | None,
    typer.Option("--config", "-c", help="The config file; else ./config.yaml, else the defaults."),
]


def settings_from(config: Path | None) -> Settings:
    from dicom_node.settings import load_settings

    return load_settings(config)
