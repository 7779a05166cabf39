"""The classes that a lesion's size and contacts suggest. They are given rounded values."""

from collections.abc import Mapping
from math import inf

from pipelines.pdac.naming import AORTA, COELIAC, HEPATIC, PORTAL, SMA

# UICC TNM 8: each class with its largest size, in whole millimetres.
T_CLASSES = {"T1a": 5, "T1b": 9, "T1c": 20, "T2": 40, "T3": inf}

DECISIVE = (SMA, COELIAC, HEPATIC, PORTAL)
ADVANCED, BORDERLINE, RESECTABLE = "locally advanced", "borderline resectable", "resectable"
# A category holds if all the vessels of any one entry are touched by more than its degrees.
CATEGORIES: dict[str, dict[str, list[dict[str, float]]]] = {
    "DPCG": {
        ADVANCED: [{SMA: 90}, {COELIAC: 90}, {HEPATIC: 90}, {PORTAL: 270}],
        BORDERLINE: [{SMA: 0}, {COELIAC: 0}, {HEPATIC: 0}, {PORTAL: 90}],
    },
    "NCCN": {
        ADVANCED: [{SMA: 180}, {COELIAC: 180}, {COELIAC: 0, AORTA: 0}],
        BORDERLINE: [{SMA: 0}, {COELIAC: 0}, {HEPATIC: 0}, {PORTAL: 180}],
    },
}


def t_class(greatest_mm: float) -> str:
    return next(name for name, largest in T_CLASSES.items() if greatest_mm <= largest)


def category(guideline: str, degrees: Mapping[str, float]) -> str | None:
    """None unless all the decisive vessels were identified, and the tables cover the case."""
    if not set(DECISIVE) <= set(degrees):
        return None
    for name, entries in CATEGORIES[guideline].items():
        if any(all(degrees.get(v, 0) > most for v, most in entry.items()) for entry in entries):
            return name
    return None if degrees.get(AORTA) else RESECTABLE
