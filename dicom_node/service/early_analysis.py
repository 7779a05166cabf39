"""Analysing a study during its quiet time, while the slot has nothing else to do.

The log knows nothing of this, so nothing can leave early and no failure counts. The study's run is
queued as ever, and takes the result if it was made from exactly the inputs that the run has.

incoming/early-<study UID>/<try>/<digest of the inputs>/

A try is named after the images that had come. Making its folder claims it, against other workers
and across restarts, so a study that kills its process does not do so again before its run.
"""

import hashlib
import logging
import shutil
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError
from pydantic_core import to_json
from sqlalchemy import select
from sqlalchemy.orm import Session

from dicom_node.config.settings import Settings
from dicom_node.models.store import ModelStore, cards_of
from dicom_node.priors import filing
from dicom_node.results.study_result import FILE_NAME, StudyResult
from dicom_node.runtime.child_process import ChildProcess, Crashed, Interrupted
from dicom_node.service.analysis_job import AnalysisInputs, analyse_into, inputs_of
from dicom_node.service.heartbeat import setup_of
from pipelines.errors import InputError
from storage import runs
from storage.database import Database
from storage.spool import Spool
from storage.status import IN_PROGRESS
from storage.tables.core import RunState, Study, StudyStatus, now

logger = logging.getLogger(__name__)

# The part of the quiet time that passes before each try. A sender that pauses between series thus
# costs nothing if its pauses are short, and two tries at most if they are long.
WAITS = (1 / 3, 2 / 3)
_PREFIX = "early-"


class _Try(NamedTuple):
    study_uid: str
    folder: Path
    digest: str
    unwanted: threading.Event
    outcome: Future[None]


class EarlyAnalysis:
    def __init__(
        self, settings: Settings, database: Database, process: ChildProcess, worker: str
    ) -> None:
        self._settings, self._database, self._spool = settings, database, Spool(settings.data_dir)
        self._process, self._worker = process, worker
        self._root = settings.data_dir / "incoming"
        self._thread = ThreadPoolExecutor(1, "early analysis")
        self._try: _Try | None = None

    @property
    def is_running(self) -> bool:
        return self._running() is not None

    def _running(self) -> _Try | None:
        latest = self._try
        return latest if latest and not latest.outcome.done() else None

    def next_due(self, session: Session) -> datetime | None:
        return min((due for due, _ in self._candidates(session)), default=None)

    def _candidates(self, session: Session) -> list[tuple[datetime, Study]]:
        """With the time to begin each. There are none while a run waits."""
        if runs.any_queued(session):
            return []
        receiving = select(Study).filter_by(status=StudyStatus.RECEIVING, is_prior=False)
        quiet, found = timedelta(seconds=self._settings.node.quiet_seconds), []
        for study in session.scalars(receiving.order_by(Study.last_received)):
            folder = self._folder(study)
            tries = list(folder.parent.glob("*"))
            if folder not in tries and len(tries) < len(WAITS):
                found.append((study.last_received + WAITS[len(tries)] * quiet, study))
        return found

    def _folder(self, study: Study) -> Path:
        images = f"{study.images}-{study.last_received:%Y%m%d%H%M%S%f}"
        return self._root / f"{_PREFIX}{study.uid}" / images

    def begin(self) -> None:
        """Returns at once. Only while the slot is idle and its models are loaded."""
        with self._database.read() as session:
            due = [study for at, study in self._candidates(session) if at <= now()]
            if self.is_running or not due:
                return
            study, settings = due[0], self._settings.model_copy()  # a reload may come meanwhile
            folder, version = self._folder(study), len(study.published) + 1
            is_wanted = filing.will_be_analysed(session, settings.priors, study)
        # Another worker may be first, the disk full, or the study incomplete. Its run sees to that.
        with suppress(OSError, InputError):
            folder.parent.mkdir(mode=0o700, exist_ok=True)
            folder.mkdir()
            if is_wanted:
                inputs = inputs_of(settings, self._spool, self._database, study.uid, version)
                digest, unwanted = _digest(settings, inputs), threading.Event()
                logger.info("study %s: analysing early", study.uid)
                work = self._thread.submit(self._run, settings, inputs, folder / digest, unwanted)
                self._try = _Try(study.uid, folder, digest, unwanted, work)

    def _run(
        self, settings: Settings, inputs: AnalysisInputs, done: Path, unwanted: threading.Event
    ) -> None:
        out, timeout = done.with_name("unfinished"), settings.analysis.timeout_seconds
        try:
            result = self._process.call(
                timeout, analyse_into, inputs, out, settings, unless=unwanted
            )
            if result.status != "failed":  # the cause may pass
                self._spool.seal(out)
                out.rename(done)
        except (Exception, Interrupted) as error:
            logger.info("study %s: the early analysis is dropped", inputs.study_uid)
            if isinstance(error, Crashed):
                raise
        finally:
            shutil.rmtree(out, ignore_errors=True)

    def drop_outdated(self) -> None:
        """Interrupt work that is of no more use, and delete what no run will take."""
        running = self._running()
        folders = {path.name.removeprefix(_PREFIX): path for path in self._root.glob(f"{_PREFIX}*")}
        if not (running or folders):
            return
        with self._database.read() as session:
            found = (session.get(Study, study_uid) for study_uid in folders)
            wanted = {study.uid for study in found if study and study.status in IN_PROGRESS}
            if running and not (running.study_uid in wanted and self._is_current(session, running)):
                running.unwanted.set()
        for study_uid in folders.keys() - wanted:
            shutil.rmtree(folders[study_uid], ignore_errors=True)

    def _is_current(self, session: Session, running: _Try) -> bool:
        study = session.get(Study, running.study_uid)
        if study is None or self._folder(study) != running.folder:
            return False
        return all(r.worker == self._worker for r in study.runs if r.state == RunState.RUNNING)

    def give_way(self) -> None:
        """Returns once the process is free. Work that was only interrupted may be tried again."""
        if running := self._running():
            running.unwanted.set()
            if not running.outcome.exception() and not (running.folder / running.digest).exists():
                shutil.rmtree(running.folder, ignore_errors=True)

    def take(self, inputs: AnalysisInputs, out: Path) -> StudyResult | None:
        """Move the result of these inputs to `out`, if there is one. It frees the process.

        Work on them that is under way becomes the run's own, and so does its crash.
        """
        running = self._running()
        try:
            digest = _digest(self._settings, inputs)
        except FileNotFoundError:  # an image left just now
            digest = "none"
        if running and running.digest == digest:
            running.outcome.result()
        else:
            self.give_way()
        for done in self._root.glob(f"{_PREFIX}{inputs.study_uid}/*/{digest}"):
            with suppress(FileNotFoundError, ValidationError):
                out.parent.mkdir(exist_ok=True)
                shutil.rmtree(out, ignore_errors=True)  # or the result would be moved into it
                shutil.move(done, out)
                result = StudyResult.model_validate_json((out / FILE_NAME).read_bytes())
                if all((out / saved.file).is_file() for saved in result.objects):
                    logger.info(
                        "study %s: its result was made during the quiet time", inputs.study_uid
                    )
                    return result
            shutil.rmtree(out, ignore_errors=True)
        return None


def _digest(settings: Settings, inputs: AnalysisInputs) -> str:
    """Of all that shapes a result."""
    store = ModelStore(settings.data_dir)
    parts = (
        inputs._replace(files=[]),  # each host may have the data_dir at another path
        [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in inputs.files],
        [card.hex() for card in cards_of(store.in_use())],
        store.last_choice_ns(),  # a model that was chosen and taken back may have done the work
        setup_of(settings),
        settings.analysis.model_dump(include={"operating_point", "half_precision"}),
    )
    return hashlib.sha256(to_json(parts)).hexdigest()
