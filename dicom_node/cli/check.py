"""The `check` command."""

import typer

from dicom_node.cli.display import say
from dicom_node.cli.options import Config, settings_from


def check(config: Config = None) -> None:
    """Test the config, database, disk, port, models and device, and try each peer."""
    settings = settings_from(config)
    from dicom_node.service.health import run_checks

    passed = True
    for name, ok, detail in run_checks(settings):
        say(f"{'ok  ' if ok else 'FAIL'} {name}: {detail}", "" if ok else "bold red")
        passed &= ok
    if not passed:
        raise typer.Exit(1)
