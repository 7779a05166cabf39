"""Taking a study out of the log, so that it is still known if it comes again."""

import hashlib
from typing import Any

from sqlalchemy import ColumnElement, Table, delete, select
from sqlalchemy.orm import Session

from storage import merges

# A study's dependants are found by their tables, which must all be known.
from storage.tables import exports, outcomes, shadows  # noqa: F401
from storage.tables.core import (
    Base,
    Delivery,
    DeliveryState,
    Event,
    ResultObject,
    Run,
    RunState,
    Study,
    log_event,
    now,
)
from storage.tables.housekeeping import Tombstone
from storage.tables.priors import Fetch

_OF_A_REPORT = ("pipeline", "kind", "file", "class_uid", "series_uid", "instance_uid")


def _digest(study_uid: str) -> str:
    return hashlib.sha256(study_uid.encode()).hexdigest()


def purge(session: Session, study: Study) -> None:
    """Delete the study, its events, and every row that depends on it."""
    # A later version must name these reports as its predecessors, and reach the same peers.
    versions: list[dict[str, Any]] = [
        {
            "version": run.version,
            "source_hash": run.source_hash,
            "header_hash": run.header_hash,
            "reports": [
                {name: getattr(report, name) for name in _OF_A_REPORT}
                | {"peers": sorted({d.peer for d in report.deliveries if d.sent})}
                for report in run.objects
                if report.kind == "sr"
            ],
        }
        for run in study.published
    ]
    has_gone_out = any(report["peers"] for v in versions for report in v["reports"])
    if versions and (has_gone_out or not study.is_prior):
        images = study.images + lacking(session, study.uid)
        session.merge(Tombstone(study_digest=_digest(study.uid), images=images, versions=versions))
        session.flush()
    session.execute(delete(Event).filter_by(study_uid=study.uid))
    session.execute(
        delete(Fetch).where((Fetch.wanted == study.uid) | (Fetch.for_study_uid == study.uid))
    )
    studies, patient_id = Base.metadata.tables[Study.__tablename__], study.patient_id
    _delete_with_dependants(session, studies, studies.c.uid == study.uid)
    merges.forget_unused(session, patient_id)


def _delete_with_dependants(session: Session, table: Table, rows: ColumnElement[bool]) -> None:
    for other in Base.metadata.tables.values():
        for key in other.foreign_keys:
            if key.column.table is table:
                theirs = key.parent.in_(select(key.column).where(rows))
                _delete_with_dependants(session, other, theirs)
    session.execute(delete(table).where(rows))


def revive(session: Session, study: Study) -> None:
    """Give a study that is new to the log the versions that it once had, without their findings.

    The same images then make no new version, and other images make the next one.
    """
    if (tombstone := session.get(Tombstone, _digest(study.uid))) is None:
        return
    at = now()
    for version in tombstone.versions:
        reports = [
            ResultObject(
                **{name: report[name] for name in _OF_A_REPORT},
                deliveries=[
                    Delivery(peer=peer, state=DeliveryState.SENT, sent=at)
                    for peer in report["peers"]
                ],
            )
            for report in version["reports"]
        ]
        study.runs.append(
            Run(
                state=RunState.PUBLISHED,
                version=version["version"],
                source_hash=version["source_hash"],
                header_hash=version.get("header_hash", ""),
                files_removed=at,
                objects=reports,
            )
        )
    message = (
        f"retention had removed this study from the log; its {len(tombstone.versions)} earlier "
        "version(s) are listed with today's time, and without their findings"
    )
    log_event(session, study.uid, message)


def lacking(session: Session, study_uid: str) -> int:
    """How many fewer images a purged study has now than it had then."""
    tombstone = session.get(Tombstone, _digest(study_uid))
    return max(tombstone.images - session.get_one(Study, study_uid).images, 0) if tombstone else 0
