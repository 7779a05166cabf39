"""The safety floors. A study with a cyst gets two readers if any of `FLOORS` applies to it."""

from collections.abc import Callable
from typing import NamedTuple

from dicom_node.results.assignment import CALIBRE, Subject
from pipelines.clinical.kyoto import FAST_GROWTH_MM_PER_YEAR, HIGH_RISK_DUCT_MM

OBSTRUCTED_DUCT = "the pancreatic duct shows a sign of obstruction"
DILATED_DUCT = "the pancreatic duct is dilated"
_FAST = f"by {FAST_GROWTH_MM_PER_YEAR} mm a year or more"


class StudyFacts(NamedTuple):
    missing_phases: list[str]
    doubts: list[str]
    not_assessed: list[str]
    trust_unvalidated: bool


class Floor(NamedTuple):
    """`test` is run for each subject. If it returns a list, each item fills `{}` in the reason."""

    reason: str
    test: Callable[[Subject, StudyFacts], object]
    of_study: bool = False  # then it is listed after the floors of the subjects


FLOORS = (
    Floor("high-risk stigma ({})", lambda s, _: stigmata(s)),
    Floor(f"a cyst grows {_FAST}", lambda s, _: _grows_fast(s, confirmed=True)),
    Floor(f"a cyst may grow {_FAST}", lambda s, _: _grows_fast(s, confirmed=False)),
    Floor(OBSTRUCTED_DUCT, lambda s, _: s.kind == "duct" and s.obstruction),
    Floor(DILATED_DUCT, lambda s, _: s.kind == "duct" and not s.obstruction),
    Floor(
        "the classifier is not validated on patients",
        lambda s, study: s.class_withheld or (is_unvalidated(s) and not study.trust_unvalidated),
    ),
    Floor(
        "a probability is near its threshold",
        lambda s, _: s.classification and s.classification.near_threshold,
    ),
    Floor("the {} phase is missing", lambda _, study: study.missing_phases, of_study=True),
    Floor("a plausibility check failed ({})", lambda _, study: study.doubts, of_study=True),
    Floor("{} were not assessed", lambda _, study: study.not_assessed, of_study=True),
)


def floor_reasons(subjects: list[Subject], study: StudyFacts) -> list[str]:
    if not any(subject.kind in ("cystic", "cystic on MR") for subject in subjects):
        return []
    tests = [(floor, floor.test(subject, study)) for subject in subjects for floor in FLOORS]
    reasons: list[str] = []
    for floor, found in sorted(tests, key=lambda test: test[0].of_study):
        if found:
            reasons += map(floor.reason.format, found if isinstance(found, list) else [found])
    return list(dict.fromkeys(reasons))


def stigmata(subject: Subject) -> list[str]:
    if subject.kind == "duct" and subject.measurements.get(CALIBRE, 0) >= HIGH_RISK_DUCT_MM:
        return [f"Main duct of {HIGH_RISK_DUCT_MM} mm or more"]
    return [
        c.title for c in subject.criteria if c.grade == "high-risk stigma" and c.status == "present"
    ]


def is_unvalidated(subject: Subject) -> bool:
    return subject.classification is not None and not subject.classification.validated


def _grows_fast(subject: Subject, confirmed: bool) -> bool:
    """Growth is `confirmed` if it exceeds the margin of measurement."""
    growth = subject.growth
    if subject.kind != "cystic" or not growth or growth.has_grown != confirmed:
        return False
    return growth.apparent_mm_per_year >= FAST_GROWTH_MM_PER_YEAR
