"""The outcomes of a cohort's studies, which are kept beside the tables that `run` wrote."""

from pathlib import Path

from dicom_node.outcomes.diagnoses import Basis
from dicom_node.outcomes.matching import StudyIndex, StudyRef
from dicom_node.outcomes.table import Truths, read_outcomes
from dicom_node.reports.spreadsheet import write_csv
from dicom_node.results.cohort_columns import STUDIES_FILE
from pipelines.errors import InputError
from pipelines.tables import TableRow, read_table

OUTCOMES_FILE = "imported-outcomes.csv"
_COLUMNS = ("diagnosis", "grade", "basis", "lesion", "size_mm", "patient_id")


def cohort_studies(folder: Path) -> dict[StudyRef, TableRow]:
    if not (folder / STUDIES_FILE).is_file():
        raise InputError(f"{folder} has no {STUDIES_FILE}; name the folder that `run --out` wrote")
    table = read_table(folder / STUDIES_FILE, ["study_uid", "source", "status", "lane"])
    return {_study(row): row for row in table.rows}


def _study(row: TableRow) -> StudyRef:
    uid, source = row["study_uid"].text(), row["source"].text()
    patient_id, accession = row["patient_id"].identifier(), row["accession"].identifier()
    return StudyRef(uid, source, patient_id, accession, row["study_date"].day())


def saved_outcomes(folder: Path, studies: StudyIndex) -> Truths:
    """Of those studies that are still in the cohort, with the same patient."""
    file = folder / OUTCOMES_FILE
    return read_outcomes(file, studies)[0] if file.exists() else {}


def save_outcomes(folder: Path, earlier: Truths, truths: Truths) -> None:
    """They replace what their studies had on the same basis, or with no stated basis."""
    merged = dict(earlier)
    for study, own in truths.items():
        replaced = {Basis.NOT_STATED, *(truth.basis for truth in own)}
        merged[study] = own + [t for t in earlier.get(study, []) if t.basis not in replaced]
    rows = (
        [study.study_uid, study.source, *(getattr(truth, column) for column in _COLUMNS)]
        for study, own in merged.items()
        for truth in own
    )
    draft = folder / f".{OUTCOMES_FILE}"
    with draft.open("w", encoding="utf-8-sig", newline="") as file:
        write_csv(file, ("study_uid", "source", *_COLUMNS), rows)
    draft.replace(folder / OUTCOMES_FILE)
