from typing import Annotated

import typer

from dicom_node.cli.display import say
from dicom_node.cli.options import Config, settings_from
from dicom_node.runtime.logs import log_as_service
from pipelines.errors import InputError


def serve(config: Config = None) -> None:
    """Run the node until it is stopped."""
    settings = settings_from(config)
    log_as_service(settings.log_format)
    from dicom_node.service import node

    node.serve(settings)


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
    settings = settings_from(config)
    if device is not None:
        try:
            analysis = settings.analysis.model_dump() | {"device": device}
            changes = {"analysis": settings.analysis.model_validate(analysis)}
        except ValueError:
            raise InputError(f"--device is '{device}'; write auto, cpu, cuda or cuda:N") from None
        settings = settings.model_copy(update=changes)
    log_as_service(settings.log_format)
    from dicom_node.service.worker import work

    work(settings, name)


def migrate(config: Config = None) -> None:
    """Bring the log to this release's format, as `serve` does when it starts."""
    settings = settings_from(config)
    from dicom_node.runtime.database import migrated_database

    with migrated_database(settings) as database:
        say(f"The log in {settings.database_location} has format {database.revision()}.")
