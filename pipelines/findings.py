"""What every pipeline returns. The report writers know these types and no pipeline."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from pipelines.clinical.codes import ABNORMAL_STRUCTURE, Code, Quantity
from pipelines.clinical.concerns import Concerns
from pipelines.geometry.volume import Array, Grid, Line, Mask

FOUND, NONE_FOUND, NOT_ASSESSED = "found", "none found", "not assessed"


@dataclass(frozen=True)
class Measurement:
    quantity: Quantity
    exact: float
    line: Line | None = None  # where it was taken
    point: Array | None = field(default=None, compare=False)  # the same, of a contact angle

    @property
    def value(self) -> float:
        """Rounded once, so that every report shows the same number."""
        return round(float(self.exact), self.quantity.decimals) + 0.0  # never minus zero

    def __str__(self) -> str:
        return f"{self.value:.{self.quantity.decimals}f} {self.quantity.symbol}"


@dataclass(frozen=True)
class Assessment:
    """An answer in words, from a fixed set that includes `NOT_ASSESSED`."""

    key: str
    title: str
    value: str


@dataclass(frozen=True)
class Structure:
    """Something measured."""

    label: str
    kind: Code
    category: Code
    measurements: tuple[Measurement, ...]
    assessments: tuple[Assessment, ...] = field(default=(), kw_only=True)
    point: Array | None = field(default=None, kw_only=True)  # where it was measured, in the patient

    @property
    def is_lesion(self) -> bool:
        return self.category == ABNORMAL_STRUCTURE


@dataclass(frozen=True)
class Segment(Structure):
    """A structure with a mask of its own, on the grid of the analysed volume."""

    mask: Mask
    colour: tuple[int, int, int]
    is_gland: bool = field(default=False, kw_only=True)  # or a part of it; else it is a finding


class ModelId(NamedTuple):
    name: str
    version: str

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


class OtherScan(NamedTuple):
    """A further scan of the study that a pipeline looked at."""

    grid: Grid
    used: bool
    reason: str  # what it served as, or why it did not serve
    phase: str = ""  # that it served as


@dataclass(frozen=True)
class Findings:
    structures: tuple[Structure, ...]
    limits: tuple[str, ...]  # what weakens the answer on this scan, in sentences
    models: tuple[ModelId, ...]
    summary: str = ""  # the conclusion, where there is one to draw
    gland: Mask | None = None  # if no segment is of the gland
    concerns: Concerns = field(default_factory=Concerns)
    other_scans: tuple[OtherScan, ...] = ()
    remarks: tuple[str, ...] = ()  # what else the report should say

    @property
    def is_abnormal(self) -> bool:
        """There is a lesion or a dilated duct."""
        answers = {(a.key, a.value) for structure in self.structures for a in structure.assessments}
        return bool(self.concerns.lesions) or ("duct_dilatation", FOUND) in answers

    @property
    def notes(self) -> tuple[str, ...]:
        return *self.limits, *self.remarks

    @property
    def segments(self) -> list[Segment]:
        return [structure for structure in self.structures if isinstance(structure, Segment)]


class Drawback(NamedTuple):
    """A pipeline can take this scan, but would rather have one with a lower rank, or none."""

    rank: int
    reason: str


@dataclass(frozen=True)
class NotAssessed:
    """No answer could be given. This never means that nothing is there."""

    reason: str
    models: tuple[ModelId, ...] = ()

    @property
    def statement(self) -> str:
        """As every report words it."""
        return f"Not assessed: {self.reason}. This excludes no disease."


@dataclass(frozen=True)
class SegmentInViews(Segment):
    """Segmented on several scans, and counted once. It is measured on `mask`."""

    elsewhere: tuple[Mask, ...] = ()


def segments_on(grid: Grid, findings: Findings, is_main: bool) -> list[Segment]:
    """Each with the mask that it has on this grid. Plain segments are the main scan's."""
    segments: list[Segment] = []
    for segment in findings.segments:
        if isinstance(segment, SegmentInViews):
            masks = (segment.mask, *segment.elsewhere)
            segments += [replace(segment, mask=mask) for mask in masks if mask.grid is grid]
        elif is_main:
            segments.append(segment)
    return segments
