"""The alerts that a user can act on, for the top of every page."""

import threading
import time
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import quote

from sqlalchemy.exc import DBAPIError

from dicom_node.cases.notices import reader_notices
from dicom_node.config.settings import Settings
from dicom_node.housekeeping.alerts import Alert, AlertKind, alert_counts, describe_alerts
from dicom_node.triage.verdicts import Reader
from dicom_node.web.core.auth import ADMINISTRATORS, READERS
from storage.database import Database
from storage.tables.accounts import User

FRESH_SECONDS = 5.0

_FOR_ADMINISTRATORS = {
    AlertKind.CASE_REJECTED: "/errors",
    AlertKind.REJECTED_IMAGE_CAME: "/errors",
    AlertKind.NO_WORKER: "/console",
    AlertKind.WORKER_DOWN: "/console",
    AlertKind.ANALYSIS_LATE: "/console",
    AlertKind.ANALYSIS_FAILED: "/studies?status=failed",
    AlertKind.DELIVERY_STUCK: "/studies?status=sending",
    AlertKind.DELIVERY_FAILED: "/errors",
    AlertKind.STUDY_HELD: "/studies?status=held",
    AlertKind.FETCH_FAILED: "/errors",
}
_FOR_READERS = {
    AlertKind.URGENT_OVERDUE: "/worklist?show=waiting",
    AlertKind.CASE_REJECTED: "/worklist?show=all&lane=rejected",
}


class BannerLine(NamedTuple):
    message: str
    link: str | None


class Banner:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings, self._database = settings, database
        self._alerts: list[Alert] = []
        self._stale_at, self._refreshing = 0.0, threading.Lock()

    def lines_for(self, user: User) -> list[BannerLine]:
        is_administrator = bool(ADMINISTRATORS.intersection(user.roles))
        links = _FOR_ADMINISTRATORS if is_administrator else {}
        links = links | (_FOR_READERS if READERS.intersection(user.roles) else {})
        lines = [
            BannerLine(alert.message, links.get(alert.kind))
            for alert in self._current()
            if is_administrator or alert.kind in links
        ]
        if user.was_reset_recently and READERS.intersection(user.roles):
            reset = f"Your password was reset by {user.reset_by} on {user.reset_at:%Y-%m-%d}"
            lines.append(BannerLine(f"{reset}; check what was signed in your name", "/account"))
        if READERS.intersection(user.roles):
            with suppress(DBAPIError), self._database.read() as session:
                for notice, uids in reader_notices(session, Reader(user.name)).items():
                    cases = "a case" if len(uids) == 1 else "several cases"
                    link = f"/cases/{quote(uids[0], safe='')}"
                    lines.append(BannerLine(f"In {cases} that you read, {notice}", link))
        return lines

    def _current(self) -> list[Alert]:
        """One request refreshes the alerts; the others use the cached ones meanwhile."""
        if time.monotonic() >= self._stale_at and self._refreshing.acquire(blocking=False):
            try:
                self._alerts = describe_alerts(
                    self._settings, alert_counts(self._settings, self._database)
                )
                self._stale_at = time.monotonic() + FRESH_SECONDS
            finally:
                self._refreshing.release()
        return self._alerts
