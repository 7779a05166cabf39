"""Backing up, restoring, and seeing what retention would remove."""

from __future__ import annotations

from collections import Counter
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dicom_node.cli.display import progress_bars, say, show_table
from dicom_node.cli.options import Config, settings_from
from pipelines.errors import InputError

if TYPE_CHECKING:
    from dicom_node.config.settings import Settings
    from dicom_node.housekeeping.backups.layout import Manifest
    from storage.database import Database


def _of_a_node(settings: Settings, database: Database | None) -> Database:
    if database is None or not settings.data_dir.is_dir():
        place = settings.database_location if database is None else settings.data_dir
        raise InputError(f"no node has run in {place}")
    return database


def _described(manifest: Manifest) -> str:
    lacking = f"; the node had lost images or results of {manifest.incomplete:,} of those studies"
    studies = "1 study" if manifest.studies == 1 else f"{manifest.studies:,} studies"
    return (
        f"{studies} as of {manifest.taken:%Y-%m-%d %H:%M:%S} UTC, in "
        f"{manifest.files:,} files of {manifest.size_bytes / 1e6:,.1f} MB"
        f"{lacking if manifest.incomplete else ''}"
    )


def backup(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    lean: Annotated[
        bool, typer.Option("--lean", help="Leave out the images of delivered and read studies.")
    ] = False,
    config: Config = None,
) -> None:
    """Copy the log, results, images and installed models. The node may be running."""
    settings = settings_from(config)
    from dicom_node.housekeeping.backups.create import back_up
    from dicom_node.runtime.database import unmigrated_database
    from storage.database import REVISION

    with unmigrated_database(settings) as database, progress_bars() as progress:
        manifest = back_up(settings, _of_a_node(settings, database), folder, progress, lean)
    say(f"Backed up {_described(manifest)}. The config file and certificates are not in it.")
    if lean and manifest.log_revision != REVISION:
        say("The log is from an earlier release, so --lean has left nothing out.")


def restore(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder that `backup` made.")],
    check: Annotated[
        bool, typer.Option("--check", help="Only check that the backup is whole.")
    ] = False,
    config: Config = None,
) -> None:
    """Fill an empty data_dir and database from a backup, of SQLite or PostgreSQL alike."""
    from dicom_node.housekeeping.backups.restore import check_backup, restore_backup

    with progress_bars() as progress:
        if check:
            done = f"The backup is whole: {_described(check_backup(folder, progress))}."
        else:
            manifest = restore_backup(settings_from(config), folder, progress)
            done = f"Restored {_described(manifest)}. Unfinished work resumes when the node starts."
    say(done)


def retention(
    in_days: Annotated[
        float, typer.Option(min=0, max=36_500, help="Look this many days ahead.")
    ] = 0,
    studies: Annotated[bool, typer.Option("--studies", help="List each study.")] = False,
    config: Config = None,
) -> None:
    """Show what retention would remove, and why the rest stays. Only `serve` removes it."""
    settings = settings_from(config)
    from dicom_node.housekeeping.retention import RetentionRound
    from dicom_node.housekeeping.retention_lock import retention_paused
    from dicom_node.runtime.database import readable_database
    from storage.tables.core import now

    columns = ["what", "fate", "study"] if studies else ["what", "fate"]
    counts: Counter[tuple[str, ...]] = Counter()
    sizes_bytes: Counter[tuple[str, ...]] = Counter()
    with readable_database(settings) as opened:
        database = _of_a_node(settings, opened)
        with retention_paused(settings.data_dir):
            moment = now() + timedelta(days=in_days)
            for decision in filter(None, RetentionRound(settings, database, moment, dry_run=True)):
                fate = f"stays: {decision.stays_because}" if decision.stays_because else "goes"
                row = (decision.what, fate, decision.study_uid or "")[: len(columns)]
                counts[row] += decision.count
                sizes_bytes[row] += decision.size_bytes
    if not counts:
        say("Nothing is old enough to be removed.")
        return
    show_table(
        [*columns, "count", "MB"],
        ((*row, counts[row], f"{sizes_bytes[row] / 1e6:,.1f}") for row in sorted(counts)),
    )
