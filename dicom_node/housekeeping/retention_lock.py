"""The lock file of retention. Its modification time records when the last round ran."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

LOCK = "retention.lock"
# A longer time since the last round suggests a wrong clock, by which everything would be old.
MAX_CLOCK_JUMP = timedelta(days=7)


@contextmanager
def retention_paused(data_dir: Path) -> Iterator[None]:
    """Nothing is deleted meanwhile, by any process."""
    with (data_dir / LOCK).open("a+") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        yield


def note_round(data_dir: Path, moment: datetime) -> None:
    (data_dir / LOCK).open("a").close()
    os.utime(data_dir / LOCK, ns=(int(moment.replace(tzinfo=UTC).timestamp()) * 10**9,) * 2)


def modified_at(path: Path) -> datetime:
    return datetime.fromtimestamp(path.stat().st_mtime, UTC).replace(tzinfo=None)


def latest_plausible_time(data_dir: Path) -> datetime:
    try:
        return modified_at(data_dir / LOCK) + MAX_CLOCK_JUMP
    except OSError:  # there has been no round yet
        return datetime.max
