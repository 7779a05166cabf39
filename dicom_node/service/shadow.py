"""Running a candidate model on live studies while the node has nothing else to do.

It has a process of its own, which is killed as soon as a study arrives. So the models in use stay
loaded, and no fault of the candidate's reaches them. All that it leaves is a row in its own table.
"""

import logging
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from sqlalchemy import update

from dicom_node.config.settings import Settings
from dicom_node.models.store import Choice, ModelStore
from dicom_node.priors.history import has_all_images, history_of
from dicom_node.runtime.child_process import ChildProcess
from dicom_node.runtime.periodic import on_changes
from dicom_node.runtime.startup import heavy_imports
from dicom_node.service.heartbeat import WorkerCondition
from pipelines.clinical.lesion_history import History
from pipelines.errors import InputError
from pipelines.models.roles import ROLES
from storage import shadows
from storage.database import Database
from storage.shadows import ShadowKey
from storage.spool import Spool
from storage.tables.core import now
from storage.tables.shadows import ShadowResult, ShadowStatus
from storage.tables.workers import WorkerState

logger = logging.getLogger(__name__)

WATCH_SECONDS = 0.25  # for live work, while the candidate runs
PAUSE_SECONDS = 1.0
SEARCH_SECONDS = 30.0  # between searches that find no study, unless live work was seen
NICENESS = 5  # with much more, other programs on the host could starve it past its time limit
CLAIM_MARGIN = timedelta(minutes=5)  # beyond the time limit, for hosts whose clocks differ


class _ShadowJob(NamedTuple):
    claim: int
    study_uid: str
    files: list[Path]
    history: History
    replaced: dict[str, Path]  # the candidate's folder, by its role


class _ShadowOutcome(NamedTuple):
    status: str
    reason: str
    triage: dict[str, Any] | None = None


# These two run in the shadow's process.
@cache
def _set_up_process() -> None:
    """The pages get the cores first, and it is the first to be killed if memory runs out."""
    os.nice(NICENESS)  # before torch starts its threads, which inherit it
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    with heavy_imports():
        import dicom_node.analysis.study_analysis  # noqa: F401


def _analyse(job: _ShadowJob, out: Path, settings: Settings) -> _ShadowOutcome:
    _set_up_process()
    from dicom_node.analysis.study_analysis import analyse
    from dicom_node.models.cache import models_for

    result = analyse(
        job.study_uid,
        job.files,
        out,
        settings,
        history=job.history,
        with_objects=False,
        models=models_for(settings, job.replaced),
    )
    reasons = [
        entry.reason
        for entry in result.pipelines.values()
        if entry.reason and entry.status == result.status
    ]
    triage = result.triage.model_dump(mode="json")
    return _ShadowOutcome(result.status, "; ".join(dict.fromkeys(reasons)), triage)


class ShadowRunner:
    """One for each process that analyses. `condition` is that of its slot."""

    def __init__(
        self,
        settings: Settings,
        database: Database,
        condition: Callable[[], WorkerCondition],
        stop: threading.Event,
    ) -> None:
        self._settings, self._database, self._stop = settings, database, stop
        self._condition, self._store = condition, ModelStore(settings.data_dir)
        self._process, self._working = ChildProcess("shadow"), threading.Lock()
        self._next_search, self._problem = 0.0, ""

    def start(self, winding_down: ExitStack) -> None:
        def next_due(_session: object) -> datetime:
            return now() + timedelta(seconds=SEARCH_SECONDS)

        stop, database = self._stop, self._database
        on_changes("the shadow model", self.step, stop, database, next_due, PAUSE_SECONDS)
        # Once `stop` is set, a study under way is given back at once.
        winding_down.callback(self._working.acquire, timeout=2)

    def step(self) -> None:
        """Analyse studies until none is left, or the node has work."""
        with self._working:
            try:
                while (candidate := self._candidate()) and (job := self._claim(candidate)):
                    self._attempt(job, candidate)
            finally:
                self._process.close()  # which frees its memory, and its share of a GPU

    def _candidate(self) -> Choice | None:
        problem, candidate = "", None
        try:
            candidate = self._store.shadow()
        except (InputError, OSError) as error:
            if (problem := str(error)) != self._problem:
                logger.warning("no model runs in the shadow: %s", problem)
        self._problem = problem
        return candidate

    def _must_yield(self) -> bool:
        if self._stop.is_set() or self._condition().state != WorkerState.READY:
            return True
        with self._database.read() as session:
            return shadows.has_live_work(session)

    def _claim(self, candidate: Choice) -> _ShadowJob | None:
        if self._must_yield():
            self._next_search = 0.0
            return None
        if time.monotonic() < self._next_search:
            return None
        self._take_back_abandoned()
        settings, role = self._settings, candidate.role
        key = ShadowKey(*self._store.id_of(candidate), role)
        since = candidate.at.astimezone(UTC).replace(tzinfo=None)
        with self._database.read() as session:
            runs = shadows.unshadowed(session, key, ROLES[role].modality, since)
            run = next((run for run in runs if has_all_images(settings, run.study)), None)
            if run is None:
                self._next_search = time.monotonic() + SEARCH_SECONDS
                return None
            history = history_of(settings, session, run.study)
        spool, study_uid = Spool(settings.data_dir), run.study_uid
        files = [spool.image_path(study_uid, uid) for uid in sorted(spool.images(study_uid))]
        with self._database.write() as session:
            if (claim := shadows.claim(session, key, run)) is None:
                return None
        return _ShadowJob(claim, study_uid, files, history, {role: self._store.path_of(candidate)})

    def _take_back_abandoned(self) -> None:
        limit = timedelta(seconds=self._settings.analysis.timeout_seconds) + CLAIM_MARGIN
        with self._database.read() as session:
            claims = shadows.abandoned(session, now() - limit)
        if claims:
            with self._database.write() as session:
                shadows.give_back(session, claims)

    def _attempt(self, job: _ShadowJob, candidate: Choice) -> None:
        outcome = None
        try:
            outcome = self._unless_interrupted(job, candidate)
        finally:
            with self._database.write() as session:
                if outcome:  # its row is gone if the study was purged meanwhile
                    ours = update(ShadowResult).filter_by(id=job.claim, study_uid=job.study_uid)
                    session.execute(ours.values(at=now(), **outcome._asdict()))
                else:
                    shadows.give_back(session, [job.claim])
        ending = outcome.status if outcome else "interrupted"
        logger.info("study %s: %s in the shadow: %s", job.study_uid, candidate.model, ending)

    def _unless_interrupted(self, job: _ShadowJob, candidate: Choice) -> _ShadowOutcome | None:
        timeout = self._settings.analysis.timeout_seconds
        with TemporaryDirectory() as out, ThreadPoolExecutor(1, "shadow") as thread:
            work = thread.submit(
                self._process.call, timeout, _analyse, job, Path(out), self._settings
            )
            try:
                while not wait([work], WATCH_SECONDS).done:
                    if self._must_yield() or self._candidate() != candidate:
                        return None
            finally:
                while not work.done():  # the call may not have started its process yet
                    self._process.close()
                    wait([work], WATCH_SECONDS)
        if self._must_yield():  # a study that came just now may have changed these images
            return None
        if error := work.exception():
            return _ShadowOutcome(ShadowStatus.FAILED, str(error))
        return work.result()
