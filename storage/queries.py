"""Answers to "what happened?", as plain rows."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Select, and_, func, select
from sqlalchemy.orm import Session

from storage.folding import folded_name, words_of
from storage.tables.accounts import AuditEntry
from storage.tables.core import Event, PipelineOutcome, Run, Study

Row = dict[str, Any]
T = TypeVar("T")
STUDY_COLUMNS = (
    "study_uid",
    "status",
    "images",
    "patient_id",
    "patient_name",
    "accession",
    "study_date",
    "description",
    "sender",
    "received",
    "version",
    "reason",
)
EVENT_COLUMNS = ("at", "study_uid", "message")
AUDIT_COLUMNS = ("at", "user_name", "address", "action", "outcome", "study_uid", "detail")
FEW_RESULTS = 5000


@dataclass(frozen=True)
class Filters:
    study_uid: str | None = None
    patient: str | None = None
    accession: str | None = None
    status: str | None = None
    sender: str | None = None
    pipeline: str | None = None
    since: datetime | None = None
    before: datetime | None = None
    limit: int | None = None
    offset: int = 0


def iso_time(moment: datetime) -> str:
    return moment.replace(tzinfo=UTC).isoformat(timespec="seconds")


def name_has(word: str) -> ColumnElement[bool]:
    return Study.search_name.contains(folded_name(word) or word, autoescape=True)


def is_patient(text: str) -> ColumnElement[bool]:
    """Of a study: `text` is its patient's ID, or words of the name in any order and case."""
    is_id = func.lower(Study.patient_id) == func.lower(text.strip())
    return is_id | and_(*map(name_has, words_of(text) or [text]))


def _conditions(session: Session, filters: Filters) -> list[ColumnElement[bool]]:
    """On a study, but for its UID and time."""
    conditions = [
        func.lower(column) == func.lower(value.strip())
        for column, value in (
            (Study.accession, filters.accession),
            (Study.status, filters.status),
            (Study.sender, filters.sender),
        )
        if value is not None
    ]
    if filters.patient is not None:
        conditions.append(is_patient(filters.patient))
    if filters.pipeline is not None:
        assessed = (PipelineOutcome.pipeline == filters.pipeline) & (
            PipelineOutcome.status == "assessed"
        )
        # Few results are quicker listed; of many, a page's worth is soon met among the studies.
        runs = select(PipelineOutcome.run_id).where(assessed)
        if session.scalar(runs.offset(FEW_RESULTS).limit(1)) is None:
            conditions.append(Study.uid.in_(select(Run.study_uid).where(Run.id.in_(runs))))
        else:
            conditions.append(Study.runs.any(Run.outcomes.any(assessed)))
    return conditions


def _window(query: Select[T], filters: Filters, uid: Any, at: Any) -> Select[T]:
    """The study, the period and the page that were asked for."""
    if filters.study_uid is not None:
        query = query.where(uid == filters.study_uid.strip())
    if filters.since:
        query = query.where(at >= filters.since)
    if filters.before:
        query = query.where(at < filters.before)
    return query.limit(filters.limit).offset(filters.offset)


def studies(session: Session, filters: Filters) -> list[Row]:
    """One row for each study, the newest first."""
    newest_first = (Study.last_received.desc(), Study.uid.desc())
    # The UIDs come first and alone, since the search's index then has all that is needed.
    found = select(Study.uid).where(*_conditions(session, filters)).order_by(*newest_first)
    found = _window(found, filters, Study.uid, Study.last_received).correlate(None)
    derived: dict[str, Any] = {
        "study_uid": Study.uid,
        "received": Study.last_received,
        "version": select(func.max(Run.version)).filter_by(study_uid=Study.uid).scalar_subquery(),
    }
    columns: list[ColumnElement[Any]] = [
        (derived[name] if name in derived else getattr(Study, name)).label(name)
        for name in STUDY_COLUMNS
    ]
    rows = session.execute(select(*columns).where(Study.uid.in_(found)).order_by(*newest_first))
    return [_row(row, *STUDY_COLUMNS) for row in rows]


def _entries(
    session: Session, query: Select[T], table: type[Event | AuditEntry], filters: Filters
) -> list[T]:
    if conditions := _conditions(session, filters):
        query = query.where(table.study_uid.in_(select(Study.uid).where(*conditions)))
    query = _window(query.order_by(table.id.desc()), filters, table.study_uid, table.at)
    return list(session.scalars(query))


def errors(session: Session, filters: Filters) -> list[Row]:
    events = _entries(session, select(Event).where(Event.is_error), Event, filters)
    return [_row(event, *EVENT_COLUMNS) for event in events]


def audit(session: Session, filters: Filters, user_name: str = "") -> list[Row]:
    query = select(AuditEntry).filter_by(user_name=user_name) if user_name else select(AuditEntry)
    return [_row(entry, *AUDIT_COLUMNS) for entry in _entries(session, query, AuditEntry, filters)]


def _row(record: object, *names: str) -> Row:
    values = {name: getattr(record, name) for name in names}
    return {name: iso_time(v) if isinstance(v, datetime) else v for name, v in values.items()}


def study_history(session: Session, study_uid: str) -> Row:
    """All that the log holds on one study."""
    study = session.get_one(Study, study_uid)
    events = session.scalars(select(Event).filter_by(study_uid=study_uid).order_by(Event.id))
    return {
        **studies(session, Filters(study_uid=study_uid))[0],
        **_row(study, "first_received"),
        "series": [
            _row(s, "uid", "number", "modality", "description", "images") for s in study.series
        ],
        "runs": [_run_row(run) for run in study.runs],
        "events": [_row(event, "at", "is_error", "message") for event in events],
    }


def _run_row(run: Run) -> Row:
    return {
        **_row(
            run, "state", "version", "queued", "started", "finished", "crashes", "error", "timings"
        ),
        "decisions": [
            _row(d, "pipeline", "series_uid", "stack", "chosen", "reason") for d in run.decisions
        ],
        "pipelines": {outcome.pipeline: outcome.details for outcome in run.outcomes},
        "deliveries": [
            {
                **_row(result, "pipeline", "file", "instance_uid"),
                **_row(d, "peer", "state", "attempts", "due", "sent", "committed", "error", "note"),
            }
            for result in run.objects
            for d in result.deliveries
        ],
    }
