"""A reader's verdict on a subject, and its validation."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat

from dicom_node.results.assignment import LONG_AXIS, Subject, Term
from dicom_node.results.summary import KeyImage
from pipelines.clinical import codes
from pipelines.clinical.concerns import Status
from pipelines.errors import InputError

MAX_NAME, MAX_COMMENT, MAX_MEASURED = 64, 4000, 10_000
MAX_REASON, MAX_ADDED = 500, 12
ADDED = "Added lesion"
_ADDED_TERMS = {LONG_AXIS: Term.model_validate(codes.LONG_AXIS, from_attributes=True)}
_MAX_BY_UNIT = {"mm": 500, "deg": 360, "%": 100}

Grade = Literal["precancerous", "malignant"]
Part = Literal["head", "body", "tail"]


class Outcome(StrEnum):
    """The gravest first."""

    REFERRAL = "surgical referral"
    REVIEW = "specialist review"
    FOLLOW_UP = "follow-up"
    NO_LESION = "no lesion"


class Diagnosis(StrEnum):
    AGREE = "agree"  # never stored: it is replaced by what the node proposed
    NO_LESION = "no lesion"
    IPMN = "IPMN"
    MCN = "MCN"
    SCN = "SCN"
    SPN = "SPN"
    PSEUDOCYST = "pseudocyst"
    NEUROENDOCRINE = "neuroendocrine"
    SOLID = "solid tumour"
    CYST = "cyst"  # of no named type
    DUCT = "dilated duct"
    OBSTRUCTED = "obstructed duct"
    OTHER = "other"
    INDETERMINATE = "indeterminate"


MUCINOUS = (Diagnosis.IPMN, Diagnosis.MCN)
CYSTIC = (*MUCINOUS, Diagnosis.SCN, Diagnosis.SPN, Diagnosis.PSEUDOCYST, Diagnosis.CYST)
_PROPOSED = {
    "solid": Diagnosis.SOLID,
    "indeterminate": Diagnosis.INDETERMINATE,
    "duct": Diagnosis.DUCT,
    "unmarked": Diagnosis.NO_LESION,
}


class Place(BaseModel):
    """Where a reader marked a lesion. The node fills in what follows `part` from the image."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    instance_uid: str
    frame: int = Field(default=1, ge=1)
    point: tuple[FiniteFloat, FiniteFloat, FiniteFloat] = Field(description="In patient mm.")
    part: Part | None = None
    image: KeyImage | None = None
    class_uid: str = ""
    frame_of_reference: str = ""
    pixel: tuple[float, float] = Field(default=(0, 0), description="Column and row, from 0.")


class Verdict(BaseModel):
    """On one subject. `measurements` and `criteria` hold corrections only, by key.

    One with a `place` adds a lesion that the node missed, and gives its long axis.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    diagnosis: Diagnosis
    grade: Grade | None = None
    measurements: dict[str, float] = {}
    criteria: dict[str, Status] = {}
    place: Place | None = Field(default=None, exclude_if=lambda place: not place)
    outcome: Outcome | None = Field(
        default=None, description="In place of the rules'.", exclude_if=lambda chosen: not chosen
    )
    reason: str = Field(default="", description="For that.", exclude_if=lambda reason: not reason)

    def __str__(self) -> str:
        return f"{self.diagnosis}, {self.grade}" if self.grade else self.diagnosis

    @property
    def in_full(self) -> str:
        corrections = {key: f"{value:g}" for key, value in self.measurements.items()}
        words = [str(self), *(f"{k} {v}" for k, v in (corrections | self.criteria).items())]
        if place := self.place:
            words.append(f"{place.image}, column {place.pixel[0]:.0f}, row {place.pixel[1]:.0f}")
        words += [f"{self.outcome} ({self.reason})"] if self.outcome else []
        return ", ".join(words)

    @property
    def lesion_class(self) -> str:
        """One of the paper's three, or else the diagnosis."""
        non_mucinous = self.diagnosis in (Diagnosis.SCN, Diagnosis.SPN)
        return self.grade or ("non-mucinous" if non_mucinous else self.diagnosis.value)


@dataclass(frozen=True)
class Reader:
    name: str
    senior: bool = False

    def __post_init__(self) -> None:
        name = " ".join(self.name.split())
        object.__setattr__(self, "name", name)
        # It is signed into a DICOM person name, in which these characters have a meaning.
        invalid = not name.isprintable() or set(name) & set("\\=") or name.count("^") > 4
        if invalid or not self.key or len(name.encode()) > MAX_NAME:
            raise InputError(
                f"{name[:80]!r} is not a valid reader's name: it takes letters, no \\ or =, "
                f"and at most {MAX_NAME} bytes"
            )

    @property
    def key(self) -> str:
        """The same however the name is cased or spaced."""
        # Upper case first, and no dot above, so that Turkish dotted and dotless i match i.
        folded = unicodedata.normalize("NFKD", self.name).upper().casefold().replace("\u0307", "")
        return " ".join(folded.replace("^", " ").replace(",", " ").split())


def proposal(subject: Subject) -> Verdict:
    """The node's own verdict."""
    if subject.obstruction:
        return Verdict(diagnosis=Diagnosis.OBSTRUCTED)
    if not (classification := subject.classification):
        return Verdict(diagnosis=_PROPOSED.get(subject.kind, Diagnosis.CYST))
    grade = None if classification.cyst_class == "non-mucinous" else classification.cyst_class
    return Verdict(diagnosis=Diagnosis(classification.diagnosis), grade=grade)


def choices(subject: Subject) -> list[Diagnosis]:
    """`agree` would be ambiguous where a reader, not the node, raised the subject."""
    invalid = {Diagnosis.AGREE} if subject.kind == "unmarked" else set()
    if subject.kind == "added":
        invalid |= {Diagnosis.AGREE, Diagnosis.NO_LESION}
    if subject.kind not in ("duct", "unmarked"):
        invalid |= {Diagnosis.DUCT, Diagnosis.OBSTRUCTED}
    return [diagnosis for diagnosis in Diagnosis if diagnosis not in invalid]


def added_subject(label: str, measurements: Mapping[str, float] | None = None) -> Subject:
    sizes = dict(measurements or {})
    return Subject(label=label, kind="added", measurements=sizes, terms=_ADDED_TERMS)


def added_subjects(verdicts: Mapping[str, Verdict]) -> list[Subject]:
    return [added_subject(label, v.measurements) for label, v in verdicts.items() if v.place]


def checked(subjects: list[Subject], given: Mapping[str, Verdict]) -> dict[str, Verdict]:
    """One for each subject, with `agree` spelled out, and only the corrections that change it."""
    added = [label for label in given if re.fullmatch(f"{ADDED} [1-9][0-9]?", label)]
    if len(added) > MAX_ADDED:
        raise InputError(f"{len(added)} lesions are added; the limit is {MAX_ADDED}")
    subjects = [*subjects, *map(added_subject, added)]
    labels = [subject.label for subject in subjects]
    if unknown := [label for label in given if label not in labels]:
        raise InputError(f"the case has no {unknown[0][:80]!r}; it has {', '.join(labels)}")
    if missing := [label for label in labels if label not in given]:
        raise InputError(f"a verdict is still needed on {', '.join(missing)}")
    return {subject.label: _checked(subject, given[subject.label]) for subject in subjects}


def checked_comment(comment: str) -> str:
    if len(comment) > MAX_COMMENT:
        raise InputError(f"the comment has {len(comment)} characters; the limit is {MAX_COMMENT}")
    lines = ("".join(c if c.isprintable() else " " for c in line) for line in comment.splitlines())
    return "\n".join(lines).strip()


def _checked(subject: Subject, verdict: Verdict) -> Verdict:
    def fault(why: str) -> InputError:
        return InputError(f"{subject.label}: {why}", field=subject.label)

    if verdict.diagnosis not in choices(subject):
        raise fault(f"'{verdict.diagnosis}' does not apply; choose {', '.join(choices(subject))}")
    stated = proposal(subject) if verdict.diagnosis == Diagnosis.AGREE else verdict
    if verdict.grade not in (None, stated.grade):
        raise fault(f"the node said {stated}; to give another grade, name the diagnosis too")
    if stated.diagnosis in MUCINOUS and not stated.grade:
        raise fault(f"{stated.diagnosis} needs a grade: precancerous or malignant")
    if stated.grade and stated.diagnosis not in MUCINOUS:
        raise fault(f"only IPMN and MCN carry a grade, not {stated.diagnosis}")

    if subject.kind == "added" and not (verdict.place and LONG_AXIS in verdict.measurements):
        raise fault(f"it needs a place, and its {LONG_AXIS}")
    if verdict.place and subject.kind != "added":
        raise fault(f"only a lesion that you add has a place; call that '{ADDED} 1'")
    reason = " ".join("".join(c if c.isprintable() else " " for c in verdict.reason).split())
    if bool(verdict.outcome) != bool(reason):
        raise fault("another outcome needs a reason, and a reason needs an outcome")
    if len(reason) > MAX_REASON:
        raise fault(f"the reason has {len(reason)} characters; the limit is {MAX_REASON}")
    if verdict.outcome == Outcome.NO_LESION:
        raise fault("to reject it, give the verdict 'no lesion', and no outcome")

    statuses = {criterion.key: criterion.status for criterion in subject.criteria}
    for what, keys, known in (
        ("measurement", verdict.measurements, subject.terms),
        ("checklist item", verdict.criteria, statuses),
    ):
        if unknown := [key for key in keys if key not in known]:
            raise fault(
                f"it has no {what} {unknown[0][:80]!r}; it has {', '.join(known) or 'none'}"
            )
    measurements = {}
    for key, value in verdict.measurements.items():
        term = subject.terms[key]
        low = -MAX_MEASURED if term.symbol == "HU" else 0
        high = _MAX_BY_UNIT.get(term.symbol, MAX_MEASURED)
        if not low <= value <= high:
            raise fault(f"{key} is {value:g}; it lies between {low} and {high} {term.symbol}")
        if (rounded := round(value, term.decimals) + 0.0) != subject.measurements.get(key):
            measurements[key] = rounded
    criteria = {key: status for key, status in verdict.criteria.items() if status != statuses[key]}
    if stated.diagnosis == Diagnosis.NO_LESION and (measurements or criteria or verdict.outcome):
        raise fault("a verdict of 'no lesion' has nothing to correct")
    return Verdict(
        diagnosis=stated.diagnosis,
        grade=stated.grade,
        measurements=measurements,
        criteria=criteria,
        place=verdict.place,
        outcome=verdict.outcome,
        reason=reason,
    )
