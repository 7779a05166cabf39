"""A case's state, as a pure function of its assignment and its readings so far.

routine                       nobody needs to read it
open --agreement--> closed    the AI and one reader, or two readers
open --otherwise--> arbitration --a senior--> closed
rejected                      its images were rejected, so nobody can read it
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from dicom_node.results.assignment import Assignment, Lane
from dicom_node.triage import agreement
from dicom_node.triage.conclusion import Conclusion, conclude
from dicom_node.triage.verdicts import Reader, Verdict
from pipelines.errors import InputError
from storage.tables.cases import CaseState

IMAGES_REJECTED = "the images of this case were rejected, so it cannot be read"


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
    legacy: bool = False  # release 0.1.0 recorded it, so it concludes by that release's rules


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
    unread = CaseState.REJECTED if assignment.lane == Lane.REJECTED else CaseState.ROUTINE
    current = Progress(CaseState.OPEN if assignment.readers else unread)
    for entry in entries:
        current = _step(assignment, current, entry)
    return current


def role_for(current: Progress, reader: Reader) -> ReadingRole | None:
    """The one thing that this reader may do."""
    return next((role for role in ReadingRole if not refusal_reason(current, reader, role)), None)


def readings_saved(assignment: Assignment) -> int:
    """Compared with double reading that has the same arbitration."""
    return 2 - assignment.readers


def refusal_reason(current: Progress, reader: Reader, role: ReadingRole) -> str | None:
    has_read = any(entry.reader.key == reader.key for entry in current.standing)
    if current.state == CaseState.REJECTED:
        return IMAGES_REJECTED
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
        decided = conclude(
            subjects, entry.verdicts, {entry.reader.name: entry.verdicts}, entry.legacy
        )
        return Progress(CaseState.CLOSED, standing, entry.reader, decided)
    # Readers have now seen each other's verdicts, so a correction does not end the arbitration.
    if current.state == CaseState.ARBITRATION or len(standing) < assignment.readers:
        return Progress(current.state, standing)
    if len(standing) == 1:
        agreed = agreement.with_the_node(subjects, entry.reader.name, entry.verdicts, entry.legacy)
    else:
        merge = agreement.by_averaging if entry.legacy else agreement.with_each_other
        agreed = merge(subjects, {e.reader.name: e.verdicts for e in standing})
    return Progress(CaseState.CLOSED if agreed else CaseState.ARBITRATION, standing, None, agreed)
