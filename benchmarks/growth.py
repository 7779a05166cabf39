"""The error of a measured growth.

    python benchmarks/growth.py [--cases train] [--places N]

First a cyst is planted at the same place in two real scans of one patient, and grows or does not.
Then the same cysts are planted in different patients, at different places and slice thicknesses:
once as when the margins were set, and once at other places, which tests them.
"""

import argparse
import sys
from collections import defaultdict
from datetime import date
from itertools import combinations
from math import dist

import numpy as np

from benchmarks.comparison import DATA
from benchmarks.inserted_cysts import PatientScan, inserted_in, one_patients_scans
from dicom_node.cli.display import say, show_table
from pipelines import catalogue
from pipelines.clinical.kyoto import judge_growth
from pipelines.clinical.lesion_history import EarlierLesion, Growth, History, Prior, Sighting
from pipelines.context import Models, Scan
from pipelines.findings import Findings
from pipelines.geometry.volume import Array
from pipelines.lesions.growth import compare
from pipelines.models.folder import BUNDLED
from pipelines.training.cases import load_cases

MIN_COVERED = 0.9
MAX_SCANS = 9
SEEDS = {"The plantings from which the margins were set": 0, "Other plantings": 1}
WITHIN_MM_PER_YEAR = 1.5


def across_patients(models: Models, split: str, seed: int) -> float:
    """Returns the share of the differences that lie within the margin that the node gives."""
    _, cases = load_cases(BUNDLED / "lesions" / "recipe.yaml", DATA, of_gland=False)
    cases = [case for case in cases if case.split == split and not case.is_slab]
    sizes, planted = defaultdict(list), 0
    for case in cases[:: len(cases) // MAX_SCANS + 1]:
        for design, cyst in inserted_in(case, models, seed):
            planted += 1
            if cyst and not cyst.may_be_cut:
                sizes[design].append(cyst.axes.long.length_mm)
    differences = [abs(a - b) for found in sizes.values() for a, b in combinations(found, 2)]
    counts = planted, sum(map(len, sizes.values())), len(differences)
    show_table(
        ["planted", "found", "pairs", "median difference, mm", "90th percentile", "largest"],
        [[*counts, *np.percentile(differences, (50, 90, 100)).round(1)]],
    )
    return float(np.mean(np.less_equal(differences, compare.MARGIN_MM)))


def _sighted(
    scan: PatientScan, models: Models, mm: float, point: Array, seed: int
) -> list[Sighting]:
    volume = scan.with_cyst(mm, point, seed)
    outcome = volume and catalogue.assess("pcn", Scan(volume, models))
    lesions = outcome.concerns.lesions if isinstance(outcome, Findings) else []
    return [lesion.sighting for lesion in lesions if lesion.sighting]


def in_one_patient(models: Models, places: int) -> None:
    first, second = one_patients_scans(DATA, models)
    motion, rows, growths = first.motion_to(second), [], defaultdict(list)
    for seed in range(places):
        point = first.site(seed)
        earlier = _sighted(first, models, 15, point, seed)
        prior = Prior("", date(2025, 1, 1), [EarlierLesion("", each) for each in earlier])
        for mm in (20, 15):
            later = _sighted(second, models, mm, motion(point), seed)
            history = History(date(2026, 1, 1), {"cystic": [prior]})
            growth = next(iter(compare.compare(later, history, "cystic")), None)
            growths[mm].append(growth)
            offsets = [each.offset_mm for each in (*earlier[:1], *later[:1]) if each.offset_mm]
            moved = round(dist(*offsets)) if len(offsets) == 2 else ""
            status, basis = judge_growth(growth) if growth else ("", "not found in the later scan")
            rows.append([seed, f"15 to {mm} mm", moved, status, basis])
    show_table(["place", "planted", "moved, mm", "Kyoto's growth", "basis"], rows)
    show_table(
        ["planted", "rates", f"within {WITHIN_MM_PER_YEAR}", "growing", "no rate", "not found"],
        ([f"15 to {mm} mm", *_tally(each, mm - 15)] for mm, each in growths.items()),
    )


def _tally(growths: list[Growth | None], true_mm_per_year: float) -> list[object]:
    found = [growth for growth in growths if growth]
    rates = [growth.mm_per_year for growth in found if growth.mm_per_year is not None]
    close = sum(abs(rate - true_mm_per_year) <= WITHIN_MM_PER_YEAR for rate in rates)
    return [
        f"{min(rates)} to {max(rates)}" if rates else "",
        f"{close} of {len(rates)}",
        sum(judge_growth(growth)[0] == "present" for growth in found),
        len(found) - len(rates),
        len(growths) - len(found),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", choices=["validation", "train"], default="validation")
    parser.add_argument("--places", type=int, default=6)
    arguments, models = parser.parse_args(), Models()
    in_one_patient(models, arguments.places)
    shares = []
    for title, seed in SEEDS.items():
        say(f"{title}:")
        shares.append(across_patients(models, arguments.cases, seed))
        say(f"{shares[-1]:.0%} of the differences are within it (target {MIN_COVERED:.0%}).")
    return int(min(shares) < MIN_COVERED)


if __name__ == "__main__":
    sys.exit(main())
