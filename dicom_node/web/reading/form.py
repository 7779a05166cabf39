"""What the verdict form starts with: the reader's own reading, or both readers' corrections."""

from collections.abc import Sequence
from typing import Any

from dicom_node.results.assignment import Subject
from dicom_node.triage.agreement import Verdicts, aligned, settled
from dicom_node.triage.verdicts import Verdict, added_subject

Fields = dict[str, Any]  # as a verdict's, with None for what the senior must choose


def for_arbitration(subjects: list[Subject], readings: Sequence[Verdicts]) -> dict[str, Fields]:
    """The senior gives each diagnosis and reason afresh, so that no finding is signed unseen."""
    readings = aligned(*readings) if len(readings) == 2 else readings
    marked = {subject.label: subject for subject in subjects}
    form = {}
    for label in dict.fromkeys(label for verdicts in readings for label in verdicts):
        said = [verdicts[label] for verdicts in readings if label in verdicts]
        form[label] = _merged(marked.get(label) or added_subject(label), said[0], said[-1])
        if len(said) == 1 or said[0].outcome != said[1].outcome:
            form[label]["outcome"] = None
    return form


def _merged(subject: Subject, one: Verdict, other: Verdict) -> Fields:
    fields = one.model_dump(mode="json") | {"diagnosis": None, "grade": None, "reason": ""}
    fields["measurements"] = other.measurements | {
        key: settled(subject, key, value, other.measurements.get(key, value))
        for key, value in one.measurements.items()
    }
    fields["criteria"] = other.criteria | {
        key: status if other.criteria.get(key, status) == status else None
        for key, status in one.criteria.items()
    }
    return fields
