"""The fault campaign in full: on SQLite alone, and on PostgreSQL with two workers, side by side.

    python benchmarks/faults.py [--seed N] [--scale 0.2] [--keep FOLDER]

Real processes analyse a small synthetic study with one pipeline. The seed fixes the choices and
the delays; the machine's timing still varies. docs/administrator/workers.md says what is checked.
"""

import argparse
import logging
import math
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.campaign.kills import Stage
from benchmarks.campaign.run import Plan, Report, campaign

TARGET_KILLS = 200
KILLS_AT_EACH_SITE = {
    Stage.RECEIVING: 38,
    Stage.ANALYSING: 8,
    Stage.INFERENCE: 5,
    Stage.PUBLISHING: 7,
    Stage.SENDING: 34,
    Stage.OTHER: 8,
}
SITES = {"SQLite": False, "PostgreSQL": True}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--scale", type=float, default=1.0, help="a fraction of the faults")
    parser.add_argument("--keep", type=Path, help="a new folder for the processes' output")
    options = parser.parse_args()
    logging.getLogger("pynetdicom").setLevel(logging.CRITICAL)
    kills = {stage: math.ceil(n * options.scale) for stage, n in KILLS_AT_EACH_SITE.items()}
    plan = Plan(kills, math.ceil(2 * options.scale), poisons=(False, True), seed=options.seed)
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(len(SITES)) as pool:
        folders = [(options.keep or Path(scratch)).resolve() / name for name in SITES]
        for folder in folders:
            folder.mkdir(parents=True)
        reports = list(pool.map(campaign, folders, SITES.values(), [plan] * len(SITES)))
    _print_table(reports)
    broken = [f"{n}: {b}" for n, report in zip(SITES, reports, strict=True) for b in report.broken]
    total = sum(report.kills.total() for report in reports)
    print("", *broken, f"The full disk was {reports[0].disk}.", sep="\n")
    print(f"{total} kills (target {TARGET_KILLS}); {len(broken)} promises broken (target 0)")
    return int(bool(broken) or total < TARGET_KILLS * options.scale)


def _print_table(reports: list[Report]) -> None:
    columns = [
        {f"kill -9 while {stage}": report.kills[stage] for stage in Stage}
        | dict(sorted(report.episodes.items()))
        | report.counts
        | {"seconds": round(report.seconds)}
        for report in reports
    ]
    print(f"{'':50}", *(f"{name:>10}" for name in SITES))
    for row in columns[-1] | columns[0]:
        print(f"{row:50}", *(f"{column.get(row, ''):>10}" for column in columns))


if __name__ == "__main__":
    sys.exit(main())
