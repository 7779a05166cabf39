"""The Kyoto 2024 guideline for IPMN: its checklist, and its intervals of surveillance.

Sizes are judged as the report shows them, in whole millimetres.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import NamedTuple

from pipelines.clinical.concerns import Criterion, Grade, Status
from pipelines.clinical.lesion_history import Growth

LARGE_CYST_MM, LARGE_NODULE_MM = 30, 5
DILATED_DUCT_MM, HIGH_RISK_DUCT_MM = 5, 10
NORMAL_DUCT_MM = 3
THIN_SLICE_MM = 3.1
FAST_GROWTH_MM_PER_YEAR = 2.5

_INTERVALS = (  # each for cysts under this size
    (20, "at 6 months, then every 18 months; it may stop after 5 stable years"),
    (30, "every 6 months twice, then every 12 months"),
    (inf, "every 6 months"),
)


class SolidTissue(NamedTuple):
    """A nodule, a solid component or a thick wall."""

    size_mm: float
    enhances: bool | None  # None: it could not be judged
    evidence: str


@dataclass(frozen=True)
class Signs:
    long_axis_mm: float
    greatest_mm: float = 0.0  # in any direction
    slice_step_mm: float = 0.0
    duct_mm: float | None = None  # at its widest; None if no duct was segmented
    nodules: tuple[SolidTissue, ...] = ()
    wall: SolidTissue | None = None  # None: thin
    growth: Growth | None = None  # None without a prior study
    # Why finding nothing would mean nothing: of the cyst's size, inside and wall, and of the duct.
    size_doubt: str = ""
    inside_doubt: str = ""
    wall_doubt: str = ""
    duct_doubt: str = ""


_Verdict = tuple[Status, str]


def _verdict(present: bool, basis: str, doubt: str = "") -> _Verdict:
    if present:
        return "present", basis
    return ("not assessed", f"{basis}, but {doubt}") if doubt else ("absent", basis)


def _size(signs: Signs) -> _Verdict:
    long, greatest = round(signs.long_axis_mm), round(signs.greatest_mm)
    basis = f"long axis {long} mm"
    doubt = signs.size_doubt
    if long < LARGE_CYST_MM <= greatest:
        doubt = doubt or "that length is less sure; check it on a reformat"
        basis += f", and {greatest} mm across slices {signs.slice_step_mm:.1f} mm apart"
    return _verdict(long >= LARGE_CYST_MM, basis, doubt)


def _enhancing(seen: list[SolidTissue], doubt: str) -> _Verdict:
    for enhances in (True, None, False):
        if such := [tissue for tissue in seen if tissue.enhances is enhances]:
            size_mm, _, evidence = max(such, key=lambda tissue: tissue.size_mm)
            basis = f"{round(size_mm)} mm; {evidence}"
            return ("not assessed", basis) if enhances is None else _verdict(enhances, basis, doubt)
    return _verdict(False, "none seen", doubt)


def _large_nodule(signs: Signs) -> _Verdict:
    seen = [nodule for nodule in signs.nodules if round(nodule.size_mm) >= LARGE_NODULE_MM]
    thick = f"slices {signs.slice_step_mm:.1f} mm apart can hide one"
    doubt = signs.inside_doubt or (thick if signs.slice_step_mm > THIN_SLICE_MM else "")
    status, basis = _enhancing(seen, doubt)
    return status, f"{basis}; a small one can be missed" if status == "absent" else basis


def _small_nodule(signs: Signs) -> _Verdict:
    seen = [nodule for nodule in signs.nodules if round(nodule.size_mm) < LARGE_NODULE_MM]
    return _enhancing(seen, "the node usually misses one of that size")


def _wall(signs: Signs) -> _Verdict:
    if signs.wall is None:
        basis = "no thick wall seen; a thin one's enhancement is not measured"
        return _verdict(False, basis, signs.inside_doubt or signs.wall_doubt)
    return "present", f"{round(signs.wall.size_mm)} mm; {signs.wall.evidence}"


def _duct(min_mm: float, under_mm: float, signs: Signs) -> _Verdict:
    if signs.duct_mm is None:
        return "not assessed", "no duct was segmented"
    calibre = round(signs.duct_mm)
    return _verdict(min_mm <= calibre < under_mm, f"duct {calibre} mm", signs.duct_doubt)


def _calibre_change(signs: Signs) -> _Verdict:
    """A duct that is narrow throughout has none. Beside a wider one, atrophy is not measured."""
    status, basis = _duct(NORMAL_DUCT_MM + 1, inf, signs)
    if status == "present":
        return "not assessed", f"{basis}; atrophy is not measured"
    return status, basis


def judge_growth(growth: Growth | None) -> _Verdict:
    """Present only beyond the measurement's error, and absent only if that cannot hide it."""
    if growth is None:
        return "not assessed", "no prior study was compared"
    rate, margin = growth.mm_per_year, growth.margin_mm_per_year
    if rate is None or margin is None:
        return "not assessed", str(growth)
    may_be_fast = round(rate + margin, 1) >= FAST_GROWTH_MM_PER_YEAR
    doubt = "the margin is too wide to tell" if may_be_fast else ""
    return _verdict(rate >= FAST_GROWTH_MM_PER_YEAR and growth.has_grown, str(growth), doubt)


def _growth(signs: Signs) -> _Verdict:
    return judge_growth(signs.growth)


def _not_in_images(signs: Signs) -> _Verdict:
    return "not assessed", "images cannot show it"


def _not_measured(signs: Signs) -> _Verdict:
    return "not assessed", "the node does not look for it"


# fmt: off
ITEMS: dict[Grade, dict[str, tuple[str, Callable[[Signs], _Verdict]]]] = {
    "high-risk stigma": {
        "nodule_5mm": ("Enhancing nodule of 5 mm or more, or solid component", _large_nodule),
        "duct_10mm": ("Main duct of 10 mm or more", partial(_duct, HIGH_RISK_DUCT_MM, inf)),
        "jaundice": ("Obstructive jaundice with a cyst in the head", _not_in_images),
        "cytology": ("Suspicious or positive cytology", _not_in_images),
    },
    "worrisome feature": {
        "cyst_30mm": ("Cyst of 30 mm or more", _size),
        "small_nodule": ("Enhancing nodule under 5 mm", _small_nodule),
        "thick_wall": ("Thick or enhancing wall", _wall),
        "duct_5mm": ("Main duct of 5 to under 10 mm",
                     partial(_duct, DILATED_DUCT_MM, HIGH_RISK_DUCT_MM)),
        "calibre_change": ("Abrupt change of duct calibre with atrophy", _calibre_change),
        "lymph_nodes": ("Lymphadenopathy", _not_measured),
        "growth": ("Growth of 2.5 mm a year or more", _growth),
        "ca19_9": ("Raised CA19-9", _not_in_images),
        "pancreatitis": ("Acute pancreatitis", _not_measured),
        "diabetes": ("New or worse diabetes within a year", _not_in_images),
    },
}
# fmt: on
# The keys of the items that are always left to the reader.
LEFT_TO_THE_READER = [
    key
    for items in ITEMS.values()
    for key, (_, test) in items.items()
    if test in (_not_in_images, _not_measured)
]


def checklist(signs: Signs) -> list[Criterion]:
    """Every item of the guideline, the stigmata first."""
    return [
        Criterion(key=key, title=title, grade=grade, status=status, basis=basis)
        for grade, items in ITEMS.items()
        for key, (title, test) in items.items()
        for status, basis in [test(signs)]
    ]


def surveillance(long_axis_mm: float) -> str:
    """When to image a presumed branch-duct IPMN that has no stigma or worrisome feature."""
    return next(words for under_mm, words in _INTERVALS if round(long_axis_mm) < under_mm)
