"""Tasks sleep until the log changes or their work is due, on both databases."""

import threading
from datetime import timedelta

import pytest
from dbos._dbos import _get_dbos_instance
from sqlalchemy import event

from dicom_node.runtime import periodic
from dicom_node.service import jobs
from storage.database import Database
from storage.tables.core import log_event, now
from tests.dicom_node.service.test_queue import site  # noqa: F401
from tests.support.peers import wait_for


def test_a_write_by_another_connection_is_announced_and_an_empty_one_is_not(database_url, tmp_path):
    url = database_url or f"sqlite:///{tmp_path}/log.sqlite"
    ours, theirs = Database(url), Database(url)
    ours.upgrade()
    changed = ours.changes.subscribe()
    assert changed.wait(60)
    changed.clear()
    with ours.write():
        pass
    assert not changed.wait(0.3)
    with theirs.write() as session:
        log_event(session, None, "something")
    assert changed.wait(60)


def test_a_task_runs_when_its_work_is_due_though_nothing_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(periodic, "MAX_SLEEP_SECONDS", 3600)
    database, stop, steps = Database(f"sqlite:///{tmp_path}/log.sqlite"), threading.Event(), []
    due = now() + timedelta(seconds=0.5)
    periodic.on_changes("due", lambda: steps.append(now()), stop, database, lambda _: due, 0)
    wait_for(lambda: steps and steps[-1] >= due, 60)
    stop.set()


@pytest.mark.slow
def test_the_job_engine_stops_polling_until_a_run_is_queued(site):  # noqa: F811
    stop, polled = threading.Event(), []
    engine = _get_dbos_instance()._sys_db.engine
    event.listen(engine, "begin", lambda _: polled.append(threading.current_thread().name))
    site.is_ready.set()
    for name in jobs._POLLERS:  # another version of DBOS may rename them
        wait_for(lambda name=name: any(name in thread.name for thread in threading.enumerate()))
    site.jobs.follow(site.database, stop)
    try:
        for _ in range(2):
            wait_for(lambda: not site.jobs._gate.is_open.is_set())
            stop.wait(0.5)
            polled.clear()
            stop.wait(1.5)
            # On PostgreSQL, this one first finishes its minute with the lock.
            assert set(polled) <= (
                {"dbos-background-jobs"} if site.settings.database_url else set()
            )
            run_id = site.queue()
            site.dispatcher.enqueue_new()
            wait_for(lambda run_id=run_id: run_id in site.started)
    finally:
        stop.set()
        site.jobs._gate.is_open.set()


@pytest.mark.slow
@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_jobs_still_run_if_the_job_engine_renames_its_threads(site, monkeypatch):  # noqa: F811
    monkeypatch.setattr(jobs, "_POLLERS", ("a name that no thread has",))
    stop = threading.Event()
    site.is_ready.set()
    site.jobs.follow(site.database, stop)
    try:
        wait_for(lambda: not site.jobs._gate.is_open.is_set())
        run_id = site.queue()
        site.dispatcher.enqueue_new()
        wait_for(lambda: site.started == [run_id])
    finally:
        stop.set()
