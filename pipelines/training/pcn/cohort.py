"""A site's table of lesions with their pathology."""

import hashlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pipelines.clinical.pathology import GRADE_SPELLINGS, NEOPLASM_SPELLINGS
from pipelines.errors import InputError
from pipelines.pcn.classifiers.cascade import Seen, Values
from pipelines.pcn.classifiers.tasks import AGE, INPUTS, SEX, Task
from pipelines.pcn.feature_list import FEATURES
from pipelines.tables import TableRow, folded, folded_id, read_table

_COLUMNS = {key: key for key in INPUTS} | {AGE: "age", SEX: "sex"}
_OTHER_NAMES = {
    "patient": ["patient id"],
    "study_uid": ["study instance uid"],
    "age": [AGE, "patient age"],
    "sex": ["gender", "patient sex"],
    "diagnosis": ["pathology", "histology"],
    "grade": ["dysplasia"],
}
_SEXES = {"F": ["female", "woman", "w"], "M": ["male", "man"], "O": ["other", "u", "unknown"]}
_DIAGNOSES = NEOPLASM_SPELLINGS | {
    "other": ["pseudocyst", "neuroendocrine", "NET", "PNET", "indeterminate", "unknown", "none"],
}
_FRACTIONS = ("solid_ratio", "lesion_in_head", "lesion_in_body", "lesion_in_tail")
_IDENTIFYING = ("pancreas_total_ml", "pancreas_net_ml", "lesion_diameter_mm", "lesion_ml")


@dataclass(frozen=True)
class LesionRecord:
    """One lesion."""

    patient: str
    study: str
    row: int
    values: Values
    answers: frozenset[str]  # the true ones, such as mucinous, IPMN and malignant


@dataclass(frozen=True)
class Cohort:
    path: Path
    cases: list[LesionRecord]  # in an order that does not depend on the table's
    keys: list[str]  # of the features that the table has a column for
    notes: list[str]  # on what was left out

    def of(self, task: Task) -> list[LesionRecord]:
        return of_task(self.cases, task)


def of_task(cases: Sequence[LesionRecord], task: Task) -> list[LesionRecord]:
    return [case for case in cases if case.answers & {task.positive, task.negative}]


def patients(cases: Sequence[LesionRecord], answer: str | None = None) -> int:
    return len({case.patient for case in cases if answer is None or answer in case.answers})


def read_cohort(path: Path, needed: Collection[str] = ()) -> Cohort:
    """`needed` names the features that must have a column, if only an empty one."""
    required = ["patient", "diagnosis", *(_COLUMNS[key] for key in INPUTS if key in needed)]
    table = read_table(path, required, _OTHER_NAMES)
    keys = [key for key, column in _COLUMNS.items() if column in table]
    cases: dict[object, LesionRecord] = {}
    owners: dict[str, LesionRecord] = {}
    for row in table.rows:
        if not (answers := _answers(row)):
            continue
        values = {key: _value(row, key) for key in keys}
        study, lesion = row["study_uid"].text(), folded(row["lesion"].text())
        case = LesionRecord(_patient(row), study, row.number, values, answers)
        identity = case.patient, study, lesion, "" if study and lesion else repr(values)
        if (first := cases.setdefault(identity, case)) is not case:
            raise row["patient"].fault(f"this lesion is in row {first.row} too")
        # One scan under two IDs would be in two folds, and count twice towards a validation.
        marks = {"study": study, "measurements": repr(values) if identifying_sizes(case) else ""}
        for what, mark in marks.items():
            if mark and (first := owners.setdefault(mark, case)).patient != case.patient:
                raise row["patient"].fault(f"row {first.row} has the same {what} under another ID")
    if not cases:
        raise InputError(f"{path} has no row whose diagnosis is IPMN, MCN, SCN or SPN")
    ungraded = sum(
        "mucinous" in c.answers and not c.answers & {*GRADE_SPELLINGS} for c in cases.values()
    )
    absent = [column for key, column in _COLUMNS.items() if key not in keys]
    notes = {
        "Rows left out, with no diagnosis or another than these four": len(table.rows) - len(cases),
        "Mucinous lesions left out of task 2, with no grade": ungraded,
        "Columns that the table lacks": ", ".join(absent),
    }
    return Cohort(
        path,
        [cases[identity] for identity in sorted(cases, key=repr)],
        keys,
        [f"{title}: {what}." for title, what in notes.items() if what],
    )


def _patient(row: TableRow) -> str:
    cell = row["patient"]
    if not folded(cell.text()):
        raise cell.fault("it is empty, and cases are kept apart by patient")
    return folded_id(cell.identifier())


def _answers(row: TableRow) -> frozenset[str]:
    diagnosis = row["diagnosis"].choice(_DIAGNOSES)
    if diagnosis is None and row["grade"].text():
        raise row["diagnosis"].fault("it is empty, though the row has a grade")
    if diagnosis in ("SCN", "SPN"):
        return frozenset({diagnosis, "non-mucinous"})
    if diagnosis in ("IPMN", "MCN"):
        grade = row["grade"].choice(GRADE_SPELLINGS)
        return frozenset(
            {diagnosis, "mucinous", *([grade] if grade and grade != "unknown" else [])}
        )
    return frozenset()


def _value(row: TableRow, key: str) -> float | None:
    cell = row[_COLUMNS[key]]
    if key == SEX:
        return {"F": 1.0, "M": 0.0}.get(cell.choice(_SEXES) or "")
    if key == AGE:
        return cell.number(0, 120)
    return cell.number(-1e6 if FEATURES[key].unit == "HU" else 0, 1 if key in _FRACTIONS else 1e6)


def fingerprints(cohort: Cohort) -> Seen:
    """The salt comes from the measurements, so that the same table gives the same model."""
    measurements = repr([sorted(case.values.items()) for case in cohort.cases])
    salt = hashlib.sha256(measurements.encode()).hexdigest()[:32]
    digests = {digest for case in cohort.cases for digest in _digests(case, salt)}
    return Seen(salt=salt, digests=sorted(digests))


def seen_in_training(cases: Sequence[LesionRecord], seen: Seen) -> list[LesionRecord]:
    known = set(seen.digests)
    return [case for case in cases if known.intersection(_digests(case, seen.salt))]


def refuse_overlap(cohort: Cohort, seen: Seen) -> None:
    if again := seen_in_training(cohort.cases, seen):
        rows = ", ".join(map(str, sorted(case.row for case in again)[:10]))
        raise InputError(
            f"{cohort.path}: {patients(again)} of its patients were in this model's training, by "
            f"their ID, study or measurements (rows {rows}{', ...' if len(again) > 10 else ''}); "
            "take them out, or rename those who only share an ID with another hospital's patient"
        )


def identifying_sizes(case: LesionRecord) -> list[float | None]:
    """Those by which a scan is known under another name. Empty unless it has them all."""
    sizes = [case.values.get(key) for key in _IDENTIFYING]
    return [] if None in sizes else sizes


def _digests(case: LesionRecord, salt: str) -> Iterator[str]:
    marks = [f"patient {case.patient}", *([f"study {case.study}"] if case.study else [])]
    if sizes := identifying_sizes(case):
        marks.append(f"sizes {sizes}")
    for mark in marks:
        yield hashlib.blake2b(mark.encode(), key=salt.encode()[:64], digest_size=8).hexdigest()
