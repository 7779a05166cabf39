"""The outcomes of a cohort's studies, which are kept beside the tables that `run` wrote."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from dicom_node.outcomes.diagnoses import Basis, basis_in, surest
from dicom_node.outcomes.matching import StudyIndex, StudyRef, Unmatched
from dicom_node.outcomes.table import Truths, truth_in
from dicom_node.reports.spreadsheet import write_csv
from dicom_node.results.cohort_columns import STUDIES_FILE
from dicom_node.results.study_result import versions_of
from pipelines.errors import InputError
from pipelines.tables import TableRow, read_table

OUTCOMES_FILE = "imported-outcomes.csv"
_OF_TRUTH = ("diagnosis", "grade", "basis", "lesion", "size_mm", "patient_id")
_COLUMNS = ("study_uid", "source", *_OF_TRUTH, "models")  # the models that numbered the lesions

CohortStudies = Mapping[StudyRef, TableRow]


def cohort_studies(
    folder: Path, day_first: bool | None = None, required: Collection[str] = ()
) -> CohortStudies:
    if not (folder / STUDIES_FILE).is_file():
        raise InputError(f"{folder} has no {STUDIES_FILE}; name the folder that `run --out` wrote")
    table = read_table(folder / STUDIES_FILE, ["study_uid", "source", *required])
    return {_study(row, day_first): row for row in table.rows}


def _study(row: TableRow, day_first: bool | None) -> StudyRef:
    uid, source = row["study_uid"].text(), row["source"].text()
    patient_id, accession = row["patient_id"].identifier(), row["accession"].identifier()
    return StudyRef(uid, source, patient_id, accession, row["study_date"].day(day_first))


def models_in(row: TableRow) -> list[str]:
    return [model.strip() for model in row["models"].text().split(";") if model.strip()]


def saved_outcomes(folder: Path, studies: CohortStudies) -> tuple[Truths, int]:
    """The surest of each study, and how many are of no study in the cohort with that patient."""
    index, truths, unmatched = StudyIndex(studies), defaultdict(list), 0
    for row in _saved_rows(folder):
        try:
            study, truth = index.match(row), truth_in(row)
        except Unmatched:
            unmatched += 1
            continue
        then, now = (versions_of(models_in(each)) for each in (row, studies[study]))
        truths[study].append(replace(truth, is_relabelled=then != now))
    return {study: surest(own) for study, own in truths.items()}, unmatched


def save_outcomes(
    folder: Path, studies: CohortStudies, truths: Truths, replace_all: bool = False
) -> None:
    """They replace what their studies had on the same basis, or with no stated basis.

    Those of a study that the last run left out are kept, since a later run may have it again.
    """
    rows, replaced = [], set()
    for study, own in truths.items():
        for truth in own:
            said = (getattr(truth, column) for column in _OF_TRUTH)
            rows.append([study.study_uid, study.source, *said, studies[study]["models"].text()])
            replaced |= {(study.study_uid, truth.basis), (study.study_uid, Basis.NOT_STATED)}
    for row in [] if replace_all else _saved_rows(folder):
        if (row["study_uid"].text(), basis_in(row)) not in replaced:
            rows.append([row[column].text() for column in _COLUMNS])
    draft = folder / f".{OUTCOMES_FILE}"
    with draft.open("w", encoding="utf-8-sig", newline="") as file:
        write_csv(file, _COLUMNS, rows)
    draft.replace(folder / OUTCOMES_FILE)


def _saved_rows(folder: Path) -> list[TableRow]:
    file = folder / OUTCOMES_FILE
    return read_table(file, _COLUMNS, may_be_empty=True).rows if file.exists() else []
