import json
import sys
from collections.abc import Sequence
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from typing import Annotated, Any

import typer

from dicom_node.cli.display import say, show_decisions, show_pipeline, show_table
from dicom_node.cli.options import Config, settings_from
from dicom_node.spreadsheet import write_csv
from dicom_node.startup import heavy_imports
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
        str | None, _filter("A study UID. Shows its series, decisions, runs and deliveries.")
    ] = None,
    patient: Annotated[str | None, _filter("A patient ID, or words of a name.")] = None,
    accession: Annotated[str | None, _filter("An accession number.")] = None,
    status: Annotated[
        str | None, _filter("Such as held, sending, sent, not_assessed or failed.")
    ] = None,
    sender: Annotated[str | None, _filter("The sender's AE title or peer name.")] = None,
    pipeline: Annotated[str | None, _filter("Studies that this pipeline assessed.")] = None,
    since: Annotated[str | None, _filter("Received on or after this day, YYYY-MM-DD.")] = None,
    until: Annotated[str | None, _filter("Received on or before this day.")] = None,
    limit: Annotated[
        int | None,
        typer.Option(min=1, help="At most this many rows; the table has 100 by default."),
    ] = None,
) -> None:
    """Show what happened: one row for each study, the newest first."""
    with heavy_imports():
        settings = settings_from(config)
        from dicom_node.the_log import existing_log
        from pipelines.catalogue import TITLES
        from storage import queries
        from storage.schema import StudyStatus

    if as_json and as_csv:
        raise InputError("choose one of --json and --csv")
    filters = queries.Filters(
        study_uid=study,
        patient=patient,
        accession=accession,
        status=_one_of("--status", status, list(StudyStatus)),
        sender=next((peer.ae_title for peer in settings.peers if peer.name == sender), sender),
        pipeline=_one_of("--pipeline", pipeline, list(TITLES)),
        since=_midnight("--since", since, days_on=0),
        before=_midnight("--until", until, days_on=1),
        limit=limit or (None if as_json or as_csv else 100),
    )
    rows: list[Row] = []
    with existing_log(settings) as database:
        if database is None:
            say(f"There is no log in {Path(settings.data_dir)} yet.", error=True)
        else:
            with database.read() as session:
                rows = (queries.errors if errors else queries.studies)(session, filters)
                if study and not errors and not as_csv:
                    rows = [queries.story(session, row["study_uid"]) for row in rows]
    columns = queries.EVENT_COLUMNS if errors else queries.STUDY_COLUMNS
    if as_json:
        print(json.dumps(rows, indent=1))
    elif as_csv:
        write_csv(sys.stdout, columns, ([row[column] for column in columns] for row in rows))
    elif rows and "runs" in rows[0]:
        _show_story(rows[0], columns)
    else:
        shown = (
            columns
            if errors
            else ("received", "patient_id", "accession", "images", "status", "reason", "study_uid")
        )
        show_table(shown, ([row[column] for column in shown] for row in rows))
        if len(rows) == filters.limit and limit is None:
            say(f"These are the newest {len(rows)}; see more with --limit or a filter.", error=True)


def _one_of(option: str, value: str | None, known: Sequence[str]) -> str | None:
    plain = value and value.strip().lower().replace(" ", "_").replace("-", "_")
    if plain is not None and plain not in known:
        raise InputError(f"{option} is '{value}'; it takes {', '.join(known)}")
    return plain


def _midnight(option: str, day: str | None, days_on: int) -> datetime | None:
    """The start of a local day, in the log's UTC."""
    if day is None:
        return None
    try:
        start = datetime.combine(date.fromisoformat(day.strip()) + timedelta(days_on), time())
        return start.astimezone(UTC).replace(tzinfo=None)
    except (ValueError, OverflowError):
        raise InputError(f"{option} is '{day}'; write the day as YYYY-MM-DD or YYYYMMDD") from None


def _show_story(story: Row, columns: Sequence[str]) -> None:
    def table(title: str, rows: list[Row], *keys: str) -> None:
        if rows:
            show_table(keys, ([row[key] for key in keys] for row in rows), title)

    show_table(["study", ""], ((column, story[column]) for column in columns))
    table("Series", story["series"], "number", "modality", "images", "description", "uid")
    for run in story["runs"]:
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
    table("Events", story["events"], "at", "message")
