"""What every pipeline returns. The report writers know these types and no pipeline."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pipelines.clinical.concerns import Concerns
from pipelines.geometry.volume import Array, Grid, Mask

PRIVATE_SCHEME = "99PANCREASNODE"
NOT_ASSESSED = "not assessed"


class Code(NamedTuple):
    value: str
    scheme: str
    meaning: str


def private(meaning: str, value: str = "") -> Code:
    """A code of our own, for what no public scheme is known to have."""
    return Code(re.sub(r"\W+", "_", value or meaning).upper()[:16], PRIVATE_SCHEME, meaning)


@dataclass(frozen=True)
class Quantity:
    key: str
    title: str
    concept: Code
    unit: Code
    symbol: str
    decimals: int
    derivation: Code | None = None


ANATOMICAL_STRUCTURE = Code("91723000", "SCT", "Anatomical Structure")
PANCREAS = Code("15776009", "SCT", "Pancreas")

VOLUME = Quantity(
    "volume_ml", "Volume", Code("118565006", "SCT", "Volume"), Code("cm3", "UCUM", "cm3"), "ml", 1
)
LENGTH = Quantity(
    "length_mm", "Length", Code("410668003", "SCT", "Length"), Code("mm", "UCUM", "mm"), "mm", 0
)
MEAN_ATTENUATION = Quantity(
    "attenuation_hu",
    "Mean",
    Code("112031", "DCM", "Attenuation Coefficient"),
    Code("[hnsf'U]", "UCUM", "Hounsfield unit"),
    "HU",
    0,
    derivation=Code("373098007", "SCT", "Mean"),
)


@dataclass(frozen=True)
class Line:
    """A line within one slice."""

    grid: Grid
    slice_index: int
    ends: Array  # two fractional (row, column)

    @property
    def points(self) -> Array:
        steps = np.stack([self.grid.row_step, self.grid.column_step])
        return np.asarray(self.grid.origins[self.slice_index] + self.ends @ steps)

    @property
    def length_mm(self) -> float:
        return float(np.linalg.norm(np.diff(self.points, axis=0)))


@dataclass(frozen=True)
class Measurement:
    quantity: Quantity
    exact: float
    line: Line | None = None  # where it was taken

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


@dataclass(frozen=True)
class Segment(Structure):
    """A structure with an outline of its own, on the grid of the analysed volume."""

    mask: Mask
    colour: tuple[int, int, int]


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


@dataclass(frozen=True)
class Findings:
    structures: tuple[Structure, ...]
    notes: tuple[str, ...]
    models: tuple[ModelId, ...]
    summary: str = ""  # the conclusion, where there is one to draw
    scene: Mask | None = None  # what the pictures are centred on, if not the segments
    concerns: Concerns = field(default_factory=Concerns)
    other_scans: tuple[OtherScan, ...] = ()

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
