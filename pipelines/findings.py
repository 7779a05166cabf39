"""What every pipeline returns. The report writers know these types and no pipeline."""

from dataclasses import dataclass
from typing import NamedTuple

from pipelines.volume import Mask


class Code(NamedTuple):
    value: str
    scheme: str
    meaning: str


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
class Measurement:
    quantity: Quantity
    exact: float

    @property
    def value(self) -> float:
        """Rounded once, so that every report shows the same number."""
        return round(float(self.exact), self.quantity.decimals)

    def __str__(self) -> str:
        return f"{self.value:.{self.quantity.decimals}f} {self.quantity.symbol}"


@dataclass(frozen=True)
class Structure:
    """Something measured."""

    label: str
    kind: Code
    category: Code
    measurements: tuple[Measurement, ...]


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


@dataclass(frozen=True)
class Findings:
    structures: tuple[Structure, ...]
    notes: tuple[str, ...]
    models: tuple[ModelId, ...]

    @property
    def segments(self) -> list[Segment]:
        return [structure for structure in self.structures if isinstance(structure, Segment)]


@dataclass(frozen=True)
class NotAssessed:
    """No answer could be given. This never means that nothing is there."""

    reason: str
    models: tuple[ModelId, ...] = ()

    @property
    def statement(self) -> str:
        """As every report words it."""
        return f"Not assessed: {self.reason}. This excludes no disease."
