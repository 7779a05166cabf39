"""What is to be read in a study, by how many, and why. It is saved in `result.json`."""

from enum import StrEnum
from typing import Literal

from pydantic import BaseModel, computed_field

from pipelines.clinical.concerns import Classification, Criterion
from pipelines.clinical.lesion_history import Growth

Kind = Literal["solid", "indeterminate", "cystic", "cystic on MR", "duct", "unmarked", "added"]
CodeParts = tuple[str, str, str]  # value, scheme and meaning
LONG_AXIS, CALIBRE, BILE_CALIBRE = "long_axis_mm", "calibre_mm", "bile_duct_calibre_mm"
_WHO = ("routine reading", "one radiologist", "two radiologists")


def on_mr(label: str) -> str:
    """Verdicts go by label, so in a study with both CT and MR those of the MR must differ."""
    return f"{label} on MR"


class Lane(StrEnum):
    """The worst first."""

    SOLID = "solid"
    INDETERMINATE = "indeterminate"
    OBSTRUCTED = "obstructed duct"
    MALIGNANT = "malignant"
    UNCLASSIFIED = "unclassified cyst"
    PRECANCEROUS = "precancerous"
    NON_MUCINOUS = "non-mucinous"
    MR_CYST = "cyst on MR"
    DUCT = "dilated duct"
    FLAGGED = "flagged"
    WITHDRAWN = "withdrawn"
    NOT_ASSESSED = "not assessed"
    NO_LESION = "no lesion"
    MOVED = "moved"
    REJECTED = "rejected"


class Term(BaseModel):
    """What a measurement is of: enough to show it, and to write it again once corrected."""

    title: str
    symbol: str
    decimals: int
    concept: CodeParts
    unit: CodeParts
    derivation: CodeParts | None = None


class Subject(BaseModel):
    """What a reader gives one verdict on.

    An `unmarked` one is a gland with no outlined lesion. An `added` one is a reader's own.
    """

    label: str
    kind: Kind
    pipeline: str = ""
    series_uid: str | None = None
    model: str = ""
    measurements: dict[str, float] = {}
    terms: dict[str, Term] = {}
    criteria: list[Criterion] = []
    classification: Classification | None = None
    class_withheld: bool = False
    growth: Growth | None = None
    obstruction: str = ""  # of a duct: the sign, in words


class Assignment(BaseModel):
    lane: Lane = Lane.NOT_ASSESSED
    readers: int = 0
    urgent: bool = False
    reason: str = "nothing was assessed"
    floors: list[str] = []  # each asks for two readers
    not_assessed: list[str] = []
    subjects: list[Subject] = []  # the worst first
    withdrawn: list[str] = []  # labels of earlier findings that no reader has dismissed
    trusts_unvalidated: bool = False
    score: float | None = None  # the case score; it decides nothing, and is not signed

    @property
    def next_step(self) -> str:
        if self.urgent:
            return f"URGENT: for {_WHO[self.readers]}."
        return f"For {_WHO[self.readers]}."

    @computed_field  # type: ignore[prop-decorator]
    @property
    def statement(self) -> str:
        sentences = ["URGENT."] if self.urgent else []
        sentences.append(f"Next: {_WHO[self.readers]}, as {self.reason}.")
        if self.floors:
            sentences.append(f"Two readers are needed for safety: {'; '.join(self.floors)}.")
        if self.withdrawn:
            sentences.append(f"Reported earlier, and not now: {', '.join(self.withdrawn)}.")
        if self.not_assessed:
            sentences.append(f"Not assessed, so not excluded: {', '.join(self.not_assessed)}.")
        if self.trusts_unvalidated:
            sentences.append(
                "The class is NOT validated on patients; this node is set to act as if it were."
            )
        return " ".join(sentences)
