"""Draw ordinary events in any order, and check the rules on cases and deliveries after each."""

import argparse
import logging
import shutil
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.scenarios.rules import RULES
from benchmarks.scenarios.sequence import Sequence
from storage.database import Database

STEPS_IN_A_SEQUENCE = 100


@dataclass
class Tally:
    steps: int = 0
    checks: Counter[str] = field(default_factory=Counter)
    violations: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)  # the first of each kind


def run(folder: Path, steps: int, seed: int = 0) -> Tally:
    """Each sequence has a new log, and the next seed."""
    empty, tally = folder / "log.sqlite", Tally()
    database = Database(f"sqlite:///{empty}")
    database.upgrade()
    database.engine.dispose()
    while tally.steps < steps:
        (data_dir := folder / "data").mkdir()
        shutil.copy(empty, data_dir)
        sequence = Sequence(data_dir, seed)
        sequence.run(min(STEPS_IN_A_SEQUENCE, steps - tally.steps))
        shutil.rmtree(data_dir)
        tally.steps += len(sequence.history)
        tally.checks += sequence.rules.checks
        for rule, what in sequence.rules.violations:
            tally.violations[rule] += 1
            tally.examples.setdefault(what, f"seed {seed}: {', '.join(sequence.history)}")
        seed += 1
    return tally


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0, help="of the first sequence")
    asked = parser.parse_args()
    logging.disable(logging.CRITICAL)  # outages and failures are drawn on purpose
    started = time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        tally = run(Path(folder), asked.steps, asked.seed)
    for what, example in tally.examples.items():
        print(f"{what}\n  {example}\n")
    print(f"{'Rule':<66}{'Checks':>9}{'Violations':>12}")
    for rule in RULES:
        print(f"{rule:<66}{tally.checks[rule]:>9,}{tally.violations[rule]:>12,}")
    seconds, violations = time.process_time() - started, tally.violations.total()
    print(f"{violations} violations in {tally.steps:,} steps ({seconds:.0f} s of CPU)")
    return 1 if violations else 0


if __name__ == "__main__":
    sys.exit(main())
