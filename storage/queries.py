"""Answers to "what happened?", as plain rows."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Select, and_, func, select
from sqlalchemy.orm import Session, selectinload

from storage.schema import Event, Outcome, Run, Study

Row = dict[str, Any]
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


def _time(moment: datetime) -> str:
    return moment.replace(tzinfo=UTC).isoformat(timespec="seconds")


def _matching(filters: Filters) -> Select[Study]:
    query = select(Study)
    for column, value in (
        (Study.uid, filters.study_uid),
        (Study.accession, filters.accession),
        (Study.status, filters.status),
        (Study.sender, filters.sender),
    ):
        if value is not None:
            query = query.where(func.lower(column) == func.lower(value.strip()))
    if filters.patient is not None:
        words = filters.patient.replace("^", " ").replace(",", " ").split() or [""]
        named = and_(*(Study.patient_name.icontains(word, autoescape=True) for word in words))
        has_id = func.lower(Study.patient_id) == func.lower(filters.patient.strip())
        query = query.where(has_id | named)
    if filters.pipeline is not None:
        assessed = (Outcome.pipeline == filters.pipeline) & (Outcome.status == "assessed")
        query = query.where(Study.runs.any(Run.outcomes.any(assessed)))
    return query


def studies(session: Session, filters: Filters) -> list[Row]:
    """One row for each study, the newest first."""
    query = (
        _matching(filters).options(selectinload(Study.runs)).order_by(Study.last_received.desc())
    )
    if filters.since:
        query = query.where(Study.last_received >= filters.since)
    if filters.before:
        query = query.where(Study.last_received < filters.before)
    return [_study_row(study) for study in session.scalars(query.limit(filters.limit))]


def _study_row(study: Study) -> Row:
    derived = {
        "study_uid": study.uid,
        "received": _time(study.last_received),
        "version": len(study.published) or None,
    }
    return {
        name: derived[name] if name in derived else getattr(study, name) for name in STUDY_COLUMNS
    }


def errors(session: Session, filters: Filters) -> list[Row]:
    query = select(Event).where(Event.is_error).order_by(Event.id.desc())
    if filters.study_uid:
        query = query.where(Event.study_uid == filters.study_uid)
    if any((filters.patient, filters.accession, filters.status, filters.sender, filters.pipeline)):
        query = query.where(Event.study_uid.in_(_matching(filters).with_only_columns(Study.uid)))
    if filters.since:
        query = query.where(Event.at >= filters.since)
    if filters.before:
        query = query.where(Event.at < filters.before)
    return [_row(event, *EVENT_COLUMNS) for event in session.scalars(query.limit(filters.limit))]


def _row(record: object, *names: str) -> Row:
    values = {name: getattr(record, name) for name in names}
    return {name: _time(v) if isinstance(v, datetime) else v for name, v in values.items()}


def story(session: Session, study_uid: str) -> Row:
    """All that the log holds on one study."""
    study = session.get_one(Study, study_uid)
    events = session.scalars(select(Event).filter_by(study_uid=study_uid).order_by(Event.id))
    return {
        **_study_row(study),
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
                **_row(result, "file", "instance_uid"),
                **_row(d, "peer", "state", "attempts", "sent", "error"),
            }
            for result in run.objects
            for d in result.deliveries
        ],
    }
