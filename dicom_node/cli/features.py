"""`features`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dicom_node.cli.display import progress_bars, say, say_unused, show_table
from dicom_node.cli.options import Config, settings_from
from dicom_node.reports.spreadsheet import write_xlsx
from dicom_node.runtime.startup import heavy_imports
from pipelines.errors import InputError
from pipelines.progress import Progress

if TYPE_CHECKING:
    from dicom_node.analysis.cohort import Source


def features(
    inputs: Annotated[
        list[Path],
        typer.Argument(
            metavar="INPUT...", help="Folders of DICOM or NIfTI, searched in depth, or NIfTI files."
        ),
    ],
    out: Annotated[Path, typer.Option(help="The table to write: a new .csv or .xlsx file.")],
    config: Config = None,
) -> None:
    """Measure a cohort's cysts: one row for each, with its 63 features, for `train pcn`."""
    settings, kind = settings_from(config), out.suffix.lower()
    if kind not in (".csv", ".xlsx"):
        raise InputError(f"{out} must end in .csv or .xlsx")
    if out.exists():
        raise InputError(f"{out} exists, and may hold pathology; name a new file")
    if absent := [path for path in inputs if not path.exists()]:
        raise InputError(f"{absent[0]} does not exist")
    with heavy_imports():
        from dicom_node.analysis import cohort
        from dicom_node.models.cache import load_all

    settings = cohort.for_cysts_alone(settings)
    studies: dict[str, cohort.MeasuredStudy] = {}
    with progress_bars() as progress:
        sources = _sources(inputs, progress)
        load_all(settings)  # a faulty model is said once, and not for each study
        out.parent.mkdir(parents=True, exist_ok=True)
        with out.open("xb") as table:
            try:
                for name, source in sources.items():
                    progress("measuring", len(studies), len(sources))
                    studies[name] = cohort.rows_of(source, settings)
            finally:  # an interrupted run keeps the hours that it took
                rows = [row for study in studies.values() for row in study.rows]
                if kind == ".xlsx":
                    write_xlsx(table, cohort.COLUMNS, rows, frozen_columns=3)
                else:
                    table.write(cohort.as_csv(rows))
    if remarked := [
        (n, len(s.rows), "; ".join(s.remarks)) for n, s in studies.items() if s.remarks
    ]:
        show_table(["study", "rows", "why"], remarked)
    with_cysts = sum(bool(study.rows) for study in studies.values())
    say(f"{len(rows)} cystic lesion(s) in {with_cysts} of {len(studies)} studies. Saved in {out}")
    if any(study.failed for study in studies.values()):
        raise typer.Exit(1)


def _sources(inputs: list[Path], progress: Progress) -> dict[str, Source]:
    """By a name to show. What two inputs both hold is measured once."""
    from dicom_node.series.nifti_input import is_nifti
    from dicom_node.series.study import files_under, find_studies

    studies: dict[str, dict[Path, None]] = {}
    volumes: dict[Path, Path] = {}
    for path in inputs:
        found, damaged = find_studies(path, progress)
        say_unused(damaged.items())
        for study_uid, files in found.items():
            studies.setdefault(study_uid, {}).update(dict.fromkeys(map(Path.resolve, files)))
        volumes |= {file.resolve(): file for file in files_under(path) if is_nifti(file)}
    if not studies and not volumes:
        raise InputError(f"{', '.join(map(str, inputs))}: no usable CT in DICOM or NIfTI format")
    sources: dict[str, Source] = {uid: (uid, list(files)) for uid, files in studies.items()}
    return sources | {str(file): file for file in volumes.values()}
