"""What one study adds to the disk, the database and the network, for sizing a site.

    python benchmarks/sizing.py [STUDIES]

The 240-slice CT of `pipeline.py` goes through `serve` and one worker on PostgreSQL, with every
pipeline on, as one patient after another. The first is left out, since it fills empty tables.
"""

import signal
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pydicom
import yaml
from sqlalchemy import func, select, text

from benchmarks.campaign.processes import Process
from benchmarks.pipeline import REAL, SLICES, prepare
from benchmarks.postgres import Postgres
from benchmarks.processes import memory_gb
from dicom_node.config.peers import Peer
from dicom_node.demo import pacs
from dicom_node.series.convert import derived_uid
from pipelines.progress import silent
from storage.database import Database
from storage.tables.core import Study, StudyStatus
from storage.tables.workers import SERVE

_TABLES = text(
    "SELECT schemaname, sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables GROUP BY 1"
)
_CONNECTIONS = text("SELECT count(*) - 1 FROM pg_stat_activity WHERE datname IS NOT NULL")


def _send_as_new_patient(files: list[Path], number: int, node: Peer, database: Database) -> None:
    for path in files:
        image = pydicom.dcmread(path)
        image.PatientID = f"SIZING{number}"
        image.StudyInstanceUID = study_uid = derived_uid("sizing", str(number))
        image.SeriesInstanceUID = derived_uid(study_uid, "series")
        image.SOPInstanceUID = derived_uid(study_uid, path.name)
        image.save_as(path)
    if refused := pacs.send(files, node, silent):
        sys.exit(f"{len(refused)} images were refused")
    deadline, status = time.monotonic() + 900, None
    while status != StudyStatus.SENT:
        if status in (StudyStatus.FAILED, StudyStatus.NOT_ASSESSED) or time.monotonic() > deadline:
            sys.exit(f"the study is {status}")
        time.sleep(0.5)
        with database.read() as session:
            status = session.scalar(select(Study.status).filter_by(uid=study_uid))


def _bytes_in(folder: Path, database: Database) -> dict[str, int]:
    def files(name: str) -> int:
        return sum(path.stat().st_size for path in (folder / name).rglob("*") if path.is_file())

    with database.read() as session:
        tables = {schema: int(size) for schema, size in session.execute(_TABLES)}
        log = session.scalar(select(func.pg_current_wal_lsn() - text("'0/0'")))
    return {
        "images, in JPEG-LS": files("data/spool"),
        "results on disk": files("data/results"),
        "results sent": files("inbox"),
        "log, with indexes": tables["public"],
        "finished jobs": tables["dbos"],
        "PostgreSQL's write-ahead log": int(log or 0),
    }


def main() -> None:
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 5
    with ExitStack() as closing:
        folder = Path(closing.enter_context(tempfile.TemporaryDirectory()))
        prepare(REAL if REAL.is_dir() else None, folder)
        files, postgres = sorted((folder / "scan").iterdir()), Postgres()
        closing.callback(postgres.remove)
        postgres.control("start")
        node = Peer(name="node", ae_title="PANCREAS", host=pacs.HOST, port=pacs.free_port())
        inbox = closing.enter_context(pacs.listening(folder / "inbox"))
        config = {
            "database_url": postgres.url(),
            "node": {"port": node.port, "quiet_seconds": 3},
            "peers": [
                {"name": "pacs", "ae_title": pacs.AE_TITLE, "host": pacs.HOST, "port": inbox}
            ],
            "analysis": {"on_serve": False},
            "web": {"port": pacs.free_port()},
        }
        (folder / "config.yaml").write_text(yaml.safe_dump(config))
        processes = [Process(name, folder / "config.yaml") for name in (SERVE, "worker")]
        for process in processes:
            process.start()
            closing.callback(process.end, signal.SIGTERM)
        while not processes[1].said("models ready"):
            if ended := [p for p in processes if p.exit_status is not None]:
                sys.exit("".join(ended[0].lines))
            time.sleep(0.5)
        database = Database(postgres.url())
        _send_as_new_patient(files, 0, node, database)
        before = _bytes_in(folder, database)
        for number in range(1, count + 1):
            _send_as_new_patient(files, number, node, database)
        print(f"For each of {count} studies of {SLICES} images, in MB:")
        for name, size in _bytes_in(folder, database).items():
            print(f"  {name:32}{(size - before[name]) / count / 1e6:8.3f}")
        for process in processes:
            print(f"{process.name} peaked at {memory_gb(process.family()[0], peak=True):.2f} GB")
        with database.read() as session:
            print(f"The two hold {session.scalar(_CONNECTIONS)} database connections")


if __name__ == "__main__":
    main()
