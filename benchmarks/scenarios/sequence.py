"""One seeded sequence: each step is an ordinary event, after which the rules are checked."""

import random
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

from sqlalchemy import select

from benchmarks.scenarios import stand_ins
from benchmarks.scenarios.rules import FINDINGS, SIGNATURES, Expected, Rules
from benchmarks.scenarios.site import PEERS, Image, Site, in_this_process
from benchmarks.scenarios.stand_ins import SOLID, Clock, Report, name_of
from dicom_node.admin import study_actions
from dicom_node.cases import record
from dicom_node.housekeeping.retention import RetentionRound
from dicom_node.results.assignment import Assignment
from dicom_node.results.study_result import StudyResult
from dicom_node.service.analysis_job import AnalysisJob
from dicom_node.triage import machine
from dicom_node.triage.lanes import GLAND
from dicom_node.triage.verdicts import Diagnosis, Reader, Verdict
from pipelines.errors import InputError
from storage import runs
from storage.status import UNFINISHED
from storage.tables.cases import Case
from storage.tables.core import Run, Study, now

STUDIES, PATIENTS, DATES = ("1.1", "1.2"), ("P1", "P2", "P3"), ("20250101", "20250202")
READERS = (Reader("one"), Reader("two"), Reader("three", senior=True))
ANSWERS = {"lesion": 5, "nothing": 4, "not_assessed": 1, "failed": 1}
VERDICTS = (Diagnosis.SOLID, Diagnosis.SCN, Diagnosis.NO_LESION)
WAITS = (timedelta(minutes=1), timedelta(hours=3), timedelta(days=8), timedelta(days=31))
MAX_IMAGES = 8  # in a study


class Sequence:
    def __init__(self, folder: Path, seed: int) -> None:
        self.rules, self.history = Rules(), list[str]()
        self._random, self._clock, self._folder = random.Random(seed), Clock(), folder
        self._answers = self._drawn_answers()
        self._made = 0
        self._events: dict[Callable[[str], None], int] = {
            self.new_series: 3,
            self.late_image: 1,
            self.repeat: 2,
            self.correction: 3,
            self.move: 1,
            self.analysis: 10,
            self.reading: 12,
            self.flag: 1,
            self.sending: 4,
            self.outage: 2,
            self.wait: 3,
            self.retention: 2,
            self.rerun: 2,
            self.resend: 1,
            self.cancel: 1,
            self.restart: 1,
        }

    def run(self, steps: int) -> None:
        """It stops at the first step that breaks a rule."""
        with stand_ins.standing_in(self._clock, self.rules.on_signed):
            self._site = Site(self._folder, self._random.random() < 0.3, self._deliver)
            self.rules.waiting = {p.name for p in self._site.settings.peers if p.wait_for_reading}
            try:
                while len(self.history) < steps and not self.rules.violations:
                    self._step()
                if not self.rules.violations:
                    self._recover()
            finally:
                self._site.database.engine.dispose()

    def _step(self) -> None:
        uids = self._with_images()
        event = self._weighted(self._events) if uids else self.new_series
        uid = self._random.choice(uids if event != self.new_series else [*uids, *STUDIES])
        self.history.append(f"{event.__name__} {uid}")
        with suppress(InputError):  # the node may refuse what a person asks
            event(uid)
        with self._site.database.read() as session:
            self.rules.check(session, self._site.settings)

    def _recover(self) -> None:
        """The PACS sends each study whole and of one patient, and nothing fails any more."""
        self._site.sender.down.clear()
        for uid in self._with_images():
            study = self.rules.studies[uid]
            self._send(replace(i, patient_id=min(study.patients)) for i in study.images.values())
            with self._site.database.write() as session:
                if (logged := session.get_one(Study, uid)).status == "failed":
                    study_actions.rerun(session, logged, "a person")
            self._analyse(uid, dict.fromkeys(self._answers, "nothing"))
        self._clock.advance(timedelta(minutes=1))
        self.sending("")
        self.rules.check_all_is_delivered()

    def _with_images(self) -> list[str]:
        return [uid for uid, study in self.rules.studies.items() if study.images]

    def _weighted(self, weights: dict[Any, int]) -> Any:
        return self._random.choices(list(weights), list(weights.values()))[0]

    def _drawn_answers(self) -> dict[str, str]:
        return {name: self._weighted(ANSWERS) for name in ("pdac", "pcn")}

    def _send(self, images: Iterable[Image], peer: str = "pacs") -> None:
        """Now and then the node is killed before it has logged them."""
        for image in list(images):
            self._site.store(peer, image)
            self._clock.touch(self._site.spool.study_folder(image.study_uid))
            for uid, study in self.rules.studies.items():
                if study.images.pop(image.uid, None) or uid == image.study_uid:
                    self.rules.on_change(uid)
            study = self.rules.studies[image.study_uid]
            study.images[image.uid], study.moved_to = image, None
            study.senders.add(peer)
        if self._random.random() < 0.15:
            self._site.restart()
        self._site.catch_up()

    def _like_the_others(self, uid: str, image_uid: str, series_uid: str) -> Image:
        study = self.rules.studies[uid]
        if not study.images:
            study.study_date = DATES[0]
        first = Image("", "", uid, self._random.choice(PATIENTS), "", "050Y")
        like = next(iter(study.images.values()), first)
        return replace(like, uid=image_uid, series_uid=series_uid, study_date=study.study_date)

    def _new_uid(self) -> str:
        self._made += 1
        return f"2.{1000 + self._made}"

    def new_series(self, uid: str) -> None:
        if len(self.rules.studies[uid].images) < MAX_IMAGES:
            image = self._like_the_others(uid, self._new_uid(), self._new_uid())
            self._send([image, replace(image, uid=self._new_uid())])

    def late_image(self, uid: str) -> None:
        """With a date of its own, as long as that leaves it in the minority."""
        study = self.rules.studies[uid]
        images = study.images.values()
        if len(images) < MAX_IMAGES and {i.study_date for i in images} == {study.study_date}:
            image = self._like_the_others(uid, self._new_uid(), max(i.series_uid for i in images))
            self._send([replace(image, study_date="20250303")])

    def repeat(self, uid: str) -> None:
        study, peer = self.rules.studies[uid], self._random.choice(PEERS)
        images, is_new = list(study.images.values()), peer not in study.senders
        self._send(images[: self._random.choice([1, len(images)])], peer)
        if is_new and study.version and peer not in self.rules.waiting:
            for path in self._current_files(uid):
                self.rules.owe(name_of(path), Report.at(path), {peer})

    def correction(self, uid: str) -> None:
        study, choose = self.rules.studies[uid], self._random.choice
        images = list(study.images.values())
        change: dict[str, Any] = choose(
            [
                {"patient_id": choose(PATIENTS)},
                {"patient_id": min(study.patients)},
                {"study_date": choose(DATES)},
                {"age": choose(["050Y", "060Y"])},
                {"value": choose([0, 1])},
            ]
        )
        study.study_date = change.get("study_date", study.study_date)
        is_cut_short = "patient_id" in change and self._random.random() < 0.2
        self._send(replace(image, **change) for image in images[: 1 if is_cut_short else None])

    def move(self, uid: str) -> None:
        """The whole study, or its newest series."""
        (target,), study = set(STUDIES) - {uid}, self.rules.studies[uid]
        images = list(study.images.values())
        if self._random.random() < 0.4:
            images = [i for i in images if i.series_uid == max(i.series_uid for i in images)]
        like = self._like_the_others(target, "", "")
        self._send(replace(like, uid=i.uid, series_uid=i.series_uid, value=i.value) for i in images)
        if not study.images:
            study.moved_to = target
            self.rules.excuse(uid)

    def analysis(self, uid: str) -> None:
        if self._random.random() < 0.4:
            self._answers = self._drawn_answers()
        self._analyse(uid, self._answers)

    def _analyse(self, uid: str, answers: dict[str, str]) -> None:
        site, reports = self._site, []

        def analyse(
            _: object, claim: runs.Claim, files: list[Path], out: Path, *__: object
        ) -> StudyResult:
            result, report = stand_ins.analyse(uid, files, out, claim.version, answers)
            reports.append(report)
            return result

        if (claim := self._claim(uid)) is None:
            return
        owed_before = set(self.rules.debts)
        AnalysisJob(site.settings, site.spool, site.database, in_this_process(analyse)).attempt(
            claim
        )
        if not reports:
            return
        with site.database.read() as session:
            state, case = session.get_one(Run, claim.run_id).state, session.get(Case, uid)
        study, (report,) = self.rules.studies[uid], reports
        if state == "published":
            self._on_version(study, report, owed_before, case)
        elif state == "unchanged":
            holds = study.version and replace(study.version, labels=report.labels) == report
            self.rules.require(SIGNATURES, holds, "a correction made no new version")
        else:
            holds = set(report.labels) <= set(study.version.labels if study.version else ())
            self.rules.require(FINDINGS, holds, "a finding was discarded with another's failure")
        ages = {i.age for i in study.images.values() if i.series_uid == report.series_uid}
        self.rules.require(SIGNATURES, report.age in ages, "a correction was taken for a repeat")

    def _claim(self, uid: str) -> runs.Claim | None:
        with self._site.database.write() as session:
            unfinished = select(Run.id).filter_by(study_uid=uid).where(Run.state.in_(UNFINISHED))
            run_id = session.scalar(unfinished)
            return runs.claim(session, run_id) if run_id else None

    def _on_version(
        self, study: Expected, report: Report, owed: set[tuple[str, str]], case: Case | None
    ) -> None:
        rules, uid = self.rules, report.study_uid
        if last := study.version:
            needed = {i.uid for i in study.images.values() if i.series_uid == last.series_uid}
            holds = needed <= set(self._site.spool.images(uid))
            rules.require(FINDINGS, holds, "what retention had left replaced a version")
        for key in owed & rules.debts.keys():  # signing again may have replaced some
            made = rules.debts[key].report
            is_replaced = not made.signers or made.patient_id != report.patient_id
            if made.study_uid == uid and is_replaced:
                del rules.debts[key]
        prompt = study.senders - rules.waiting
        for path in self._current_files(uid):
            rules.owe(name_of(path), Report.at(path), prompt)
        for source in rules.studies.values():
            if source.moved_to == uid:
                study.findings |= source.findings
                study.is_urgent |= source.is_urgent or bool(source.alarmed)
                source.findings, source.alarmed = set(), set()
                source.is_urgent, source.moved_to = False, None
        if case and case.since_version == case.version:  # the readings so far no longer count
            study.findings |= set(report.labels)
            study.is_urgent |= SOLID in report.labels or bool(study.alarmed)
        else:
            holds = last is not None and last.labels == report.labels
            rules.require(FINDINGS, holds, "new findings did not start the case again")
        study.version = report

    def _current_files(self, uid: str) -> list[Path]:
        with self._site.database.read() as session:
            run = session.get_one(Study, uid).published[-1]
            folder = self._site.spool.result_folder(uid, run.id, run.attempt)
            return [] if run.misidentified else [folder / o.file for o in run.objects]

    def reading(self, uid: str) -> None:
        study, reader = self.rules.studies[uid], self._random.choice(READERS)
        diagnosis = self._random.choice(VERDICTS[: self._random.choice([1, 3])])
        with self._site.database.write() as session:
            case = record.case_of(session, uid)
            role = machine.role_for(record.progress_of(case), reader)
            if role is None or study.version is None:
                return
            labels = [s.label for s in Assignment.model_validate(case.assignment).subjects]
            verdicts = dict.fromkeys(labels, Verdict(diagnosis=diagnosis))
            before, study.read = study.read, study.read | {reader.name: study.version}
            try:
                settings = self._site.settings
                record.record(session, settings, uid, case.version, reader, verdicts, "", role)
            except InputError:
                study.read = before
                raise
        holds = study.version.patient_id in study.patients
        self.rules.require(SIGNATURES, holds, "findings were read under a corrected patient")
        study.alarmed.discard(reader.name)
        if case.state == "closed":
            study.findings = set() if diagnosis == Diagnosis.NO_LESION else set(labels)
            study.is_closed, study.is_urgent, study.alarmed = True, False, set()
        if diagnosis == Diagnosis.SOLID:
            study.alarmed.add(reader.name)

    def flag(self, uid: str) -> None:
        with self._site.database.write() as session:
            version = record.case_of(session, uid).version
            record.flag(session, self._site.settings, uid, version, READERS[0], "In the tail.")
        self.rules.studies[uid].findings.add(GLAND)

    def _deliver(self, peer: str, path: Path) -> None:
        self.rules.on_delivered(peer, name_of(path), Report.at(path))

    def sending(self, _uid: str) -> None:
        for peer in PEERS:
            self._site.sender.send_due(peer)

    def outage(self, _uid: str) -> None:
        self._site.sender.down ^= {self._random.choice(PEERS)}

    def wait(self, uid: str) -> None:
        """The node goes on trying meanwhile."""
        self.sending(uid)
        self._clock.advance(self._random.choice(WAITS))
        self.sending(uid)

    def retention(self, uid: str) -> None:
        self.sending(uid)
        self._clock.advance(WAITS[-1])
        for _ in RetentionRound(self._site.settings, self._site.database, now()):
            pass

    def rerun(self, uid: str) -> None:
        with self._site.database.write() as session:
            study_actions.rerun(session, session.get_one(Study, uid), "a person")
        self.rules.on_change(uid)

    def resend(self, uid: str) -> None:
        with self._site.database.write() as session:
            study = session.get_one(Study, uid)
            study_actions.resend(self._site.settings, session, study, "a person")

    def cancel(self, uid: str) -> None:
        peer = self._random.choice(PEERS)
        with self._site.database.write() as session:
            study_actions.cancel_deliveries(session, session.get_one(Study, uid), peer, "a person")
        self.rules.excuse(uid, peer=peer)

    def restart(self, uid: str) -> None:
        """In the middle of an analysis, if one is due."""
        self._claim(uid)
        self._site.restart()
        self._site.catch_up()
