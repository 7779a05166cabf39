"""A small hospital on loopback: the node on either database, a PACS, and another that hangs."""

import signal
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

import yaml
from sqlalchemy import Select, select
from sqlalchemy.exc import DBAPIError

from benchmarks.campaign.disk import Disk
from benchmarks.campaign.pacs import Pacs, PacsMode
from benchmarks.campaign.processes import Process
from benchmarks.postgres import Postgres
from dicom_node.config.loading import load_settings
from dicom_node.demo import phantom
from dicom_node.demo.pacs import HOST, free_port
from dicom_node.series.convert import write_ct_series
from pipelines.geometry.volume import Volume
from storage.database import Database
from storage.spool import Spool
from storage.tables.core import Run, RunState
from storage.tables.workers import SERVE

Value = TypeVar("Value")

TAKEOVER_SECONDS = 5
STALL_SECONDS, LONGEST_SECONDS = 240, 600


class Broken(Exception):
    """The node has not done what it promises."""


class Site:
    def __init__(self, folder: Path, on_postgresql: bool, closing: ExitStack) -> None:
        self.folder = folder
        self.postgres = Postgres() if on_postgresql else None
        if self.postgres:
            closing.callback(self.postgres.remove)
        self.disk = Disk(folder / "disk", megabytes=400)
        closing.callback(self.disk.remove)
        port, template = free_port(), _small_study(folder / "template")
        self.images_in_a_study = len(template)
        self.pacs, self.clinic = Pacs("PACS", port, template), Pacs("CLINIC", port, template)
        for peer, mode in ((self.pacs, PacsMode.HEALTHY), (self.clinic, PacsMode.HUNG)):
            closing.callback(peer.close)
            peer.set_mode(mode)
        config = folder / "config.yaml"
        config.write_text(yaml.safe_dump(self._configuration(port)))
        self.settings = load_settings(config)
        self.spool, self.database = (
            Spool(self.settings.data_dir),
            Database(self.settings.connection_url),
        )
        closing.callback(self.database.engine.dispose)
        self.serve = Process(SERVE, config)
        self.workers = [Process(name, config) for name in ("one", "two") if on_postgresql]
        self.processes = [self.serve, *self.workers]
        self.is_closed = False
        closing.callback(self._close)

    def _configuration(self, port: int) -> dict[str, Any]:
        return {
            "data_dir": "disk/data",
            "database_url": self.postgres and self.postgres.url(),
            # With no watermark, writes really fail when the disk is full.
            "node": {"port": port, "quiet_seconds": 1.5, "min_free_gb": 0},
            "peers": [
                {"name": p.ae_title.lower(), "ae_title": p.ae_title, "host": HOST, "port": p.port}
                for p in (self.pacs, self.clinic)
            ],
            "routing": {name: {"enabled": False} for name in ("pdac", "pcn", "adpkd")},
            "analysis": {"on_serve": not self.postgres, "takeover_seconds": TAKEOVER_SECONDS},
            "web": {"port": free_port()},
        }

    def _close(self) -> None:
        self.is_closed = True
        for process in self.processes:
            with process.turn:
                process.signal_all(signal.SIGKILL)
                process.end(signal.SIGKILL)
            (self.folder / f"{process.name}.log").write_text("".join(process.lines))

    def said(self, words: str) -> int:
        return sum(process.said(words) for process in self.processes)

    def pids(self) -> list[int]:
        return [pid for process in self.processes for pid in process.family()]

    def ask(self, query: Select[*tuple[Any, ...]]) -> list[Any] | None:
        """Rows of the log, or None while it cannot be read."""
        try:
            with self.database.read() as session:
                return list(session.execute(query))
        except DBAPIError:
            return None

    def under_way(self, process: Process) -> list[Any] | None:
        columns = Run.id, Run.study_uid, Run.attempt, Run.crashes, Run.losses
        return self.ask(select(*columns).filter_by(state=RunState.RUNNING, worker=process.name))

    def wait_for(
        self, what: str, condition: Callable[[], Value], every_seconds: float = 0.1
    ) -> Value:
        began = progressed = time.monotonic()
        attempts = 0
        while not (value := condition()):
            for process in self.processes:
                if (status := process.exit_status) is not None:
                    raise Broken(f"{process.name} ended by itself with status {status}")
            moment = time.monotonic()
            if attempts != (attempts := sum(process.attempts for process in self.processes)):
                progressed = moment  # on a busy machine, all may be well but slow
            too_long = moment - progressed > STALL_SECONDS or moment - began > LONGEST_SECONDS
            if self.is_closed or too_long:
                raise Broken(f"waited in vain for {what}")
            time.sleep(every_seconds)
        return value


def _small_study(folder: Path) -> list[Path]:
    hu, grid, _ = phantom.abdomen()
    box = (slice(8, 64), slice(40, 170), slice(100, 271))
    return write_ct_series(Volume.of(hu[box], grid.crop(box)), folder, "faults", "TEST", "abdomen")
