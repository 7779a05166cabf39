"""`kill -9` at random moments.

Blind timing would mostly hit a process that is still starting, and hardly ever one that is
publishing. So most kills follow an event, by a random delay; where each fell is found out then.
"""

import signal
import threading
import time
from collections import Counter
from collections.abc import Callable
from enum import StrEnum
from random import Random

from benchmarks.campaign.processes import Process
from benchmarks.campaign.site import TAKEOVER_SECONDS, Site
from dicom_node.results.study_result import FILE_NAME
from storage.retries import MAX_CRASHES, MAX_LOSSES


class Stage(StrEnum):
    RECEIVING = "receiving"
    ANALYSING = "analysing"
    INFERENCE = "analysing, inference process only"
    PUBLISHING = "publishing"
    SENDING = "sending"
    OTHER = "starting or idle"


class Killer:
    def __init__(self, site: Site, wanted: dict[Stage, int], seed: int) -> None:
        self.counts: Counter[Stage] = Counter()
        self.spared = self.for_poison = 0
        self.poisons: dict[str, bool] = {}  # by study: whether it kills the whole worker
        self.is_paused = False
        self._site, self._wanted = site, wanted
        self._random = {stage: Random(f"{seed} {stage}") for stage in Stage}
        site.pacs.on_acknowledged = lambda: self._perhaps(Stage.RECEIVING, 0.06, 0.02)
        site.pacs.on_result = lambda: self._perhaps(Stage.SENDING, 0.4, 0.05)
        for process in site.processes:
            process.on_analysing = self._on_analysing
            process.on_analysing_early = self._on_analysing_early
        _later(0, self._kill_blindly)

    def remaining(self, stage: Stage) -> int:
        return max(self._wanted.get(stage, 0) - self.counts[stage], 0)

    @property
    def is_done(self) -> bool:
        return not any(map(self.remaining, Stage))

    def _perhaps(self, stage: Stage, chance: float, within_seconds: float) -> None:
        random = self._random[stage]
        if self.remaining(stage) and random.random() < chance:
            _later(random.uniform(0, within_seconds), lambda: self._kill(self._site.serve, stage))

    def _kill_blindly(self) -> None:
        random = self._random[Stage.OTHER]
        while self.remaining(Stage.OTHER) and not self._site.is_closed:
            time.sleep(random.expovariate(1 / 15))
            self._kill(random.choice(self._site.processes), Stage.OTHER)

    def _on_analysing(self, process: Process, study_uid: str, attempt: int) -> None:
        if study_uid in self.poisons:
            _later(0, lambda: self._poison(process, study_uid, attempt))
            return
        random = self._random[Stage.ANALYSING]
        stages = [Stage.ANALYSING, Stage.INFERENCE, Stage.PUBLISHING]
        weights = list(map(self.remaining, stages))
        if not any(weights) or random.random() > 0.7:
            return
        (stage,) = random.choices(stages, weights)
        if stage == Stage.PUBLISHING:
            delay = random.uniform(0, 0.01)
            _later(0, lambda: self._kill_when_written(process, study_uid, attempt, delay))
        else:
            _later(random.uniform(0, 1.0), lambda: self._kill(process, stage))

    def _on_analysing_early(self, process: Process, study_uid: str) -> None:
        """A poisoned study is no less so before its quiet time is over."""
        if self.poisons.get(study_uid):
            _later(0, lambda: self._poison(process, study_uid, attempt=0))
        elif study_uid in self.poisons:
            process.kill_inference()
        elif (random := self._random[Stage.OTHER]).random() < 0.2:
            _later(random.uniform(0, 1.0), lambda: self._kill(process, Stage.OTHER))

    def _is_written(self, study_uid: str, run_id: int, attempt: int) -> bool:
        return (self._site.spool.result_folder(study_uid, run_id, attempt) / FILE_NAME).exists()

    def _kill_when_written(
        self, process: Process, study_uid: str, attempt: int, delay: float
    ) -> None:
        for run in self._site.under_way(process) or []:
            attempts = process.attempts
            deadline = time.monotonic() + 30
            while time.monotonic() < deadline and not self._is_written(study_uid, run.id, attempt):
                time.sleep(0.002)
            if process.attempts == attempts:
                time.sleep(delay)
                self._kill(process, Stage.PUBLISHING)

    def _kill(self, process: Process, aim: Stage) -> None:
        site = self._site
        if self.is_paused or not self.remaining(aim) or not process.turn.acquire(blocking=False):
            return
        try:
            if site.is_closed or self._must_spare(process):
                return
            if aim == Stage.INFERENCE:
                if process.kill_inference():
                    self.counts[aim if site.under_way(process) else Stage.OTHER] += 1
                return
            serving = process is site.serve
            busy = {
                Stage.RECEIVING: serving and site.pacs.is_sending,
                Stage.SENDING: serving and site.pacs.is_being_sent_to,
            }
            process.end(signal.SIGKILL)
            for run in site.under_way(process) or []:
                written = self._is_written(run.study_uid, run.id, run.attempt)
                busy[Stage.PUBLISHING if written else Stage.ANALYSING] = True
            stages = [stage for stage in busy if busy[stage]] or [Stage.OTHER]
            self.counts[aim if aim in stages else stages[0]] += 1
            # Some workers stay away, so that the other must take over.
            if not serving and self._random[aim].random() < 0.3:
                time.sleep(TAKEOVER_SECONDS + 2)
            process.start()
        finally:
            process.turn.release()

    def _must_spare(self, process: Process) -> bool:
        """A study that is killed at its last chance too is a poisoned one, to any observer."""
        if self._site.workers and process is self._site.serve:
            return False
        runs = self._site.under_way(process)
        if runs is None:
            return True
        last = any(r.crashes >= MAX_CRASHES - 1 or r.losses >= MAX_LOSSES - 1 for r in runs)
        self.spared += last
        return last

    def _poison(self, process: Process, study_uid: str, attempt: int) -> None:
        """Stands in for a study that crashes a library, or exhausts the host's memory."""
        site, family = self._site, process.family()[:1]
        if self.poisons[study_uid]:
            with process.turn:
                if not site.is_closed and process.family()[:1] == family:
                    process.end(signal.SIGKILL)
                    self.for_poison += 1
                    process.start()
            return
        self.for_poison += 1
        while not site.is_closed and process.family()[:1] == family:
            runs = site.under_way(process)
            if runs is not None and (study_uid, attempt) not in [r[1:3] for r in runs]:
                return
            process.kill_inference()
            time.sleep(0.3)


def _later(seconds: float, action: Callable[[], None]) -> None:
    timer = threading.Timer(seconds, action)
    timer.daemon = True
    timer.start()
