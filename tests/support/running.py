"""The product as its users run it."""

import subprocess
import sys
from pathlib import Path

import yaml
from sqlalchemy.exc import DBAPIError

from dicom_node.config.loading import load_settings
from dicom_node.demo.pacs import free_port
from storage import queries
from storage.database import Database
from tests.support.peers import wait_for

COMMAND = [sys.executable, "-m", "dicom_node"]


def cli(*arguments, status=0):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=600
    )
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


class Node:
    def __init__(self, folder, port, peers):
        folder.mkdir()
        self.folder, self.port, self.process = folder, port, None
        self.config = folder / "config.yaml"
        self.settings = {"node": {"port": port, "quiet_seconds": 1.5}, "peers": peers}
        # One pipeline for each modality shows the plumbing.
        self.settings["routing"] = {name: {"enabled": False} for name in ("pdac", "pcn")}
        self.settings["web"] = {"port": free_port()}
        self.configure()

    def configure(self, **changes):
        self.settings |= changes
        self.config.write_text(yaml.safe_dump(self.settings))
        settings = load_settings(self.config)
        self.database, self.url = Database(settings.connection_url), settings.web.address

    def start(self):
        starts = self.output().count("listening as")
        with (self.folder / "output").open("ab") as output:
            self.process = subprocess.Popen(
                [*COMMAND, "serve", "--config", self.config], stdout=output, stderr=output
            )
        self.wait(lambda: self.output().count("listening as") > starts)
        return self

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
        self.database.engine.dispose()

    def output(self):
        path = self.folder / "output"
        return path.read_text() if path.exists() else ""

    def cli(self, *arguments, status=0):
        return cli(*arguments, "--config", self.config, status=status)

    def children(self):
        tasks = Path(f"/proc/{self.process.pid}/task").glob("*/children")
        pids = [int(pid) for task in tasks for pid in _read(task).split()]
        return [pid for pid in pids if "spawn_main" in _read(Path(f"/proc/{pid}/cmdline"))]

    def spooled(self):
        return sorted((self.folder / "data" / "spool").glob("*/*.dcm"))

    def story(self):
        """Of the newest study; empty until there is one."""
        try:
            with self.database.read() as session:
                rows = queries.studies(session, queries.Filters())
                return queries.study_history(session, rows[0]["study_uid"]) if rows else {}
        except DBAPIError:  # the node has not made its tables yet
            return {}

    def wait(self, condition):
        def alive_and_met():
            assert self.process.poll() is None, self.output()
            return condition()

        return wait_for(alive_and_met)

    def reaches(self, status, runs=None, **fields):
        def reached():
            story = self.story()
            assert status == "failed" or story.get("status") != "failed", story["reason"]
            met = all(
                story.get(key) == value for key, value in (fields | {"status": status}).items()
            )
            return story if met and runs in (None, len(story["runs"])) else None

        return self.wait(reached)


def _read(path):
    try:
        return path.read_text()
    except OSError:  # it ended just now
        return ""
