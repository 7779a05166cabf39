"""Offering a study's stacks to one pipeline, until it has an answer."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch

from dicom_node.analysis.decisions import decide
from dicom_node.analysis.routing import is_marked_adpkd, route, tagged_doubt
from dicom_node.analysis.survey import MUCH, NEARLY_ALL, Survey
from dicom_node.config.routing import Routing, Rule
from dicom_node.results.study_result import Acquisition, StackDecision
from dicom_node.series import patient
from dicom_node.series.files import IMAGE_CLASSES, text
from dicom_node.series.phase_tags import tagged_phase
from dicom_node.series.pixels import Decoder
from dicom_node.series.stacks import Stack, build_stacks
from dicom_node.series.study import DicomStudy
from pipelines import catalogue
from pipelines.clinical.lesion_history import History
from pipelines.context import Models, Patient, Scan
from pipelines.errors import InputError
from pipelines.findings import Drawback, Findings, NotAssessed
from pipelines.geometry.volume import Grid
from pipelines.timing import Timings
from storage.identity import conflicting

_UNDECODABLE = NotAssessed("too many of its images cannot be decoded")
_OUT_OF_PLACE = "by its position it cannot show the whole gland, so it was not examined"


@dataclass(frozen=True)
class PipelineRun:
    outcome: Findings | NotAssessed
    fingerprint: str  # of what it rests on
    stack: Stack | None = None  # what a report refers to; None if no image is usable
    also_used: list[Stack] = field(default_factory=list)
    decisions: list[StackDecision] = field(default_factory=list)
    further_phases: dict[str, str] = field(default_factory=dict)  # by series UID
    acquisition: Acquisition | None = None


@dataclass
class StudyContext:
    """What the pipelines share while one study is analysed."""

    study: DicomStudy
    models: Models
    routing: Routing
    timings: Timings
    history: History = field(default_factory=History)
    decoder: Decoder = field(default_factory=Decoder)
    survey: Survey = field(default_factory=Survey)
    opened: dict[Stack, tuple[Stack, str]] = field(default_factory=dict)
    scans: dict[str, Scan] = field(default_factory=dict)

    @cached_property
    def stacks(self) -> list[Stack]:
        return build_stacks(self.study.frames)

    @cached_property
    def modalities(self) -> set[str]:
        return {IMAGE_CLASSES[text(frame.header, "SOPClassUID")] for frame in self.study.frames}

    def open(self, stack: Stack) -> tuple[Stack, str]:
        """The stack without the frames that cannot be decoded, and its fingerprint."""
        if stack in self.opened:
            return self.opened[stack]
        with self.timings.stage("decode"):
            faults = self.decoder.decode_all(stack.frames, torch.get_num_threads())
        self.study.unusable |= {frame.path: fault for frame, fault in faults.items()}
        good = [frame for frame in stack.frames if frame not in faults]
        prints = "".join(self.decoder.digests(frame).fingerprint for frame in good)
        fingerprint = hashlib.sha256(prints.encode()).hexdigest()
        return self.opened.setdefault(stack, (replace(stack, frames=good), fingerprint))

    def scan(self, rule: Rule, candidate: Stack) -> Scan | None:
        """None if what can be decoded of it no longer meets the rule."""
        stack, fingerprint = self.open(candidate)
        if not stack.frames or route(rule, [stack]).skipped:
            return None
        if fingerprint not in self.scans:
            header, marked = stack.first.header, is_marked_adpkd(self.routing, stack)
            who = Patient(patient.age_years(header), patient.sex(header), marked, self.history)
            volume, doubt = self.decoder.volume(stack), tagged_doubt(stack)
            self.scans[fingerprint] = Scan(
                volume, self.models, self.timings, tagged_phase(stack), who, doubt
            )
        return self.scans[fingerprint]

    def acquisition(self, candidate: Stack) -> Acquisition:
        scan, tags = self.scans.get(self.open(candidate)[1]), candidate.middle.tags
        thickness_mm = tags.number("SliceThickness") or candidate.grid.spacing_mm[0]
        return Acquisition(
            scanner=" ".join([*tags.get("Manufacturer"), *tags.get("ManufacturerModelName")]),
            phase=scan.known_phase.name if scan and scan.known_phase else "",
            slice_thickness_mm=round(thickness_mm, 3),
        )

    def others(
        self, rule: Rule, candidates: list[Stack], first: Scan, given: dict[Grid, Stack]
    ) -> Iterator[Scan]:
        """Each scan but `first`, once. `given` learns the stack of each."""
        for candidate in candidates:
            if not self._may_hold(candidate, MUCH):
                continue
            scan = self.scan(rule, candidate)
            if scan and scan is not first and scan.volume.grid not in given:
                given[scan.volume.grid] = candidate
                yield scan

    def _may_hold(self, stack: Stack, share: float) -> bool:
        """One that has been examined speaks for itself."""
        return stack in self.opened or self.survey.may_hold(stack, share)

    def in_order(
        self, pipeline: str, rule: Rule, candidates: list[Stack], passed_over: dict[Stack, str]
    ) -> Iterator[Stack]:
        """By the rule, but those in which the pipeline sees a drawback come last.

        A stack that cannot hold the whole gland waits until none that can is left without a
        drawback. Then it is examined only if it shows something new. `passed_over` learns why each
        has waited.
        """
        drawbacks: dict[Stack, Drawback] = {}

        def suits(candidate: Stack) -> bool:
            if not (scan := self.scan(rule, candidate)):
                return True
            self.survey.note(candidate, scan)
            if drawback := catalogue.drawback(pipeline, scan):
                drawbacks[candidate] = drawback
                passed_over[candidate] = f"another stack suits better: {drawback.reason}"
            return not drawback

        waiting = []
        for candidate in candidates:
            if not self._may_hold(candidate, NEARLY_ALL):
                waiting.append(candidate)
                passed_over[candidate] = _OUT_OF_PLACE
            elif suits(candidate):
                yield candidate
        while waiting and self._promise(candidate := max(waiting, key=self._promise)):
            waiting.remove(candidate)
            if suits(candidate):
                yield candidate
        yield from sorted(filter(drawbacks.get, candidates), key=lambda s: drawbacks[s].rank)

    def _promise(self, stack: Stack) -> float:
        """A later sighting may show that it can hold the gland after all."""
        return math.inf if self._may_hold(stack, NEARLY_ALL) else self.survey.unsearched_mm(stack)


def run_pipeline(context: StudyContext, name: str, rule: Rule, has_reported: bool) -> PipelineRun:
    """`has_reported`: an earlier version holds a report."""
    study = context.study
    if conflicting(list(study.identities)):
        raise InputError("the study's images carry conflicting patient identities")
    if not study.frames:
        reason = f"no image is usable: {next(iter(study.unusable.values()), 'there are none')}"
        if study.has_damage or has_reported:
            raise InputError(reason)
        return PipelineRun(NotAssessed(reason), reason)
    with context.timings.stage("read"):
        routed = route(rule, context.stacks)

    # Tags do not say where the pancreas is, so each candidate is looked at until one shows it.
    declined: dict[Stack, NotAssessed] = {}
    passed_over: dict[Stack, str] = {}
    chosen = None
    given: dict[Grid, Stack] = {}
    for candidate in context.in_order(name, rule, routed.candidates, passed_over):
        (stack, fingerprint), scan = context.open(candidate), context.scan(rule, candidate)
        given.clear()
        outcome: Findings | NotAssessed = _UNDECODABLE
        if scan:
            others = context.others(rule, routed.candidates, scan, given)
            outcome = catalogue.assess(name, scan, others)
        if isinstance(outcome, Findings):
            chosen, outcome = (
                candidate,
                replace(outcome, limits=(*_stack_notes(stack), *outcome.limits)),
            )
            break
        declined[candidate] = outcome
    else:
        outcome = _summed_up(declined, routed.skipped)
        stack = next(iter([*declined, *routed.skipped]))
        fingerprint = repr((outcome.reason, sorted({who.plain() for who in study.identities})))
    passed_over |= {s: f"not assessed: {o.reason}" for s, o in declined.items()}
    looked_at = outcome.other_scans if isinstance(outcome, Findings) else ()
    passed_over |= {given[other.grid]: other.reason for other in looked_at if not other.used}
    also_used = {given[other.grid]: other.reason for other in looked_at if other.used}
    fingerprint += "".join(context.open(candidate)[1] for candidate in also_used)
    if isinstance(outcome, Findings):
        fingerprint += "".join(
            each.growth.source for each in outcome.concerns.lesions if each.growth
        )
    decisions = decide(name, rule, routed, chosen, passed_over, also_used)
    further = [context.open(candidate)[0] for candidate in also_used]
    phases = {given[other.grid].series_uid: other.phase for other in looked_at if other.phase}
    analysed = chosen or next(iter(declined), None)
    acquisition = context.acquisition(analysed) if analysed else None
    return PipelineRun(outcome, fingerprint, stack, further, decisions, phases, acquisition)


def _summed_up(declined: dict[Stack, NotAssessed], skipped: dict[Stack, str]) -> NotAssessed:
    if not declined:
        reasons = list(dict.fromkeys(skipped.values()))
        return NotAssessed(f"no series suits this pipeline: {'; '.join(reasons[:3])}")
    reasons = list(dict.fromkeys(outcome.reason for outcome in declined.values()))
    return NotAssessed("; ".join(reasons), max((o.models for o in declined.values()), key=len))


def _stack_notes(stack: Stack) -> list[str]:
    notes = []
    if missing := stack.grid.missing_slices:
        notes.append(f"The series is incomplete: about {missing} slice(s) are missing.")
    if stack.modality == "CT" and not stack.first.tags.get("RescaleIntercept"):
        notes.append("The images have no RescaleIntercept; their values were taken as HU.")
    if text(stack.first.header, "LossyImageCompression") == "01":
        notes.append("The images were compressed with loss.")
    return notes
