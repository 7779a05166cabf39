"""Sending a study from the stand-in PACS to a real node, and waiting for the results."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pydicom
import yaml
from PIL import Image
from sqlalchemy.orm import Session

from dicom_node.accounts.users import make_logins
from dicom_node.config.loading import load_settings
from dicom_node.config.peers import Peer
from dicom_node.config.settings import ENVIRONMENT_PREFIX
from dicom_node.demo import pacs
from dicom_node.network.errors import SendError
from dicom_node.network.scu.storage import echo
from dicom_node.results.assignment import Assignment
from dicom_node.results.study_result import results_of
from dicom_node.runtime.database import migrated_database
from dicom_node.summary.study import summarise
from pipelines.errors import InputError
from pipelines.progress import Progress
from storage import queries
from storage.database import Database
from storage.status import IN_PROGRESS
from storage.tables.accounts import Role
from storage.tables.cases import Case
from storage.tables.core import StudyStatus

TIMEOUT_SECONDS = 900
LOGINS = {
    "radiologist1": Role.RADIOLOGIST,
    "radiologist2": Role.RADIOLOGIST,
    "senior": Role.SENIOR,
    "administrator": Role.ADMINISTRATOR,
}


@dataclass(frozen=True)
class Demo:
    """A node and its stand-in PACS, while they run."""

    out: Path
    node: Peer
    process: subprocess.Popen[bytes]
    database: Database
    address: str  # of the web pages
    passwords: dict[str, str]

    def round_trip(
        self, files: list[Path], progress: Progress
    ) -> tuple[list[queries.Row], dict[Path, str]]:
        """The log entry of each study, and the files that the node refused."""
        self._wait_until(lambda: _answers_echo(self.node))
        refused = pacs.send(files, self.node, progress)
        if len(refused) == len(files):
            return [], refused
        self._wait_until(lambda: _all_done(self.database, progress))
        with self.database.read() as session:
            rows = queries.studies(session, queries.Filters())
            return [_log_entry(session, row["study_uid"]) for row in rows], refused

    def _wait_until(self, reached: Callable[[], bool]) -> None:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not reached():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise InputError(f"the node did not finish; see {self.out / 'node.log'}")
            time.sleep(0.2)


@contextmanager
def running(out: Path) -> Iterator[Demo]:
    # A site's overrides must not point the demo at its real database or PACS.
    for name in [name for name in os.environ if name.upper().startswith(ENVIRONMENT_PREFIX)]:
        del os.environ[name]
    with pacs.listening(out / "pacs") as pacs_port, (out / "node.log").open("wb") as log:
        node = Peer(name="node", ae_title="PANCREAS", host=pacs.HOST, port=pacs.free_port())
        config = {
            "data_dir": "data",
            "node": {"port": node.port, "quiet_seconds": 2},
            "triage": {"trust_unvalidated": True},  # so that every lane can be seen
            "peers": [
                {"name": "pacs", "ae_title": pacs.AE_TITLE, "host": pacs.HOST, "port": pacs_port}
            ],
            "web": {"port": pacs.free_port()},
        }
        file = out / "config.yaml"
        file.write_text(yaml.safe_dump(config), encoding="utf-8")
        settings = load_settings(file)
        command = [sys.executable, "-m", "dicom_node", "serve", "--config", str(file)]
        with migrated_database(settings) as database:
            passwords = make_logins(database, LOGINS)
            with subprocess.Popen(command, stdout=log, stderr=log) as process:
                try:
                    yield Demo(out, node, process, database, settings.web.address, passwords)
                finally:
                    process.terminate()


def _log_entry(session: Session, study_uid: str) -> queries.Row:
    case = session.get(Case, study_uid)
    summary = None
    if case:
        results = results_of(case.study.published[-1])
        summary = summarise(results, Assignment.model_validate(case.assignment))
    return queries.study_history(session, study_uid) | {"summary": summary}


def _answers_echo(node: Peer) -> bool:
    try:
        echo(pacs.AE_TITLE, node)
    except SendError:
        return False
    return True


def _all_done(database: Database, progress: Progress) -> bool:
    with database.read() as session:
        rows = queries.studies(session, queries.Filters())
    done = sum(row["status"] not in (*IN_PROGRESS, StudyStatus.SENDING) for row in rows)
    progress("analysing", done, len(rows) or 1)
    return 0 < done == len(rows)


def returned_objects(out: Path) -> list[tuple[str, str, Path]]:
    """What the stand-in PACS received. Key images are saved as PNG too, and listed as that."""
    rows = []
    datasets = {path: pydicom.dcmread(path) for path in (out / "pacs").glob("*.dcm")}
    for path, dataset in sorted(
        datasets.items(),
        key=lambda i: (i[1].StudyInstanceUID, i[1].SeriesNumber, i[1].InstanceNumber),
    ):
        if dataset.SOPClassUID == pydicom.uid.SecondaryCaptureImageStorage:
            path = out / f"key-{len(list(out.glob('key-*.png'))) + 1}.png"
            Image.fromarray(dataset.pixel_array).save(path)
        rows.append((dataset.Modality, dataset.SeriesDescription, path))
    return rows
