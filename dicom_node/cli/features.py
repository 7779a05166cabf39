"""`features`."""

from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from dicom_node.cli.display import progress_bars, say, say_unused, show_table
from dicom_node.cli.options import Config, settings_from
from pipelines.errors import InputError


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
    from dicom_node.cohort import cysts
    from dicom_node.cohort.analysis import CohortAnalysis
    from dicom_node.cohort.inputs import find_inputs
    from dicom_node.cohort.tables import write_table

    with progress_bars() as progress:
        studies, damaged = find_inputs(inputs, progress)
    say_unused(damaged.items())
    settings = cysts.for_cysts_alone(settings)
    with (
        TemporaryDirectory() as scratch,
        closing(CohortAnalysis(studies, Path(scratch), settings, with_objects=False)) as cohort,
    ):
        cohort.load_models()  # a faulty model is said once, and not for each study
        out.parent.mkdir(parents=True, exist_ok=True)
        with out.open("xb") as table, progress_bars() as progress:
            try:
                cohort.run(progress)
            finally:  # an interrupted run keeps the hours that it took
                found = [(study, cysts.measured(study, r)) for study, r in cohort.results()]
                rows = [row for _, measured in found for row in measured.rows]
                write_table(table, kind, cysts.COLUMNS, rows)
        has_failed = any(result.status == "failed" for _, result in cohort.results())
    if remarked := [(s.name, len(m.rows), "; ".join(m.remarks)) for s, m in found if m.remarks]:
        show_table(["study", "rows", "why"], remarked)
    with_cysts = sum(bool(measured.rows) for _, measured in found)
    say(f"{len(rows)} cystic lesion(s) in {with_cysts} of {len(found)} studies. Saved in {out}")
    if has_failed or cohort.without_result:
        raise typer.Exit(1)
