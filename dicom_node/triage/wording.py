"""A conclusion in words, the same in the signed report, its picture and the commands."""

from dicom_node.results.assignment import LONG_AXIS
from dicom_node.triage.agreement import settled
from dicom_node.triage.conclusion import Conclusion, Finding
from dicom_node.triage.verdicts import Diagnosis, Outcome

_NEXT = {
    Outcome.REFERRAL: "surgical referral",
    Outcome.REVIEW: "endoscopic ultrasound or specialist review",
    Outcome.FOLLOW_UP: "follow-up",
    Outcome.NO_LESION: "no finding is confirmed",
}


def outcome_in_words(conclusion: Conclusion) -> str:
    words = f"Outcome: {_NEXT[conclusion.outcome]}."
    if conclusion.surveillance:
        words += (
            " Kyoto 2024, for a presumed branch-duct IPMN that has none of the items that were "
            f"not assessed: image {conclusion.surveillance}."
        )
    if conclusion.size_in_doubt:
        words += " No interval is given, since the cyst's size is in doubt."
    return words


def finding_in_words(finding: Finding) -> str:
    if finding.outcome == Outcome.NO_LESION:
        return f"{without_lesion(finding)}."
    said = f"{finding.proposed.label}: {finding.verdict}. {next_step(finding)}."
    return f"{said} {_sign_in_words(finding)}".strip()


def next_step(finding: Finding) -> str:
    step = _NEXT[finding.outcome].capitalize()
    if not finding.verdict.outcome:
        return f"{step} ({finding.why})" if finding.why else step
    if finding.outcome != finding.by_rule:
        step += f", in place of {_NEXT[finding.by_rule]}"
    reasons = [f"{name}: {own.reason}" for name, own in finding.opinions if own.reason]
    return f"{step} ({'; '.join(reasons) or finding.verdict.reason})"


def source_of(finding: Finding, key: str) -> str:
    """Who gave the value that is reported, and what any other reader gave."""
    proposed, value = finding.proposed, finding.corrected.measurements[key]
    names = " and ".join(finding.measured_by(key))
    if key not in finding.verdict.measurements:
        source = "by the AI"
    else:
        source = f"by {names}" if names else "from the readings"
    others = [
        (name, read)
        for name, own in finding.opinions
        if (read := own.measurements.get(key, proposed.measurements[key])) != value
    ]
    for name, read in others:
        source += f"; {name} read {read:g} {proposed.terms[key].symbol}"
    if len(others) == 1 and settled(proposed, key, value, others[0][1]) == value:
        source += ", and the larger is reported"
    return source


def size_source(finding: Finding, key: str) -> list[str]:
    """For the size in an impression, unless `corrections` speaks of it."""
    if key not in finding.proposed.measurements or key in _changes(finding):
        return []
    return [f"Measured {source_of(finding, key)}"]


def without_lesion(finding: Finding) -> str:
    proposed = finding.proposed
    if proposed.kind == "unmarked":
        return f"{proposed.label}: no lesion"
    if proposed.kind == "duct":
        denied = "neither obstructed nor dilated" if proposed.obstruction else "not dilated"
        return f"{proposed.label}: REJECTED. It is {denied}"
    size = f" ({mm:g} mm)" if (mm := proposed.measurements.get(LONG_AXIS)) else ""
    disregard = "disregard its segment and numbers"
    return f"{proposed.label}{size}: REJECTED. It is no lesion; {disregard}"


def _sign_in_words(finding: Finding) -> str:
    """The node's words may hold a calibre that was corrected, so they are given as the node's."""
    if not (sign := finding.proposed.obstruction):
        return ""
    if finding.verdict.diagnosis == Diagnosis.DUCT:
        return "The sign of obstruction is REJECTED."
    return f"The node reported: {sign}"


def corrections_in_words(finding: Finding) -> list[str]:
    """For a list in which they do not stand beneath their finding."""
    return [
        f"{finding.proposed.label}, corrected: {change}." for change in _changes(finding).values()
    ]


def corrections(finding: Finding) -> list[str]:
    """Each with the readers who made it."""
    lines = []
    for key, change in _changes(finding).items():
        if key in finding.proposed.terms:
            source = source_of(finding, key)
        elif names := [name for name, own in finding.opinions if key in own.criteria]:
            source = f"by {' and '.join(names)}"
        else:
            source = "it follows from another correction"
        lines.append(
            f"Corrected: {change} ({source})" if finding.opinions else f"Corrected: {change}"
        )
    return lines


def _changes(finding: Finding) -> dict[str, str]:
    """By the key of the measurement or checklist item."""
    old, new = finding.proposed, finding.corrected
    return {
        key: f"{term.title} is {new.measurements[key]:g} {term.symbol}, "
        f"not {old.measurements[key]:g}"
        for key, term in old.terms.items()
        if new.measurements[key] != old.measurements[key]
    } | {
        after.key: f"'{after.title}' is {after.status}, not '{before.status}'"
        for before, after in zip(old.criteria, new.criteria, strict=True)
        if before.status != after.status
    }
