"""A site's table of pathology or follow-up, as CSV or xlsx."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from dicom_node.outcomes.diagnoses import Basis, Truth, basis_in, diagnosis_in
from dicom_node.outcomes.matching import ID_COLUMNS, OTHER_NAMES, StudyIndex, StudyRef, Unmatched
from dicom_node.triage.verdicts import Diagnosis
from pipelines.errors import InputError
from pipelines.tables import TableRow, folded, read_table

MAX_FAULTS_SHOWN = 5
_OTHER_NAMES = OTHER_NAMES | {
    "diagnosis": ["pathology", "histology", "outcome", "final diagnosis", "result"],
    "grade": ["dysplasia", "dysplasia grade", "grade of dysplasia"],
    "basis": ["method", "evidence", "verified by", "reference standard"],
    "size_mm": ["lesion size mm", "diameter mm"],
}

Truths = dict[StudyRef, list[Truth]]


class SkippedRow(NamedTuple):
    number: int
    names: str  # the IDs that it gives
    why: str


class OutcomeTable(NamedTuple):
    truths: Truths
    skipped: list[SkippedRow]
    unused_columns: list[str]  # one may be a grade or a size under a name that is not known


def read_outcomes(path: Path, studies: StudyIndex, basis: Basis = Basis.NOT_STATED) -> OutcomeTable:
    """`basis` is for the rows that state none. A cell that cannot be read refuses the table."""
    table = read_table(path, ["diagnosis"], _OTHER_NAMES, one_of=ID_COLUMNS)
    matched: dict[StudyRef, list[tuple[TableRow, Truth]]] = defaultdict(list)
    skipped, faults = [], []
    for row in table.rows:
        try:
            truth = truth_in(row, basis)
            matched[studies.match(row)].append((row, truth))
        except Unmatched as reason:
            skipped.append(skipped_row(row, str(reason)))
        except InputError as fault:
            faults.append(str(fault))
    if faults := list(dict.fromkeys(faults)):
        shown = [fault.removeprefix(f"{path}: ") for fault in faults[:MAX_FAULTS_SHOWN]]
        more = [f"{len(faults) - len(shown)} more rows have faults"] if faults[len(shown) :] else []
        raise InputError(f"{path}: {'. '.join([*shown, *more])}. Nothing is imported.")
    truths: Truths = {}
    for study, rows in matched.items():
        if _contradict([truth for _, truth in rows]):
            numbers = ", ".join(str(row.number) for row, _ in rows[:10])
            why = f"rows {numbers} differ on one study; if it has several lesions, fill in `lesion`"
            skipped += [skipped_row(row, why) for row, _ in rows]
        else:  # of a repeated row, the one that gives a size is kept
            by_size = sorted((truth for _, truth in rows), key=lambda truth: truth.size_mm or 0)
            truths[study] = list({(folded(t.lesion), t.basis): t for t in by_size}.values())
    return OutcomeTable(truths, sorted(skipped), table.other_columns([*_OTHER_NAMES, "lesion"]))


def skipped_row(row: TableRow, why: str) -> SkippedRow:
    names = filter(None, (row[column].text()[:64] for column in ID_COLUMNS))
    return SkippedRow(row.number, ", ".join(names), why)


def truth_in(row: TableRow, basis: Basis = Basis.NOT_STATED) -> Truth:
    if not (diagnosis := diagnosis_in(row)):
        raise Unmatched("it has no diagnosis")
    return Truth(
        *diagnosis,
        basis=basis_in(row) or basis,
        lesion=row["lesion"].identifier()[:64],
        size_mm=row["size_mm"].number(0, 500) or None,
        patient_id=row["patient_id"].identifier(),
    )


def _contradict(truths: list[Truth]) -> bool:
    """Two diagnoses of one lesion on one basis, or a study both with and without a lesion."""
    said: dict[tuple[Basis, str], set[str]] = defaultdict(set)
    for truth in truths:
        said[truth.basis, folded(truth.lesion)].add(str(truth))
    return any(len(each) > 1 for each in said.values()) or any(
        each != {Diagnosis.NO_LESION} and said.get((basis, "")) == {Diagnosis.NO_LESION}
        for (basis, _), each in said.items()
    )
