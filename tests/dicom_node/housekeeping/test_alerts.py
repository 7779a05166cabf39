"""Alerts on the pages, in the metrics and at a webhook."""

import json
import logging
import os
import shutil
import threading
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from sqlalchemy import update

from dicom_node.housekeeping import alert_notifier, alerts, webhook
from dicom_node.housekeeping.alert_notifier import AlertNotifier
from dicom_node.housekeeping.retention_lock import note_round
from dicom_node.web.core import banner
from pipelines.errors import InputError
from storage.database import Database
from storage.error_kinds import ErrorKind
from storage.tables.cases import Case
from storage.tables.core import Delivery, Event, LoggedNote, Run, RunPriority, Study, log_event, now
from storage.tables.priors import Fetch
from storage.tables.workers import Worker
from tests.support.archive import ACCESSION, NAME, PATIENT_ID, Archive, case_of
from tests.support.site import Site

SECRET = "s3cr3t-path"
UID = "1.2.840.99"


@pytest.fixture(autouse=True)
def disk(monkeypatch):
    """Roomy, until a test sets the gigabytes that are free."""
    state, usage = {"free_gb": 500}, shutil.disk_usage(".")._replace(total=1000e9)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=state["free_gb"] * 1e9))
    return state


class Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.posts.append(json.loads(body))
        if self.server.status is None:
            self.wfile.write(b"HTTP/1.1 200 OK\r\nX-Slow: ")
            while not self.server.done.wait(0.05):
                self.wfile.write(b"x")
            return
        self.send_response(self.server.status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hook():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hook) as server:
        server.posts, server.status, server.done = [], 204, threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/{SECRET}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.done.set()
        server.shutdown()


def worker(name, state, expires):
    times = {"seen": now(), "expires": now() + timedelta(minutes=expires)}
    return Worker(name=name, token="", host="h", state=state, problem="", setup={}, **times)


def test_each_alert_is_raised_only_when_due_and_can_clear(tmp_path, database_url, disk):
    archive = Archive(tmp_path, database_url=database_url).begin()

    def raised():
        return alerts.alert_counts(archive.settings, archive.database)

    archive.add("1.1", case="open")  # not urgent
    archive.add("1.2", 0, status="sending", delivery="pending")
    archive.add("1.3", status="awaiting_reading", delivery="awaiting_reading")
    archive.add("1.4", 4, status="failed", run="failed")
    archive.add("1.6", 0, status="queued", run="queued")
    archive.add("1.7", 3 / 24, case="open")
    with archive.database.write() as session:
        session.get_one(Case, "1.7").urgent = True
    assert raised() == {}

    for uid, state in {"2.1": "open", "2.2": "arbitration", "2.3": "closed"}.items():
        archive.add(uid, 5 / 24, case=state)
    archive.add("2.4", 1 / 24, status="sending", delivery="pending")
    archive.add("2.5", 1, status="failed", run="failed")
    archive.add("2.6", 400, status="undelivered", delivery="failed")
    archive.add("2.7", 1, status="queued", run="queued")
    archive.add("2.8", status="held", run=None)
    with archive.database.write() as session:
        session.execute(update(Case).where(Case.study_uid > "2").values(urgent=True))
        session.add(worker("gpu", "ready", expires=-1))
        log_event(session, "2.3", "it was removed", ErrorKind.CASE_REJECTED)
        session.add(LoggedNote(study_uid="2.3", name="a note"))
        for _ in range(2):
            log_event(session, "2.3", "they came again", ErrorKind.REJECTED_IMAGE_CAME)
        for kind in ("patient", "accession"):  # the second is a command's, which says so itself
            session.add(Fetch(peer="pacs", kind=kind, wanted="1", state="failed", finished=now()))
    disk["free_gb"] = archive.settings.node.min_free_gb + 49
    note_round(archive.spool.root, now() - timedelta(days=8))
    expected = dict.fromkeys(
        set(alerts.AlertKind) - {"database_down", "disk_failed", "disk_full"}, 1
    )
    assert raised() == expected | {"urgent_overdue": 2}
    disk["free_gb"] = 0
    assert "disk_full" in raised() and "disk_low" not in raised()

    disk["free_gb"] = archive.settings.node.min_free_gb + 51
    note_round(archive.spool.root, now())
    with archive.database.write() as session:
        session.execute(update(Run).values(priority=RunPriority.PRIOR))
        session.execute(update(Case).values(state="closed"))
        session.execute(update(Delivery).values(state="sent"))
        session.execute(update(Study).where(Study.uid != "2.7").values(status="sent"))
        session.execute(update(Fetch).values(finished=now() - timedelta(days=4)))
        session.execute(update(Event).values(at=now() - timedelta(days=4)))
        session.merge(worker("gpu", "ready", expires=10))
    assert raised() == {}


def test_a_disk_of_results_and_one_that_has_failed_are_told_of(tmp_path, monkeypatch):
    archive, roomy = Archive(tmp_path).begin(), shutil.disk_usage(".")
    root, stat = archive.spool.root, Path.stat

    def raised():
        return alerts.alert_counts(archive.settings, archive.database).keys() - {"database_down"}

    def mounted(path, **options):
        mode, inode, device, *rest = stat(path, **options)
        return os.stat_result((mode, inode, device + (path.name == "results"), *rest))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "stat", mounted)
        patch.setattr(shutil, "disk_usage", lambda p: roomy._replace(free=(p == root) * 500e9))
        assert raised() == {"disk_full"}
    with monkeypatch.context() as patch:
        patch.setattr(os, "access", lambda *_: False)
        assert raised() == {"disk_failed"}
    assert not raised()
    root.rename("unmounted")
    assert raised() == {"disk_failed"}


def told(hook):
    """Since it was last asked."""
    posts, hook.posts = hook.posts, []
    return [({a["kind"]: a["count"] for a in p["alerts"]}, p["cleared"]) for p in posts]


def test_the_webhook_hears_of_changes_once_and_of_no_patient(tmp_path, hook, disk, monkeypatch):
    archive = Archive(tmp_path, alerts={"webhook_url": hook.url}).begin()
    notifier = AlertNotifier(archive.settings, archive.database)

    def look():
        notifier.check()
        notifier.check()
        assert not [w for w in (NAME, PATIENT_ID, ACCESSION, UID) if w in str(hook.posts)]
        return told(hook)

    assert look() == []
    archive.add(UID, status="held", run=None)
    assert look() == [({"study_held": 1}, [])]
    notifier = AlertNotifier(archive.settings, archive.database)
    archive.add(f"{UID}.2", status="held", run=None)
    assert look() == []
    monkeypatch.setattr(alert_notifier, "GROWTH_EVERY_SECONDS", 0)
    assert look() == [({"study_held": 2}, [])]

    notifier = AlertNotifier(archive.settings, Database(f"sqlite:///{tmp_path}/no/such/folder"))
    notifier.check()
    assert told(hook) == []
    disk["free_gb"] = 0
    assert look() == [({"database_down": 1, "disk_full": 1, "study_held": 2}, [])]

    disk["free_gb"] = 500
    with archive.database.write() as session:
        session.execute(update(Study).values(status="sent"))
    notifier = AlertNotifier(archive.settings, archive.database)
    assert look() == [({}, ["database_down", "disk_full", "study_held"])]


@pytest.mark.parametrize(
    ("status", "cause"), [(500, "status 500"), (307, "status 307"), (None, "no answer within")]
)
def test_a_failing_webhook_is_tried_again_and_its_address_is_never_shown(
    tmp_path, hook, disk, monkeypatch, caplog, status, cause
):
    archive = Archive(tmp_path, alerts={"webhook_url": hook.url}).begin()
    notifier, hook.status, disk["free_gb"] = (
        AlertNotifier(archive.settings, archive.database),
        status,
        0,
    )
    with monkeypatch.context() as patch, caplog.at_level(logging.INFO, "dicom_node"):
        patch.setattr(webhook, "MAX_SECONDS", 30 if status else 0.5)
        notifier.check()
    assert cause in caplog.text and SECRET not in caplog.text + repr(archive.settings)
    assert status is None or len(hook.posts) == 1
    hook.status = 200
    notifier.check()
    assert told(hook)[-1] == ({"disk_full": 1}, [])
    notifier.check()
    assert told(hook) == []


@pytest.mark.parametrize("url", [f"hooks.example/{SECRET}", f"ftp://hooks.example/{SECRET}"])
def test_an_address_that_is_no_web_address_is_refused_without_being_quoted(tmp_path, url):
    with pytest.raises(InputError, match="webhook_url") as refusal:
        Archive(tmp_path, alerts={"webhook_url": url})
    assert SECRET not in str(refusal.value)


def test_each_user_sees_the_alerts_that_they_can_act_on(tmp_path, monkeypatch):
    monkeypatch.setattr(banner, "FRESH_SECONDS", 0)
    with Site(tmp_path) as site:
        reader, administrator = site.browser("radiologist"), site.browser("administrator")
        site.add_study(UID, status="held")
        with site.database.write() as session:
            session.add(case_of(UID, "open", now() - timedelta(hours=5), urgent=True))
            session.add(worker("gpu-7", "unfit", expires=10))
        urgent, held = "Urgent cases still unsigned after 4 h: 1", "Studies held"
        for path in ("/account", "/worklist/rows"):
            assert urgent in (page := reader.get(path).text) and held not in page
        page = administrator.get("/console").text
        assert urgent in page and held in page and "gpu-7" in page
        assert urgent not in site.browser().get("/login").text
        assert len(site.program("administrator").get("/api/v1/overview").json()["alerts"]) == 3
        metrics = site.browser().get("/metrics").text
        assert 'pancreas_alerts{kind="urgent_overdue"} 1.0' in metrics
        assert 'pancreas_alerts{kind="disk_low"} 0.0' in metrics
        assert 'pancreas_workers{state="unfit"} 1.0' in metrics
        with site.database.write() as session:
            session.get_one(Case, UID).state = "closed"
        assert urgent not in reader.get("/account").text
