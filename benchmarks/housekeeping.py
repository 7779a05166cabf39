"""What alerts, retention and backups cost with 100,000 studies in a SQLite log.

    python benchmarks/housekeeping.py

The log is that of `web.py`. Its last 30 days have their folders, but no images, so the times of
backup and restore are those of the log; images add the time that the disk takes to copy them.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from datetime import timedelta
from itertools import islice
from pathlib import Path
from statistics import median

from sqlalchemy import select

from benchmarks.web import STUDIES, fill
from dicom_node.config.housekeeping import Retention
from dicom_node.config.settings import Settings
from dicom_node.housekeeping import alerts
from dicom_node.housekeeping.backups.create import back_up
from dicom_node.housekeeping.backups.restore import restore_backup
from dicom_node.housekeeping.retention import RECORD, RetentionRound
from dicom_node.runtime.database import migrated_database
from pipelines.progress import silent
from storage.spool import Spool
from storage.tables.core import Study, now

PURGED, ALERTS_TARGET_MS = 200, 50


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def main() -> int:
    with tempfile.TemporaryDirectory() as temporary:
        settings, backup = Settings(data_dir=Path(temporary, "data")), Path(temporary, "backup")
        spool = Spool(settings.data_dir)
        spool.prepare()
        with migrated_database(settings) as database:
            fill(database, STUDIES)
            with database.read() as session:
                recent = select(Study.uid).where(Study.last_received > now() - timedelta(days=29.9))
                for uid in session.scalars(recent):
                    spool.study_folder(uid).mkdir()
            looks = [seconds(lambda: alerts.alert_counts(settings, database)) for _ in range(7)]
            periods = Retention(results_days=30, log_days=30)
            purging = RetentionRound(
                settings.model_copy(update={"retention": periods}), database, now()
            )
            purged = (v for v in purging if v and v.what == RECORD and not v.stays_because)
            restored = Settings(data_dir=Path(temporary, "restored"))
            times = {
                "a round with nothing to remove": seconds(
                    lambda: list(RetentionRound(settings, database, now()))
                ),
                "backup": seconds(lambda: back_up(settings, database, backup, silent)),
                "restore": seconds(lambda: restore_backup(restored, backup, silent)),
            }
            next(purged)
            times["taking a study out of the log"] = (
                seconds(lambda: list(islice(purged, PURGED))) / PURGED
            )
    for name, taken in times.items():
        print(f"{name:32}{taken:10.3f} s")
    alerts_ms = 1000 * median(looks)
    print(f"looking up all alerts: {alerts_ms:.0f} ms (target: {ALERTS_TARGET_MS} ms)")
    return int(alerts_ms > ALERTS_TARGET_MS)


if __name__ == "__main__":
    sys.exit(main())
