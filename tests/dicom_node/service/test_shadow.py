"""A candidate model in the shadow: which studies it takes, and that it disturbs nothing."""

import os
import signal
import threading
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import pytest
from sqlalchemy import func, select

from dicom_node.models.store import ModelStore
from dicom_node.runtime.child_process import ChildProcess, Crashed
from dicom_node.service.heartbeat import WorkerCondition
from dicom_node.service.shadow import ShadowRunner, _ShadowOutcome
from pipelines.errors import InputError
from pipelines.models.folder import BUNDLED, peek_card
from storage import tombstones
from storage.tables.cases import Case
from storage.tables.core import Event, ResultObject, Run, Study, now
from storage.tables.shadows import ShadowResult
from storage.tables.workers import WorkerState
from tests.dicom_node.cli.test_commands import STUDY
from tests.support.archive import Archive
from tests.support.commands import invoke
from tests.support.images import edited
from tests.support.nnunet_folders import write_folder
from tests.support.peers import storescu, wait_for

NEW = -0.001  # days ago


def candidate_for(store, role="pcn"):
    return store.writable(BUNDLED / role, None).name


def shadowed(database):
    with database.read() as session:
        return session.scalars(select(ShadowResult).order_by(ShadowResult.id)).all()


@pytest.fixture
def archive(tmp_path, database_url):
    archive = Archive(tmp_path / "site", database_url=database_url).begin()
    store = ModelStore(archive.settings.data_dir)
    store.start_shadow(candidate_for(store), "pcn")
    yield archive
    archive.database.engine.dispose()


@pytest.fixture
def step(archive, monkeypatch):
    """One step of a new runner, with this in place of the analysis of a study's UID."""

    def run(analyse=lambda uid: _ShadowOutcome("assessed", "", {"lane": "solid"})):
        monkeypatch.setattr(ChildProcess, "call", lambda *call: analyse(call[3].study_uid))
        ready = WorkerCondition(WorkerState.READY)
        ShadowRunner(archive.settings, archive.database, lambda: ready, threading.Event()).step()
        return [(row.study_uid, row.status) for row in shadowed(archive.database)]

    return run


def set_status(archive, uid, status):
    with archive.database.write() as session:
        session.get(Study, uid).status = status


def test_it_takes_each_new_study_once_and_only_while_the_node_is_idle(archive, step):
    archive.add("1", days=1)
    archive.add("2", NEW, is_prior=True)
    archive.add("3", NEW, run="failed", status="failed")
    archive.add("4", NEW)
    archive.spool.image_path("4", "1").unlink()
    archive.add("5", NEW)
    archive.add("6", NEW, run=None, status="receiving")
    assert step() == []
    set_status(archive, "6", "held")
    assert step() == step() == [("5", "assessed")]
    with archive.database.write() as session:
        tombstones.purge(session, session.get(Study, "5"))
    assert shadowed(archive.database) == []


def test_its_failure_is_noted_once_and_is_no_error_of_the_study(archive, step):
    def crash(uid):
        raise Crashed("the shadow process crashed")

    archive.add("1", NEW)
    assert step(crash) == step() == [("1", "failed")]
    with archive.database.read() as session:
        assert (session.get(Study, "1").status, session.scalar(select(Event))) == ("sent", None)
    said = invoke("models", "shadow", "--config", archive.config).output
    assert "1 failed" in said and "last failure: the shadow process crashed" in said


def test_a_study_that_was_interrupted_or_abandoned_is_taken_again(archive, step, monkeypatch):
    killed = threading.Event()

    def until_killed(uid):
        set_status(archive, "2", "queued")
        assert killed.wait(20)
        raise Crashed("told to stop")

    archive.add("1", NEW)
    archive.add("2")
    monkeypatch.setattr(ChildProcess, "close", lambda _: killed.set())
    assert step(until_killed) == []
    set_status(archive, "2", "sent")
    assert step() == [("1", "assessed")]
    for minutes, expected in ((1, "running"), (60, "assessed")):
        with archive.database.write() as session:
            row = session.scalar(select(ShadowResult))
            row.status, row.at = "running", now() - timedelta(minutes=minutes)
        assert step() == [("1", expected)]


def test_it_skips_studies_that_were_analysed_before_another_role_changed_its_model(archive, step):
    """It would run beside the new model, whose differences would pass for the candidate's."""
    store = ModelStore(archive.settings.data_dir)
    archive.add("1", days=0)
    store.use("bundled", "gland")  # which changes nothing
    assert step() == [("1", "assessed")]
    archive.add("2", days=0)
    store.use("pdac-ct", "gland")
    archive.add("3", NEW)
    assert step() == [("1", "assessed"), ("3", "assessed")]


def test_a_bundled_model_takes_any_role_that_it_can_fill():
    store = ModelStore(Path("data"))
    assert "already" in invoke("models", "use", "lesions-ct").output
    invoke("models", "shadow", "pdac-ct", "--role", "lesions")
    assert store.path_of(store.shadow()) == BUNDLED / "pdac"
    said = invoke("models", "use", "pdac-ct", "--role", "lesions").output
    assert "models use bundled --role lesions" in said and store.shadow() is None
    assert store.in_use()["lesions"] == store.in_use()["pdac"] == BUNDLED / "pdac"
    invoke("models", "use", "lesions-ct")
    assert store.chosen()["lesions"] == "bundled"


def test_using_the_candidate_ends_its_shadow_and_the_switch_can_be_undone():
    store = ModelStore(Path("data"))
    name = candidate_for(store)
    invoke("models", "shadow", name.upper())
    began = store.shadow().at
    invoke("models", "shadow", name)
    assert store.shadow().at == began and "shadow of pcn" in invoke("models", "list").output
    for arguments, message in (
        (["remove", name], "runs in the shadow"),
        (["shadow", name, "--role", "gland"], "cannot fill the role"),
        (["shadow", "bundled", "--role", "pcn"], "has the role pcn already"),
        (["shadow", "nothing"], "no model 'nothing'"),
        (["shadow", name, "--stop"], "not both"),
    ):
        with pytest.raises(InputError, match=message):
            invoke("models", *arguments)
    assert "models use bundled --role pcn" in invoke("models", "use", name).output
    assert store.shadow() is None
    invoke("models", "shadow", "bundled", "--role", "pcn")
    assert store.path_of(store.shadow()) == BUNDLED / "pcn"
    invoke("models", "use", "bundled", "--role", "pcn")
    assert store.shadow() is None and store.in_use()["pcn"] == BUNDLED / "pcn"
    Path("data/models/shadow.json").write_text("{")
    assert "No model runs" in invoke("models", "shadow", "--stop").output


def test_a_running_node_kills_the_shadow_for_a_study_and_sends_nothing_of_it(node, study, tmp_path):
    def shadow_process():
        with suppress(ProcessLookupError):  # it ended just now
            nicer = (p for p in node.children() if os.getpriority(os.PRIO_PROCESS, p) > os.nice(0))
            return next(nicer, None)

    def all_ended(count):
        rows = shadowed(node.database)
        return len(rows) == count and all(row.status != "running" for row in rows) and rows

    def totals():
        with node.database.read() as session:
            tables = (Run, ResultObject, Case)
            return [session.scalar(select(func.count()).select_from(each)) for each in tables]

    options = ("--role", "gland", "--orientation", "LPS", "--name", "mine")
    invoke("models", "add", write_folder(tmp_path / "mine"), *options, "--config", node.config)
    invoke("models", "shadow", "mine", "--config", node.config)
    node.start()
    storescu(node.port, study)
    frozen = node.wait(shadow_process)
    os.kill(frozen, signal.SIGSTOP)  # as a candidate that would take hours
    second = edited(study, tmp_path / "second", StudyInstanceUID="1.2.9", SeriesInstanceUID="1.9")
    for number, path in enumerate(second):
        (second[number],) = edited([path], tmp_path / "own", SOPInstanceUID=f"1.9.{number}")
    storescu(node.port, second)
    wait_for(lambda: frozen not in node.children())
    node.reaches("sent", study_uid="1.2.9")
    before = totals()

    rows = node.wait(lambda: all_ended(2))
    card = peek_card(node.folder / "data/models/mine")
    assert [(row.study_uid, row.status) for row in rows] == [
        (STUDY, "assessed"),
        ("1.2.9", "assessed"),
    ]
    assert (rows[0].model, rows[0].version) == card.id and rows[0].triage["lane"]
    assert totals() == before and len(list(node.folder.glob("data/results/*/*"))) == 2
    wait_for(lambda: not shadow_process())

    # It is the candidate that runs, and its damage fails no study.
    os.truncate(node.folder / "data/models/mine/weights.safetensors", 1000)
    invoke("rerun", STUDY, "--config", node.config)
    *_, failed = node.wait(lambda: all_ended(3))
    assert failed.status == "failed" and "not the one that the card describes" in failed.reason
    with node.database.read() as session:
        assert session.get(Study, STUDY).status == "sent"
