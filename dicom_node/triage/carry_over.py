"""What a case keeps when its study is analysed again. Only readers dismiss a finding or urgency."""

from collections.abc import Sequence

from dicom_node.results.assignment import Assignment, Lane
from dicom_node.triage.conclusion import conclude
from dicom_node.triage.lanes import GLAND, TABLE, unmarked
from dicom_node.triage.machine import Progress
from dicom_node.triage.verdicts import Outcome, added_subjects


def is_urgent(assignment: Assignment, progress: Progress) -> bool:
    """By the signed conclusion; until then, if the node or any one reader finds it urgent."""
    if progress.conclusion:
        return progress.conclusion.is_urgent
    opinions = (conclude(assignment.subjects, entry.verdicts) for entry in progress.standing)
    return assignment.urgent or any(opinion.is_urgent for opinion in opinions)


def carry_over_findings(
    new: Assignment,
    previous: Sequence[tuple[Assignment, Progress]],
    is_flagged: bool,
    was_read: bool,
) -> Assignment:
    """The `new` assignment, with the findings of `previous` ones that no reader has dismissed."""
    marked = {subject.label for subject in new.subjects}
    labels = dict.fromkeys(label for each in previous for label in _undismissed(*each, was_read))
    missing = [label for label in labels if label not in marked]
    urgent = new.urgent or any(is_urgent(*each) for each in previous)
    if is_flagged or missing:
        new = _with_the_gland(new, Lane.FLAGGED if is_flagged else Lane.WITHDRAWN)
    elif was_read and new.readers == 1:
        floors = ["the study or its findings changed after they were read"]
        new = new.model_copy(update={"readers": 2, "floors": floors})
    withdrawn = [label for label in missing if label != GLAND]
    return new.model_copy(update={"urgent": urgent, "withdrawn": withdrawn})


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
