"""Names, heartbeats, takeover and the order of work, on real databases and with no analysis."""

import errno
import resource
import shutil
import threading
from datetime import timedelta

import pytest
from dbos import DBOS
from sqlalchemy import insert, select, text, update
from sqlalchemy.exc import OperationalError

from dicom_node.config.settings import Settings
from dicom_node.demo.pacs import free_port
from dicom_node.runtime import periodic
from dicom_node.runtime.child_process import ChildProcess
from dicom_node.service import health
from dicom_node.service import jobs as job_engine
from dicom_node.service.heartbeat import WorkerCondition, WorkerHeartbeat
from dicom_node.service.reaper import Reaper
from dicom_node.service.worker import name_for
from pipelines.errors import InputError
from storage import backlog, runs, workers
from storage.database import Database, SchemaError
from storage.tables.core import Event, Run, RunPriority, Study, now
from storage.tables.workers import SERVE, Worker, WorkerState
from tests.support.databases import MIGRATED
from tests.support.images import image
from tests.support.peers import wait_for
from tests.support.running import cli

READY, CALM, NO_WAIT = WorkerCondition(WorkerState.READY), timedelta(minutes=1), timedelta()


class Hosts:
    def __init__(self, folder, url):
        folder.mkdir()
        self.settings = Settings(data_dir=folder, database_url=url)
        self.database, self.members = Database(self.settings.log_url), []
        self.database.upgrade()

    def member(self, name, **changes):
        settings = Settings(**self.settings.model_dump(exclude_unset=True) | changes)
        self.members.append(WorkerHeartbeat(settings, self.database, name))
        return self.members[-1]

    def join(self, name, **changes):
        member = self.member(name, **changes)
        assert member.join()
        return member

    def kill(self, member):
        member._lock.release()
        held = text(
            "SELECT count(*) FROM pg_locks JOIN pg_database ON database = pg_database.oid"
            " WHERE objid = hashtext(:name)::oid AND datname = current_database()"
        )
        if self.settings.database_url:
            wait_for(lambda: not self.do(lambda s: s.scalar(held, {"name": member.name})))

    def do(self, action, *arguments):
        with self.database.write() as session:
            return action(session, *arguments)

    def queue(self, priority=RunPriority.NORMAL):
        def add(session):
            study = Study(uid=f"1.{session.query(Study).count()}", status="queued")
            study.runs.append(Run(priority=priority))
            session.add(study)
            session.flush()
            return study.runs[0].id

        return self.do(add)

    def order(self, calm=CALM):
        return [offer.run_id for offer in self.do(backlog.next_up, calm)]

    def take(self, run_id, name, calm=CALM):
        return self.do(backlog.take, run_id, self.run(run_id).attempt, name, calm)

    def run(self, run_id):
        return self.do(lambda session: session.get_one(Run, run_id))

    def silence(self, name, days=0.01):
        ago = now() - timedelta(days=days)
        silent = update(Worker).filter_by(name=name).values(seen=ago, expires=ago)
        self.do(lambda session: session.execute(silent))

    def overseer(self, on_lost=lambda names: None):
        """One that has long been in touch with the database."""
        overseer = Reaper(self.settings, self.database, on_lost)
        overseer._in_touch_since -= 3600
        return overseer

    def states(self):
        return {worker.name: worker.state for worker in self.do(workers.listed)}

    def close(self):
        for member in self.members:
            member._lock.release()
        self.database.engine.dispose()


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


def test_a_chore_outlives_any_error_and_says_once_what_keeps_stopping_it(monkeypatch, caplog):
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


def test_a_port_for_a_test_or_the_demo_is_not_handed_out_twice():
    assert len({free_port() for _ in range(400)}) == 400


def test_each_gpu_of_a_host_gives_its_worker_another_name():
    names = {name_for(Settings(analysis={"device": f"cuda:{n}"}), None) for n in (0, 1, 1)}
    assert len(names) == 2
    for name in (SERVE, "", "../up"):
        with pytest.raises(InputError, match="cannot name a worker"):
            name_for(Settings(), name)


def test_a_name_in_use_is_refused_and_a_killed_process_frees_it_at_once(hosts):
    assert not hosts.member("gpu").join()  # it waits for `serve`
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
    hosts.overseer().step()
    with pytest.raises(InputError, match="is not the one that `serve` uses"):
        wrong.beat(READY)
    right.beat(READY)
    assert right.admitted and not right.objection()
    (tmp_path / "mount").unlink()
    assert "no longer at" in right.objection()


def test_a_worker_ends_when_the_log_has_another_format(hosts):
    hosts.join(SERVE)
    running = hosts.join("gpu")
    for revision in ("0003", "9999"):
        change = text("UPDATE alembic_version SET version_num = :revision")
        hosts.do(lambda session, given: session.execute(change, given), {"revision": revision})  # noqa: B023
        for action in (lambda: running.beat(READY), hosts.member("new").join):
            with pytest.raises(SchemaError, match="run the same release on every host"):
                action()


def test_a_worker_that_would_give_other_results_objects_and_it_is_logged_once(hosts):
    peer = {"name": "pacs", "ae_title": "PACS", "host": "127.0.0.1", "port": 104}
    hosts.join(SERVE, peers=[peer])
    alike = hosts.join("alike", peers=[peer | {"port": 105}], analysis={"device": "cpu"})
    other = hosts.join("other", routing={"pdac": {"enabled": False}})
    for member in (alike, other):
        member.beat(READY)
    assert alike.objection() == ""
    assert "differs from `serve` in peers, routing" in other.objection()
    for _ in range(3):
        other.beat(WorkerCondition(WorkerState.UNFIT, other.objection()))
    (message,) = hosts.do(lambda session: session.scalars(select(Event.message)).all())
    assert message.startswith("worker other takes no studies")


def test_a_silent_workers_study_is_taken_over_and_it_cannot_publish_or_take_it_back(hosts):
    hosts.join(SERVE)
    frozen, run_id, lost = hosts.join("frozen"), hosts.queue(), []
    hosts.join("other")
    stale = hosts.take(run_id, "frozen")
    assert hosts.take(run_id, "other") is None
    hosts.overseer(lost.extend).step()
    assert hosts.run(run_id).state == "running"

    hosts.silence("frozen")
    hosts.overseer(lost.extend).step()
    assert (lost, hosts.states()["frozen"]) == (["frozen"], "lost")
    fresh = hosts.take(run_id, "other")
    frozen.beat(READY)
    assert not hosts.do(runs.publish, stale, "hash", {}, [], [], [])
    hosts.do(backlog.hand_back, run_id, stale.attempt, "frozen")
    assert hosts.do(backlog.take, run_id, 0, "frozen", CALM) is None
    assert hosts.do(runs.publish, fresh, "hash", {}, [], [], [])
    assert hosts.states()["frozen"] == "ready"

    hosts.silence("frozen", days=2)
    for _ in range(2):
        hosts.overseer().step()
    assert "frozen" not in hosts.states()


def test_an_outage_of_the_database_makes_no_worker_lost(tmp_path, postgres):
    url, control = postgres
    control("start")
    hosts = Hosts(tmp_path / "data", url)
    hosts.join(SERVE)
    worker, run_id, overseer = hosts.join("gpu"), hosts.queue(), hosts.overseer()
    hosts.take(run_id, "gpu")
    hosts.silence("gpu")
    control("stop")
    for action in (overseer.step, lambda: worker.beat(READY)):
        with pytest.raises(OperationalError):
            action()
    control("start")
    overseer.step()
    assert hosts.run(run_id).state == "running"
    worker.beat(READY)
    with pytest.raises(InputError, match="already running"):
        hosts.join("gpu")
    hosts.close()


def test_a_study_that_kills_its_worker_goes_last_and_fails_only_after_a_calm(either):
    poison, good = either.queue(), either.queue()
    for losses in range(backlog.MAX_LOSSES - 1):
        member = either.join(SERVE)
        assert either.order() == ([poison, good] if losses < 2 else [good, poison])
        assert either.take(poison, SERVE)
        either.kill(member)
    for _ in range(20):  # while kills go on, there is no telling whose fault they are
        member = either.join(SERVE)
        assert either.order() == [good] and either.take(poison, SERVE) is None
        either.kill(member)
    member = either.join(SERVE)
    assert either.take(poison, SERVE, calm=NO_WAIT)
    either.kill(member)
    either.join(SERVE)
    study = either.do(lambda session: session.get_one(Study, "1.0"))
    assert study.status == "failed" and "taken down 6 processes" in study.reason
    assert either.order() == [good]


def test_a_stop_never_counts_against_a_study_even_if_a_kill_cuts_it_short(either):
    run_id = either.queue()
    for _ in range(2 * backlog.MAX_LOSSES):
        member = either.join(SERVE)
        assert either.take(run_id, SERVE)
        member.beat(WorkerCondition(WorkerState.STOPPING))
        either.kill(member)
    assert either.run(run_id).losses == 0


def test_a_study_that_is_handed_back_again_and_again_lets_the_others_pass(either):
    large, other = either.queue(), either.queue()
    for _ in range(3):
        assert either.order() == [large, other]
        either.do(backlog.hand_back, large, either.take(large, SERVE).attempt, SERVE)
    assert either.order() == [other, large]


def test_a_run_of_an_unknown_worker_is_queued_again_as_after_a_restore(either):
    run_id = either.queue()
    either.take(run_id, "of the old site")
    either.overseer().step()
    assert (either.order(), either.run(run_id).losses) == ([run_id], 0)


def test_real_work_goes_before_priors_at_a_cost_that_a_long_queue_does_not_raise(tmp_path):
    hosts = Hosts(tmp_path / "data", None)

    def order_and_instructions():
        steps = []
        with hosts.database.read() as session:
            sqlite = session.connection().connection.driver_connection
            sqlite.set_progress_handler(lambda: steps.append(1), 1)
            offers = backlog.next_up(session, CALM)
            sqlite.set_progress_handler(None, 1)
        return [offer.run_id for offer in offers], len(steps)

    first, costs = hosts.queue(RunPriority.PRIOR), []
    for count in (100, 10_000):
        priors = [{"study_uid": "1.0", "priority": RunPriority.PRIOR}] * count
        hosts.do(lambda session, rows: session.execute(insert(Run), rows), priors)
        real = hosts.queue()
        order, instructions = order_and_instructions()
        assert order.index(real) < order.index(first)
        costs.append(instructions)
    assert costs[1] < 1.2 * costs[0]
    hosts.close()


def test_a_waiting_run_gets_a_job_whatever_became_of_the_last_and_old_jobs_go(either, monkeypatch):
    monkeypatch.setattr(job_engine, "STUCK_SECONDS", 0.1)
    monkeypatch.setattr(job_engine, "CHECK_SECONDS", 0)
    started, may_end = [], threading.Event()

    def analyse_without_claiming(run_id, attempt):
        started.append(run_id)
        may_end.wait(60)

    def offer_until(condition):
        wait_for(lambda: jobs.offer(either.do(backlog.next_up, CALM)) or condition())

    def statuses():
        return [job.status for job in DBOS.list_workflows()]

    settings = Settings(
        **either.settings.model_dump(exclude_unset=True), retention={"jobs_days": 1}
    )
    jobs = job_engine.Jobs(settings, SERVE, analyse_without_claiming, send=print)
    try:
        prior = either.queue(RunPriority.PRIOR)
        offer_until(lambda: started)
        offer_until(lambda: statuses() == ["ENQUEUED"])  # taken from a slot that sits on it
        real = either.queue()
        offer_until(lambda: len(statuses()) == 2)
        may_end.set()
        wait_for(lambda: statuses() == ["SUCCESS"] * 2)
        assert started == [prior, real, prior]
        offer_until(lambda: started.count(real) > 1)

        wait_for(lambda: set(statuses()) == {"SUCCESS"})
        jobs.purge()
        assert statuses()
        jobs._kept = timedelta()
        wait_for(lambda: jobs.purge() or not statuses())
    finally:
        may_end.set()
        DBOS.destroy(destroy_registry=True)
        # The execution that lost its job watches for the outcome, and needs the database.
        wait_for(lambda: not any("dbos-executor" in t.name for t in threading.enumerate()))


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
