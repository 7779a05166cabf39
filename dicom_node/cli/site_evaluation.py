"""`evaluate site`."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from dicom_node.cli.display import progress_bars, say, show_table
from dicom_node.cli.drivers import record_on_card
from dicom_node.cli.options import Config, model_store, settings_from
from dicom_node.cli.outcomes import DateOrder, is_day_first
from dicom_node.runtime.startup import heavy_imports
from pipelines.errors import InputError

if TYPE_CHECKING:
    from dicom_node.config.settings import Settings
    from dicom_node.evaluation.accuracy import Accuracy
    from dicom_node.evaluation.observations import SiteRecords
    from dicom_node.evaluation.report import GroupEvaluation
    from pipelines.training.metrics import Estimate


def evaluate_site(
    cohort: Annotated[
        Path | None, typer.Argument(help="The folder that `run` wrote; else the log.")
    ] = None,
    out: Annotated[Path, typer.Option(help="The folder to write.")] = Path("site-evaluation"),
    outcomes_only: Annotated[
        bool, typer.Option("--outcomes-only", help="Take no signed reading as the truth.")
    ] = False,
    readings: Annotated[
        Path | None, typer.Option(help="A reader study's table, with reader, ai and diagnosis.")
    ] = None,
    dates: DateOrder = None,
    model: Annotated[
        str | None, typer.Option(help="Cyst classifiers, by folder or name; else those in use.")
    ] = None,
    record: Annotated[
        bool, typer.Option("--record", help="Write the validation on the cyst classifiers' card.")
    ] = False,
    patients: Annotated[
        Literal["real", "simulated"] | None, typer.Option(help="Only real patients validate.")
    ] = None,
    config: Config = None,
) -> None:
    """Report accuracy on your own patients."""
    if record and not patients:
        raise InputError("--record needs --patients real or --patients simulated, for the card")
    settings, store = settings_from(config), model_store(config)
    with heavy_imports():
        from dicom_node.evaluation import site
        from dicom_node.evaluation.reader_study import StudyReadings, read_readings
        from dicom_node.evaluation.report import write_report
        from dicom_node.outcomes.matching import StudyIndex
        from pipelines.pcn.classifiers.cascade import ROLE, Classifiers

    classifiers = Classifiers.load(folder := store.find(model, ROLE))
    with heavy_imports():  # the records too are many objects that stay to the end
        records = _records(settings, cohort, outcomes_only, is_day_first(dates))
    given: StudyReadings = {}
    if readings:
        studies = StudyIndex(records.studies, is_day_first(dates), records.merged_ids)
        given, skipped = read_readings(readings, studies)
        if skipped:
            show_table(["row", "IDs", "why"], skipped, f"Not used from {readings}")
    groups = site.evaluate(records, store, classifiers, given, are_real=patients == "real")
    for group in groups:
        _show(group)
    for caution in records.cautions:
        say(caution, "yellow")
    without_truth = sum(not each.truths for each in records.observations)
    if unverified := records.unverified.total() + without_truth:
        say(f"Nobody verified {unverified:,} further studies, which biases the figures.", "yellow")
    say(f"Saved {write_report(records, groups, out)}", "bold")
    if record:
        table = site.validation_to_record(groups, classifiers)
        for note in table.notes:
            say(note)
        copy = store.writable(folder, model)
        record_on_card([table], copy, classifiers.card.version, ROLE, store)


def _records(
    settings: Settings, cohort: Path | None, outcomes_only: bool, day_first: bool | None
) -> SiteRecords:
    from dicom_node.evaluation.aliases import add_aliases
    from dicom_node.evaluation.from_cohort import read_cohort_tables
    from dicom_node.evaluation.from_log import read_log
    from dicom_node.runtime.database import readable_database
    from storage.spool import Spool

    with readable_database(settings) as database, progress_bars() as progress:
        if cohort:
            records = read_cohort_tables(cohort, day_first)
        elif database:
            with database.read() as session:
                records = read_log(session, Spool(settings.data_dir), outcomes_only, progress)
        else:
            raise InputError(f"there is no log in {settings.database_location}; name a cohort")
        if database:  # a cohort's patients may be the node's too
            with database.read() as session:
                add_aliases(session, records)
    if not records.observations:
        where = f" --cohort {cohort}" if cohort else ""
        raise InputError(
            f"no analysed study in {records.source} has an outcome, a signed reading or a "
            f"reference outline; first run: pancreas-node outcomes import TABLE{where}"
        )
    return records


def _show(group: GroupEvaluation) -> None:
    _show_figures(", ".join(group.models), group.accuracies)
    if trained := len(group.observations) - len(group.unseen):
        say(f"{trained} studies are left out, as the models trained on their patients.", "yellow")
    for name, compared in group.candidates.items():
        rows = {
            f"{question}: {who.lower()}": each
            for question, pair in compared.items()
            for who, each in pair.items()
        }
        _show_figures(f"Beside the candidate {name}, on the same studies", rows)


def _show_figures(title: str, accuracies: Mapping[str, Accuracy]) -> None:
    def text(estimate: Estimate | None) -> str:
        interval = f" ({estimate.range_text(2)})" if estimate and estimate.interval else ""
        return f"{estimate.value:.2f}{interval}" if estimate else ""

    rows = [
        [question, each.patients, len(each.not_assessed)]
        + [text(figure) for figure in (each.sensitivity, each.specificity, each.ppv, each.auc)]
        for question, each in accuracies.items()
    ]
    if rows:
        header = ["", "patients", "not assessed", "sensitivity", "specificity", "PPV", "AUC"]
        show_table(header, rows, title)
