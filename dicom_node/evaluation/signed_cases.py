"""What readers said in closed cases. No other case's readings are fetched, so none can leak."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

from sqlalchemy import Text, cast, select
from sqlalchemy.orm import Session

from dicom_node.cases.state import entry_of
from dicom_node.evaluation.observations import BlindReading, ClassPair, SignedCase
from dicom_node.outcomes.diagnoses import Basis, Truth
from dicom_node.results.assignment import LONG_AXIS, Assignment, Subject
from dicom_node.triage.agreement import Verdicts, aligned, confirms
from dicom_node.triage.machine import ReadingEntry, ReadingRole
from dicom_node.triage.verdicts import Diagnosis, Verdict, proposal
from storage.tables.cases import Case, CaseState, Reading


def signed_cases(session: Session, uids: Sequence[str]) -> dict[str, SignedCase]:
    # Asked for its state, SQLite would walk all closed cases for each batch.
    closed = Case.study_uid.in_(uids) & (Case.state + "" == CaseState.CLOSED)
    current = select(Reading).join(Case).where(closed, Reading.version >= Case.since_version)
    entries: dict[str, list[ReadingEntry]] = defaultdict(list)
    for reading in session.scalars(current.order_by(Reading.number)):
        entries[reading.study_uid].append(entry_of(reading))
    assignment = cast(Case.assignment, Text)
    columns = select(Case.study_uid, assignment, Case.readings_used, Case.readings_saved)
    return {
        uid: _signed(Assignment.model_validate_json(text), entries[uid], used, saved)
        for uid, text, used, saved in session.execute(columns.where(closed))
        if entries[uid]
    }


def _signed(
    assignment: Assignment, entries: list[ReadingEntry], used: int, saved: int
) -> SignedCase:
    subjects = {subject.label: subject for subject in assignment.subjects}
    blind = [entry for entry in entries if entry.role == ReadingRole.READING]
    return SignedCase(
        # The last entry of a closed case is the senior's, or has the diagnoses that all agreed on.
        _diagnoses(entries[-1].verdicts, subjects),
        [
            BlindReading(e.reader.name, e.reader.key, _diagnoses(e.verdicts, subjects))
            for e in blind
        ],
        list(_pairs(blind, subjects)),
        used,
        saved,
        any(entry.role == ReadingRole.ARBITRATION for entry in entries),
    )


def _diagnoses(verdicts: Verdicts, subjects: Mapping[str, Subject]) -> list[Truth]:
    diagnoses = []
    for label, verdict in verdicts.items():
        proposed = subjects[label].measurements if label in subjects else {}
        size_mm = (proposed | verdict.measurements).get(LONG_AXIS)
        diagnoses.append(Truth(verdict.diagnosis, verdict.grade, Basis.READERS, label, size_mm))
    return diagnoses


def _pairs(blind: list[ReadingEntry], subjects: Mapping[str, Subject]) -> Iterator[ClassPair]:
    for entry in blind:
        for label in _findings(subjects, entry.verdicts):
            subject, verdict = subjects.get(label), entry.verdicts[label]
            proposed = _class(proposal(subject) if subject else None)
            # Any type of cyst confirms a cyst of no named type.
            said = proposed if subject and confirms(verdict, subject) else _class(verdict)
            yield ClassPair((entry.reader.key, None), (said, proposed))
    for one, other in combinations(sorted(blind, key=lambda entry: entry.reader.key), 2):
        ones, others = aligned(one.verdicts, other.verdicts)
        for label in _findings(subjects, ones, others):
            both = _class(ones.get(label)), _class(others.get(label))
            yield ClassPair((one.reader.key, other.reader.key), both)


def _findings(subjects: Mapping[str, Subject], *readings: Verdicts) -> list[str]:
    """Beside an added lesion, "no lesion" on the unmarked gland is nothing that they agree on."""
    labels = list(dict.fromkeys(label for reading in readings for label in reading))
    clear = [
        label
        for label, subject in subjects.items()
        if subject.kind == "unmarked"
        and all(_class(reading.get(label)) == Diagnosis.NO_LESION for reading in readings)
    ]
    return [label for label in labels if label not in clear] or labels


def _class(verdict: Verdict | None) -> str:
    """A lesion that only the other added has no verdict."""
    return verdict.lesion_class if verdict else Diagnosis.NO_LESION.value
