"""The `log` command."""

import json
import sys
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from typing import Annotated, Any

import typer

from dicom_node.cli.display import say, show_decisions, show_pipeline, show_table
from dicom_node.cli.options import Config, Limit, readable_text, settings_from
from dicom_node.reports.spreadsheet import write_csv
from dicom_node.runtime.startup import heavy_imports
from pipelines.errors import InputError, as_input_error

Row = dict[str, Any]
# The columns that fit a terminal.
_STUDY_TABLE = ("received", "patient_id", "accession", "images", "status", "reason", "study_uid")
_FINDING_TABLE = (
    *("study_date", "patient_id", "accession", "label"),
    *("ai_diagnosis", "ai_size_mm", "final_diagnosis", "study_uid"),
)
_ERROR_TABLE = ("at", "study_uid", "message")


def _filter(help_text: str) -> Any:
    return typer.Option(help=help_text, rich_help_panel="Filters", callback=readable_text)


def log(
    config: Config = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON array.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    xlsx: Annotated[Path | None, typer.Option(help="Write this new workbook.")] = None,
    lesions: Annotated[bool, typer.Option("--lesions", help="List findings, not studies.")] = False,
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
    lane: Annotated[str, _filter("A triage lane.")] = "",
    finding: Annotated[str, _filter("Such as any, solid, cyst, duct, IPMN or dismissed.")] = "",
    examined_since: Annotated[str, _filter("The earliest study date.")] = "",
    examined_until: Annotated[str, _filter("The latest study date.")] = "",
    since: Annotated[str, _filter("Received on or after this day, YYYY-MM-DD.")] = "",
    until: Annotated[str, _filter("Received on or before this day.")] = "",
    limit: Limit = None,
) -> None:
    """Show what happened: one row for each study, the newest first."""
    with heavy_imports():
        settings = settings_from(config)
        from dicom_node.admin.log_search import LogSearch
        from dicom_node.runtime.database import readable_database
        from storage import queries

    if as_json + as_csv + bool(xlsx) > 1:
        raise InputError("choose one of --json, --csv and --xlsx")
    if errors and lesions:
        raise InputError("choose one of --errors and --lesions")
    if xlsx and xlsx.suffix.lower() != ".xlsx":
        raise InputError(f"{xlsx} must end in .xlsx")
    if xlsx and xlsx.exists():
        raise InputError(f"{xlsx} exists; name a new file")
    search = LogSearch(
        study=study,
        patient=patient,
        accession=accession,
        status=status,
        sender=sender,
        pipeline=pipeline,
        lane=lane,
        finding=finding,
        examined_since=examined_since,
        examined_until=examined_until,
        since=since,
        until=until,
    )
    is_export = as_json or as_csv or xlsx
    filters = search.filters(settings, limit or (None if is_export else 100), prefix="--")
    columns: Sequence[str]
    shown: Sequence[str]
    query, columns, shown = queries.studies, queries.STUDY_COLUMNS, _STUDY_TABLE
    if lesions:
        query, columns, shown = queries.findings, queries.FINDING_COLUMNS, _FINDING_TABLE
    elif errors:
        query, columns, shown = queries.errors, queries.EVENT_COLUMNS, _ERROR_TABLE
    rows: list[Row] = []
    with readable_database(settings) as database:
        if database is None:
            say(f"There is no log in {settings.database_location} yet.", error=True)
        else:
            with database.read() as session:
                rows = query(session, filters)
                if study and not (errors or lesions or as_csv or xlsx):
                    rows = [queries.study_history(session, row["study_uid"]) for row in rows]
    if xlsx:
        _save(xlsx, columns, rows)
    elif as_json:
        print(json.dumps(rows, indent=1))
    elif as_csv:
        write_csv(sys.stdout, columns, ([row[column] for column in columns] for row in rows))
    elif rows and "runs" in rows[0]:
        _show_history(rows[0], columns)
    else:
        show_table(shown, ([row[column] for column in shown] for row in rows))
        if len(rows) == filters.limit and limit is None:
            say(f"These are the newest {len(rows)}; see more with --limit or a filter.", error=True)


def _save(path: Path, columns: Sequence[str], rows: list[Row]) -> None:
    from dicom_node.admin.log_export import write_workbook

    write_workbook(book := BytesIO(), columns, rows)  # first, so that a failure leaves no file
    with as_input_error(f"cannot write {path}", OSError), path.open("xb") as file:
        file.write(book.getvalue())
    say(f"{len(rows)} row(s) saved in {path}")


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
    shown = ("event", "subject", "control_id", "state", "attempts", "sent", "error")
    table("Messages to the RIS", history["messages"], *shown)
    table("Events", history["events"], "at", "message")
