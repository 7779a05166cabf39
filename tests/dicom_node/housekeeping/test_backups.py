"""Backing up and restoring, on and between both databases."""

import json
import os
import shutil
from datetime import datetime
from pathlib import Path

import pytest
from sqlalchemy import inspect, select
from typer.testing import CliRunner

from dicom_node.cli import app
from dicom_node.housekeeping.backups import layout
from dicom_node.housekeeping.retention_lock import MAX_CLOCK_JUMP, latest_plausible_time
from dicom_node.service.intake import Intake
from pipelines.checksums import file_digest
from pipelines.errors import InputError
from storage import dump, outbox
from storage.database import Database, migrate
from storage.studies import logged_files
from storage.tables.accounts import User
from storage.tables.core import Base, Event, Run, now
from tests.support import spooling
from tests.support.archive import Archive
from tests.support.images import image


def command(archive, *arguments):
    given = [*map(str, arguments), "--config", str(archive.config)]
    return CliRunner().invoke(app, given, catch_exceptions=False).stdout


def filled(folder, **settings):
    archive = Archive(folder, **settings).begin()
    archive.add("1", case="closed", patient_name="Ōno^Zoë\n\u2028'\"")
    archive.add("2", status="sending", delivery="pending", case="open")
    archive.add("3", status="analysing", run="running")
    for name in ("models/mine/weights", "models/choices.json", "set-aside/1-x/7.dcm"):
        (archive.spool.root / name).parent.mkdir(parents=True, exist_ok=True)
        (archive.spool.root / name).write_text(name)
    with archive.database.write() as session:
        session.add(User(name="ann", roles=["senior"]))
        session.add(Event(is_error=False, message="first"))
    return archive


def rows(archive):
    """But for what a restore changes."""
    changed = ("job_id", "state", "status")
    with archive.database.read() as session:
        return {
            table.name: session.execute(
                select(*(c for c in table.c if c.name not in changed)).order_by(*table.primary_key)
            ).all()
            for table in Base.metadata.sorted_tables
            if table.name != "events"
        }


def started(archive):
    """The statuses once a node has checked its log against its spool."""
    archive.spool.prepare()
    intake = Intake(archive.spool, archive.database, 0)
    intake.reconcile()
    intake.catch_up()
    return {uid: archive.study(uid).status for uid in "123"}


@pytest.mark.parametrize("to_postgres", [False, True])
def test_a_restored_node_is_the_same_and_resumes_only_what_was_unfinished(
    tmp_path, database_url, shared_postgres, to_postgres
):
    old = filled(tmp_path / "old", database_url=database_url)
    with old.spool.lock():
        assert "3 studies" in command(old, "backup", "backup")
    tables = set(inspect(old.database.engine).get_table_names()) - {"alembic_version", "workers"}
    assert {path.stem for path in Path("backup/log").iterdir()} == tables
    shutil.copytree("backup", "from-tape", copy_function=shutil.copyfile)
    new = Archive(
        tmp_path / "new", database_url=shared_postgres.new_database() if to_postgres else None
    )
    assert "whole" in command(new, "restore", "from-tape", "--check")
    command(new, "log")  # a look at the new place leaves it empty
    assert not new.spool.root.exists()
    command(new, "restore", "from-tape")

    restored = rows(new)
    assert restored["audit"].pop().action == "restore"
    assert new.files() == old.files() and restored == rows(old)
    assert new.spool.study_folder("1").stat().st_mtime_ns == new.study("1").folder_modified_ns
    assert started(new) == {"1": "sent", "2": "sending", "3": "queued"}
    with new.database.read() as session, old.database.read() as before:
        assert outbox.peers_with_work(session) == ["pacs"]
        assert [run.state for run in session.scalars(select(Run).order_by(Run.id))] == [
            "published",
            "published",
            "queued",
        ]
        assert session.get_one(Run, 3).job_id != before.get_one(Run, 3).job_id
    assert new.add("4").runs[0].id == 4
    with pytest.raises(InputError, match="overwrites nothing"):
        command(new, "restore", "backup")
    if to_postgres:
        elsewhere = Archive(tmp_path / "elsewhere", database_url=new.settings.database_url)
        with pytest.raises(InputError, match="holds a log already"):
            command(elsewhere, "restore", "backup")


def test_a_backup_is_of_one_moment_while_the_node_goes_on(tmp_path, database_url, monkeypatch):
    old, dumps, copy = filled(tmp_path / "old", database_url=database_url), json.dumps, layout.copy

    def during_the_log(row, **options):
        if not old.study("4"):
            old.add("4", case="open")
        return dumps(row, **options)

    def during_the_images(source, target):
        if target.match("spool/1/1.dcm"):
            late, staged = image(0, StudyInstanceUID="1"), old.spool.stage([])
            late.save_as(staged, enforce_file_format=True)
            spooling.put(old.spool, staged, old.spool.image_path("1", "2"))
        return copy(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(dump.json, "dumps", during_the_log)
        patch.setattr(layout, "copy", during_the_images)
        command(old, "backup", "backup")
    new = Archive(tmp_path / "new")
    command(new, "restore", "backup")
    assert new.study("4") is None and new.folders("results") == ["1", "2"]
    assert len(new.spool.images("4")) == 2
    assert started(new)["1"] != "sent"  # the corrected image was noticed


def test_a_lean_backup_leaves_out_only_the_images_that_nobody_needs(tmp_path):
    command(filled(tmp_path / "old"), "backup", "backup", "--lean")
    new = Archive(tmp_path / "new")
    command(new, "restore", "backup")
    assert new.folders("spool") == ["2", "3"] and new.folders("results") == ["1", "2"]
    assert [bool(new.study(uid).images_removed) for uid in "123"] == [True, False, False]


def test_a_disk_that_rounds_times_does_not_make_corrections_of_all_images(tmp_path, monkeypatch):
    command(filled(tmp_path / "old"), "backup", "backup")
    new, utime = Archive(tmp_path / "new"), os.utime
    monkeypatch.setattr(os, "utime", lambda path, ns: utime(path, ns=(ns[0] // 100 * 100,) * 2))
    command(new, "restore", "backup")
    file = new.spool.images("1")["1"]
    with new.database.read() as session:
        assert logged_files(session, "1")["1"] == (file.st_size, file.st_mtime_ns)
    assert file.st_mtime_ns % 100 == 0


def test_a_backup_says_what_the_node_has_lost_and_is_never_of_the_log_alone(tmp_path):
    old = filled(tmp_path / "old")
    assert "lost" not in command(old, "backup", "whole")
    (old.spool.result_folder("1", 1, 2) / "sr.dcm").unlink()
    shutil.rmtree(old.spool.study_folder("3"))
    for arguments in (["backup", "backup"], ["restore", "backup", "--check"]):
        assert "lost images or results of 2 " in " ".join(command(old, *arguments).split())
    for name in ("spool", "results"):
        shutil.rmtree(old.spool.root / name)
    with pytest.raises(InputError, match="is it mounted"):
        command(old, "backup", "empty")


def test_a_backup_does_not_take_the_room_that_the_node_needs(tmp_path):
    with pytest.raises(InputError, match="node's own disk"):
        command(filled(tmp_path / "old", node={"min_free_gb": 10**9}), "backup", "backup")
    assert os.listdir("backup") == []


def test_results_are_restored_through_a_link_and_retention_starts_from_the_backup(tmp_path):
    old, new = filled(tmp_path / "old"), Archive(tmp_path / "new")
    command(old, "backup", "backup")
    edit_manifest(Path("backup"), taken="2020-01-01T00:00:00")
    (big := tmp_path / "big").mkdir()
    new.spool.root.mkdir()
    (new.spool.root / "results").symlink_to(big)
    Path(shutil.copytree("backup", "damaged"), "files/set-aside/1-x/7.dcm").unlink()
    with pytest.raises(InputError, match="is missing"):
        command(new, "restore", "damaged")
    assert os.listdir(big) == []
    command(new, "restore", "backup")
    assert sorted(os.listdir(big)) == ["1", "2"]
    assert latest_plausible_time(new.spool.root) == datetime(2020, 1, 1) + MAX_CLOCK_JUMP


def edit_manifest(backup, **fields):
    manifest = json.loads((backup / "backup.json").read_text())
    (backup / "backup.json").write_text(json.dumps(manifest | fields))


def test_every_kind_of_damage_is_found_and_leaves_nothing_behind(tmp_path):
    command(filled(tmp_path / "old"), "backup", "backup")

    def stray_path(backup):
        with (backup / "contents.jsonl").open("a") as contents:
            contents.write('{"path": "files/spool/../../../x", "modified_ns": 1}\n')
        edit_manifest(backup, contents_sha256=file_digest(backup / "contents.jsonl"))

    damages = [
        (lambda b: (b / "backup.json").unlink(), "unfinished"),
        (lambda b: (b / "backup.json").write_text('{"format": 1, "tak'), "cannot be understood"),
        (lambda b: (b / "backup.json").write_text('{"format": 2}'), "newer release"),
        (lambda b: edit_manifest(b, log_revision="9999"), "newer release"),
        (lambda b: os.truncate(b / "contents.jsonl", 200), "contents.jsonl"),
        (lambda b: os.truncate(b / "log/cases.jsonl", 0), "log/cases.jsonl has changed"),
        (lambda b: (b / "files/spool/3/2.dcm").write_text("3 3"), "3/2.dcm has changed"),
        (lambda b: shutil.rmtree(b / "files/results/2"), "sr.dcm is missing"),
        (stray_path, "cannot be used"),
    ]
    new = Archive(tmp_path / "new")
    for number, (damage, message) in enumerate(damages):
        damage(backup := Path(shutil.copytree("backup", f"damaged-{number}")))
        for options in (["--check"], []):
            with pytest.raises(InputError, match=message):
                command(new, "restore", backup, *options)
        assert {path.name for path in new.spool.root.glob("*")} <= {"node.lock"}
    assert "Restored" in command(new, "restore", "backup")


def test_neither_command_overwrites_or_disturbs_anything(tmp_path, monkeypatch):
    old, new = filled(tmp_path / "old"), Archive(tmp_path / "new")
    command(old, "backup", "backup")
    for archive, folder, message in [
        (old, "backup", "there already"),
        (old, old.spool.root / "backup", "inside the data_dir"),
        (new, "other", "no node has run"),
    ]:
        with pytest.raises(InputError, match=message):
            command(archive, "backup", folder)
    with new.spool.lock(), pytest.raises(InputError, match="a node is running"):
        command(new, "restore", "backup")
    (new.spool.root / "restoring").mkdir()
    with pytest.raises(InputError, match="was cut off"):
        command(new, "log")

    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(layout, "copy", full)
    with pytest.raises(OSError, match="No space"):
        command(old, "backup", "other")
    assert os.listdir("other") == []


def test_a_backup_of_an_older_log_is_migrated_as_it_is_restored(tmp_path):
    with Database("sqlite:///older.sqlite").write() as session:
        migrate(session.connection(), "0003")
        columns = session.connection().exec_driver_sql("SELECT * FROM studies").keys()
    study = dict.fromkeys(columns, "") | {"uid": "1", "images": 0, "folder_modified_ns": None}
    study |= dict.fromkeys(("first_received", "last_received"), now().isoformat())
    table, contents = Path("backup/log/studies.jsonl"), Path("backup/contents.jsonl")
    table.parent.mkdir(parents=True)
    table.write_text(json.dumps(study))
    contents.write_text(json.dumps({"path": "log/studies.jsonl", "sha256": file_digest(table)}))
    manifest = {"format": 1, "log_revision": "0003", "taken": now().isoformat()}
    manifest |= {"studies": 1, "files": 1, "size_bytes": 1}
    manifest |= {"contents_sha256": file_digest(contents)}
    Path("backup/backup.json").write_text(json.dumps(manifest))
    new = Archive(tmp_path / "new")
    command(new, "restore", "backup")
    assert new.study("1").is_prior is False
