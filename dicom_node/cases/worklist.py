"""Listing and searching cases, for the worklist page, the API and `cases list`."""

from collections.abc import Collection, Mapping

from pydantic import BaseModel
from sqlalchemy import ColumnElement, or_, select
from sqlalchemy.orm import Session

from dicom_node.results.assignment import Lane
from dicom_node.runtime.times import Moment
from dicom_node.triage.verdicts import Reader
from storage.folding import words_of
from storage.merges import merged_ids
from storage.queries import name_has
from storage.tables.cases import Case, CaseState, Reading
from storage.tables.core import Study

WAITING = (CaseState.OPEN, CaseState.ARBITRATION)
MAX_WORDS, FEW_MATCHES = 10, 900


class CaseRow(BaseModel):
    # Each field is read from the column of that name in `Case`, or else in `Study`. To add a column
    # to the worklist, add its field here and its cell to web/templates/worklist_rows.html.
    study_uid: str
    state: CaseState
    lane: Lane
    urgent: bool
    opened: Moment
    closed: Moment | None
    outcome: str | None
    version: int
    readings_needed: int
    readings_used: int
    patient_id: str
    patient_name: str
    accession: str
    study_date: str
    description: str


_ROWS = select(
    *(getattr(Case if hasattr(Case, name) else Study, name) for name in CaseRow.model_fields)
).join_from(Case, Study)


def _mentions(word: str, merges: Mapping[str, set[str]]) -> ColumnElement[bool]:
    """In the name, the accession, the patient ID or one that is merged with it."""
    numbers = (Study.patient_id, Study.accession)
    ways = [name_has(word), *(column.icontains(word, autoescape=True) for column in numbers)]
    if merged := [ids for each, ids in merges.items() if word.lower() in each.lower()]:
        ways.append(Study.patient_id.in_(set[str]().union(*merged)))
    return or_(*ways)


def worklist(
    session: Session,
    reader: Reader | None = None,
    states: Collection[str] = WAITING,
    lane: str | None = None,
    search: str = "",
    limit: int | None = 100,
    offset: int = 0,
    read_by: Reader | None = None,
) -> list[CaseRow]:
    """Waiting cases come urgent first, then oldest first; any others, newest first.

    With a `reader`, only the waiting cases that they may take.
    """
    if reader:
        states = set(states) & set(WAITING if reader.senior else [CaseState.OPEN])
    # A condition that every row meets would still keep the index of times from being used.
    query = _ROWS if set(states) >= set(CaseState) else _ROWS.where(Case.state.in_(states))
    if reader:
        theirs = (Reading.reader_key == reader.key) & (Reading.version >= Case.since_version)
        query = query.where(~Case.readings.any(theirs))
    if lane:
        query = query.where(Case.lane == lane)
    if read_by:
        query = query.where(
            Case.study_uid.in_(select(Reading.study_uid).filter_by(reader_key=read_by.key))
        )
    if words := words_of(search)[:MAX_WORDS]:
        merges = merged_ids(session)
        matches = [_mentions(word, merges) for word in words]
        # A rare word is fastest by its studies' UIDs; a common one soon fills a page in any order.
        few = session.scalars(select(Study.uid).where(*matches).limit(FEW_MATCHES)).all()
        query = query.where(Study.uid.in_(few)) if len(few) < FEW_MATCHES else query.where(*matches)
    if set(states) <= set(WAITING):
        query = query.order_by(Case.urgent.desc(), Case.opened, Case.study_uid)
    else:
        query = query.order_by(Case.opened.desc())
    return [CaseRow(**row._mapping) for row in session.execute(query.limit(limit).offset(offset))]


def case_row(session: Session, study_uid: str) -> CaseRow:
    return CaseRow(**session.execute(_ROWS.where(Case.study_uid == study_uid)).one()._mapping)
