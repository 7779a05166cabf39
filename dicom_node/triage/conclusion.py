"""From a set of verdicts to the corrected findings and the patient's next step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from dicom_node.results.assignment import CALIBRE, LONG_AXIS, Subject
from dicom_node.triage.floors import stigmata
from dicom_node.triage.verdicts import CYSTIC, Diagnosis, Outcome, Verdict, added_subjects
from pipelines.clinical import kyoto
from pipelines.clinical.concerns import Status
from pipelines.clinical.lesion_history import Growth
from pipelines.lesions.growth.compare import with_size_as_read

_BY_DIAGNOSIS = {
    Diagnosis.SOLID: Outcome.REFERRAL,
    Diagnosis.SPN: Outcome.REFERRAL,
    Diagnosis.NEUROENDOCRINE: Outcome.REFERRAL,
    Diagnosis.DUCT: Outcome.REVIEW,
    Diagnosis.INDETERMINATE: Outcome.REVIEW,
}
_LEGACY_MARGIN_MM = 3.3
_LARGE = "cyst_30mm"
# The checklist items that are no more than a measurement within bounds.
_BOUNDS = {
    _LARGE: (LONG_AXIS, kyoto.LARGE_CYST_MM, inf),
    "duct_5mm": (CALIBRE, kyoto.DILATED_DUCT_MM, kyoto.HIGH_RISK_DUCT_MM),
    "duct_10mm": (CALIBRE, kyoto.HIGH_RISK_DUCT_MM, inf),
}


class Opinion(NamedTuple):
    """One reader's own verdict, which says whose each value of a finding is."""

    name: str
    verdict: Verdict


@dataclass(frozen=True)
class Finding:
    proposed: Subject  # as the node gave it
    corrected: Subject
    verdict: Verdict
    by_rule: Outcome
    why: str  # the rule's reason
    opinions: Sequence[Opinion] = ()

    @property
    def outcome(self) -> Outcome:
        return self.verdict.outcome or self.by_rule

    @property
    def is_urgent(self) -> bool:
        if self.outcome == Outcome.REVIEW:
            return bool(_suspicion(self.proposed, self.verdict))
        return self.outcome == Outcome.REFERRAL

    def measured_by(self, key: str) -> list[str]:
        """The readers who gave the value that is reported."""
        value = self.corrected.measurements[key]
        return [name for name, own in self.opinions if own.measurements.get(key) == value]


@dataclass(frozen=True)
class Conclusion:
    findings: list[Finding]  # in the order of the subjects, then those that readers added
    outcome: Outcome
    surveillance: str  # empty unless Kyoto's intervals apply
    size_in_doubt: bool = False  # they would apply, but the size that picks one is not known

    @property
    def is_urgent(self) -> bool:
        return any(finding.is_urgent for finding in self.findings)

    @property
    def rejected(self) -> list[Finding]:
        """Of what the node reported."""
        marked = (finding for finding in self.findings if finding.proposed.kind != "unmarked")
        return [finding for finding in marked if finding.outcome == Outcome.NO_LESION]


def conclude(
    subjects: list[Subject],
    verdicts: Mapping[str, Verdict],
    readings: Mapping[str, Mapping[str, Verdict]] | None = None,
    legacy: bool = False,
) -> Conclusion:
    """`readings` are those that `verdicts` come from, by their readers' names.

    With `legacy`, growth follows a corrected size as it did in release 0.1.0.
    """
    added = added_subjects(verdicts)
    duct = next((verdicts[s.label] for s in subjects if s.kind == "duct"), None)
    findings = []
    for subject in (*subjects, *added):
        verdict = verdicts[subject.label]
        if added and subject.kind == "unmarked" and verdict.diagnosis == Diagnosis.NO_LESION:
            continue  # it means no other lesion
        corrected = _corrected(subject, verdict, duct, legacy)
        opinions = [Opinion(name, own[subject.label]) for name, own in (readings or {}).items()]
        by_rule, why = _outcome(corrected, verdict)
        findings.append(Finding(subject, corrected, verdict, by_rule, why, opinions))
    outcome = min((finding.outcome for finding in findings), key=list(Outcome).index)
    ipmns = [
        finding
        for finding in findings
        if finding.verdict.diagnosis == Diagnosis.IPMN
        and finding.corrected.criteria
        and LONG_AXIS in finding.corrected.measurements
    ]
    # Kyoto's intervals are for cysts that its own rules send to follow-up.
    is_by_rule = all(finding.outcome == finding.by_rule for finding in findings)
    if not ipmns or outcome != Outcome.FOLLOW_UP or not is_by_rule:
        return Conclusion(findings, outcome, "")
    if any(map(_size_in_doubt, ipmns)):
        return Conclusion(findings, outcome, "", size_in_doubt=True)
    largest_mm = max(finding.corrected.measurements[LONG_AXIS] for finding in ipmns)
    return Conclusion(findings, outcome, kyoto.surveillance(largest_mm))


def _size_in_doubt(finding: Finding) -> bool:
    """Only a new measurement removes the doubt: a cut-off cyst's long axis is too short."""
    measured = LONG_AXIS in finding.verdict.measurements
    criteria = finding.corrected.criteria + ([] if measured else finding.proposed.criteria)
    return any(c.key == _LARGE and c.status == "not assessed" for c in criteria)


def _corrected(subject: Subject, verdict: Verdict, duct: Verdict | None, legacy: bool) -> Subject:
    """Checklist items follow a corrected measurement, unless they were corrected themselves."""
    sizes = (duct.measurements if duct else {}) | verdict.measurements
    changes: dict[str, tuple[Status, str]] = {}
    for key, (size, lower, upper) in _BOUNDS.items():
        if size in sizes:
            status: Status = "present" if lower <= sizes[size] < upper else "absent"
            changes[key] = status, f"{sizes[size]:g} mm, as corrected in reading"
        elif size == CALIBRE and duct and duct.diagnosis == Diagnosis.NO_LESION:
            changes[key] = "absent", "the duct was read as not dilated"
    if (growth := subject.growth) and growth.size_mm is not None and LONG_AXIS in sizes:
        growth = (_resized_as_legacy if legacy else with_size_as_read)(growth, sizes[LONG_AXIS])
        is_fast = growth.apparent_mm_per_year >= kyoto.FAST_GROWTH_MM_PER_YEAR
        # A fast change that has no rate disproves nothing.
        if legacy or growth.mm_per_year is not None or not is_fast:
            changes["growth"] = kyoto.judge_growth(growth)
    changes |= {key: (status, "corrected in reading") for key, status in verdict.criteria.items()}
    criteria = [
        c.model_copy(update=dict(zip(("status", "basis"), changes[c.key], strict=True)))
        if c.key in changes
        else c
        for c in subject.criteria
    ]
    measurements = subject.measurements | verdict.measurements
    corrected = {"measurements": measurements, "criteria": criteria, "growth": growth}
    return subject.model_copy(update=corrected)


def _resized_as_legacy(growth: Growth, size_mm: float) -> Growth:
    remark = ", ".join(filter(None, [growth.remark, "this size as corrected in reading"]))
    margin_mm = growth.margin_mm and _LEGACY_MARGIN_MM
    return growth.model_copy(update={"size_mm": size_mm, "margin_mm": margin_mm, "remark": remark})


def _suspicion(subject: Subject, verdict: Verdict) -> str:
    """Why a cancer is still in question, though the verdict names none.

    A corrected calibre does not rule out an obstruction, and naming its cause confirms it.
    """
    is_undecided = verdict.diagnosis == Diagnosis.INDETERMINATE
    if is_undecided and subject.kind in ("indeterminate", "added"):
        return "it may be solid"
    denied = verdict.diagnosis in (Diagnosis.DUCT, Diagnosis.NO_LESION)
    if verdict.diagnosis == Diagnosis.OBSTRUCTED or (subject.obstruction and not denied):
        return "a tumour may obstruct the duct, even if none is seen"
    return ""


def _outcome(subject: Subject, verdict: Verdict) -> tuple[Outcome, str]:
    """By the first rule that holds."""
    diagnosis, by_diagnosis = verdict.diagnosis, _BY_DIAGNOSIS.get(verdict.diagnosis)
    high_risk, suspicion = stigmata(subject), _suspicion(subject, verdict)
    worrisome = [
        c.title
        for c in subject.criteria
        if c.grade == "worrisome feature" and c.status == "present"
    ]
    large = subject.measurements.get(LONG_AXIS, 0) >= kyoto.LARGE_CYST_MM
    rules = (
        (diagnosis == Diagnosis.NO_LESION, Outcome.NO_LESION, ""),
        (verdict.grade == "malignant" or by_diagnosis == Outcome.REFERRAL, Outcome.REFERRAL, ""),
        (subject.kind == "solid" and diagnosis not in CYSTIC, Outcome.REFERRAL, "it is solid"),
        (high_risk, Outcome.REFERRAL, f"high-risk stigma: {'; '.join(high_risk)}"),
        (suspicion, Outcome.REVIEW, suspicion),
        (worrisome, Outcome.REVIEW, f"worrisome feature: {'; '.join(worrisome)}"),
        (large and not subject.criteria, Outcome.REVIEW, f"{kyoto.LARGE_CYST_MM} mm or more"),
        (by_diagnosis == Outcome.REVIEW, Outcome.REVIEW, ""),
        (subject.kind not in ("cystic", "cystic on MR"), Outcome.REVIEW, "it has no checklist"),
    )
    return next(((outcome, why) for holds, outcome, why in rules if holds), (Outcome.FOLLOW_UP, ""))
