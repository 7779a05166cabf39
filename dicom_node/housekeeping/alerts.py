"""What needs a person now. An alert is a kind and a count, and never names a study."""

import os
import shutil
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from dicom_node.cases.worklist import WAITING
from dicom_node.config.settings import Settings
from dicom_node.housekeeping.disks import disks_of
from dicom_node.housekeeping.retention_lock import latest_plausible_time
from storage import outbox, workers
from storage.database import Database
from storage.error_kinds import ErrorKind
from storage.status import UNFINISHED
from storage.tables.cases import Case
from storage.tables.core import (
    Base,
    Event,
    LoggedNote,
    Run,
    RunPriority,
    RunState,
    Study,
    StudyStatus,
    now,
)
from storage.tables.priors import Fetch, FetchKind, FetchState
from storage.tables.workers import WorkerState

UNSERVED_AFTER = timedelta(minutes=2)  # longer than a restart
# A busy site fills 10 GB within the hour, and has a disk to match.
LOW_DISK_GB, LOW_DISK_FRACTION = 10, 0.05


class AlertKind(StrEnum):
    URGENT_OVERDUE = "urgent_overdue"
    CASE_REJECTED = "case_rejected"
    REJECTED_IMAGE_CAME = "rejected_image_came"
    DATABASE_DOWN = "database_down"
    DISK_FAILED = "disk_failed"
    DISK_FULL = "disk_full"
    DISK_LOW = "disk_low"
    NO_WORKER = "no_worker"
    WORKER_DOWN = "worker_down"
    ANALYSIS_LATE = "analysis_late"
    ANALYSIS_FAILED = "analysis_failed"
    DELIVERY_STUCK = "delivery_stuck"
    DELIVERY_FAILED = "delivery_failed"
    STUDY_HELD = "study_held"
    FETCH_FAILED = "fetch_failed"
    RETENTION_BEHIND = "retention_behind"


KNOWN_WITHOUT_DATABASE = (
    AlertKind.DATABASE_DOWN,
    AlertKind.DISK_FAILED,
    AlertKind.DISK_FULL,
    AlertKind.DISK_LOW,
    AlertKind.RETENTION_BEHIND,
)
_MESSAGES = {
    AlertKind.URGENT_OVERDUE: "Urgent cases still unsigned after {urgent_hours:g} h: {count}",
    AlertKind.CASE_REJECTED: (
        "Urgent or signed cases whose images were rejected in the last {failure_hours:g} h: {count}"
    ),
    AlertKind.REJECTED_IMAGE_CAME: (
        "Studies with rejected, perhaps corrected, images that came in the last {failure_hours:g} h"
        " and are not analysed: {count}"
    ),
    AlertKind.DATABASE_DOWN: "The database is not answering; images are still received",
    AlertKind.DISK_FAILED: "The data_dir has gone or is read-only, so images are refused",
    AlertKind.DISK_FULL: "The disk is nearly full, so images are refused or analyses wait",
    AlertKind.DISK_LOW: "The disk is filling up, and images will soon be refused",
    AlertKind.NO_WORKER: "Studies queued with no worker to analyse them: {count}",
    AlertKind.WORKER_DOWN: "Workers lost or unable to analyse: {count}",
    AlertKind.ANALYSIS_LATE: "Studies still not analysed after {queue_minutes:g} min: {count}",
    AlertKind.ANALYSIS_FAILED: (
        "Studies whose analysis failed in the last {failure_hours:g} h: {count}"
    ),
    AlertKind.DELIVERY_STUCK: "Peers with results stuck for over {delivery_minutes:g} min: {count}",
    AlertKind.DELIVERY_FAILED: "Studies with results that are overdue or cannot be sent: {count}",
    AlertKind.STUDY_HELD: "Studies held for conflicting patient identities: {count}",
    AlertKind.FETCH_FAILED: (
        "Requests to a PACS that failed in the last {failure_hours:g} h: {count}"
    ),
    AlertKind.RETENTION_BEHIND: (
        "Retention is over a week behind the clock; is the node's date right?"
    ),
}


@dataclass(frozen=True)
class Alert:
    kind: AlertKind
    count: int
    message: str


def describe_alerts(settings: Settings, counts: dict[AlertKind, int]) -> list[Alert]:
    """The most severe first."""
    periods = dict(settings.alerts)
    return [
        Alert(kind, count, _MESSAGES[kind].format(count=count, **periods))
        for kind in AlertKind
        if (count := counts.get(kind))
    ]


def alert_counts(settings: Settings, database: Database) -> dict[AlertKind, int]:
    """The raised alerts. While the database is down, only `KNOWN_WITHOUT_DATABASE` are checked."""
    counts = disk_counts(settings)
    try:
        with database.read() as session:
            counts |= database_counts(settings, session)
    except DBAPIError:
        counts[AlertKind.DATABASE_DOWN] = 1
    return {kind: count for kind, count in counts.items() if count}


def disk_counts(settings: Settings) -> dict[AlertKind, int]:
    try:
        usages = {disk: shutil.disk_usage(disk) for disk in disks_of(settings.data_dir)}
    except OSError:
        return {AlertKind.DISK_FAILED: 1}
    is_full = is_low = False
    for usage in usages.values():
        spare_gb = usage.free / 1e9 - settings.node.min_free_gb
        if (low_gb := settings.alerts.low_disk_gb) is None:
            low_gb = max(LOW_DISK_GB, LOW_DISK_FRACTION * usage.total / 1e9)
        is_full, is_low = is_full or spare_gb < 0, is_low or spare_gb < low_gb
    return {
        AlertKind.DISK_FAILED: int(not all(os.access(disk, os.W_OK) for disk in usages)),
        AlertKind.DISK_FULL: int(is_full),
        AlertKind.DISK_LOW: int(is_low and not is_full),
        AlertKind.RETENTION_BEHIND: int(now() > latest_plausible_time(settings.data_dir)),
    }


def database_counts(settings: Settings, session: Session) -> dict[AlertKind, int]:
    """Each query starts from an index of states or times, so none reads a finished study."""

    def count(table: type[Base], *conditions: ColumnElement[bool]) -> int:
        return session.scalar(select(func.count()).select_from(table).where(*conditions)) or 0

    moment, periods = now(), settings.alerts
    overdue = moment - timedelta(hours=periods.urgent_hours)
    # What nobody can put right, such as a study that always fails, must not hide the next alert.
    recently = moment - timedelta(hours=periods.failure_hours)
    states = [worker.state for worker in workers.listed(session)]
    is_served = WorkerState.READY in states or WorkerState.STARTING in states
    queued = count(Run, Run.state == RunState.QUEUED, Run.queued < moment - UNSERVED_AFTER)
    late = moment - timedelta(minutes=periods.delivery_minutes)
    came = select(Event.study_uid).where(
        Event.at > recently, Event.kind == ErrorKind.REJECTED_IMAGE_CAME
    )
    is_still_rejected = select(LoggedNote).where(LoggedNote.study_uid == Study.uid).exists()
    return {
        AlertKind.URGENT_OVERDUE: count(
            Case, Case.state.in_(WAITING), Case.urgent.is_(True), Case.opened < overdue
        ),
        AlertKind.CASE_REJECTED: count(
            Event, Event.at > recently, Event.kind == ErrorKind.CASE_REJECTED
        ),
        AlertKind.REJECTED_IMAGE_CAME: count(Study, Study.uid.in_(came), is_still_rejected),
        AlertKind.NO_WORKER: 0 if is_served else queued,
        AlertKind.WORKER_DOWN: states.count(WorkerState.LOST) + states.count(WorkerState.UNFIT),
        AlertKind.ANALYSIS_LATE: count(
            Run,
            Run.state.in_(UNFINISHED),
            Run.priority != RunPriority.PRIOR,
            Run.queued < moment - timedelta(minutes=periods.queue_minutes),
        ),
        AlertKind.ANALYSIS_FAILED: count(
            Study, Study.status == StudyStatus.FAILED, Study.runs.any(Run.finished > recently)
        ),
        AlertKind.DELIVERY_STUCK: sum(
            since < late for since in outbox.stuck_since(session).values()
        ),
        AlertKind.DELIVERY_FAILED: outbox.studies_needing_a_person(session),
        AlertKind.STUDY_HELD: count(Study, Study.status == StudyStatus.HELD),
        AlertKind.FETCH_FAILED: count(
            Fetch,
            Fetch.state == FetchState.FAILED,
            Fetch.finished > recently,
            Fetch.kind.in_([FetchKind.PATIENT, FetchKind.IMAGES]),  # not a mistyped command
        ),
    }
