"""`run`."""

from __future__ import annotations

import signal
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer

from dicom_node.cli.display import (
    progress_bars,
    say,
    say_unused,
    show_classes,
    show_decisions,
    show_summary,
    show_table,
)
from dicom_node.cli.options import Config, settings_from
from pipelines.errors import InputError

if TYPE_CHECKING:
    from dicom_node.cohort.analysis import CohortAnalysis
    from dicom_node.cohort.inputs import StudyInput
    from dicom_node.config.settings import Settings
    from dicom_node.results.study_result import StudyResult


def run(
    source: Annotated[
        Path,
        typer.Argument(metavar="INPUT", help="A folder of DICOM or NIfTI, or one file."),
    ],
    out: Annotated[
        Path | None, typer.Option(help="For the tables, and each study's folder.")
    ] = None,
    tables_only: Annotated[
        bool, typer.Option("--tables-only", help="Write no DICOM objects or PDF.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the routing decisions only.")
    ] = False,
    t2: Annotated[bool, typer.Option("--t2", help="NIfTI files are T2 MRI, not CT.")] = False,
    config: Config = None,
) -> None:
    """Analyse studies from files, with no network, queue or database."""
    settings = settings_from(config)
    if out is None and not dry_run:
        raise InputError("say where the results go, with --out DIR")
    if out and out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file; --out names a folder")
    from dicom_node.cohort.analysis import FEW_STUDIES, CohortAnalysis
    from dicom_node.cohort.inputs import find_inputs
    from dicom_node.cohort.tables import write_tables

    with progress_bars() as progress:
        studies, damaged = find_inputs([source], progress, t2, out)
    say_unused(damaged.items())
    if out is None or dry_run:
        _show_routing(studies, settings, is_one_file=source.is_file())
        return
    cohort = CohortAnalysis(studies, out, settings, with_objects=not tables_only)
    try:
        with _stopped_as_by_ctrl_c(), closing(cohort), progress_bars() as progress:
            cohort.run(progress)
    except (KeyboardInterrupt, OSError):
        if cohort.has_begun:
            with suppress(OSError):  # a full disk may be what stopped it
                write_tables(cohort, out)
                say(f"The tables in {out} have the results so far.", "yellow", error=True)
        say("The run stopped before its end. The same command resumes it.", "yellow", error=True)
        raise
    if len(cohort.without_result) == len(studies):
        first, *others = cohort.without_result.values()
        raise InputError(first.reason + ("; no other study gave a result" if others else ""))
    write_tables(cohort, out)
    if not _show_outcome(cohort, out, in_full=len(studies) <= FEW_STUDIES):
        raise typer.Exit(1)


@contextmanager
def _stopped_as_by_ctrl_c() -> Iterator[None]:
    """So that a job's time limit, or a closed terminal, leaves the tables too."""
    from dicom_node.runtime.child_process import stop_signals

    before = {each: signal.signal(each, signal.default_int_handler) for each in stop_signals()}
    try:
        yield
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)


def find_or_refuse(source: Path) -> dict[str, list[Path]]:
    """For the commands that take only DICOM from a folder."""
    from dicom_node.series.nifti_input import is_nifti
    from dicom_node.series.study import files_under, find_studies

    say_unused(
        (p, "only `run` takes NIfTI from a folder") for p in files_under(source) if is_nifti(p)
    )
    with progress_bars() as progress:
        studies, damaged = find_studies(source, progress)
    say_unused(damaged.items())
    if not studies:
        raise InputError(f"{source} holds no usable CT or MR images in DICOM format")
    return studies


def _say_why_unused(study: StudyInput, reason: str) -> None:
    say_unused([(study.name, reason.replace(study.name, "it", 1))])


def _show_routing(studies: list[StudyInput], settings: Settings, is_one_file: bool) -> None:
    from dicom_node.analysis.decisions import dry_run
    from dicom_node.series.study import read_study
    from storage.identity import conflicting

    for each in studies:
        try:
            with TemporaryDirectory() as scratch:
                study = read_study(each.as_dicom(Path(scratch)))
        except InputError as error:
            if is_one_file:
                raise
            _say_why_unused(each, str(error))
            continue
        say(f"Study {each.study_uid}", "bold")
        if conflicting(list(study.identities)):
            say(
                "Its images carry conflicting patient identities, so it would not be analysed.",
                "yellow",
            )
        show_decisions(decision.model_dump() for decision in dry_run(study, settings.routing))
        say_unused(study.unusable.items())
    say("If the chosen stack does not show the whole pancreas, the next best is tried.")


def _show_outcome(cohort: CohortAnalysis, out: Path, in_full: bool) -> bool:
    """True if every pipeline reached an answer."""
    from dicom_node.cohort.tables import reason_of
    from dicom_node.results.cohort_columns import LESIONS_FILE, STUDIES_FILE

    counts = Counter[tuple[str, str]]()
    for study, result in cohort.results():
        counts[result.status, result.triage.lane] += 1
        if no_result := cohort.without_result.get(study.study_uid):
            _say_why_unused(study, no_result.reason)
        elif in_full:
            _show_study(result, out)
        else:
            say_unused(result.unusable_images.items())
            if result.status == "failed":
                say(f"{study.name}: failed: {reason_of(result)}", "red")
    if counts.total() > 1:
        rows = ((status.replace("_", " "), lane, n) for (status, lane), n in sorted(counts.items()))
        show_table(["status", "lane", "studies"], rows)
    if cohort.reused:
        say(f"Reused {cohort.reused} result(s), whose input, models and settings are unchanged.")
    if not in_full:
        say(result.disclaimer)
    say(f"The tables are {out / STUDIES_FILE} and {out / LESIONS_FILE}, and the same as .xlsx.")
    return all(status != "failed" for status, _ in counts)


def _show_study(result: StudyResult, out: Path) -> None:
    say(f"Study {result.study_uid}", "bold")
    show_decisions(decision.model_dump() for decision in result.decisions)
    say_unused(result.unusable_images.items())
    show_summary(result.summary)
    show_classes(result.triage)
    for name, entry in result.pipelines.items():
        if entry.status == "failed":
            say(f"{name}: failed: {entry.reason}", "red")
    say(f"{result.disclaimer} Saved in {out / result.study_uid}")
