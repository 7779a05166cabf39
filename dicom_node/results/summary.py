"""The one report on a study. The SRs, pictures, PDF, case page and commands all show this."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple, Self

from pydantic import BaseModel

Point = tuple[float, float, float]  # in the patient, in mm
DISCLAIMER = "Unverified AI output. For research use only, not for diagnosis."
SIGNED_NOTICE = (
    "Read and signed. The node that proposed it is for research use, not a medical device."
)


class KeyImage(BaseModel):
    """The source image that shows a structure best, as a viewer numbers it."""

    series_uid: str
    instance_uid: str
    series_number: str
    image_number: str
    frame_number: int | None = None  # in a multi-frame image, of which a series may have several
    point: Point | None = None  # where it was measured; older results have none

    def __str__(self) -> str:
        numbers = {
            "series": self.series_number,
            "image": self.image_number,
            "frame": self.frame_number,
        }
        return ", ".join(f"{name} {number}" for name, number in numbers.items() if number)


class Statement(BaseModel):
    label: str = ""  # of the structure that it is about
    sentences: list[str]  # without their full stops
    image: KeyImage | None = None

    def __str__(self) -> str:
        first, *rest = self.sentences
        where = f" ({self.image})" if self.image and str(self.image) else ""
        return "\n".join([f"{first}{where}.", *(f"{line}." for line in rest)])


class Section(NamedTuple):
    heading: str
    paragraphs: list[str]


class Signature(NamedTuple):
    name: str
    at: datetime  # UTC
    comment: str
    remarks: Sequence[str] = ()  # the node's, on the account that signed


class Summary(BaseModel):
    impression: list[Statement] = []  # the gravest first
    next_step: str = ""
    findings: list[Statement] = []
    remarks: list[str] = []
    limits: list[str] = []
    triage: str = ""  # empty once it is signed
    signatures: list[str] = []  # who signed, and their comments
    models: list[str] = []
    replaces: str = ""
    urgent: bool = False

    @property
    def title(self) -> str:
        title = (
            "Pancreas: signed report" if self.signatures else "Pancreas: AI summary, not verified"
        )
        return f"URGENT. {title}" if self.urgent else title

    @property
    def notice(self) -> str:
        return SIGNED_NOTICE if self.signatures else DISCLAIMER

    def signed(self, signatures: Sequence[Signature], arbitrated: bool) -> Self:
        names = [signature.name.replace("^", " ") for signature in signatures]
        role = ", as senior, after a disagreement" if arbitrated else ""
        lines = [f"Signed by {' and '.join(names)}{role}."]
        for name, signature in zip(names, signatures, strict=True):
            lines += [f"{name}: {signature.comment}"] if signature.comment else []
            lines += signature.remarks
        lines.append("Values that name no reader are the AI's.")
        replaces = "It replaces what the earlier reports and pictures say of these findings."
        return self.model_copy(update={"signatures": lines, "replaces": replaces})

    def sections(self) -> list[Section]:
        """In the order of every report, and without the empty ones."""
        impression = [str(statement) for statement in self.impression]
        if len(impression) > 1:
            impression = [f"{number}. {text}" for number, text in enumerate(impression, 1)]
        sections = {
            "Impression": [*impression, self.next_step, self.replaces],
            "Signatures": self.signatures,
            "Findings": [*(f"{each.label}: {each}" for each in self.findings), *self.remarks],
            "Limits": self.limits,
            "Triage": [self.triage],
            "Models": [", ".join(self.models)],
        }
        filled = {heading: list(filter(None, texts)) for heading, texts in sections.items()}
        return [Section(heading, texts) for heading, texts in filled.items() if texts]
