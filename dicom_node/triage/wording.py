"""A conclusion in words, the same in the signed report, its picture and the commands."""

from dicom_node.results.assignment import LONG_AXIS
from dicom_node.triage.conclusion import Conclusion, Finding, Outcome
from dicom_node.triage.verdicts import Diagnosis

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
    return f"{step} ({finding.why})" if finding.why else step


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
    return [f"{finding.proposed.label}, corrected: {change}." for change in _changes(finding)]


def corrections(finding: Finding) -> list[str]:
    return [f"Corrected: {change}" for change in _changes(finding)]


def _changes(finding: Finding) -> list[str]:
    old, new = finding.proposed, finding.corrected
    changes = [
        f"{term.title} is {new.measurements[key]:g} {term.symbol}, not {old.measurements[key]:g}"
        for key, term in old.terms.items()
        if new.measurements[key] != old.measurements[key]
    ]
    changes += [
        f"'{after.title}' is {after.status}, not '{before.status}'"
        for before, after in zip(old.criteria, new.criteria, strict=True)
        if before.status != after.status
    ]
    return changes
