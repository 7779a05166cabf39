"""What a case keeps when its study is analysed again.

Only readers dismiss a finding or urgency, unless its series proves to be another patient's.
"""

from collections.abc import Sequence
from typing import NamedTuple

from dicom_node.results.assignment import Assignment, Lane
from dicom_node.triage.conclusion import Finding, conclude
from dicom_node.triage.floors import stigmata
from dicom_node.triage.lanes import GLAND, TABLE, by_the_table, unmarked
from dicom_node.triage.machine import Progress
from dicom_node.triage.verdicts import Outcome, added_subjects


class FindingOrigin(NamedTuple):
    """One series in which a finding was seen."""

    label: str
    series_uid: str | None  # None if that is not known, and then no rejection takes it away
    urgent: bool


def is_urgent(assignment: Assignment, progress: Progress) -> bool:
    """By the signed conclusion; until then, if the node or any one reader finds it urgent."""
    if progress.conclusion:
        return progress.conclusion.is_urgent
    opinions = (conclude(assignment.subjects, entry.verdicts) for entry in progress.standing)
    return assignment.urgent or any(opinion.is_urgent for opinion in opinions)


def carry_over_findings(
    new: Assignment, carried: Sequence[FindingOrigin], is_flagged: bool, was_read: bool
) -> Assignment:
    """The `new` assignment, with the earlier findings that still stand."""
    marked = {subject.label for subject in new.subjects}
    labels = dict.fromkeys(origin.label for origin in carried)
    missing = [label for label in labels if label not in marked]
    urgent = new.urgent or any(origin.urgent for origin in carried)
    if is_flagged or missing:
        new = _with_the_gland(new, Lane.FLAGGED if is_flagged else Lane.WITHDRAWN)
    elif was_read and new.readers == 1:
        floors = ["the study or its findings changed after they were read"]
        new = new.model_copy(update={"readers": 2, "floors": floors})
    withdrawn = [label for label in missing if label != GLAND]
    return new.model_copy(update={"urgent": urgent, "withdrawn": withdrawn})


def origins(
    assignment: Assignment, progress: Progress, carried: Sequence[FindingOrigin], was_read: bool
) -> list[FindingOrigin]:
    """Of the findings that no reader has dismissed. `carried` came from earlier versions."""
    withdrawn = [origin for origin in carried if origin.label in assignment.withdrawn]
    if progress.conclusion:
        known = [origin._replace(urgent=False) for origin in withdrawn]
        findings = progress.conclusion.findings
    else:
        known = [*carried, *(origin._replace(label=GLAND) for origin in withdrawn)]
        known += [
            FindingOrigin(s.label, s.series_uid, by_the_table([s]).urgent or bool(stigmata(s)))
            for s in assignment.subjects
            if s.label != GLAND
        ]
        opinions = (conclude(assignment.subjects, entry.verdicts) for entry in progress.standing)
        findings = [finding for opinion in opinions for finding in opinion.findings]
    known += [_as_read(finding) for finding in findings if finding.outcome != Outcome.NO_LESION]
    found = [
        origin
        for label in _undismissed(assignment, progress, was_read)
        for origin in [o for o in known if o.label == label] or [FindingOrigin(label, None, False)]
    ]
    # An earlier release did not store which finding made the case urgent.
    if is_urgent(assignment, progress) and not any(origin.urgent for origin in found):
        found = [origin._replace(urgent=True) for origin in found]
    return list(dict.fromkeys(found))


def _as_read(finding: Finding) -> FindingOrigin:
    """A verdict on the whole gland names no series."""
    subject, place = finding.proposed, finding.verdict.place
    series_uid = place.image.series_uid if place and place.image else subject.series_uid
    return FindingOrigin(subject.label, series_uid, finding.is_urgent)


def _undismissed(assignment: Assignment, progress: Progress, was_read: bool) -> list[str]:
    labels = [subject.label for subject in assignment.subjects]
    if progress.conclusion:
        findings = progress.conclusion.findings
        labels = [f.proposed.label for f in findings if f.outcome != Outcome.NO_LESION]
    else:
        labels += [s.label for e in progress.standing for s in added_subjects(e.verdicts)]
    if GLAND not in labels:
        return labels
    # In an unread case the gland is only a placeholder for withdrawn findings, which may return.
    if assignment.withdrawn and not was_read:
        labels.remove(GLAND)
    return labels + assignment.withdrawn


def _with_the_gland(new: Assignment, lane: Lane) -> Assignment:
    """Add the whole gland as a subject, so that two readers judge what the node does not mark."""
    gland = unmarked(lane, new.not_assessed)
    if not new.subjects:
        return gland.model_copy(update={"score": new.score})
    both = {
        "readers": gland.readers,
        "subjects": new.subjects + gland.subjects,
        "floors": [*new.floors, TABLE[lane].reason],
    }
    return new.model_copy(update=both)
