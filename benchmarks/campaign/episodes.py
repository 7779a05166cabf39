"""The faults other than kills. Each lasts until the node has really run into it."""

import signal
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from sqlalchemy import select

from benchmarks.campaign.kills import Killer
from benchmarks.campaign.pacs import PacsMode
from benchmarks.campaign.processes import Process, is_alive
from benchmarks.campaign.site import Broken, Site
from storage.retries import MAX_LOSSES
from storage.tables.core import Delivery, DeliveryState, Run

WAITS_FOR_ROOM = "waits for room"


class Episodes:
    def __init__(self, site: Site, killer: Killer, add_study: Callable[[], str]) -> None:
        self._site, self._killer, self._add_study = site, killer, add_study

    def by_name(self) -> dict[str, Callable[[], None]]:
        modes = (PacsMode.DOWN, PacsMode.SLOW, PacsMode.ABORTING, PacsMode.REFUSING)
        episodes: dict[str, Callable[[], None]] = {
            **{f"the PACS {mode}": partial(self._pacs_in, mode) for mode in modes},
            "a full disk": self._full_disk,
        }
        if self._site.postgres:
            episodes["a database restart"] = self._database_restart
            episodes["a frozen worker"] = self._frozen_worker
        return episodes

    def _pacs_in(self, mode: PacsMode) -> None:
        site, pacs = self._site, self._site.pacs

        def signs() -> int:
            if mode == PacsMode.DOWN:
                return site.serve.said("results wait for pacs")
            if mode == PacsMode.REFUSING:
                return len(
                    site.ask(select(Delivery.id).filter_by(state=DeliveryState.FAILED)) or []
                )
            return pacs.met[mode]

        before = signs()
        pacs.set_mode(mode)
        site.wait_for(f"the node to meet the PACS {mode}", lambda: signs() > before, 0.02)
        pacs.set_mode(PacsMode.HEALTHY)

    def _analysis(self, processes: list[Process]) -> tuple[Process, Any]:
        """Waits for one of a good study."""

        def found() -> tuple[Process, Any] | None:
            for process in processes:
                for run in self._site.under_way(process) or []:
                    if run.study_uid not in self._killer.poisons and run.losses < MAX_LOSSES - 2:
                        return process, run
            return None

        analysis = self._site.wait_for("an analysis", found)
        assert analysis is not None
        return analysis

    def _full_disk(self) -> None:
        """Until an analysis has tried to save its results, and an image has been refused."""
        site = self._site

        def keep_full_until(what: str, condition: Callable[[], bool]) -> None:
            def is_met() -> bool:
                site.disk.fill(site.pids())
                return condition()

            site.wait_for(what, is_met, 0.05)

        def make_room() -> None:
            for _ in range(2):  # a child that was born just then has inherited the limit
                site.disk.empty(site.pids())

        def stops_an_analysis() -> bool:
            self._analysis(site.processes)
            until = time.monotonic() + 20  # that one may have saved its results just before
            keep_full_until(
                "an analysis to find no room",
                lambda: site.said(WAITS_FOR_ROOM) > waited or time.monotonic() > until,
            )
            return site.said(WAITS_FOR_ROOM) > waited

        self._killer.is_paused = True
        refused, waited = site.pacs.refused_for_room, site.said(WAITS_FOR_ROOM)
        while not stops_an_analysis():
            make_room()
        self._killer.is_paused = False
        self._add_study()
        keep_full_until("an image to be refused", lambda: site.pacs.refused_for_room > refused)
        make_room()

    def _database_restart(self) -> None:
        site = self._site
        assert site.postgres is not None
        self._analysis(site.workers)
        site.postgres.control("stop")
        self._add_study()
        site.wait_for("a study to be taken without the database", lambda: not site.pacs.has_unsent)
        time.sleep(2)
        site.postgres.control("start")

    def _frozen_worker(self) -> None:
        """It thaws once the other has taken its study, and finishes its own attempt too."""
        site = self._site
        while True:
            worker, run = self._analysis(site.workers)
            with worker.turn:
                worker.signal_all(signal.SIGSTOP)
                try:
                    if run in (site.under_way(worker) or []):
                        taken = select(Run.id).where(Run.id == run.id, Run.worker != worker.name)
                        over = select(Run.id).where(Run.id == run.id, Run.finished.is_not(None))
                        site.wait_for(
                            "the other worker to take over",
                            lambda: site.ask(taken) or site.ask(over),  # noqa: B023
                        )
                        if site.ask(taken):
                            return
                finally:
                    worker.signal_all(signal.SIGCONT)


def stop_gracefully(site: Site) -> None:
    for process in reversed(site.processes):
        with process.turn:
            site.wait_for("its start", lambda: process.has_spoken)  # noqa: B023
            family = process.family()
            if (status := process.end(signal.SIGTERM)) != 0:
                raise Broken(f"{process.name} answered SIGTERM with status {status}")
        site.wait_for("its children to end", lambda: not any(map(is_alive, family)))  # noqa: B023
