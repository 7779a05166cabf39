"""Answers to "what happened?", as plain rows."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from typing import Any, TypeVarTuple

from sqlalchemy import ColumnElement, Select, and_, case, func, select
from sqlalchemy.orm import Session

from storage.error_kinds import ErrorKind
from storage.folding import folded_name, words_of
from storage.merges import merged_ids
from storage.tables.accounts import AuditEntry
from storage.tables.cases import Case, CaseFinding, CaseState
from storage.tables.core import Event, PipelineOutcome, Run, Study

Row = dict[str, Any]
Ts = TypeVarTuple("Ts")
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
    "lane",
)
FINDING_COLUMNS = (
    *("study_uid", "patient_id", "patient_name", "accession", "study_date", "received"),
    *("lane", "state", "label", "kind", "ai_diagnosis", "ai_grade", "ai_size_mm"),
    *("class_validated", "final_diagnosis", "final_grade", "final_size_mm", "outcome"),
)
EVENT_COLUMNS = ("at", "study_uid", "message", "kind")
AUDIT_COLUMNS = ("at", "user_name", "address", "action", "outcome", "study_uid", "detail")
FEW_RESULTS = 5000
# The readers' once they have signed, and until then the node's.
_DIAGNOSIS = func.coalesce(CaseFinding.final_diagnosis, CaseFinding.ai_diagnosis)
_NOT_REJECTED = Case.state != CaseState.REJECTED


@dataclass(frozen=True)
class Filters:
    study_uid: str | None = None
    patient: str | None = None
    accession: str | None = None
    status: str | None = None
    sender: str | None = None
    pipeline: str | None = None
    lane: str | None = None
    diagnoses: Collection[str] | None = None  # a finding has one of these
    examined_since: date | None = None
    examined_until: date | None = None
    since: datetime | None = None
    before: datetime | None = None
    limit: int | None = None
    offset: int = 0


def iso_time(moment: datetime) -> str:
    return moment.replace(tzinfo=UTC).isoformat(timespec="seconds")


def name_has(word: str) -> ColumnElement[bool]:
    return Study.search_name.contains(folded_name(word) or word, autoescape=True)


def _is_patient(session: Session, text: str) -> ColumnElement[bool]:
    """`text` is the study's patient ID, one merged with it, or words of the name in any order."""
    typed = text.strip()
    merged = (ids for each, ids in merged_ids(session).items() if each.lower() == typed.lower())
    is_id = func.lower(Study.patient_id).in_(map(func.lower, sorted({typed}.union(*merged))))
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
        conditions.append(_is_patient(session, filters.patient))
    if filters.examined_since or filters.examined_until:
        first, last = filters.examined_since or date.min, filters.examined_until or date.max
        conditions.append(_is_examined(first, last))
    if filters.pipeline is not None:
        assessed = (PipelineOutcome.pipeline == filters.pipeline) & (
            PipelineOutcome.status == "assessed"
        )
        runs = select(PipelineOutcome.run_id).where(assessed)
        if _are_few(session, runs):
            conditions.append(Study.uid.in_(select(Run.study_uid).where(Run.id.in_(runs))))
        else:
            conditions.append(Study.runs.any(Run.outcomes.any(assessed)))
    if filters.lane is not None:
        in_lane = select(Case.study_uid).where(Case.lane == filters.lane)
        conditions.append(_is_among(session, in_lane, Case.study_uid))
    if filters.diagnoses is not None:
        found = select(CaseFinding.study_uid).join(Case)
        found = found.where(_DIAGNOSIS.in_(filters.diagnoses), _NOT_REJECTED)
        conditions.append(_is_among(session, found, CaseFinding.study_uid))
    return conditions


def _are_few(session: Session, matches: Select[Any]) -> bool:
    """Few are quicker listed; of many, a page's worth is soon met among the studies."""
    return session.scalar(matches.offset(FEW_RESULTS).limit(1)) is None


def _is_among(session: Session, uids: Select[str], uid: Any) -> ColumnElement[bool]:
    if _are_few(session, uids):
        return Study.uid.in_(uids.correlate(None))
    return uids.where(uid == Study.uid).correlate(Study).exists()


def _is_examined(first: date, last: date) -> ColumnElement[bool]:
    """Old scanners write 2019.03.01. A study without a date is in no period."""
    day: Any = Study.study_date
    for separator in "./-":
        day = func.replace(day, separator, "")
    bounds = (bound.isoformat().replace("-", "") for bound in (first, last))
    return and_(day.between(*bounds), func.length(day) == len("YYYYMMDD"))


def _window(query: Select[*Ts], filters: Filters, uid: Any, at: Any) -> Select[*Ts]:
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
        "lane": select(Case.lane).filter_by(study_uid=Study.uid).scalar_subquery(),
    }
    columns: list[ColumnElement[Any]] = [
        (derived[name] if name in derived else getattr(Study, name)).label(name)
        for name in STUDY_COLUMNS
    ]
    rows = session.execute(select(*columns).where(Study.uid.in_(found)).order_by(*newest_first))
    return [_row(row, *STUDY_COLUMNS) for row in rows]


def findings(session: Session, filters: Filters) -> list[Row]:
    """The rows of `v_findings`, the newest study first."""
    # The last table that has a column of that name gives it.
    known: dict[str, Any] = {"received": Study.last_received.label("received")}
    for table in (Study, Case, CaseFinding):
        known |= dict(table.__table__.columns.items())
    query = select(*(known[name] for name in FINDING_COLUMNS))
    query = query.select_from(CaseFinding).join(Case).join(Study).where(_NOT_REJECTED)
    query = query.where(*_conditions(session, replace(filters, lane=None, diagnoses=None)))
    if filters.lane is not None:
        query = query.where(Case.lane == filters.lane)
    if filters.diagnoses is not None:
        query = query.where(_DIAGNOSIS.in_(filters.diagnoses))
    query = query.order_by(Study.last_received.desc(), Study.uid.desc(), CaseFinding.label)
    rows = session.execute(_window(query, filters, Study.uid, Study.last_received))
    return [_row(row, *FINDING_COLUMNS) for row in rows]


def _narrowed(
    session: Session, query: Select[*Ts], table: type[Event | AuditEntry], filters: Filters
) -> Select[*Ts]:
    if conditions := _conditions(session, filters):
        query = query.where(table.study_uid.in_(select(Study.uid).where(*conditions)))
    return _window(query, filters, table.study_uid, table.at)


def errors(session: Session, filters: Filters, kind: str = "") -> list[Row]:
    query = select(Event).where(Event.is_error).order_by(Event.id.desc())
    query = _narrowed(session, query.filter_by(kind=kind) if kind else query, Event, filters)
    return [_row(event, *EVENT_COLUMNS) for event in session.scalars(query)]


def error_groups(session: Session, filters: Filters, per_kind: int) -> list[Row]:
    """The newest errors of each kind, each with how often it came, and how often its kind did.

    Errors of one kind in one study are repeats. Without a study or a kind, the message must match.
    """
    is_vague = Event.study_uid.is_(None) | (Event.kind == ErrorKind.OTHER)
    newest, times = func.max(Event.id), func.count()
    groups = select(
        newest.label("id"),
        times.label("times"),
        func.min(Event.at).label("first"),
        func.sum(times).over(partition_by=Event.kind).label("times_of_kind"),
        func.row_number().over(partition_by=Event.kind, order_by=newest.desc()).label("rank"),
    ).where(Event.is_error)
    groups = groups.group_by(Event.kind, Event.study_uid, case((is_vague, Event.message)))
    found = _narrowed(session, groups, Event, replace(filters, limit=None, offset=0)).subquery()
    query = select(*(getattr(Event, name) for name in EVENT_COLUMNS), found)
    query = query.join_from(Event, found, Event.id == found.c.id).where(found.c.rank <= per_kind)
    rows = session.execute(query.order_by(Event.id.desc()))
    return [_row(row, *EVENT_COLUMNS, "times", "first", "times_of_kind") for row in rows]


def audit(session: Session, filters: Filters, user_name: str = "") -> list[Row]:
    query = select(AuditEntry).filter_by(user_name=user_name) if user_name else select(AuditEntry)
    query = _narrowed(session, query.order_by(AuditEntry.id.desc()), AuditEntry, filters)
    return [_row(entry, *AUDIT_COLUMNS) for entry in session.scalars(query)]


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
        # Without their text and priority, which would tell a blind reader what was signed before.
        "messages": [
            _row(message, "control_id", "event", "subject", "peer", "state", "attempts")
            | _row(message, "queued", "due", "sent", "error", "note")
            for message in study.messages
        ],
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
