"""The `log` command."""

import json
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from dicom_node.cli.display import say, show_decisions, show_pipeline, show_table
from dicom_node.cli.options import Config, settings_from
from dicom_node.reports.spreadsheet import write_csv
from dicom_node.runtime.startup import heavy_imports
from pipelines.errors import InputError

Row = dict[str, Any]


def _filter(help_text: str) -> Any:
    return typer.Option(help=help_text, rich_help_panel="Filters")


def log(
    config: Config = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON array.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    errors: Annotated[
        bool, typer.Option("--errors", help="List refusals and errors, not studies.")
    ] = False,
    study: Annotated[
        str, _filter("A study UID. Shows its series, decisions, runs and deliveries.")
    ] = "",
    patient: Annotated[str, _filter("A patient ID, or words of a name.")] = "",
    accession: Annotated[str, _filter("An accession number.")] = "",
    status: Annotated[str, _filter("Such as held, sending, sent, not_assessed or failed.")] = "",
    sender: Annotated[str, _filter("The sender's AE title or peer name.")] = "",
    pipeline: Annotated[str, _filter("Studies that this pipeline assessed.")] = "",
    since: Annotated[str, _filter("Received on or after this day, YYYY-MM-DD.")] = "",
    until: Annotated[str, _filter("Received on or before this day.")] = "",
    limit: Annotated[
        int | None,
        typer.Option(min=1, help="At most this many rows; the table has 100 by default."),
    ] = None,
) -> None:
    """Show what happened: one row for each study, the newest first."""
    with heavy_imports():
        settings = settings_from(config)
        from dicom_node.admin.log_search import LogSearch
        from dicom_node.runtime.database import readable_database
        from storage import queries

    if as_json and as_csv:
        raise InputError("choose one of --json and --csv")
    search = LogSearch(
        study=study,
        patient=patient,
        accession=accession,
        status=status,
        sender=sender,
        pipeline=pipeline,
        since=since,
        until=until,
    )
    filters = search.filters(settings, limit or (None if as_json or as_csv else 100), prefix="--")
    rows: list[Row] = []
    with readable_database(settings) as database:
        if database is None:
            say(f"There is no log in {settings.database_location} yet.", error=True)
        else:
            with database.read() as session:
                rows = (queries.errors if errors else queries.studies)(session, filters)
                if study and not errors and not as_csv:
                    rows = [queries.study_history(session, row["study_uid"]) for row in rows]
    columns = queries.EVENT_COLUMNS if errors else queries.STUDY_COLUMNS
    if as_json:
        print(json.dumps(rows, indent=1))
    elif as_csv:
        write_csv(sys.stdout, columns, ([row[column] for column in columns] for row in rows))
    elif rows and "runs" in rows[0]:
        _show_history(rows[0], columns)
    else:
        shown = (
            columns
            if errors
            else ("received", "patient_id", "accession", "images", "status", "reason", "study_uid")
        )
        show_table(shown, ([row[column] for column in shown] for row in rows))
        if len(rows) == filters.limit and limit is None:
            say(f"These are the newest {len(rows)}; see more with --limit or a filter.", error=True)


def _show_history(history: Row, columns: Sequence[str]) -> None:
    def table(title: str, rows: list[Row], *keys: str) -> None:
        if rows:
            show_table(keys, ([row[key] for key in keys] for row in rows), title)

    show_table(["study", ""], ((column, history[column]) for column in columns))
    table("Series", history["series"], "number", "modality", "images", "description", "uid")
    for run in history["runs"]:
        version = f" as version {run['version']}" if run["version"] else ""
        say(f"Run queued {run['queued']}: {run['state']}{version} {run['error']}", "bold")
        show_decisions(run["decisions"])
        for name, entry in run["pipelines"].items():
            show_pipeline(name, entry)
        if run["timings"]:
            say(
                "Seconds: "
                + ", ".join(f"{stage} {seconds:.1f}" for stage, seconds in run["timings"].items())
            )
        table("Deliveries", run["deliveries"], "file", "peer", "state", "attempts", "sent", "error")
    table("Events", history["events"], "at", "message")
