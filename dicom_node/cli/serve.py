from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from dicom_node.cli.display import say
from dicom_node.cli.options import Config, settings_from
from dicom_node.runtime.logs import log_as_service
from pipelines.errors import InputError

if TYPE_CHECKING:
    from dicom_node.config.settings import Settings
    from dicom_node.service.reload import ConfigReloader


def _service_config(config: Config, device: str | None = None) -> ConfigReloader:
    from dicom_node.config.loading import config_file, load_settings
    from dicom_node.housekeeping.permissions import keep_private
    from dicom_node.service.reload import ConfigReloader

    path = config_file(config)  # chosen once, so that a deleted file does not mean the defaults
    reloader = ConfigReloader(lambda: _on_device(load_settings(path), device))
    keep_private(reloader.settings.data_dir)
    log_as_service(reloader.settings.log_format)
    return reloader


def _on_device(settings: Settings, device: str | None) -> Settings:
    if device is None:
        return settings
    try:
        analysis = settings.analysis.model_dump() | {"device": device}
        return settings.model_copy(update={"analysis": settings.analysis.model_validate(analysis)})
    except ValueError:
        raise InputError(f"--device is '{device}'; write auto, cpu, cuda or cuda:N") from None


def serve(config: Config = None) -> None:
    """Run the node until it is stopped."""
    reloader = _service_config(config)
    from dicom_node.service import node

    node.serve(reloader)


def worker(
    config: Config = None,
    name: Annotated[
        str | None,
        typer.Option(
            envvar="PANCREAS_WORKER_NAME",
            help="Unique among the workers; else the host's name, with the GPU's number.",
        ),
    ] = None,
    device: Annotated[
        str | None, typer.Option(help="In place of analysis.device: auto, cpu, cuda or cuda:N.")
    ] = None,
) -> None:
    """Analyse studies for a `serve` that has the same PostgreSQL database and data_dir."""
    reloader = _service_config(config, device)
    from dicom_node.service.worker import work

    work(reloader, name)


def migrate(config: Config = None) -> None:
    """Bring the log to this release's format, as `serve` does when it starts."""
    settings = settings_from(config)
    from dicom_node.runtime.database import migrated_database

    with migrated_database(settings) as database:
        say(f"The log in {settings.database_location} has format {database.revision()}.")
