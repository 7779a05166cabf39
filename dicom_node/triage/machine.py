"""A case's state, as a pure function of its assignment and its readings so far.

routine                       nobody needs to read it
open --agreement--> closed    the AI and one reader, or two readers
open --otherwise--> arbitration --a senior--> closed
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from statistics import fmean

from dicom_node.results.assignment import Assignment, Subject
from dicom_node.triage.conclusion import Conclusion, conclude
from dicom_node.triage.floors import stigmata
from dicom_node.triage.verdicts import CYSTIC, Diagnosis, Reader, Verdict, proposal
from pipelines.errors import InputError
from storage.tables.cases import CaseState


class ReadingRole(StrEnum):
    READING = "reading"
    ARBITRATION = "arbitration"
    CORRECTION = "correction"  # of the reader's own last entry


class Refused(InputError):
    """The entry is valid, but this reader may not record it in the current state of the case."""


@dataclass(frozen=True)
class ReadingEntry:
    reader: Reader
    role: ReadingRole
    verdicts: Mapping[str, Verdict]  # as `verdicts.checked` gives them
    comment: str = ""


@dataclass(frozen=True)
class Progress:
    state: CaseState
    standing: tuple[ReadingEntry, ...] = ()  # each reader's last, in the order they first read
    arbiter: Reader | None = None
    conclusion: Conclusion | None = None

    @property
    def signed_by(self) -> tuple[ReadingEntry, ...]:
        if self.state != CaseState.CLOSED:
            return ()
        return self.standing[-1:] if self.arbiter else self.standing


def progress(assignment: Assignment, entries: Sequence[ReadingEntry] = ()) -> Progress:
    """Raises `Refused` at an entry that is not allowed."""
    current = Progress(CaseState.OPEN if assignment.readers else CaseState.ROUTINE)
    for entry in entries:
        current = _step(assignment, current, entry)
    return current


def role_for(current: Progress, reader: Reader) -> ReadingRole | None:
    """The one thing that this reader may do."""
    return next((role for role in ReadingRole if not refusal_reason(current, reader, role)), None)


def readings_saved(assignment: Assignment) -> int:
    """Compared with double reading that has the same arbitration."""
    return 2 - assignment.readers


def confirms(verdict: Verdict, subject: Subject) -> bool:
    """Whether it is what the node said. Any type of cyst confirms a cyst of no named type."""
    proposed = proposal(subject)
    if proposed.diagnosis == Diagnosis.CYST:
        return verdict.diagnosis in CYSTIC
    return str(verdict) == str(proposed)


def refusal_reason(current: Progress, reader: Reader, role: ReadingRole) -> str | None:
    has_read = any(entry.reader.key == reader.key for entry in current.standing)
    if current.state == CaseState.ROUTINE:
        return "the node found nothing to read in this study; flag it first"
    if role == ReadingRole.CORRECTION:
        if not has_read:
            return f"{reader.name} has given no reading to correct"
        overruled = current.arbiter and current.arbiter.key != reader.key
        return "a senior has decided the case, and only they can correct it" if overruled else None
    if has_read:
        return f"{reader.name} has read this case already, and nobody reads a case twice"
    if current.state == CaseState.CLOSED:
        return "the case is closed"
    if role == ReadingRole.READING:
        is_open = current.state == CaseState.OPEN
        return None if is_open else "the case has its readings, and awaits a senior's arbitration"
    if not reader.senior:
        return "only a senior arbitrates"
    return None if current.state == CaseState.ARBITRATION else "there is nothing to arbitrate yet"


def _step(assignment: Assignment, current: Progress, entry: ReadingEntry) -> Progress:
    if why := refusal_reason(current, entry.reader, entry.role):
        raise Refused(why)
    standing = tuple({e.reader.key: e for e in (*current.standing, entry)}.values())
    subjects = assignment.subjects
    if entry.role == ReadingRole.ARBITRATION or current.arbiter:
        return Progress(
            CaseState.CLOSED, standing, entry.reader, conclude(subjects, entry.verdicts)
        )
    # Readers have now seen each other's verdicts, so a correction does not end the arbitration.
    if current.state == CaseState.ARBITRATION or len(standing) < assignment.readers:
        return Progress(current.state, standing)
    verdicts = [e.verdicts for e in standing]
    agreed = (_with_the_node if len(verdicts) == 1 else _with_each_other)(subjects, verdicts)
    return Progress(CaseState.CLOSED if agreed else CaseState.ARBITRATION, standing, None, agreed)


def _with_the_node(
    subjects: list[Subject], readings: list[Mapping[str, Verdict]]
) -> Conclusion | None:
    """One reader closes a case only with the node's diagnoses and the outcome that they imply."""
    own = conclude(subjects, readings[0])
    proposed = conclude(subjects, {subject.label: proposal(subject) for subject in subjects})
    agrees = own.outcome == proposed.outcome and all(
        confirms(f.verdict, f.proposed)
        and f.verdict.grade != "malignant"
        and set(stigmata(f.corrected)) <= set(stigmata(f.proposed))
        for f in own.findings
    )
    return own if agrees else None


def _with_each_other(
    subjects: list[Subject], readings: list[Mapping[str, Verdict]]
) -> Conclusion | None:
    """The same diagnoses and outcome, which must also survive merging their corrections."""
    merged = {}
    for subject in subjects:
        first, second = (verdicts[subject.label] for verdicts in readings)
        criteria = first.criteria | second.criteria
        if str(first) != str(second) or criteria != second.criteria | first.criteria:
            return None
        measurements = first.measurements | second.measurements
        for key in first.measurements.keys() & second.measurements.keys():
            mean = fmean([first.measurements[key], second.measurements[key]])
            measurements[key] = round(mean, subject.terms[key].decimals)
        merged[subject.label] = first.model_copy(
            update={"measurements": measurements, "criteria": criteria}
        )
    together = conclude(subjects, merged)
    same = all(conclude(subjects, own).outcome == together.outcome for own in readings)
    return together if same else None
