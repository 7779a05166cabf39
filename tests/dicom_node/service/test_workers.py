"""Names, heartbeats, takeover and the order of work, on real databases and with no analysis."""

import errno
import resource
import shutil
import threading
from datetime import timedelta

import pytest
from sqlalchemy import select, text
from sqlalchemy.exc import OperationalError

from dicom_node.config.settings import Settings
from dicom_node.demo.pacs import free_port
from dicom_node.runtime import periodic
from dicom_node.runtime.child_process import ChildProcess
from dicom_node.service import health
from dicom_node.service.heartbeat import WorkerCondition
from dicom_node.service.worker import name_for
from pipelines.errors import InputError
from storage import retries, runs
from storage.database import SchemaError
from storage.tables.core import Event, Study
from storage.tables.workers import SERVE, WorkerState
from tests.support.databases import MIGRATED
from tests.support.hosts import COOLDOWN, Hosts
from tests.support.images import image
from tests.support.peers import wait_for
from tests.support.running import cli

READY, NO_WAIT = WorkerCondition(WorkerState.READY), timedelta()


@pytest.fixture
def hosts(tmp_path, shared_postgres):
    hosts = Hosts(tmp_path / "data", shared_postgres.new_database(MIGRATED))
    yield hosts
    hosts.close()


@pytest.fixture
def either(tmp_path, database_url):
    hosts = Hosts(tmp_path / "data", database_url)
    yield hosts
    hosts.close()


def test_a_worker_is_refused_on_sqlite_and_so_is_a_serve_that_would_need_one(monkeypatch):
    assert "a worker needs PostgreSQL" in cli("worker", status=2).stderr
    monkeypatch.setenv("PANCREAS_ANALYSIS__ON_SERVE", "false")
    assert "nothing would be analysed" in cli("serve", status=2).stderr


@pytest.mark.parametrize(
    ("rest", "told"),
    [
        ("node:a@s3cret@{address}/postgres", "must be written %40"),
        ("node:a@b:s3cret@{address}/postgres", "must be written %40"),
        ("node:s3cret/postgres", "its port is not a number"),
        ("node:s3cret@{address}", "names no database"),
        ("nobody:s3cret@{address}/postgres", "password authentication failed"),
        ("node:s3cret@{address}/postgres", "format not yet set up"),
        ("node@{address}/postgres?password=s3cret", "format not yet set up"),
    ],
)
def test_no_part_of_a_password_is_ever_printed(rest, told, shared_postgres):
    url = "postgresql://" + rest.format(address=f"127.0.0.1:{shared_postgres.port}")
    checks = health.run_checks(Settings(database_url=url))
    finding = next(finding for name, _, finding in checks if name == "database")
    assert told in finding and "s3cret" not in finding


def test_a_periodic_task_outlives_any_error_and_says_once_what_keeps_stopping_it(
    monkeypatch, caplog
):
    monkeypatch.setattr(periodic, "OUTAGE_SECONDS", 0)
    monkeypatch.setattr(periodic, "RETRY_SECONDS", 0)
    errors = [OperationalError(None, None, OSError("disk I/O error"))] * 40 + [KeyError()]
    stop = threading.Event()

    def step():
        if errors:
            raise errors.pop()
        stop.set()

    periodic.repeat("queueing", step, stop, pause_seconds=0)
    assert stop.wait(60)
    assert [line for line in caplog.messages if line.startswith("queueing")] == [
        "queueing failed, and will be tried again",
        "queueing waits for the database: disk I/O error",
    ]


def test_a_peer_that_hangs_has_one_thread_and_holds_up_no_other(monkeypatch, caplog):
    monkeypatch.setattr(periodic, "RETRY_SECONDS", 0)
    calls, may_end = [], threading.Event()

    def work(peer):
        calls.append(peer)
        if peer == "broken":
            raise KeyError
        may_end.wait(60)

    threads = periodic.PeerThreads("sending to", work)
    wait_for(lambda: threads.start(["hung", "broken"]) or calls.count("broken") > 2)
    may_end.set()
    threads.join()
    assert calls.count("hung") == 1
    assert "sending to broken failed, and will be tried again" in caplog.messages


def test_a_port_for_a_test_or_the_demo_is_not_handed_out_twice():
    assert len({free_port() for _ in range(400)}) == 400


def test_each_gpu_of_a_host_gives_its_worker_another_name():
    names = {name_for(Settings(analysis={"device": f"cuda:{n}"}), None) for n in (0, 1, 1)}
    assert len(names) == 2
    for name in (SERVE, "", "../up"):
        with pytest.raises(InputError, match="cannot name a worker"):
            name_for(Settings(), name)


def test_a_name_in_use_is_refused_and_a_killed_process_frees_it_at_once(hosts):
    assert not hosts.heartbeat("gpu").join()  # it waits for `serve`
    first = {name: hosts.join(name) for name in (SERVE, "gpu")}
    for name, advice in ((SERVE, "pancreas-node worker"), ("gpu", "another --name")):
        with pytest.raises(InputError, match=f"already running.*{advice}"):
            hosts.join(name)
        first[name].beat(READY)
        hosts.kill(first[name])
        hosts.join(name)


def test_a_frozen_process_whose_name_was_taken_ends_when_it_thaws(hosts):
    hosts.join(SERVE)
    frozen = hosts.join("gpu")
    hosts.silence("gpu")
    successor = hosts.join("gpu")
    with pytest.raises(InputError, match="another process has become worker gpu"):
        frozen.beat(READY)
    frozen.leave()
    successor.beat(READY)
    assert hosts.states()["gpu"] == "ready"


def test_a_worker_must_have_the_very_folder_of_serve_and_not_a_copy(hosts, tmp_path):
    hosts.join(SERVE)
    with pytest.raises(InputError, match="is not the one that `serve` uses"):
        hosts.join("unmounted", data_dir=tmp_path / "empty")
    copy = shutil.copytree(hosts.settings.data_dir, tmp_path / "copy")
    (tmp_path / "mount").symlink_to(hosts.settings.data_dir)
    wrong, right = hosts.join("a", data_dir=copy), hosts.join("b", data_dir=tmp_path / "mount")
    hosts.reaper().step()
    with pytest.raises(InputError, match="is not the one that `serve` uses"):
        wrong.beat(READY)
    right.beat(READY)
    assert right.admitted and not right.unfit_reason()
    (tmp_path / "mount").unlink()
    assert "no longer at" in right.unfit_reason()


def test_a_worker_ends_when_the_log_has_another_format(hosts):
    hosts.join(SERVE)
    running = hosts.join("gpu")
    for revision in ("0003", "9999"):
        change = text("UPDATE alembic_version SET version_num = :revision")
        hosts.do(lambda session, given: session.execute(change, given), {"revision": revision})  # noqa: B023
        for action in (lambda: running.beat(READY), hosts.heartbeat("new").join):
            with pytest.raises(SchemaError, match="run the same release on every host"):
                action()


def test_a_worker_that_would_give_other_results_is_unfit_and_it_is_logged_once(hosts):
    peer = {"name": "pacs", "ae_title": "PACS", "host": "127.0.0.1", "port": 104}
    hosts.join(SERVE, peers=[peer])
    alike = hosts.join("alike", peers=[peer | {"port": 105}], analysis={"device": "cpu"})
    other = hosts.join("other", routing={"pdac": {"enabled": False}})
    for heartbeat in (alike, other):
        heartbeat.beat(READY)
    assert alike.unfit_reason() == ""
    assert "differs from `serve` in peers, routing" in other.unfit_reason()
    for _ in range(3):
        other.beat(WorkerCondition(WorkerState.UNFIT, other.unfit_reason()))
    (message,) = hosts.do(lambda session: session.scalars(select(Event.message)).all())
    assert message.startswith("worker other takes no studies")


def test_a_silent_workers_study_is_taken_over_and_it_cannot_publish_or_take_it_back(hosts):
    hosts.join(SERVE)
    frozen, run_id = hosts.join("frozen"), hosts.queue()
    hosts.join("other")
    stale, its_job = hosts.take(run_id, "frozen"), hosts.run(run_id).job_id
    assert hosts.take(run_id, "other") is None  # the same job, delivered twice
    hosts.do(retries.hand_back, run_id, its_job, "other")
    hosts.reaper().step()
    assert hosts.run(run_id).state == "running"

    hosts.silence("frozen")
    hosts.reaper().step()
    assert hosts.states()["frozen"] == "lost"
    assert hosts.do(retries.start, run_id, its_job, "frozen", COOLDOWN) is None
    fresh = hosts.take(run_id, "other")
    frozen.beat(READY)
    assert not hosts.do(runs.publish, stale, "hash", {}, [], [], [])
    hosts.do(retries.hand_back, run_id, its_job, "frozen")
    assert hosts.do(runs.publish, fresh, "hash", {}, [], [], [])
    assert hosts.states()["frozen"] == "ready"

    hosts.silence("frozen", days=2)
    for _ in range(2):
        hosts.reaper().step()
    assert "frozen" not in hosts.states()


def test_an_outage_of_the_database_makes_no_worker_lost(tmp_path, postgres):
    url, control = postgres
    control("start")
    hosts = Hosts(tmp_path / "data", url)
    hosts.join(SERVE)
    worker, run_id, reaper = hosts.join("gpu"), hosts.queue(), hosts.reaper()
    hosts.take(run_id, "gpu")
    hosts.silence("gpu")
    control("stop")
    for action in (reaper.step, lambda: worker.beat(READY)):
        with pytest.raises(OperationalError):
            action()
    control("start")
    reaper.step()
    assert hosts.run(run_id).state == "running"
    worker.beat(READY)
    with pytest.raises(InputError, match="already running"):
        hosts.join("gpu")
    hosts.close()


def test_a_study_that_kills_its_worker_goes_last_and_fails_only_after_a_cooldown(either):
    poison, good = either.queue(), either.queue()
    for losses in range(retries.MAX_LOSSES - 1):
        heartbeat = either.join(SERVE)
        assert either.order() == ([poison, good] if losses < 2 else [good, poison])
        assert either.take(poison, SERVE)
        either.kill(heartbeat)
    for _ in range(20):  # while kills go on, there is no telling whose fault they are
        heartbeat = either.join(SERVE)
        assert either.order() == [good] and either.take(poison, SERVE) is None
        either.kill(heartbeat)
    heartbeat = either.join(SERVE)
    assert either.take(poison, SERVE, cooldown=NO_WAIT)
    either.kill(heartbeat)
    either.join(SERVE)
    study = either.do(lambda session: session.get_one(Study, "1.0"))
    assert study.status == "failed" and "taken down 6 processes" in study.reason
    assert either.order() == [good]


def test_a_stop_never_counts_against_a_study_even_if_a_kill_cuts_it_short(either):
    run_id = either.queue()
    for _ in range(2 * retries.MAX_LOSSES):
        heartbeat = either.join(SERVE)
        assert either.take(run_id, SERVE)
        heartbeat.beat(WorkerCondition(WorkerState.STOPPING))
        either.kill(heartbeat)
    assert either.run(run_id).losses == 0


def test_a_study_that_is_handed_back_again_and_again_lets_the_others_pass(either):
    large, other = either.queue(), either.queue()
    for _ in range(3):
        assert either.order() == [large, other]
        assert either.take(large, SERVE)
        either.do(retries.hand_back, large, either.run(large).job_id, SERVE)
    assert either.order() == [other, large]


def test_a_run_of_an_unknown_worker_is_queued_again_as_after_a_restore(either):
    run_id = either.queue()
    either.take(run_id, "of the old site")
    either.reaper().step()
    assert (either.order(), either.run(run_id).losses) == ([run_id], 0)


def test_lack_of_room_is_still_known_as_that_when_pydicom_meets_it_in_a_child(tmp_path):
    process, large = ChildProcess("inference"), image(0, PixelData=bytes(2**20))
    process.call(180, resource.setrlimit, resource.RLIMIT_FSIZE, (100_000, 100_000))
    with pytest.raises(OSError) as raised:
        process.call(180, large.save_as, tmp_path / "result.dcm")
    process.close()
    assert raised.value.errno == errno.EFBIG


def test_a_child_ends_quietly_when_its_parent_goes_with_an_answer_unread():
    child, pipe = ChildProcess("inference")._running()
    pipe.send((int, ()))
    assert pipe.poll(180)
    pipe.close()
    child.join(180)
    assert child.exitcode == 0
