"""Verdicts and corrections as they are typed on the command line."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, get_args

from dicom_node.results.assignment import LONG_AXIS, Subject
from dicom_node.triage.verdicts import (
    ADDED,
    Diagnosis,
    Grade,
    Outcome,
    Part,
    Place,
    Verdict,
    added_subject,
)
from pipelines.clinical.concerns import Status
from pipelines.errors import InputError
from pipelines.tables import folded

_VERDICTS = {
    folded(f"{diagnosis}{grade or ''}"): {"diagnosis": diagnosis, "grade": grade}
    for diagnosis in Diagnosis
    for grade in (None, *get_args(Grade))
}
_STATUSES = {folded(status): status for status in get_args(Status)}
_OUTCOMES = {folded(outcome): outcome for outcome in Outcome}
_EXAMPLE = "series=2; image=41; column=260; row=214; mm=14; part=tail; verdict=solid tumour"
# From the series, image and frame numbers, and the column and row.
PlaceFinder = Callable[[tuple[int, int, int], tuple[float, float]], Iterable[Place]]


def verdicts_from(
    subjects: list[Subject],
    verdicts: list[str],
    corrections: list[str],
    added: Sequence[dict[str, Any]] = (),
) -> dict[str, Verdict]:
    """Each verdict is `[LESION=]VERDICT`, and each correction `[LESION.]KEY=VALUE`."""
    given: dict[str, dict[str, Any]] = {}
    for typed in verdicts:
        name, _, words = typed.rpartition("=")
        label = _subject(subjects, name, typed).label
        if label in given:
            raise InputError(f"{label} is given two verdicts")
        given[label] = defaultdict(dict, _diagnosis(words))
    for number, fields in enumerate(added, 1):
        subjects = [*subjects, added_subject(f"{ADDED} {number}")]
        given[subjects[-1].label] = defaultdict(dict, fields)
    for typed in corrections:
        target, _, value = typed.partition("=")
        name, _, key = target.rpartition(".")
        subject, key = _subject(subjects, name, typed), key.strip().lower()
        if subject.label not in given:
            raise InputError(f"a verdict is still needed on {subject.label}")
        if key == "reason":
            given[subject.label][key] = value
        elif key == "outcome":
            if folded(value) not in _OUTCOMES:
                raise InputError(f"{value[:80]!r} is not an outcome; write {', '.join(Outcome)}")
            given[subject.label][key] = _OUTCOMES[folded(value)]
        elif folded(value) in _STATUSES:
            given[subject.label]["criteria"][key] = _STATUSES[folded(value)]
        else:
            given[subject.label]["measurements"][key] = _number(subject, key, value, typed)
    return {label: Verdict(**fields) for label, fields in given.items()}


def added_from(typed: str, find: PlaceFinder) -> dict[str, Any]:
    """The fields of the verdict that adds a lesion."""
    pairs = (each.partition("=") for each in typed.split(";") if each.strip())
    said = {folded(key): value.strip() for key, _, value in pairs}
    fault = InputError(f"{typed[:120]!r} must be like {_EXAMPLE!r}; part and frame are optional")
    try:
        numbers = int(said.pop("series")), int(said.pop("image")), int(said.pop("frame", 1))
        column, row, mm = (float(said.pop(k).replace(",", ".")) for k in ("column", "row", "mm"))
        words, part = said.pop("verdict"), folded(said.pop("part", "")) or None
        if said or part not in (None, *get_args(Part)):
            raise fault
        places = list(find(numbers, (column, row)))
    except (KeyError, ValueError):
        raise fault from None
    if len(places) != 1:
        where = "series {}, image {}, frame {}".format(*numbers)
        raise InputError(f"the node has {len(places) or 'no'} slices that are numbered {where}")
    place = places[0].model_copy(update={"part": part})
    return _diagnosis(words) | {"place": place, "measurements": {LONG_AXIS: mm}}


def _diagnosis(words: str) -> dict[str, Any]:
    if folded(words) not in _VERDICTS:
        raise InputError(
            f"{words[:80]!r} is not a verdict; write {', '.join(Diagnosis)}. "
            f"IPMN and MCN are followed by {' or '.join(get_args(Grade))}"
        )
    return _VERDICTS[folded(words)]


def _subject(subjects: list[Subject], name: str, typed: str) -> Subject:
    if not name.strip() and len(subjects) == 1:
        return subjects[0]
    for number, subject in enumerate(subjects, 1):
        if folded(name) in (str(number), folded(subject.label)):
            return subject
    if not subjects:
        raise InputError(f"the node marked nothing here, so {typed[:80]!r} applies to no finding")
    known = ", ".join(f"{number} ({s.label})" for number, s in enumerate(subjects, 1))
    raise InputError(f"{typed[:80]!r} must name one of {known}, by its number or label")


def _number(subject: Subject, key: str, value: str, typed: str) -> float:
    unit = subject.terms[key].symbol.lower() if key in subject.terms else ""
    try:
        return float(value.strip().lower().removesuffix(unit).replace(",", "."))
    except ValueError:
        raise InputError(
            f"{typed[:80]!r} must be KEY=VALUE, with a number in the key's own unit, "
            f"or {', '.join(_STATUSES.values())}"
        ) from None
