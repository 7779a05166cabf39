"""A process that only analyses, beside a `serve` on the same database and data_dir."""

import logging
import re
import socket
from contextlib import ExitStack
from typing import NoReturn

from sqlalchemy.exc import OperationalError

from dicom_node.config.settings import Settings
from dicom_node.runtime.database import connect
from dicom_node.service.analysis_slot import AnalysisSlot
from dicom_node.service.heartbeat import LOOK_SECONDS, WorkerHeartbeat
from dicom_node.service.jobs import Jobs, refuse_dbos_environment
from dicom_node.service.lifetime import Lifetime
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


def work(settings: Settings, name: str | None) -> NoReturn:
    """Run until SIGINT, SIGTERM or SIGHUP."""
    refuse_dbos_environment()
    database = connect(settings)
    if database.engine.dialect.name != "postgresql":
        raise InputError(
            "a worker needs PostgreSQL: give it and `serve` the same database_url; "
            "on SQLite, `serve` does all the work"
        )
    lifetime = Lifetime(settings.analysis.stop_seconds)
    member = WorkerHeartbeat(settings, database, name_for(settings, name))
    station = AnalysisSlot(settings, database, member, lifetime.stop)

    def start() -> str:
        """Returns what it must wait for, if anything."""
        try:
            if not member.joined:
                if not member.join():
                    return "`serve` to set up the database"
                station.keep_ready()
            if not member.admitted:
                return "`serve` to let this worker in"
            Jobs(settings, member.name, station.analyse)
        except OperationalError as error:
            return f"the database: {error.orig}".partition("\n")[0]
        return ""

    def run(winding_down: ExitStack) -> None:
        winding_down.callback(member.leave)
        winding_down.callback(station.finish, lifetime.seconds_left)
        member.keep_beating(station.condition, lifetime)
        said = ""
        while awaited := start():
            if awaited != said:
                logger.info("waiting for %s", said := awaited)
            if lifetime.stop.wait(LOOK_SECONDS):
                return
        logger.info("working as %s; data in %s", member.name, settings.data_dir)
        lifetime.stop.wait()

    lifetime.run(run)
