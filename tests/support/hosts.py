"""`serve` and its workers as rows of a real database, with no processes."""

from datetime import timedelta

from sqlalchemy import select, text, update

from dicom_node.config.settings import Settings
from dicom_node.service.heartbeat import WorkerHeartbeat
from dicom_node.service.reaper import Reaper
from storage import retries, workers
from storage.database import Database
from storage.tables.core import Run, RunPriority, Study, now
from storage.tables.workers import Worker
from tests.support.peers import wait_for

COOLDOWN = timedelta(minutes=1)


class Hosts:
    def __init__(self, folder, url):
        folder.mkdir()
        self.settings = Settings(data_dir=folder, database_url=url)
        self.database, self.heartbeats = Database(self.settings.connection_url), []
        self.database.upgrade()

    def heartbeat(self, name, **changes):
        settings = Settings(**self.settings.model_dump(exclude_unset=True) | changes)
        self.heartbeats.append(WorkerHeartbeat(settings, self.database, name))
        return self.heartbeats[-1]

    def join(self, name, **changes):
        heartbeat = self.heartbeat(name, **changes)
        assert heartbeat.join()
        return heartbeat

    def kill(self, heartbeat):
        heartbeat._name_lock.release()
        held = text(
            "SELECT count(*) FROM pg_locks JOIN pg_database ON database = pg_database.oid"
            " WHERE objid = hashtext(:name)::oid AND datname = current_database()"
        )
        if self.settings.database_url:
            wait_for(lambda: not self.do(lambda s: s.scalar(held, {"name": heartbeat.name})))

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

    def order(self):
        """Of the jobs that the waiting runs would get without a delay."""

        def due(session):
            waiting = session.scalars(select(Run).filter_by(state="queued").order_by(Run.id))
            return [run for run in waiting.all() if not retries.delay(session, run, COOLDOWN)]

        return [run.id for run in sorted(self.do(due), key=retries.priority)]

    def take(self, run_id, name, cooldown=COOLDOWN):
        return self.do(retries.start, run_id, self.run(run_id).job_id, name, cooldown)

    def change(self, run_id, **values):
        self.do(lambda session: session.execute(update(Run).filter_by(id=run_id).values(values)))

    def run(self, run_id):
        return self.do(lambda session: session.get_one(Run, run_id))

    def silence(self, name, days=0.01):
        ago = now() - timedelta(days=days)
        silent = update(Worker).filter_by(name=name).values(seen=ago, expires=ago)
        self.do(lambda session: session.execute(silent))

    def reaper(self):
        """One that has long been connected to the database."""
        reaper = Reaper(self.settings, self.database)
        reaper._connected_since -= 3600
        return reaper

    def states(self):
        return {worker.name: worker.state for worker in self.do(workers.listed)}

    def close(self):
        for heartbeat in self.heartbeats:
            heartbeat._name_lock.release()
        self.database.engine.dispose()
