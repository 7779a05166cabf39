"""A process that only analyses, beside a `serve` on the same database and data_dir."""

import logging
import re
import socket
from contextlib import ExitStack
from functools import partial
from typing import NoReturn

from dicom_node.config.settings import Settings
from dicom_node.runtime.database import connect
from dicom_node.service.analysis_slot import AnalysisSlot
from dicom_node.service.heartbeat import WorkerHeartbeat
from dicom_node.service.jobs import JobQueue, refuse_dbos_environment
from dicom_node.service.lifetime import Lifetime
from dicom_node.service.reload import ConfigReloader
from dicom_node.service.shadow import ShadowRunner
from pipelines.errors import InputError
from storage.tables.workers import SERVE

logger = logging.getLogger(__name__)


def name_for(settings: Settings, name: str | None) -> str:
    """The same at each start, and different for each GPU of a host."""
    if name is None:
        gpu = settings.analysis.device.partition(":")[2]
        name = socket.gethostname() + (f"-cuda{gpu}" if gpu else "")
    if name == SERVE or not re.fullmatch(r"[\w.-]{1,100}", name, re.ASCII):
        raise InputError(
            f"'{name}' cannot name a worker; give --name with letters, digits, . - and _, "
            f"other than {SERVE}"
        )
    return name


def work(reloader: ConfigReloader, name: str | None) -> NoReturn:
    """Run until SIGINT or SIGTERM."""
    settings = reloader.settings
    refuse_dbos_environment()
    database = connect(settings)
    if database.engine.dialect.name != "postgresql":
        raise InputError(
            "a worker needs PostgreSQL: give it and `serve` the same database_url; "
            "on SQLite, `serve` does all the work"
        )
    lifetime = Lifetime(settings.analysis.stop_seconds)
    heartbeat = WorkerHeartbeat(settings, database, name_for(settings, name))
    slot = AnalysisSlot(settings, database, heartbeat, lifetime.stop)

    def start() -> str:
        if not heartbeat.joined:
            if not heartbeat.join():
                return "`serve` to set up the database"
            slot.keep_ready()
        if not heartbeat.admitted:
            return "`serve` to let this worker in"
        JobQueue(settings, heartbeat.name, slot.analyse).follow(database, lifetime.stop)
        slot.analyse_early()
        return ""

    def run(winding_down: ExitStack) -> None:
        winding_down.callback(heartbeat.leave)
        winding_down.callback(slot.finish, lifetime.seconds_left)
        heartbeat.keep_beating(slot.condition, lifetime)
        reloader.watch(partial(heartbeat.note_reload, lifetime=lifetime), lifetime.begin_stopping)
        if lifetime.wait_to_start(start):
            logger.info("working as %s; data in %s", heartbeat.name, settings.data_dir)
            ShadowRunner(settings, database, slot.condition, lifetime.stop).start(winding_down)
            lifetime.stop.wait()

    lifetime.run(run)
