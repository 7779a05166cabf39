"""What retention removes, what it never removes, and the node afterwards."""

import itertools
import shutil
from contextlib import contextmanager
from datetime import timedelta

import pytest
from sqlalchemy import event, select, text
from typer.testing import CliRunner

from dicom_node.admin import study_actions
from dicom_node.cases import record as triage
from dicom_node.cli import app
from dicom_node.housekeeping import alerts, retention_rules
from dicom_node.housekeeping.retention import RetentionRound
from dicom_node.housekeeping.retention_lock import retention_paused
from dicom_node.housekeeping.retention_task import RetentionTask
from dicom_node.triage.machine import ReadingRole
from pipelines.errors import InputError
from storage import outbox
from storage.spool import Spool
from storage.tables.accounts import AuditEntry, Credential
from storage.tables.cases import Case
from storage.tables.core import Base, Delivery, Event, Run, Study, now
from storage.tables.priors import Fetch
from tests.support import cases
from tests.support.archive import ACCESSION, NAME, PACS, PATIENT_ID, Archive
from tests.support.clinic import Clinic, scan_of
from tests.support.images import series
from tests.support.site import Site

EVERYTHING = {"images_days": 30, "results_days": 60, "log_days": 90}
STAYING = {
    "2.1": ({"status": "sending", "delivery": "pending"}, "wait for pacs"),
    "2.2": ({"status": "undelivered", "delivery": "failed"}, "did not reach"),
    "2.3": ({"status": "awaiting_reading", "delivery": "awaiting_reading"}, "has signed"),
    "2.4": ({"status": "sending", "delivery": "awaiting_commitment"}, "to commit"),
    "2.5": ({"case": "open", "patient_id": "unread"}, "waits for a reader"),
    "2.6": ({"case": "arbitration"}, "waits for a reader"),
    "2.7": ({"case": "closed", "patient_id": "unread"}, "another study of the patient"),
    "2.8": ({"status": "held", "run": None}, "held"),
    "2.9": ({"status": "failed", "run": "failed"}, "failed"),
    "3.1": ({"status": "queued", "run": "queued", "patient_id": "queued"}, "queued"),
    "3.2": ({"patient_id": "queued"}, "another study of the patient"),
    "3.3": ({"status": "receiving", "run": None}, "receiving"),
    "3.4": ({"status": "kept", "delivery": None, "sender": "ANYONE"}, "only copy"),
    "3.5": ({"status": "prior", "is_prior": True, "run": None}, "not been analysed"),
}


def whole_log(database):
    with database.read() as session:
        return repr([session.execute(select(t)).all() for t in Base.metadata.sorted_tables])


def test_each_part_goes_at_its_age_and_nothing_that_is_owed_ever_does(tmp_path, database_url):
    archive = Archive(tmp_path, retention=EVERYTHING, database_url=database_url).begin()
    for uid, days in {"1.1": 29, "1.2": 31, "1.3": 61, "1.4": 91}.items():
        archive.add(uid, days, case="closed")
    archive.add("1.5", status="kept", delivery=None)
    archive.add("1.6", patient_id="returns")
    archive.add("1.7", 1, patient_id="returns")
    for uid, (columns, _) in STAYING.items():
        archive.add(uid, **columns)
    archive.add("4.1")
    archive.spool.image_path("4.1", "3").write_text("came while the database was down")
    archive.add("4.2", case="closed")
    with archive.database.write() as session:
        session.get_one(Case, "4.2").closed = now()
    archive.add("4.3", status="prior", is_prior=True, run=None)
    with archive.database.write() as session:  # purged once, and now filed again
        session.add(Run(study_uid="4.3", state="published", version=1, files_removed=now()))
    aside = archive.spool.root / "set-aside" / "1.4-x"
    aside.mkdir()

    files, log = archive.files(), whole_log(archive.database)
    foretold = archive.round(dry_run=True)
    assert (archive.files(), whole_log(archive.database)) == (files, log)
    assert archive.round() == foretold

    for uid, (_, why) in STAYING.items():
        assert why in foretold["images", uid]
        assert archive.study(uid).images_removed is None
    owed = {path: held for path, held in files.items() if path.split("/")[1] in STAYING}
    assert owed.items() <= archive.files().items() and aside.exists()
    assert archive.folders("spool") == ["1.1", "1.7", *STAYING, "4.1", "4.2", "4.3"]
    results = [uid for uid in archive.folders("results") if uid.startswith("1.")]
    assert results == ["1.1", "1.2", "1.5", "1.7"]
    assert archive.study("1.4") is None and archive.study("1.3").images_removed
    assert "more recent study" in foretold["record", "1.6"]
    assert "does not know" in foretold["images", "4.1"]
    assert "too recently" in foretold["images", "4.2"]


def test_an_old_log_keeps_no_patient_data_but_keeps_the_trail_of_what_stays(tmp_path, database_url):
    archive = Archive(tmp_path, retention=EVERYTHING, database_url=database_url).begin()
    archive.add("1.2.840.1", case="closed")
    old = now() - timedelta(days=95)
    visit = {"user_name": "ann", "address": "", "action": "view"}
    with archive.database.write() as session:
        session.add(Study(uid="5", status="held", last_received=old))
        session.add_all(
            [
                Event(at=old, is_error=True, message=f"refused {NAME}"),
                Event(study_uid="1.2.840.1", is_error=True, message=NAME),
                Event(at=old, study_uid="5", is_error=True, message="stays with its study"),
                Event(is_error=True, message="stays as it is new"),
                AuditEntry(at=old, detail=f"patient: {NAME}", **visit),
                AuditEntry(at=old, study_uid="1.2.840.1", **visit),
                AuditEntry(at=old, study_uid="5", detail="stays with its study", **visit),
                Credential(digest="expired", kind="token", expires=old),
                Credential(digest="stays valid", kind="token", expires=now() + timedelta(1)),
                Fetch(peer="pacs", kind="patient", wanted=PATIENT_ID, finished=old),
                Fetch(peer="pacs", kind="images", wanted="1.2.840.1", finished=now()),
                Fetch(peer="pacs", kind="accession", wanted="stays pending"),
            ]
        )
    archive.round()
    left = whole_log(archive.database)
    assert not [w for w in (NAME, PATIENT_ID, ACCESSION, "1.2.840.1", "expired") if w in left]
    assert left.count("stays") == 5 and "hash" in left


def test_only_the_folders_of_attempts_that_are_over_are_taken_for_abandoned(tmp_path):
    archive = Archive(tmp_path, retention={"images_days": None}).begin()
    runs = {
        uid: archive.add(uid, run=state, status=status).runs[0].id
        for uid, state, status in [
            ("1", "published", "sent"),
            ("2", "failed", "failed"),
            ("3", "running", "analysing"),
        ]
    }
    old = now() - timedelta(days=2)
    gone = [
        archive.write_result(uid, runs[uid], n, old) for uid, n in [("1", 1), ("2", 2), ("3", 1)]
    ]
    staying = [
        archive.spool.result_folder("1", runs["1"], 2),
        archive.write_result("2", runs["2"], 1, now()),  # its process may still be writing
        archive.write_result("3", runs["3"], 2, old),
        archive.write_result("1", 999, 1, old),  # of another log
    ]
    archive.round()
    assert not any(folder.exists() for folder in gone)
    assert all(folder.exists() for folder in staying)


class Killed(BaseException):
    pass


def test_a_round_that_is_cut_off_before_or_after_any_commit_is_finished_by_the_next(tmp_path):
    template = Archive(tmp_path / "template", retention=EVERYTHING).begin()
    template.add("1", case="closed")
    template.database.engine.dispose()
    for last in itertools.count():
        shutil.copytree(tmp_path / "template", tmp_path / str(last))
        archive, steps = Archive(tmp_path / str(last), retention=EVERYTHING), itertools.count()

        def die(last=last, steps=steps):
            if next(steps) == last:
                raise Killed

        @contextmanager
        def fatal(die=die, write=archive.database.write):
            with write() as session:
                yield session
                die()
            die()

        archive.database.write = fatal
        try:
            archive.round()
            break
        except Killed:
            archive = Archive(tmp_path / str(last), retention=EVERYTHING)
        study = archive.study("1")
        assert study is None or study.images_removed or len(archive.spool.images("1")) == 2
        archive.round()
        assert archive.files() == {} and archive.study("1") is None
    assert last >= 8


@pytest.mark.parametrize("is_new", [True, False])
def test_an_image_that_comes_at_the_last_moment_keeps_its_study(tmp_path, monkeypatch, is_new):
    archive, remove_images = Archive(tmp_path).begin(), Spool.remove_images
    archive.add("1")

    def overtaken(spool, uid, before):
        with spool.holding(uid) as folder:
            if is_new:
                folder.put(spool.stage([b"new"]), spool.image_path(uid, "3"))
            else:
                folder.note_resend()
        return remove_images(spool, uid, before)

    monkeypatch.setattr(Spool, "remove_images", overtaken)
    assert "sent again" in archive.round()["images", "1"]
    assert len(archive.spool.images("1")) == 2 + is_new
    assert archive.study("1").images_removed is None


@pytest.mark.parametrize("action", ["flag", "rerun", "resend"])
def test_what_a_user_does_just_before_the_write_lock_is_heeded(tmp_path, monkeypatch, action):
    archive = Archive(tmp_path, retention=EVERYTHING).begin()
    archive.add("1", case="routine")
    files, write = archive.files(), archive.database.write

    def after_the_user():
        with write() as session:
            study = session.get_one(Study, "1")
            if action == "flag":
                session.get_one(Case, "1").state = "open"
            elif action == "rerun":
                study_actions.rerun(session, study, "ann")
            else:
                study_actions.resend(archive.settings, session, study, "ann")
        return write()

    monkeypatch.setattr(archive.database, "write", after_the_user)
    assert all(archive.round().values())
    assert archive.files() == files and archive.study("1").images_removed is None


def test_a_round_costs_the_same_however_many_studies_are_clean(tmp_path):
    archive = Archive(tmp_path, retention={"results_days": 60}).begin()
    statements = []
    event.listen(archive.database.engine, "before_cursor_execute", lambda *_: statements.append(1))

    def cost():
        archive.round()
        statements.clear()
        archive.round()
        return len(statements)

    archive.add("1")
    few = cost()
    for number in range(10):
        archive.add(f"2.{number}")
    assert cost() == few


def test_retention_waits_for_a_backup_and_passes_over_a_bad_folder(tmp_path, monkeypatch):
    archive, check = Archive(tmp_path).begin(), retention_rules.has_unlogged_images
    for uid in "123":
        archive.add(uid)

    def unreadable(spool, session, uid):
        if uid == "1":
            raise PermissionError(13, "Permission denied")
        return check(spool, session, uid)

    monkeypatch.setattr(retention_rules, "has_unlogged_images", unreadable)
    monkeypatch.setattr("dicom_node.housekeeping.retention_task.SLICE_SECONDS", 0)
    task = RetentionTask(archive.settings, archive.spool, archive.database)
    with retention_paused(archive.spool.root):
        for _ in range(10):
            task.step()
    assert archive.folders("spool") == ["1", "2", "3"]
    for _ in range(10):
        task.step()
    assert archive.folders("spool") == ["1"]


def test_a_clock_that_jumps_is_believed_only_after_a_day_with_an_alert(tmp_path, monkeypatch):
    archive = Archive(tmp_path, retention=EVERYTHING).begin()
    archive.add("1", 1, case="closed")
    with archive.database.write() as session:
        session.add(Credential(digest="", kind="token", expires=now() + timedelta(days=90)))
    module = "dicom_node.housekeeping.retention_task"
    monkeypatch.setattr(f"{module}.SLICE_SECONDS", 600)

    def is_behind_after_a_start(days_ahead):
        for name in (module, alerts.__name__):
            monkeypatch.setattr(f"{name}.now", lambda: now() + timedelta(days=days_ahead))
        RetentionTask(archive.settings, archive.spool, archive.database).step()
        return "retention_behind" in alerts.alert_counts(archive.settings, archive.database)

    before = archive.files(), whole_log(archive.database)
    leaps = [0, *[400] * 6, 0]
    assert list(map(is_behind_after_a_start, leaps)) == list(map(bool, leaps))
    assert (archive.files(), whole_log(archive.database)) == before
    monkeypatch.setattr(f"{module}.CLOCK_GRACE_SECONDS", 0)
    assert not is_behind_after_a_start(400) and archive.study("1") is None


def test_the_command_shows_what_would_go_and_why_the_rest_stays(tmp_path):
    archive = Archive(tmp_path).begin()
    archive.add("1.1", 10)
    archive.add("1.2", 10, case="open")

    def shown(*options):
        return CliRunner().invoke(app, ["retention", *options], catch_exceptions=False).stdout

    assert "Nothing is old enough" in shown()
    goes, stays = shown("--in-days", "21", "--studies").strip().splitlines()[2:]
    assert goes.split()[:3] == ["images", "goes", "1.1"] and "waits for a reader" in stays
    assert archive.folders("spool") == ["1.1", "1.2"]


@pytest.mark.parametrize("periods", [{"log_days": 90}, EVERYTHING | {"images_days": 91}])
def test_the_log_cannot_be_set_to_go_before_the_files(tmp_path, periods):
    with pytest.raises(InputError, match="only after its files"):
        Archive(tmp_path, retention=periods)


def deliver_and_age(node, days):
    with node.database.write() as session:
        for delivery_id in session.scalars(select(Delivery.id).filter_by(state="pending")).all():
            outbox.mark_sent(session, delivery_id)
    settings = node.settings.model_copy(
        update={"retention": node.settings.retention.model_copy(update=EVERYTHING)}
    )
    assert not any(
        v.stays_because for v in RetentionRound(settings, node.database, now() + days) if v
    )


def test_pages_and_actions_say_what_retention_has_removed(tmp_path):
    (tmp_path / "node").mkdir()
    with Site(tmp_path / "node" / "data") as site:
        signed = site.add_case("1.1", {"PatientID": "A"}, pdac=[cases.solid()])
        routine = site.add_case("1.2", {"PatientID": "B"})
        for reader in (cases.ANN, cases.BOB):
            signed.read(reader, "no lesion")
        deliver_and_age(signed, timedelta(61))
        reader, administrator = site.browser("radiologist"), site.browser("administrator")

        assert "Retention has removed" in reader.get("/cases/1.1").text
        viewer = reader.get("/cases/1.1/series/1.2.3.4?version=1")
        assert viewer.status_code == 400 and "Retention has removed" in viewer.text
        timeline = administrator.get("/studies/1.1").text
        assert "removed the images" in timeline and "removed the result files" in timeline
        for action in ("rerun", "resend"):
            answer = administrator.submit(f"/studies/1.1/{action}")
            assert answer.status_code == 400 and "Retention has removed" in answer.text
        with pytest.raises(InputError, match="retention has removed"):
            signed.read(
                cases.ANN, "no lesion", ReadingRole.CORRECTION, comment="On second thoughts."
            )
        with pytest.raises(InputError, match="retention"), site.database.write() as session:
            triage.flag(session, routine.settings, "1.2", 1, cases.ANN, "Look at the tail.")

        routine.receive(series(range(0, 24, 2), StudyInstanceUID="1.2", PatientID="B"))
        assert routine.study(lambda study: study.images_removed) is None


def test_a_purged_study_that_comes_again_gets_no_second_set_of_results(tmp_path, database_url):
    images = series(range(0, 24, 2))
    node = cases.Site(tmp_path, images=images, database_url=database_url).analyse()
    reports = {o.SOPInstanceUID for name, o in node.objects().items() if name.endswith("sr.dcm")}

    def purge():
        deliver_and_age(node, timedelta(91))
        assert node.ask(lambda session: session.scalar(text("SELECT count(*) FROM v_studies"))) == 0

    def versions_and_status():
        return node.study(lambda study: ([run.version for run in study.published], study.status))

    purge()
    node.receive(images[:-1])
    with pytest.raises(AssertionError):
        node.analyse()
    assert "resend the study" in node.study(lambda study: study.reason)
    node.receive(images[-1:])
    node.analyse()
    assert versions_and_status() == ([1], "sent") and not node.ask(outbox.peers_with_work)

    purge()
    node.receive(images + series([24], first=13))
    node.analyse()
    assert versions_and_status() == ([1, 2], "sending")
    named = {
        image.ReferencedSOPInstanceUID
        for report in node.objects().values()
        for study in report.get("PredecessorDocumentsSequence", [])
        for one_series in study.ReferencedSeriesSequence
        for image in one_series.ReferencedSOPSequence
    }
    assert named == reports != set()


def test_an_image_that_comes_after_retention_does_not_cost_the_patient_a_prior(tmp_path):
    earlier = scan_of("1.1", "20200101", 15)
    clinic = Clinic(tmp_path).send(earlier)
    clinic.read("1.1", cases.ANN, "IPMN, precancerous")
    deliver_and_age(clinic, timedelta(31))
    assert not clinic.spool.images("1.1")
    later = clinic.send(scan_of("1.2", "20201231", 20)).send(earlier[:1]).study("1.2")
    assert (clinic.study("1.1").status, later.versions, later.rate) == ("failed", [1], 5.0)


@pytest.mark.parametrize(
    ("peer", "stays"),
    [
        ({"results_to": ["pacs"]}, True),
        ({"results_to": ["pacs"], "keeps_images": True}, False),
        ({"port": 104}, False),
        ({"port": 104, "keeps_images": False}, True),
        ({"port": 104, "send_results": False, "retrieve": "get"}, False),
    ],
)
def test_images_go_only_if_their_sender_keeps_a_copy(tmp_path, peer, stays):
    peers = [PACS, {"name": "other", "ae_title": "OTHER", "host": "127.0.0.1"} | peer]
    archive = Archive(tmp_path / "node", peers=peers).begin()
    archive.add("1.2", sender="OTHER")
    archive.round()
    assert bool(archive.spool.images("1.2")) == stays
