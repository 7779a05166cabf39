"""Past cases through the state machine, without the floors, to count the readings."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from dicom_node.results.assignment import Assignment, Subject
from dicom_node.triage import machine
from dicom_node.triage.lanes import by_the_table
from dicom_node.triage.machine import ReadingEntry, ReadingRole
from dicom_node.triage.verdicts import Diagnosis, Reader, Verdict
from pipelines.clinical.concerns import Classification, CystClass
from pipelines.tables import TableRow, read_table
from storage.tables.cases import CaseState

COLUMNS = ("ai_class", "reader_1", "reader_2", "senior")
CLASSES: dict[CystClass, tuple[str, ...]] = {
    "non-mucinous": (),
    "precancerous": ("mucinous precancerous",),
    "malignant": ("mucinous malignant",),
}
_LABEL = "Cystic lesion"


@dataclass
class Replay:
    cases: Counter[str] = field(default_factory=Counter)  # these three by the AI's class
    arbitrated: Counter[str] = field(default_factory=Counter)
    readings: Counter[str] = field(default_factory=Counter)
    undecided: int = 0  # arbitrations for which the table has no senior's class
    as_read: int | None = 0  # what double reading took, if every row names both readers

    @property
    def double_reading(self) -> int:
        """As the paper counts it: two for each case, and the same arbitrations."""
        return 2 * self.cases.total() + self.arbitrated.total()

    @property
    def saved(self) -> int:
        return self.double_reading - self.readings.total()


def replay(path: Path) -> Replay:
    tally = Replay()
    for row in read_table(path, COLUMNS).rows:
        first, second, senior = (row[column].choice(CLASSES) for column in COLUMNS[1:])
        ai_class = _needed(row, "ai_class", "every case needs the AI's class")
        why = f"a {ai_class} case needs this reading"
        needed = COLUMNS[1 : 1 + _assignment(ai_class).readers]
        readings, arbitrated = _run(ai_class, *(_needed(row, column, why) for column in needed))
        tally.cases[ai_class] += 1
        tally.readings[ai_class] += readings
        tally.arbitrated[ai_class] += arbitrated
        tally.undecided += arbitrated and senior is None
        known = tally.as_read is not None and second is not None
        tally.as_read = (tally.as_read or 0) + 2 + (first != second) if known else None
    return tally


def _needed(row: TableRow, column: str, why: str) -> CystClass:
    if given := row[column].choice(CLASSES):
        return given
    raise row[column].fault(f"it is empty, and {why}")


def _verdict(cyst_class: CystClass) -> Verdict:
    """One type stands for each class, since the table names no types."""
    if cyst_class == "non-mucinous":
        return Verdict(diagnosis=Diagnosis.SCN)
    return Verdict(diagnosis=Diagnosis.IPMN, grade=cyst_class)


@cache
def _assignment(ai_class: CystClass) -> Assignment:
    classification = Classification(
        cyst_class=ai_class,
        diagnosis="SCN" if ai_class == "non-mucinous" else "IPMN",
        answers=[],
        near_threshold=False,
        validated=True,
        model="",
    )
    return by_the_table([Subject(label=_LABEL, kind="cystic", classification=classification)])


@cache
def _run(ai_class: CystClass, *classes: CystClass) -> tuple[int, bool]:
    """The readings that close the case, and whether the last is a senior's."""
    entries = [
        ReadingEntry(Reader(column), ReadingRole.READING, {_LABEL: _verdict(given)})
        for column, given in zip(COLUMNS[1:], classes, strict=False)
    ]
    # A senior's verdict closes the case, whatever it is.
    arbitrated = machine.progress(_assignment(ai_class), entries).state == CaseState.ARBITRATION
    return len(entries) + arbitrated, arbitrated
