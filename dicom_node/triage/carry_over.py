"""What a case is owed, whatever the node finds next. Only readers dismiss a finding or urgency."""

from collections.abc import Sequence

from dicom_node.results.assignment import Assignment, Lane
from dicom_node.triage.conclusion import Outcome, conclude
from dicom_node.triage.lanes import GLAND, TABLE, unmarked
from dicom_node.triage.machine import Progress


def is_urgent(assignment: Assignment, progress: Progress) -> bool:
    """By the signed conclusion, and until then by the word of the node or of any one reader."""
    if progress.conclusion:
        return progress.conclusion.is_urgent
    opinions = (conclude(assignment.subjects, entry.verdicts) for entry in progress.standing)
    return assignment.urgent or any(opinion.is_urgent for opinion in opinions)


def with_what_is_owed(
    new: Assignment,
    earlier: Sequence[tuple[Assignment, Progress]],
    is_flagged: bool,
    was_read: bool,
) -> Assignment:
    """The node's `new` assignment, with what the `earlier` ones have not had dismissed."""
    marked = {subject.label for subject in new.subjects}
    labels = dict.fromkeys(label for each in earlier for label in _undismissed(*each, was_read))
    lost = [label for label in labels if label not in marked]
    urgent = new.urgent or any(is_urgent(*each) for each in earlier)
    if is_flagged or lost:
        new = _with_the_gland(new, Lane.FLAGGED if is_flagged else Lane.WITHDRAWN)
    elif was_read and new.readers == 1:
        floors = ["the study or its findings changed after they were read"]
        new = new.model_copy(update={"readers": 2, "floors": floors})
    withdrawn = [label for label in lost if label != GLAND]
    return new.model_copy(update={"urgent": urgent, "withdrawn": withdrawn})


def _undismissed(assignment: Assignment, progress: Progress, was_read: bool) -> list[str]:
    labels = [subject.label for subject in assignment.subjects]
    if progress.conclusion:
        findings = progress.conclusion.findings
        labels = [f.proposed.label for f in findings if f.outcome != Outcome.NO_LESION]
    if GLAND not in labels:
        return labels
    # Until somebody has read the case, the gland only stands in for findings, which may come back.
    if assignment.withdrawn and not was_read:
        labels.remove(GLAND)
    return labels + assignment.withdrawn


def _with_the_gland(new: Assignment, lane: Lane) -> Assignment:
    """So that two readers give a verdict on what the node does not mark."""
    gland = unmarked(lane, new.not_assessed)
    if not new.subjects:
        return gland.model_copy(update={"score": new.score})
    both = {
        "readers": gland.readers,
        "subjects": new.subjects + gland.subjects,
        "floors": [*new.floors, TABLE[lane].reason],
    }
    return new.model_copy(update=both)
