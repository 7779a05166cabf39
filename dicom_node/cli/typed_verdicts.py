"""Verdicts and corrections as they are typed on the command line."""

from collections import defaultdict
from typing import Any, get_args

from dicom_node.results.assignment import Subject
from dicom_node.triage.verdicts import Diagnosis, Grade, Verdict
from pipelines.clinical.concerns import Status
from pipelines.errors import InputError
from pipelines.tables import folded

_VERDICTS = {
    folded(f"{diagnosis}{grade or ''}"): {"diagnosis": diagnosis, "grade": grade}
    for diagnosis in Diagnosis
    for grade in (None, *get_args(Grade))
}
_STATUSES = {folded(status): status for status in get_args(Status)}


def verdicts_from(
    subjects: list[Subject], verdicts: list[str], corrections: list[str]
) -> dict[str, Verdict]:
    """Each verdict is `[LESION=]VERDICT`, and each correction `[LESION.]KEY=VALUE`."""
    given: dict[str, dict[str, Any]] = {}
    for typed in verdicts:
        name, _, words = typed.rpartition("=")
        label = _subject(subjects, name, typed).label
        if folded(words) not in _VERDICTS:
            raise InputError(
                f"{words[:80]!r} is not a verdict; write {', '.join(Diagnosis)}. "
                f"IPMN and MCN are followed by {' or '.join(get_args(Grade))}"
            )
        if label in given:
            raise InputError(f"{label} is given two verdicts")
        given[label] = defaultdict(dict, _VERDICTS[folded(words)])
    for typed in corrections:
        target, _, value = typed.partition("=")
        name, _, key = target.rpartition(".")
        subject, key = _subject(subjects, name, typed), key.strip().lower()
        if subject.label not in given:
            raise InputError(f"a verdict is still needed on {subject.label}")
        if folded(value) in _STATUSES:
            given[subject.label]["criteria"][key] = _STATUSES[folded(value)]
        else:
            given[subject.label]["measurements"][key] = _number(subject, key, value, typed)
    return {label: Verdict(**fields) for label, fields in given.items()}


def _subject(subjects: list[Subject], name: str, typed: str) -> Subject:
    if not name.strip() and len(subjects) == 1:
        return subjects[0]
    for number, subject in enumerate(subjects, 1):
        if folded(name) in (str(number), folded(subject.label)):
            return subject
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
