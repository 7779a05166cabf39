"""Asking about cases. Verdicts leave the log through `case_view` alone, which keeps them blind."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import ColumnElement, or_, select
from sqlalchemy.orm import Session

from dicom_node.cases.record import case_of, entry_of, progress_of
from dicom_node.results.assignment import Assignment
from dicom_node.triage import machine
from dicom_node.triage.conclusion import Conclusion
from dicom_node.triage.machine import ReadingEntry, ReadingRole
from dicom_node.triage.verdicts import Reader
from storage.folding import words_of
from storage.queries import name_has
from storage.tables.cases import Case, CaseState, Reading
from storage.tables.core import Study

WAITING = (CaseState.OPEN, CaseState.ARBITRATION)
MAX_WORDS, FEW_MATCHES = 10, 900


class CaseListing(NamedTuple):
    study_uid: str
    state: str
    lane: str
    urgent: bool
    opened: datetime
    closed: datetime | None
    outcome: str | None
    version: int
    readings_needed: int
    readings_used: int
    patient_id: str
    patient_name: str
    accession: str
    study_date: str
    description: str


@dataclass(frozen=True)
class SeenReading:
    entry: ReadingEntry
    at: datetime
    version: int
    counts: bool  # false once it was corrected, or the findings changed
    reset_by: str | None = None  # who had reset the reader's password shortly before


@dataclass(frozen=True)
class CaseView:
    listed: CaseListing
    assignment: Assignment
    flag: tuple[str, str] | None  # by whom, and their comment
    readings: list[SeenReading]
    conclusion: Conclusion | None
    role: ReadingRole | None  # what the viewer may record


_LISTED = select(
    *(getattr(Case if hasattr(Case, name) else Study, name) for name in CaseListing._fields)
).join_from(Case, Study)


def _mentions(word: str) -> ColumnElement[bool]:
    numbers = (Study.patient_id, Study.accession)
    return or_(name_has(word), *(column.icontains(word, autoescape=True) for column in numbers))


def worklist(
    session: Session,
    reader: Reader | None = None,
    states: Collection[str] = WAITING,
    lane: str | None = None,
    search: str = "",
    limit: int | None = 100,
    offset: int = 0,
    read_by: Reader | None = None,
) -> list[CaseListing]:
    """Waiting cases come urgent first, then oldest first; any others, newest first.

    With a `reader`, only the waiting cases that they may take.
    """
    if reader:
        states = set(states) & set(WAITING if reader.senior else [CaseState.OPEN])
    # A condition that every row meets would still keep the index of times from being used.
    query = _LISTED if set(states) >= set(CaseState) else _LISTED.where(Case.state.in_(states))
    if reader:
        theirs = (Reading.reader_key == reader.key) & (Reading.version >= Case.since_version)
        query = query.where(~Case.readings.any(theirs))
    if lane:
        query = query.where(Case.lane == lane)
    if read_by:
        query = query.where(
            Case.study_uid.in_(select(Reading.study_uid).filter_by(reader_key=read_by.key))
        )
    if matches := [_mentions(word) for word in words_of(search)[:MAX_WORDS]]:
        # Few studies are quicker listed; of many, a page's worth is soon met among the cases.
        few = session.scalars(select(Study.uid).where(*matches).limit(FEW_MATCHES)).all()
        query = query.where(Study.uid.in_(few)) if len(few) < FEW_MATCHES else query.where(*matches)
    if set(states) <= set(WAITING):
        query = query.order_by(Case.urgent.desc(), Case.opened, Case.study_uid)
    else:
        query = query.order_by(Case.opened.desc())
    return [CaseListing(*row) for row in session.execute(query.limit(limit).offset(offset))]


def case_view(session: Session, study_uid: str, viewer: Reader | None = None) -> CaseView:
    """While a first or second reading is owed, only the viewer's own readings are in it.

    Give a `viewer` only if they have proved who they are.
    """
    case = case_of(session, study_uid)
    progress = progress_of(case)
    standing = {reading.reader_key: reading for reading in case.current_readings}.values()
    return CaseView(
        CaseListing(*session.execute(_LISTED.where(Case.study_uid == study_uid)).one()),
        Assignment.model_validate(case.assignment),
        (case.flagged_by, case.flag_comment or "") if case.flagged_by else None,
        [
            SeenReading(
                entry_of(reading),
                reading.at,
                reading.version,
                reading in standing,
                reading.reset_by,
            )
            for reading in case.readings
            if progress.state != CaseState.OPEN or (viewer and viewer.key == reading.reader_key)
        ],
        progress.conclusion,
        machine.role_for(progress, viewer) if viewer else None,
    )


def signed_after_a_reset(session: Session, reader: Reader, limit: int = 100) -> list[Reading]:
    """The newest first, so that the account's owner can tell whether they are their own."""
    theirs = select(Reading).filter_by(reader_key=reader.key).where(Reading.reset_at.is_not(None))
    return list(session.scalars(theirs.order_by(Reading.id.desc()).limit(limit)))
