"""One campaign against one site, from the first image to the audit."""

import itertools
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

from sqlalchemy import select

from benchmarks.campaign.audit import audit
from benchmarks.campaign.episodes import WAITS_FOR_ROOM, Episodes, stop_gracefully
from benchmarks.campaign.kills import Killer, Stage
from benchmarks.campaign.pacs import PacsMode
from benchmarks.campaign.site import Broken, Site
from dicom_node.admin import study_actions
from storage.tables.core import Study, StudyStatus

ENDS = (StudyStatus.SENT, StudyStatus.UNDELIVERED, StudyStatus.FAILED)


@dataclass(frozen=True)
class Plan:
    kills: dict[Stage, int]  # at least so many must fall in each stage
    rounds: int  # of all the other faults
    poisons: tuple[bool, ...]  # for each poisoned study, whether it kills its whole worker
    seed: int = 1


@dataclass
class Report:
    broken: list[str] = field(default_factory=list)
    kills: Counter[Stage] = field(default_factory=Counter)
    episodes: Counter[str] = field(default_factory=Counter)
    counts: dict[str, int] = field(default_factory=dict)
    disk: str = ""
    seconds: float = 0.0


def campaign(folder: Path, on_postgresql: bool, plan: Plan) -> Report:
    """Each process's output is left in `folder`."""
    report, began = Report(), time.monotonic()
    with ThreadPoolExecutor(1) as background, ExitStack() as closing:
        site = Site(folder, on_postgresql, closing)
        run = _Run(site, plan, report)
        try:
            run.start()
            run.inject_faults(background)
            run.drain()
            stop_gracefully(site)
            report.broken += audit(site, run.killer.poisons)
        except Broken as error:
            unfinished = select(Study.uid, Study.status, Study.reason)
            rows = site.ask(unfinished.where(Study.status != StudyStatus.SENT))
            report.broken.append(f"{error}; the studies not sent are {rows}")
        run.count()
    report.seconds = time.monotonic() - began
    return report


class _Run:
    def __init__(self, site: Site, plan: Plan, report: Report) -> None:
        self._site, self._plan, self._report = site, plan, report
        self.killer = Killer(site, plan.kills, plan.seed)
        self._numbers = itertools.count(1)
        self._resent = 0

    def _add_study(self) -> str:
        return self._site.pacs.add_study(f"study {next(self._numbers)}")

    def start(self) -> None:
        """PostgreSQL comes last, as it may after a power cut."""
        site = self._site
        for process in site.processes:
            process.start()
        site.clinic.add_study("for a peer that hangs")
        if site.postgres:
            site.wait_for("a study to be taken", lambda: not site.clinic.has_unsent)
            site.postgres.control("start")
        for kills_worker in self._plan.poisons:
            self.killer.poisons[self._add_study()] = kills_worker

    def _statuses(self) -> dict[str, tuple[str, str]] | None:
        """Of the studies that the PACS has sent or is sending."""
        rows = self._site.ask(select(Study.uid, Study.status, Study.reason))
        if rows is None:
            return None
        logged = {uid: (status, reason) for uid, status, reason in rows}
        return {uid: logged.get(uid, ("", "")) for uid in list(self._site.pacs.acknowledged)}

    def inject_faults(self, background: ThreadPoolExecutor) -> None:
        """Studies keep coming until every fault has happened as often as planned."""
        site, killer = self._site, self.killer
        episodes = background.submit(self._play_episodes)

        def progress() -> tuple[int, int]:
            if (statuses := self._statuses()) is not None:
                moving = [
                    uid
                    for uid, (status, reason) in statuses.items()
                    if status not in ENDS and not reason and uid not in killer.poisons
                ]
                if len(moving) < 2:
                    self._add_study()
            return killer.counts.total(), self._report.episodes.total()

        def is_over() -> bool:
            return episodes.done() and (killer.is_done or episodes.exception() is not None)

        while not is_over():
            before = progress()
            site.wait_for("the next fault", lambda: is_over() or progress() != before)  # noqa: B023
        killer.is_paused = True
        episodes.result()

    def _play_episodes(self) -> None:
        random = Random(self._plan.seed)
        episodes = Episodes(self._site, self.killer, self._add_study).by_name()
        for _ in range(self._plan.rounds):
            for name in random.sample(list(episodes), len(episodes)):
                episodes[name]()
                self._report.episodes[name] += 1

    def drain(self) -> None:
        """All must end while the second peer still hangs. Then what was refused is resent."""
        site = self._site

        def have_ended() -> bool:
            counts = site.ask(select(Study.images)) or []
            whole = all(count == site.images_in_a_study for (count,) in counts)
            statuses = self._statuses()
            return whole and statuses is not None and all(s in ENDS for s, _ in statuses.values())

        site.wait_for("the hung peer to be called", lambda: site.clinic.met[PacsMode.HUNG])
        site.wait_for("every study to end", have_ended)
        site.clinic.set_mode(PacsMode.HEALTHY)
        with site.database.write() as session:
            for study in session.scalars(select(Study).filter_by(status=StudyStatus.UNDELIVERED)):
                if "Segmentation Storage" not in study.reason and "none of" not in study.reason:
                    raise Broken(f"study {study.uid} was given up: {study.reason}")
                study_actions.resend(site.settings, session, study, by="the campaign")
                self._resent += 1
        waiting = select(Study.uid).where(Study.status.not_in(ENDS))
        site.wait_for("the last deliveries", lambda: site.ask(waiting) == [])

    def count(self) -> None:
        site, report, peers = self._site, self._report, (self._site.pacs, self._site.clinic)
        report.kills, report.disk = self.killer.counts, site.disk.kind
        studies = [images for peer in peers for images in peer.acknowledged.values()]
        report.counts = {
            "studies": len(studies),
            "images acknowledged": sum(map(len, studies)),
            "images refused for want of room": site.pacs.refused_for_room,
            "analyses that waited for room": site.said(WAITS_FOR_ROOM),
            "takeovers from silent workers": site.said("has gone silent"),
            "objects at the PACS": sum(len(peer.stored) for peer in peers),
            "objects that came again": sum(peer.repeats for peer in peers),
            "studies resent after a refused class": self._resent,
            "poisoned studies": len(self.killer.poisons),
            "further kills by poisoned studies": self.killer.for_poison,
            "kills withheld at a last chance": self.killer.spared,
        }
