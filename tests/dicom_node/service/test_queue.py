"""The dispatcher and the real DBOS, on both databases. A job only notes its run and ends it."""

import threading
from datetime import timedelta
from types import SimpleNamespace

import pytest
from dbos import DBOS
from sqlalchemy import event, insert, update

from dicom_node.service import dispatcher as dispatching
from dicom_node.service.dispatcher import Dispatcher
from dicom_node.service.jobs import JobQueue
from storage import retries, runs
from storage.tables.core import Run, RunPriority, now
from storage.tables.workers import SERVE, Worker
from tests.support.hosts import COOLDOWN, Hosts
from tests.support.peers import wait_for


class Site(Hosts):
    def __init__(self, folder, url):
        super().__init__(folder, url)
        self.taken, self.started, self.is_ready = [], [], threading.Event()
        self.jobs = JobQueue(self.settings, SERVE, self._analyse)
        self.dispatcher = Dispatcher(self.settings, self.database, self.jobs)

    def _analyse(self, run_id, job_id):
        self.taken.append(run_id)
        self.is_ready.wait(120)
        if claim := self.do(retries.start, run_id, job_id, SERVE, COOLDOWN):
            self.started.append(run_id)
            self.do(runs.fail, claim, "noted")

    def occupy(self, priority=RunPriority.NORMAL):
        """The slot has this run's job, and waits for `is_ready`."""
        run_id = self.queue(priority)
        self.dispatcher.enqueue_new()
        wait_for(lambda: self.taken)
        return run_id

    def drain(self):
        self.is_ready.set()
        wait_for(lambda: not self.jobs.unfinished())


def statuses():
    return [job.status for job in DBOS.list_workflows()]


@pytest.fixture
def site(tmp_path, database_url):
    site = Site(tmp_path / "data", database_url)
    yield site
    site.is_ready.set()
    DBOS.destroy(destroy_registry=True)
    # An execution that lost its job watches for the outcome, and needs the database.
    wait_for(lambda: not any("dbos-executor" in t.name for t in threading.enumerate()))
    site.close()


def test_interrupted_runs_go_first_then_new_ones_then_suspects_then_priors(site):
    first, prior, suspect = site.occupy(), site.queue(RunPriority.PRIOR), site.queue()
    site.change(suspect, attempt=1, crashes=1)
    site.dispatcher.enqueue_new()
    new, interrupted = [site.queue() for _ in range(3)], site.queue()
    site.change(interrupted, attempt=1)
    site.dispatcher.enqueue_new()
    site.drain()
    assert site.started == [first, interrupted, *new, suspect, prior]


def test_a_run_that_is_enqueued_twice_has_one_job(site):
    run_id = site.occupy()
    site.change(run_id, enqueued=False)  # as if `serve` had been killed before it could note that
    site.dispatcher.enqueue_new()
    site.drain()
    assert (site.taken, statuses()) == ([run_id], ["SUCCESS"])


def test_a_job_is_taken_back_from_a_slot_that_does_not_start_it(site, monkeypatch):
    monkeypatch.setattr(dispatching, "START_TIMEOUT", timedelta(hours=1))
    run_id = site.occupy()
    site.dispatcher.take_back_unstarted()
    assert statuses() == ["PENDING"]
    monkeypatch.setattr(dispatching, "START_TIMEOUT", timedelta())
    site.change(run_id, state="running")
    site.dispatcher.take_back_unstarted()
    assert statuses() == ["PENDING"]
    site.change(run_id, state="queued")
    wait_for(lambda: site.dispatcher.take_back_unstarted() or statuses() == ["ENQUEUED"])
    site.drain()
    assert (site.taken, site.started) == ([run_id, run_id], [run_id])


def test_a_last_attempt_is_delayed_after_a_death_and_holds_up_no_other(site):
    site.join(SERVE)
    site.do(lambda session: session.execute(update(Worker).values(last_death=now())))
    last, prior = site.queue(), site.queue(RunPriority.PRIOR)
    site.change(last, attempt=2, crashes=retries.MAX_CRASHES - 1, started=now())
    site.is_ready.set()
    site.dispatcher.enqueue_new()
    wait_for(lambda: sorted(statuses()) == ["DELAYED", "SUCCESS"])
    site.dispatcher.reconcile()
    assert site.taken == [prior] and site.run(last).enqueued

    site.change(last, started=now() - retries.MAX_COOLDOWNS * COOLDOWN)
    DBOS.set_workflow_delay(site.run(last).job_id, delay_seconds=0)
    site.drain()
    assert site.started == [prior, last]


def test_a_run_whose_job_is_lost_gets_another_and_old_jobs_are_purged(site):
    first, lost, kept = site.occupy(), site.queue(), site.queue()
    site.dispatcher.enqueue_new()
    DBOS.delete_workflows([site.run(lost).job_id])
    site.dispatcher.reconcile()
    site.dispatcher.enqueue_new()
    site.drain()
    assert site.taken == [first, kept, lost]

    site.dispatcher.reconcile()
    assert statuses() == ["SUCCESS"] * 3
    wait_for(lambda: site.jobs.purge(timedelta()) or not statuses())


def test_a_long_queue_does_not_raise_the_cost_of_enqueueing_a_run(tmp_path):
    hosts, enqueued, steps, costs = Hosts(tmp_path / "data", None), [], [], []
    jobs = SimpleNamespace(enqueue=lambda run_id, *_: enqueued.append(run_id))
    dispatcher = Dispatcher(hosts.settings, hosts.database, jobs)

    @event.listens_for(hosts.database.engine, "checkout")
    def count_instructions(sqlite, *_):
        sqlite.set_progress_handler(lambda: steps.append(1), 1)

    for count in (100, 10_000):
        run_id = hosts.queue()
        priors = [{"study_uid": "1.0", "priority": RunPriority.PRIOR, "enqueued": True}] * count
        hosts.do(lambda session, rows: session.execute(insert(Run), rows), priors)
        steps.clear()
        dispatcher.enqueue_new()
        costs.append(len(steps))
        assert enqueued.pop() == run_id and not enqueued
    assert costs[1] < 1.2 * costs[0]
    hosts.close()
