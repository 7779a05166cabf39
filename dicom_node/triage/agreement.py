"""Whether readings agree, and what they conclude together.

No value is made up between two readers: each that is reported is one that a reader, or the node,
gave. Whatever else they differ on goes to a senior.
"""

from collections.abc import Mapping
from math import dist, inf
from statistics import fmean

from dicom_node.results.assignment import LONG_AXIS, Subject
from dicom_node.triage.conclusion import Conclusion, conclude
from dicom_node.triage.floors import stigmata
from dicom_node.triage.verdicts import ADDED, CYSTIC, Diagnosis, Verdict, added_subjects, proposal

Verdicts = Mapping[str, Verdict]
SETTLED_MM = 2  # of two sizes this close, the larger is reported
SAME_PLACE_MM = (5, 15)  # half the lesion's long axis, within these bounds


def confirms(verdict: Verdict, subject: Subject) -> bool:
    """Whether it is what the node said. Any type of cyst confirms a cyst of no named type."""
    if subject.kind == "added":
        return False
    proposed = proposal(subject)
    if proposed.diagnosis == Diagnosis.CYST:
        return verdict.diagnosis in CYSTIC
    return str(verdict) == str(proposed)


def with_the_node(
    subjects: list[Subject], name: str, verdicts: Verdicts, legacy: bool
) -> Conclusion | None:
    """One reader closes a case only with the node's diagnoses and the outcome that they imply."""
    own = conclude(subjects, verdicts, {name: verdicts}, legacy)
    proposed = conclude(subjects, {subject.label: proposal(subject) for subject in subjects})
    agrees = own.outcome == proposed.outcome and all(
        confirms(f.verdict, f.proposed)
        and f.outcome == f.by_rule
        and f.verdict.grade != "malignant"
        and set(stigmata(f.corrected)) <= set(stigmata(f.proposed))
        for f in own.findings
    )
    return own if agrees else None


def with_each_other(subjects: list[Subject], readings: Mapping[str, Verdicts]) -> Conclusion | None:
    """The same lesions, diagnoses, checklists and outcomes, and values that can be settled."""
    first, second = aligned(*readings.values())
    if first.keys() != second.keys():
        return None
    merged = {}
    for subject in (*subjects, *added_subjects(first)):
        one, other = first[subject.label], second[subject.label]
        measurements = {}
        for key in one.measurements | other.measurements:
            proposed = subject.measurements[key]
            value = settled(
                subject, key, *(v.measurements.get(key, proposed) for v in (one, other))
            )
            if value is None:
                return None
            if value != proposed or subject.kind == "added":
                measurements[key] = value
        if str(one) != str(other):
            return None
        place = one.place
        if place and other.place and place.part != other.place.part:
            place = place.model_copy(update={"part": None})
        criteria = one.criteria | other.criteria
        # Both readers come to one outcome, but only one of them may have had to choose it.
        merged[subject.label] = (one if one.outcome else other).model_copy(
            update={"measurements": measurements, "criteria": criteria, "place": place}
        )
    together = conclude(subjects, merged, dict(zip(readings, (first, second), strict=True)))
    same = all(_judged(conclude(subjects, own)) == _judged(together) for own in (first, second))
    return together if same else None


def settled(subject: Subject, key: str, one: float, other: float) -> float | None:
    """None if a senior must choose."""
    tolerance = SETTLED_MM if subject.terms[key].symbol == "mm" else 0
    return max(one, other) if round(abs(one - other), 6) <= tolerance else None


def _judged(conclusion: Conclusion) -> object:
    findings = {
        f.proposed.label: (f.outcome, f.is_urgent, [item.status for item in f.corrected.criteria])
        for f in conclusion.findings
    }
    return findings, conclusion.surveillance, conclusion.size_in_doubt


def aligned(first: Verdicts, second: Verdicts) -> tuple[Verdicts, Verdicts]:
    """Both readings, in which added lesions share a label only if they are at the same place."""
    ones, others = ([v for v in each.values() if v.place] for each in (first, second))
    distances = (
        (_apart_mm(one, other), i, j)
        for i, one in enumerate(ones)
        for j, other in enumerate(others)
    )
    numbers: dict[int, int] = {}  # the first reader's, by the second's
    for apart_mm, i, j in sorted(distances):
        if apart_mm < inf and j not in numbers and i not in numbers.values():
            numbers[j] = i
    further = [j for j in range(len(others)) if j not in numbers]
    numbers |= {j: n for n, j in enumerate(further, len(ones))}

    def relabelled(verdicts: Verdicts, added: Mapping[int, Verdict]) -> Verdicts:
        marked = {label: verdict for label, verdict in verdicts.items() if not verdict.place}
        return marked | {f"{ADDED} {n + 1}": added[n] for n in sorted(added)}

    return (
        relabelled(first, dict(enumerate(ones))),
        relabelled(second, {n: others[j] for j, n in numbers.items()}),
    )


def unmatched(verdicts: Verdicts, earlier: Verdicts) -> list[Verdict]:
    """The lesions that were added in the `earlier` reading, at places that `verdicts` lack."""
    own, theirs = aligned(verdicts, earlier)
    return [verdict for label, verdict in theirs.items() if verdict.place and label not in own]


def _apart_mm(one: Verdict, other: Verdict) -> float:
    """Infinite unless they mark the same place."""
    assert one.place and other.place
    apart_mm = dist(one.place.point, other.place.point)
    radius_mm = min(verdict.measurements[LONG_AXIS] for verdict in (one, other)) / 2
    is_comparable = one.place.frame_of_reference == other.place.frame_of_reference
    reach_mm = min(max(SAME_PLACE_MM[0], radius_mm), SAME_PLACE_MM[1])
    are_ends = {one.place.part, other.place.part} == {"head", "tail"}
    return apart_mm if is_comparable and apart_mm <= reach_mm and not are_ends else inf


def by_averaging(subjects: list[Subject], readings: Mapping[str, Verdicts]) -> Conclusion | None:
    """How release 0.1.0 merged two readings. The cases that it closed keep what was signed."""
    merged = {}
    for subject in subjects:
        first, second = (verdicts[subject.label] for verdicts in readings.values())
        criteria = first.criteria | second.criteria
        if str(first) != str(second) or criteria != second.criteria | first.criteria:
            return None
        measurements = first.measurements | second.measurements
        for key in first.measurements.keys() & second.measurements.keys():
            mean = fmean([first.measurements[key], second.measurements[key]])
            measurements[key] = round(mean, subject.terms[key].decimals)
        merged[subject.label] = first.model_copy(
            update={"measurements": measurements, "criteria": criteria}
        )
    together = conclude(subjects, merged, readings, legacy=True)
    outcomes = {conclude(subjects, own, legacy=True).outcome for own in readings.values()}
    return together if outcomes == {together.outcome} else None
