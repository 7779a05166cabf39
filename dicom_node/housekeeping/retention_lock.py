"""The file that rounds of retention lock. Its time is the one that the last round went by."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

LOCK = "retention.lock"
# A longer time since the last round may be a wrong clock, by which everything would be old.
MAX_LEAP = timedelta(days=7)


@contextmanager
def retention_paused(data_dir: Path) -> Iterator[None]:
    """Nothing is deleted meanwhile, by any process."""
    with (data_dir / LOCK).open("a+") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        yield


def note_round(data_dir: Path, moment: datetime) -> None:
    (data_dir / LOCK).open("a").close()
    os.utime(data_dir / LOCK, ns=(int(moment.replace(tzinfo=UTC).timestamp()) * 10**9,) * 2)


def latest_credible(data_dir: Path) -> datetime:
    try:
        seconds = (data_dir / LOCK).stat().st_mtime
    except OSError:  # there has been no round yet
        return datetime.max
    return datetime.fromtimestamp(seconds, UTC).replace(tzinfo=None) + MAX_LEAP
