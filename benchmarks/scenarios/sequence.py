"""One seeded sequence: each step is an ordinary event, after which the rules are checked."""

import json
import random
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

from sqlalchemy import select

from benchmarks.scenarios import stand_ins
from benchmarks.scenarios.rules import FINDINGS, REJECTIONS, SIGNATURES, Expected, Rules, Seen
from benchmarks.scenarios.site import PEERS, Image, Site, in_this_process
from benchmarks.scenarios.stand_ins import SOLID, Clock, Report, name_of
from dicom_node.admin import patient_merges, study_actions, withdrawals
from dicom_node.cases import record
from dicom_node.cases.state import case_of, progress_of
from dicom_node.housekeeping import alerts
from dicom_node.housekeeping.retention import RetentionRound
from dicom_node.results.assignment import Assignment
from dicom_node.results.study_result import StudyResult
from dicom_node.service.analysis_job import AnalysisInputs, AnalysisJob
from dicom_node.triage import machine
from dicom_node.triage.lanes import GLAND
from dicom_node.triage.verdicts import Diagnosis, Reader, Verdict
from pipelines.errors import InputError
from storage import runs
from storage.rejection_notes import MISIDENTIFYING, RejectionReason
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
            self.rejection: 2,
            self.early_rejection: 1,
            self.repeat_rejected: 1,
            self.merge: 2,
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
        if event in (self.reading, self.repeat_rejected):  # these need no image
            uids += [uid for uid, s in self.rules.studies.items() if s.rejected and not s.images]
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
        for image in list(images):
            self._site.store(peer, image)
            self._clock.touch(self._site.spool.study_folder(image.study_uid))
            if image.uid in self.rules.studies[image.study_uid].rejected:
                continue
            for uid, study in self.rules.studies.items():
                if study.images.pop(image.uid, None) or uid == image.study_uid:
                    self.rules.on_change(uid)
            study = self.rules.studies[image.study_uid]
            study.images[image.uid], study.moved_to = image, None
            study.senders.add(peer)
        self._catch_up()

    def _catch_up(self) -> None:
        """Now and then the node is killed before it has logged what came."""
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
        if 1 < len(images) < MAX_IMAGES and {i.study_date for i in images} == {study.study_date}:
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

    def rejection(self, uid: str) -> None:
        """Of the whole study, its newest series or one image, by a note or by hand."""
        study, reason = self.rules.studies[uid], self._random.choice(list(RejectionReason))
        every = list(study.images.values())
        newest = [i for i in every if i.series_uid == max(i.series_uid for i in every)]
        images = self._random.choice([every, newest, newest, newest[:1]])
        self.history[-1] += f" ({reason}, {len(images)} of {len(every)})"
        before = self._case(uid)
        is_expiry = reason == RejectionReason.RETENTION_EXPIRED
        if len(images) > 1 and not is_expiry and self._random.random() < 0.3:
            with self._site.database.write() as session:
                logged, series = session.get_one(Study, uid), {i.series_uid for i in images}
                withdrawals.withdraw(self._site.settings, session, logged, reason, series, "Al")
        else:
            self._site.store_note(self._random.choice(PEERS), images, reason)
        self._catch_up()
        if not is_expiry:
            self._on_rejected(uid, images, reason in MISIDENTIFYING, before)

    def _case(self, uid: str) -> Case | None:
        with self._site.database.read() as session:
            return session.get(Case, uid)

    def _on_rejected(
        self, uid: str, images: list[Image], is_anothers: bool, before: Case | None
    ) -> None:
        rules, study = self.rules, self.rules.studies[uid]
        # Results that a correction or an earlier note has voided cannot be read either.
        version = study.version
        is_unreadable = version is None or not self._current_files(uid, even_if_poor=True)
        study.rejected |= {image.uid: study.images.pop(image.uid) for image in images}
        series = {image.series_uid for image in images}
        gone = series - {image.series_uid for image in study.images.values()}
        rules.void |= {(uid, each) for each in gone if is_anothers}
        if dates := Counter(image.study_date for image in study.images.values()):
            with self._site.database.read() as session:  # of two as common, either will do
                study_date = session.get_one(Study, uid).study_date
            if dates[study_date] == max(dates.values()):
                study.study_date = study_date
        rules.on_change(uid)
        holders = [study, *(s for s in rules.studies.values() if s.moved_to == uid)]
        has_lost = is_anothers and any([each.disown(gone) for each in holders])
        if has_lost and version and not self._current_files(uid, even_if_poor=True):
            series.add(version.series_uid)  # its case had carried a finding of theirs
        for key, debt in list(rules.debts.items()):
            is_hit = debt.report.series_uid in series or not study.images
            is_dropped = is_anothers or is_unreadable or not (study.images or debt.report.signers)
            if debt.report.study_uid == uid and is_hit and is_dropped:
                del rules.debts[key]
        for source in rules.studies.values():
            if source.moved_to == uid and not study.images:
                self._forget_findings(source)
        case = self._case(uid)
        if case is None or before is None or version is None or before.state == "rejected":
            return
        if case.state != "rejected":
            holds = bool(study.images) or not is_anothers
            rules.require(REJECTIONS, holds, "a case stays though it was another patient's")
            return
        is_due = is_unreadable or before.state == "routine"
        holds = (has_lost and not study.findings) or ((is_due or is_anothers) and not study.images)
        rules.require(FINDINGS, holds, "a case was removed though its findings stand")
        if before.urgent or before.state == "closed":
            with self._site.database.read() as session:
                counts = alerts.database_counts(self._site.settings, session)
            is_told = counts[alerts.AlertKind.CASE_REJECTED]
            rules.require(REJECTIONS, is_told, "an urgent or signed case left with no alert")
        self._forget_findings(study)

    def _forget_findings(self, study: Expected) -> None:
        study.findings, study.urgent, study.alarmed = set(), set(), {}

    def early_rejection(self, uid: str) -> None:
        """The note overtakes its image."""
        image = self._like_the_others(uid, self._new_uid(), self._new_uid())
        self._site.store_note(PEERS[0], [image], RejectionReason.PATIENT_SAFETY)
        self._catch_up()
        self.rules.studies[uid].rejected[image.uid] = image
        self._send([image])

    def repeat_rejected(self, uid: str) -> None:
        self._send(self.rules.studies[uid].rejected.values())

    def merge(self, _uid: str) -> None:
        """Of the two studies' patients; or an earlier merge is undone."""
        patients = [study.patients for study in self.rules.studies.values()]
        with self._site.database.write() as session:
            if self.rules.merges and self._random.random() < 0.4:
                pair = self._random.choice(sorted(self.rules.merges))
                patient_merges.undo(session, *pair, "a person")
                self.rules.merges.remove(pair)
            elif list(map(len, patients)) == [1, 1]:
                old, kept = self._random.sample([min(each) for each in patients], 2)
                patient_merges.merge(session, old, kept, "a person", confirmed=True)
                self.rules.merges.add((old, kept))

    def analysis(self, uid: str) -> None:
        if self._random.random() < 0.4:
            self._answers = self._drawn_answers()
        self._analyse(uid, self._answers)

    def _analyse(self, uid: str, answers: dict[str, str]) -> None:
        site, reports = self._site, []

        def analyse(_: object, inputs: AnalysisInputs, out: Path, *__: object) -> StudyResult:
            result, report = stand_ins.analyse(uid, inputs.files, out, inputs.version, answers)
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
                study.reported |= source.reported
                study.urgent |= source.alarming
                self._forget_findings(source)
                source.moved_to = None
        found = {Seen(label, report.series_uid) for label in report.labels}
        study.reported |= found
        if case and case.since_version == case.version:  # the readings so far no longer count
            study.findings |= found
            study.urgent = study.alarming | {seen for seen in found if seen.label == SOLID}
        else:
            holds = last is not None and last.labels == report.labels
            rules.require(FINDINGS, holds, "new findings did not start the case again")
        carried = set(case.assignment["withdrawn"] if case else ())
        holds = carried <= {seen.label for seen in study.reported}
        rules.require(REJECTIONS, holds, "another patient's finding was carried over")
        study.version = report

    def _current_files(self, uid: str, even_if_poor: bool = False) -> list[Path]:
        with self._site.database.read() as session:
            run = session.get_one(Study, uid).published[-1]
            folder = self._site.spool.result_folder(uid, run.id, run.attempt)
            is_void = run.misidentified or (run.rejection and not even_if_poor)
            return [] if is_void else [folder / o.file for o in run.objects]

    def reading(self, uid: str) -> None:
        study, reader = self.rules.studies[uid], self._random.choice(READERS)
        diagnosis = self._random.choice(VERDICTS[: self._random.choice([1, 3])])
        with self._site.database.write() as session:
            case = case_of(session, uid)
            role = machine.role_for(progress_of(case), reader)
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
        holds = study.version.patient_id in study.patients or not study.images
        self.rules.require(SIGNATURES, holds, "findings were read under a corrected patient")
        study.alarmed.pop(reader.name, None)
        series_uid = study.version.series_uid
        read = {Seen(label, None if label == GLAND else series_uid) for label in labels}
        if case.state == "closed":
            study.findings = set() if diagnosis == Diagnosis.NO_LESION else set(read)
            study.is_closed, study.urgent, study.alarmed = True, set(), {}
        if diagnosis == Diagnosis.SOLID:
            study.alarmed[reader.name] = read

    def flag(self, uid: str) -> None:
        with self._site.database.write() as session:
            version = case_of(session, uid).version
            record.flag(session, self._site.settings, uid, version, READERS[0], "In the tail.")
        self.rules.studies[uid].findings.add(Seen(GLAND, None))

    def _deliver(self, peer: str, path: Path) -> None:
        if "reason" in (note := json.loads(path.read_bytes())):
            self.rules.on_note(note["instances"], note["reason"] == RejectionReason.QUALITY)
        else:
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
        if peer == PEERS[-1]:  # a rejection note may have been among them
            archived = self.rules.archived.items()
            self.rules.archived = {name: r for name, r in archived if r.study_uid != uid}

    def restart(self, uid: str) -> None:
        """In the middle of an analysis, if one is due."""
        self._claim(uid)
        self._site.restart()
        self._site.catch_up()
