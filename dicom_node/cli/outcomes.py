"""`outcomes import`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from dicom_node.cli.display import say, show_table
from dicom_node.cli.options import Config, database_session, settings_from
from pipelines.errors import InputError

outcomes = typer.Typer(help="What pathology or follow-up showed.", no_args_is_help=True)

DateOrder = Annotated[
    Literal["day-first", "month-first"] | None,
    typer.Option(help="How to read 01/02/2024, where the table's other dates do not show it."),
]


def is_day_first(dates: DateOrder) -> bool | None:
    return dates == "day-first" if dates else None


@outcomes.command("import")
def import_outcomes(
    table: Annotated[Path, typer.Argument(help="CSV or xlsx, with a diagnosis for each study.")],
    cohort: Annotated[
        Path | None, typer.Option(help="The folder that `run` wrote; else the log.")
    ] = None,
    basis: Annotated[
        Literal["pathology", "follow-up"] | None, typer.Option(help="For rows that state none.")
    ] = None,
    dates: DateOrder = None,
    replace: Annotated[bool, typer.Option("--replace", help="Drop all earlier outcomes.")] = False,
    config: Config = None,
) -> None:
    """Match pathology or follow-up to studies."""
    from dicom_node.outcomes import in_cohort, in_log
    from dicom_node.outcomes.diagnoses import Basis
    from dicom_node.outcomes.matching import StudyIndex
    from dicom_node.outcomes.table import read_outcomes
    from storage.merges import merged_ids

    settings, day_first = settings_from(config), is_day_first(dates)
    if cohort:
        rows = in_cohort.cohort_studies(cohort, day_first)
        studies = StudyIndex(rows, day_first)
    else:
        with database_session(settings) as session:
            studies = StudyIndex(in_log.logged_studies(session), day_first, merged_ids(session))
    truths, skipped, unused = read_outcomes(table, studies, Basis(basis or Basis.NOT_STATED))
    if unused:
        say(f"These columns were not used: {', '.join(unused)}.", "yellow")
    if skipped:
        show_table(["row", "IDs", "why"], skipped, "Not imported")
    if not truths:
        raise InputError(f"no row of {table} gives the outcome of a study in {cohort or 'the log'}")
    if cohort:
        in_cohort.save_outcomes(cohort, rows, truths, replace)
    else:
        with database_session(settings, write=True) as session:
            in_log.store_outcomes(session, truths, replace)
    imported = [truth for own in truths.values() for truth in own]
    say(
        f"Imported {len(imported)} outcome(s) of {len(truths)} studies; "
        f"{len(skipped)} row(s) were left out.",
        "bold",
    )
    if unstated := sum(truth.basis == Basis.NOT_STATED for truth in imported):
        say(
            f"{unstated} state no basis, so they cannot validate a model. Import them again with a "
            "column `basis`, or with --basis pathology or --basis follow-up.",
            "yellow",
        )
