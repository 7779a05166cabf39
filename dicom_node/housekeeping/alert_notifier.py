"""Notifying the process log and the webhook when an alert is raised, grows or clears."""

import logging
import time
from contextlib import suppress
from dataclasses import asdict

from pydantic import TypeAdapter, ValidationError

from dicom_node import NAME
from dicom_node.config.settings import Settings
from dicom_node.housekeeping import webhook
from dicom_node.housekeeping.alerts import (
    KNOWN_WITHOUT_DATABASE,
    AlertKind,
    alert_counts,
    describe_alerts,
)
from storage.database import Database
from storage.queries import iso_time
from storage.tables.core import now

logger = logging.getLogger(__name__)

CHECK_EVERY_SECONDS = 30.0
GROWTH_EVERY_SECONDS = 900.0
STATE_FILE = "alerts.json"  # so that a restart repeats no alert, and forgets no recovery

_COUNTS = TypeAdapter(dict[AlertKind, int])


class AlertNotifier:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings, self._database = settings, database
        self._file = settings.data_dir / STATE_FILE
        self._notified: dict[AlertKind, int] = {}
        with suppress(OSError, ValidationError):
            self._notified = _COUNTS.validate_json(self._file.read_bytes())
        self._raised, self._was_down = dict(self._notified), False
        # At the start, the log may still be in migration and no worker has signed on.
        self._notified_at = self._checked_at = time.monotonic()

    def step(self) -> None:
        if time.monotonic() - self._checked_at >= CHECK_EVERY_SECONDS:
            self._checked_at = time.monotonic()
            self.check()

    def check(self) -> None:
        raised = self._count()
        for alert in describe_alerts(self._settings, raised):
            if alert.kind not in self._raised:
                logger.warning("alert %s: %s", alert.kind, alert.message)
        for kind in self._raised.keys() - raised.keys():
            logger.info("alert %s has cleared", kind)
        self._raised = raised
        # Once a count has fallen, its next rise is notified.
        self._notified = {kind: min(n, raised.get(kind, n)) for kind, n in self._notified.items()}
        may_repeat = time.monotonic() - self._notified_at >= GROWTH_EVERY_SECONDS
        if raised.keys() != self._notified.keys() or (may_repeat and raised != self._notified):
            self._notify(raised)

    def _count(self) -> dict[AlertKind, int]:
        raised = alert_counts(self._settings, self._database)
        was_down, self._was_down = self._was_down, AlertKind.DATABASE_DOWN in raised
        if not self._was_down:
            return raised
        if not was_down and AlertKind.DATABASE_DOWN not in self._raised:
            del raised[AlertKind.DATABASE_DOWN]  # it may only be restarting
        # What cannot be looked up has not cleared.
        return raised | {k: n for k, n in self._raised.items() if k not in KNOWN_WITHOUT_DATABASE}

    def _notify(self, raised: dict[AlertKind, int]) -> None:
        if (url := self._settings.alerts.webhook_url) is None:
            return
        alerts, node = describe_alerts(self._settings, raised), self._settings.node.ae_title
        cleared = sorted(self._notified.keys() - raised.keys())
        sentences = [alert.message for alert in alerts] or ["All is well again"]
        sentences += [f"Cleared: {', '.join(cleared)}"] if cleared else []
        body = {
            "text": f"{NAME} {node}. {'. '.join(sentences)}.",
            "node": node,
            "at": iso_time(now()),
            "alerts": [asdict(alert) for alert in alerts],
            "cleared": cleared,
        }
        try:
            webhook.post(str(url.get_secret_value()), body)
        except webhook.WebhookError as error:
            logger.warning("the alerts' webhook will be tried again: %s", error)
            return
        self._notified, self._notified_at = raised, time.monotonic()
        with suppress(OSError):  # the alert may be that the disk is full
            self._file.write_bytes(_COUNTS.dump_json(raised))
