"""The classes that a lesion's size and contacts suggest. They are given rounded values."""

from collections.abc import Mapping
from math import inf
from typing import Final, Literal

from pipelines.clinical.codes import Code, Quantity, private

AORTA, COELIAC, HEPATIC, SMA = "aorta", "coeliac trunk", "common hepatic artery", "SMA"
PORTAL = "SMV or portal vein"
BY_KIND = {"artery": (SMA, COELIAC, HEPATIC, AORTA), "vein": (PORTAL,)}
ENCASED_ABOVE_DEG = 180


def _contact(key: str, vessel: str) -> Quantity:
    title = f"Contact with {vessel}"
    unit = Code("deg", "UCUM", "Degree")
    return Quantity(f"{key}_contact_deg", title, private(title, f"CONTACT_{key}"), unit, "deg", 0)


_KEYS = {SMA: "sma", COELIAC: "coeliac", HEPATIC: "cha", AORTA: "aorta", PORTAL: "smv_pv"}
CONTACTS = {
    "artery": _contact("artery", "an artery"),
    "vein": _contact("vein", "a vein"),
    **{name: _contact(key, f"the {name}") for name, key in _KEYS.items()},
}
# Of a vessel that was lost beside the lesion, where it may be touched more.
MIN_CONTACTS = {
    name: _contact(f"min_{key}", f"the {name}, at least") for name, key in _KEYS.items()
}
CONTACT_KEYS = {quantity.key for quantity in (*CONTACTS.values(), *MIN_CONTACTS.values())}

# UICC TNM 8: each class with its largest size, in whole millimetres.
T_CLASSES = {"T1a": 5, "T1b": 9, "T1c": 20, "T2": 40, "T3": inf}

DECISIVE = (SMA, COELIAC, HEPATIC, PORTAL)
Category = Literal[
    "locally advanced", "at least borderline resectable", "borderline resectable", "resectable"
]
ADVANCED: Final = "locally advanced"
AT_LEAST_BORDERLINE: Final = "at least borderline resectable"
BORDERLINE: Final = "borderline resectable"
RESECTABLE: Final = "resectable"
# A category holds if all the vessels of any one entry are touched by more than its degrees.
CATEGORIES: dict[str, dict[Category, list[dict[str, float]]]] = {
    "DPCG": {
        ADVANCED: [{SMA: 90}, {COELIAC: 90}, {HEPATIC: 90}, {PORTAL: 270}],
        BORDERLINE: [{SMA: 0}, {COELIAC: 0}, {HEPATIC: 0}, {PORTAL: 90}],
    },
    "NCCN": {
        ADVANCED: [{SMA: 180}, {COELIAC: 180}, {COELIAC: 0, AORTA: 0}],
        BORDERLINE: [{SMA: 0}, {COELIAC: 0}, {HEPATIC: 0}, {PORTAL: 180}],
    },
}


def segment_label(vessel: str) -> str:
    return vessel[0].upper() + vessel[1:]


def contacts_in(values: Mapping[str, float]) -> tuple[dict[str, float], dict[str, float]]:
    """From a lesion's measurements, the two kinds of angles that `category` takes."""
    degrees, at_least = (
        {name: values[table[name].key] for name in _KEYS if table[name].key in values}
        for table in (CONTACTS, MIN_CONTACTS)
    )
    return degrees, at_least


def t_class(greatest_mm: float) -> str:
    return next(name for name, largest in T_CLASSES.items() if greatest_mm <= largest)


def category(
    guideline: str, degrees: Mapping[str, float], at_least: Mapping[str, float] | None = None
) -> Category | None:
    """What contact alone settles; None if it settles nothing.

    `degrees` has the vessels that were followed past the lesion, and `at_least` those that were
    measured along a part of their course. More contact never lowers a category, so contact that
    was seen counts whatever was not seen, and only a claim of no more contact needs every vessel.
    """
    seen = {**(at_least or {}), **degrees}

    def holds(name: Category) -> bool:
        entries = CATEGORIES[guideline][name]
        return any(all(seen.get(v, 0) > limit for v, limit in entry.items()) for entry in entries)

    if holds(ADVANCED):
        return ADVANCED
    # The tables do not place a lesion on the aorta. A vein that is lost may be occluded.
    may_be_worse = not set(DECISIVE) <= set(degrees) or bool(seen.get(AORTA))
    if holds(BORDERLINE):
        return AT_LEAST_BORDERLINE if may_be_worse else BORDERLINE
    return None if may_be_worse else RESECTABLE
