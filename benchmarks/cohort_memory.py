"""The memory of `run` over many small studies, and the time that a second run takes.

    python benchmarks/cohort_memory.py [--studies 1000] [--tables-only]

Each study is the synthetic abdomen, cut close and coarse, with noise of its own. Half are DICOM
and half NIfTI. Memory is that of the command and its child, sampled five times a second.
"""

import argparse
import csv
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.processes import memory_gb
from dicom_node.demo import phantom
from dicom_node.series.convert import write_ct_series
from pipelines import nifti
from pipelines.geometry.volume import Grid, Volume

TARGET_GROWTH_MB = 50
BOX = (slice(8, 64), slice(40, 170), slice(100, 271))


def prepare(folder: Path, count: int) -> None:
    hu, grid, _ = phantom.abdomen()
    hu, grid = hu[BOX][:, ::2, ::2], grid.crop(BOX)
    grid = Grid(grid.origins, 2 * grid.row_step, 2 * grid.column_step, *hu.shape[1:])
    folder.mkdir()
    for number in range(count):
        name = f"study-{number:05}"
        noisy = (hu + np.random.default_rng(number).normal(0, 3, hu.shape)).astype(np.int16)
        if number % 2:
            nifti.write_array(noisy, grid, folder / f"{name}.nii.gz")
        else:
            write_ct_series(Volume.of(noisy, grid), folder / name, name, name, "portal")


def watched(folder: Path, count: int, options: list[str]) -> tuple[float, dict[int, list[float]]]:
    """The seconds of a run, and its memory in MB during each tenth of the studies."""
    start, out = time.perf_counter(), folder / "out"
    command = [sys.executable, "-m", "dicom_node", "run", "in", "--out", "out", *options]
    with (folder / "output").open("wb") as output:
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
    samples = defaultdict(list)
    while process.poll() is None:
        begun = len(os.listdir(out)) if out.exists() else 0
        if 0 < begun < count:  # after the last study, the child ends
            samples[10 * begun // count].append(1000 * memory_gb(process.pid))
        time.sleep(0.2)
    if process.returncode:
        sys.exit(f"pancreas-node run failed:\n{(folder / 'output').read_text()}")
    return time.perf_counter() - start, samples


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=1000)
    parser.add_argument("--tables-only", action="store_true")
    arguments = parser.parse_args()
    count, options = arguments.studies, ["--tables-only"] if arguments.tables_only else []
    if count < 20:
        parser.error("--studies must be at least 20")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        prepare(folder / "in", count)
        seconds, samples = watched(folder, count, options)
        again_seconds, _ = watched(folder, count, options)
        with (folder / "out" / "studies.csv").open(encoding="utf-8-sig", newline="") as table:
            assessed = sum(row["status"] == "assessed" for row in csv.DictReader(table))
    if assessed != count:
        sys.exit(f"{assessed} of {count} studies were assessed, so not all work was measured")
    print(f"{'tenth':>5} {'median MB':>10} {'peak MB':>8}")
    for tenth, values in samples.items():
        print(f"{tenth + 1:5} {statistics.median(values):10.0f} {max(values):8.0f}")
    print(f"{count} studies took {seconds:.0f} s, and {again_seconds:.1f} s when run again.")
    # The first tenth loads the models.
    growth_mb = statistics.median(samples[9]) - statistics.median(samples[1])
    print(
        f"Memory changed by {growth_mb:+.0f} MB from the second tenth to the last "
        f"(target: at most {TARGET_GROWTH_MB:+} MB)."
    )
    return int(growth_mb > TARGET_GROWTH_MB)


if __name__ == "__main__":
    sys.exit(main())
