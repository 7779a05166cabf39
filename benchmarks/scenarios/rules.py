"""What the people and the peers have seen, and what the node therefore owes them.

The expectations are built from the events alone, and the node's log is only held against them.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from benchmarks.scenarios.site import PEERS, Image
from benchmarks.scenarios.stand_ins import Report
from dicom_node.config.settings import Settings
from dicom_node.housekeeping import alerts
from dicom_node.priors.patients import find_other_studies
from dicom_node.triage.lanes import GLAND
from storage.tables import core
from storage.tables.cases import Case
from storage.tables.core import Delivery, Study, now

FINDINGS = "Only a person takes a finding, or its urgency, off the worklist"
SIGNATURES = "A signature stays with what was read, and a correction counts"
DELIVERIES = "What is owed is delivered, or alerts until a person decides"
REJECTIONS = "What is rejected stays out, and what was misfiled is taken back"
PRIORS = "Studies are compared if they are of one patient, merged or not"
RULES = (FINDINGS, SIGNATURES, DELIVERIES, REJECTIONS, PRIORS)
_TELLING = ("delivery_stuck", "delivery_failed", "study_held", "analysis_late")
_WAITING = ("open", "arbitration")


class Seen(NamedTuple):
    label: str
    series_uid: str | None  # None for the whole gland


@dataclass
class Expected:
    """Of one study."""

    images: dict[str, Image] = field(default_factory=dict)  # as the PACS has them
    rejected: dict[str, Image] = field(default_factory=dict)
    study_date: str = ""
    senders: set[str] = field(default_factory=set)
    moved_to: str | None = None
    version: Report | None = None  # the newest
    reported: set[Seen] = field(default_factory=set)  # by any version
    findings: set[Seen] = field(default_factory=set)  # that no signed conclusion has dismissed
    urgent: set[Seen] = field(default_factory=set)
    alarmed: dict[str, set[Seen]] = field(default_factory=dict)  # tumours, by who read them so
    is_closed: bool = False
    read: dict[str, Report] = field(default_factory=dict)  # what each reader was last shown

    @property
    def patients(self) -> set[str]:
        return {image.patient_id for image in self.images.values()}

    @property
    def alarming(self) -> set[Seen]:
        return self.urgent.union(*self.alarmed.values())

    def disown(self, series: set[str]) -> bool:
        """They are another patient's. Returns whether anything was ever reported in them."""
        theirs = {seen for seen in self.reported if seen.series_uid in series}
        for found in (self.reported, self.findings, self.urgent, *self.alarmed.values()):
            found -= theirs
        return bool(theirs)


@dataclass(frozen=True)
class Debt:
    report: Report
    since: datetime


class Rules:
    def __init__(self) -> None:
        self.studies: dict[str, Expected] = defaultdict(Expected)
        self.debts: dict[tuple[str, str], Debt] = {}  # by peer and report
        self.waiting: set[str] = set()  # peers, which are owed only the newest signed report
        self.merges: set[tuple[str, str]] = set()  # of patient IDs
        self.void: set[tuple[str, str]] = set()  # studies' series that were another patient's
        self.archived: dict[str, Report] = {}  # at the peer that takes rejection notes, by name
        self.checks: Counter[str] = Counter()
        self.violations: list[tuple[str, str]] = []
        self._sent: set[tuple[int, datetime]] = set()

    def require(self, rule: str, holds: object, otherwise: str) -> None:
        self.checks[rule] += 1
        if not holds:
            self.violations.append((rule, otherwise))

    def owe(self, name: str, report: Report, peers: set[str]) -> None:
        self.debts |= {(peer, name): Debt(report, now()) for peer in peers}

    def on_change(self, study_uid: str) -> None:
        """New images or a rerun may hold back what is owed, so the node has some time again."""
        for key, debt in self.debts.items():
            if debt.report.study_uid == study_uid:
                self.debts[key] = Debt(debt.report, now())

    def excuse(self, study_uid: str, peer: str | None = None) -> None:
        for (its_peer, name), debt in list(self.debts.items()):
            if debt.report.study_uid == study_uid and peer in (None, its_peer):
                del self.debts[its_peer, name]

    def on_signed(self, name: str, report: Report) -> None:
        study = self.studies[report.study_uid]
        for signer in report.signers:
            read = study.read.get(signer, report)
            seen, signed = ((r.patient_id, r.images, r.labels) for r in (read, report))
            holds = signer in study.read and seen == signed
            self.require(SIGNATURES, holds, "a report is signed for what its signer did not read")
        for (peer, earlier), debt in list(self.debts.items()):
            is_replaced = debt.report.study_uid == report.study_uid and debt.report.signers
            if is_replaced and peer in self.waiting & study.senders:
                del self.debts[peer, earlier]
        self.owe(name, report, study.senders)

    def on_delivered(self, peer: str, name: str, report: Report) -> None:
        study = self.studies[report.study_uid]
        # A report may be signed, and leave, after all images were rejected for their quality.
        is_theirs = study.patients == {report.patient_id} or (study.rejected and not study.images)
        self.require(SIGNATURES, is_theirs, "a report left under a corrected patient or study")
        self.require(REJECTIONS, not self._is_void(report), "a report on rejected images left")
        self.debts.pop((peer, name), None)
        if peer == PEERS[-1]:
            self.archived[name] = report

    def _is_void(self, report: Report) -> bool:
        return (report.study_uid, report.series_uid) in self.void

    def on_note(self, names: list[str], is_for_quality: bool) -> None:
        """One of the node's own. An earlier try may have arrived too."""
        for report in filter(None, (self.archived.pop(name, None) for name in names)):
            is_replaced = not report.signers
            holds = is_replaced or not is_for_quality
            self.require(REJECTIONS, holds, "a signed report was rejected only for being replaced")

    def check(self, session: Session, settings: Settings) -> None:
        logged = set(map(tuple, session.execute(select(core.Image.study_uid, core.Image.uid))))
        held = {(uid, image) for uid, study in self.studies.items() for image in study.images}
        self.require(SIGNATURES, logged == held, "an image is in a study that it was moved from")
        rejected = {(uid, image) for uid, study in self.studies.items() for image in study.rejected}
        self.require(REJECTIONS, not logged & rejected, "a rejected image is in use")
        for uid, study_date in session.execute(select(Study.uid, Study.study_date)):
            if len((study := self.studies[uid]).patients) == 1:
                holds = study_date == study.study_date
                self.require(SIGNATURES, holds, "a study has another date than the PACS gave it")
        for case in session.scalars(select(Case)):
            self._check_case(case, self.studies[case.study_uid])
        self._check_deliveries(session, settings)
        self._check_priors(session, settings)

    def _check_priors(self, session: Session, settings: Settings) -> None:
        for uid, study in self.studies.items():
            if len(study.patients) != 1:
                continue
            ids = set(study.patients)
            for _ in self.merges:
                ids = ids.union(*(pair for pair in self.merges if ids.intersection(pair)))
            others = {u: s.patients for u, s in self.studies.items() if u != uid}
            if all(len(patients) <= 1 for patients in others.values()):
                found = find_other_studies(settings, session, session.get_one(Study, uid))
                expected = {u for u, patients in others.items() if patients & ids}
                same = {other.uid for other in found.same}  # `elsewhere` came by the other peer
                holds = same <= expected and len(same) + found.elsewhere == len(expected)
                self.require(PRIORS, holds, "a study has other priors than its patient's")

    def _check_case(self, case: Case, study: Expected) -> None:
        if study.findings:
            subjects = {subject["label"] for subject in case.assignment["subjects"]}
            is_listed = case.state not in ("routine", "rejected") and (
                {seen.label for seen in study.findings} <= subjects or GLAND in subjects
            )
            self.require(FINDINGS, is_listed, "a finding left the worklist")
        if case.state in _WAITING and study.alarming:
            self.require(FINDINGS, case.urgent, "a case that should be urgent is not")
        self.require(FINDINGS, study.is_closed or case.state != "closed", "a case closed itself")
        study.is_closed = case.state == "closed"
        if not (study.images or study.moved_to or study.rejected):
            holds = case.state not in _WAITING
            self.require(SIGNATURES, holds, "a case stays open after another took over")

    def _check_deliveries(self, session: Session, settings: Settings) -> None:
        sent = {(row, at) for row, at in session.execute(select(Delivery.id, Delivery.sent)) if at}
        self.require(DELIVERIES, self._sent <= sent, "the record of a delivery was overwritten")
        self._sent = sent
        long_ago = now() - timedelta(hours=2)
        if any(debt.since < long_ago and self._stands(debt) for debt in self.debts.values()):
            counts = alerts.database_counts(settings, session)
            is_told = any(counts[alerts.AlertKind(kind)] for kind in _TELLING)
            self.require(DELIVERIES, is_told, "something is long owed, with no alert")

    def _stands(self, debt: Debt) -> bool:
        study = self.studies[debt.report.study_uid]
        return debt.report.patient_id in study.patients or (
            bool(study.rejected) and not study.images
        )

    def check_all_is_delivered(self) -> None:
        """Once every peer is up, and the node has had time."""
        for signed in (True, False):
            left = [d for d in self.debts.values() if bool(d.report.signers) == signed]
            what = "a signed report" if signed else "a current result"
            self.require(DELIVERIES, not any(map(self._stands, left)), f"{what} never arrived")
        for report in self.archived.values():
            study = self.studies[report.study_uid]
            is_anothers = study.version and study.version.patient_id != report.patient_id
            holds = not (is_anothers or self._is_void(report))
            self.require(REJECTIONS, holds, "a misfiled report was never taken back")
