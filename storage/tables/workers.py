"""Who is alive to take jobs. These times are on the database's clock, which all hosts share."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy.orm import Mapped, mapped_column

from storage.tables.core import Base

SERVE = "serve"  # the name of the one process that also receives and sends


class WorkerState(StrEnum):
    STARTING = "starting"
    READY = "ready"
    UNFIT = "unfit"  # it takes no studies, and `problem` says why
    NOT_ANALYSING = "not_analysing"  # `serve`, when it leaves that to the others
    STOPPING = "stopping"
    STOPPED = "stopped"
    LOST = "lost"


class Worker(Base):
    """A `serve` or `worker` process: the latest to bear this name."""

    __tablename__ = "workers"

    name: Mapped[str] = mapped_column(primary_key=True)
    token: Mapped[str]  # new at each start
    host: Mapped[str]
    state: Mapped[str]
    problem: Mapped[str]
    setup: Mapped[dict[str, Any]]  # digests of what must be the same on all hosts
    # Whether `serve` has found that they share the data_dir: None until it has looked.
    admitted: Mapped[bool | None]
    seen: Mapped[datetime]
    expires: Mapped[datetime]  # unless it is seen again
    last_death: Mapped[datetime | None]  # its own, or its inference process's
