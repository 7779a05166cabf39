"""A process's one slot for analysis. It takes a study only while its models are loaded."""

import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from functools import cache

from sqlalchemy.exc import OperationalError

from dicom_node.config.settings import Settings
from dicom_node.models.store import ModelStore
from dicom_node.runtime.child_process import ChildProcess
from dicom_node.runtime.periodic import OUTAGE_SECONDS, on_changes, repeat
from dicom_node.runtime.startup import heavy_imports
from dicom_node.service.analysis_job import AnalysisJob
from dicom_node.service.early_analysis import EarlyAnalysis
from dicom_node.service.heartbeat import WorkerCondition, WorkerHeartbeat
from storage import retries
from storage.database import Database
from storage.spool import Spool
from storage.tables.workers import WorkerState

logger = logging.getLogger(__name__)

LOADING_SECONDS, EARLY_PAUSE_SECONDS = 600, 0.25
CHECK_SECONDS, RELOAD_SECONDS, MAX_BACKOFF_SECONDS = 2.0, 60.0, 60.0


# These two run in the inference process, which alone imports torch.
@cache
def _import_analysis() -> None:
    with heavy_imports():
        import dicom_node.analysis.study_analysis  # noqa: F401


def _load_models(settings: Settings) -> str:
    """Quick when they are loaded already."""
    _import_analysis()
    import torch

    from dicom_node.models.cache import compute_for, load_all

    compute = compute_for(settings)
    torch.ones(1, device=compute.device).item()  # a GPU that has faulted fails every later call
    return f"{compute}: {load_all(settings)}"


class AnalysisSlot:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        heartbeat: WorkerHeartbeat,
        stop: threading.Event,
    ) -> None:
        self._settings, self._database = settings, database
        self._heartbeat, self._stop = heartbeat, stop
        self._cooldown = timedelta(seconds=settings.analysis.takeover_seconds)
        self._process = ChildProcess("inference")
        self._early = EarlyAnalysis(settings, database, self._process, heartbeat.name)
        spool = Spool(settings.data_dir)
        self._job = AnalysisJob(settings, spool, database, self._process, self._early.take)
        self._occupied, self._working = threading.Lock(), threading.Lock()
        self._state, self._problem, self._models = WorkerState.STARTING, "", ""
        self._loaded: object = None  # the `_choice` for which the models last loaded
        self._under_way: tuple[int, str] | None = None
        self._failures = 0  # in a row, of the disk or the database

    def condition(self) -> WorkerCondition:
        return WorkerCondition(self._state, self._problem, self._process.deaths)

    def keep_ready(self) -> None:
        """Each job checks the models too, so that here they are only loaded ahead of it."""
        loaded_at = -math.inf

        def check() -> None:
            nonlocal loaded_at
            is_fit = self._process.is_alive and not self._heartbeat.unfit_reason()
            is_same = self._loaded == self._choice()
            if not (is_fit and is_same and time.monotonic() - loaded_at < RELOAD_SECONDS):
                with self._occupied:
                    self._wait_until_ready()
                loaded_at = time.monotonic()

        repeat("loading the models", check, self._stop, CHECK_SECONDS)

    def analyse_early(self) -> None:
        """From now on, use idle time on the studies that are going quiet."""

        def step() -> None:
            self._early.drop_outdated()
            if self._occupied.acquire(blocking=False):
                try:
                    if self._state == WorkerState.READY and not self._heartbeat.unfit_reason():
                        self._early.begin()
                finally:
                    self._occupied.release()

        database, next_due = self._database, self._early.next_due
        on_changes("analysing early", step, self._stop, database, next_due, EARLY_PAUSE_SECONDS)

    def _wait_until_ready(self) -> None:
        """Returns when a study can be analysed, or the process is stopping."""
        failures = 0
        while not self._stop.is_set():
            if problem := self._heartbeat.unfit_reason():
                pause = CHECK_SECONDS
            elif problem := self._model_problem():
                pause, failures = _backoff_seconds(failures), failures + 1
            else:
                self._state, self._problem = WorkerState.READY, ""
                return
            if problem != self._problem and not self._stop.is_set():
                logger.error("no study is taken here: %s", problem)
                self._state, self._problem, self._models = WorkerState.UNFIT, problem, ""
            self._stop.wait(pause)

    def _choice(self) -> object:
        """It changes with `models use`, and with a reload of the rules."""
        return ModelStore(self._settings.data_dir).last_choice_ns(), self._settings.routing

    def _model_problem(self) -> str:
        try:
            choice = self._choice()
            if self._early.is_running and choice == self._loaded:
                return ""  # they were loaded when it began, and a job must not wait for its end
            self._early.give_way()
            models = self._process.call(LOADING_SECONDS, _load_models, self._settings)
        except Exception as error:
            self._process.close()  # only a new process can use a GPU again after a fault
            return f"the models cannot be loaded: {error}"
        if models != self._models:
            logger.info("models ready on %s", models)
        self._models, self._loaded = models, choice
        return ""

    def analyse(self, run_id: int, job_id: str) -> None:
        """One job. While this waits, the slot is full and the queue gives it no other."""
        with self._occupied:
            self._wait_until_ready()
            with self._working:
                if not self._stop.is_set():
                    self._attempt(run_id, job_id)
            # The fault lies with the disk or the database, so any other job would meet it too.
            if self._failures:
                self._stop.wait(_backoff_seconds(self._failures))
        if self._stop.is_set():
            threading.Event().wait()

    def _attempt(self, run_id: int, job_id: str) -> None:
        self._under_way = run_id, job_id
        try:
            with self._database.write() as session:
                claim = retries.start(session, run_id, job_id, self._heartbeat.name, self._cooldown)
            if claim:
                logger.info("study %s: analysing, attempt %d", claim.study_uid, claim.attempt)
                self._job.attempt(claim)
            self._failures = 0
        except (OperationalError, OSError) as error:
            cause = error.orig if isinstance(error, OperationalError) else error.strerror
            logger.warning("run %d will be tried again: %s", run_id, cause)
            self._failures += 1
        except Exception:
            logger.exception("run %d will be tried again", run_id)
            self._failures += 1
        while not self._hand_back() and not self._stop.wait(OUTAGE_SECONDS):
            pass

    def _hand_back(self) -> bool:
        """False if the database is down."""
        with suppress(OperationalError):
            if under_way := self._under_way:
                with self._database.write() as session:
                    retries.hand_back(session, *under_way, self._heartbeat.name)
            self._under_way = None
        return self._under_way is None

    def finish(self, seconds_left: Callable[[], float]) -> None:
        """Let the study under way end, or else give it back. That does not count against it."""
        finished = self._working.acquire(timeout=seconds_left())
        if self._hand_back() or finished:
            self._process.close()
        if not finished:
            self._working.acquire(timeout=1)  # it clears away what it had written


def _backoff_seconds(failures: int) -> float:
    return min(2.0 ** min(failures, 8), MAX_BACKOFF_SECONDS)
