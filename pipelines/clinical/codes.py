"""Coded terms and quantities. What no public scheme confirms is in our private one."""

import re
from dataclasses import dataclass
from typing import NamedTuple

PRIVATE_SCHEME = "99PANCREASNODE"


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


_MM = Code("mm", "UCUM", "mm"), "mm", 0
_HU = Code("[hnsf'U]", "UCUM", "Hounsfield unit"), "HU", 0
ANATOMICAL_STRUCTURE = Code("91723000", "SCT", "Anatomical Structure")
PANCREAS = Code("15776009", "SCT", "Pancreas")
VOLUME = Quantity(
    "volume_ml", "Volume", Code("118565006", "SCT", "Volume"), Code("cm3", "UCUM", "cm3"), "ml", 1
)
LENGTH = Quantity("length_mm", "Length", Code("410668003", "SCT", "Length"), *_MM)
MEAN_ATTENUATION = Quantity(
    "attenuation_hu",
    "Mean",
    Code("112031", "DCM", "Attenuation Coefficient"),
    *_HU,
    derivation=Code("373098007", "SCT", "Mean"),
)

ABNORMAL_STRUCTURE = Code("49755003", "SCT", "Morphologically Abnormal Structure")
MASS = Code("4147007", "SCT", "Mass")
CYST = Code("367643001", "SCT", "Cyst")
PANCREATIC_DUCT = Code("69930009", "SCT", "Pancreatic duct")
BILE_DUCT = Code("79741001", "SCT", "Common bile duct")

LONG_AXIS = Quantity("long_axis_mm", "Long axis", Code("103339001", "SCT", "Long axis"), *_MM)
SHORT_AXIS = Quantity("short_axis_mm", "Short axis", Code("103340004", "SCT", "Short axis"), *_MM)
GREATEST = Quantity("greatest_mm", "Greatest in 3D", private("Greatest diameter in 3D"), *_MM)
CALIBRE = Quantity("calibre_mm", "Calibre", Code("81827009", "SCT", "Diameter"), *_MM)
AGAINST_GLAND = Quantity(
    "against_gland_hu",
    "Against the gland",
    private("Attenuation minus the gland's", "AGAINST_GLAND"),
    *_HU,
)
CONFIDENCE = Quantity(
    "confidence_percent",
    "Model's confidence",
    Code("111012", "DCM", "Certainty of Finding"),
    Code("%", "UCUM", "Percent"),
    "%",
    0,
)
