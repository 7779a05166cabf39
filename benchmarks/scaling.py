"""How time and memory grow with a study's size, and with the number of studies.

    python benchmarks/scaling.py [slices | studies]

Both go through `pancreas-node serve` from DCMTK's storescu: receiving, logging and analysis.

slices: the portal phase of the three-phase study with a painted cyst, interpolated to 300 and to
3,000 slices of 512 x 512 as JPEG-LS, with every pipeline. The anatomy is the same, so the gland too
lies on ten times as many slices. Time is from first image to results, less the quiet time.

studies: 200 patients' small studies. Every tenth shows a pancreas and gets all results. The others
are decoded and searched for one in vain, which is quicker.
"""

# mypy: allow-untyped-calls

import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pydicom
from sqlalchemy import select

from benchmarks.pipeline import PAINTED_HU, REAL, paint_lesion
from benchmarks.processes import cpu_seconds, memory_gb
from dicom_node.demo import phantom
from dicom_node.demo.pacs import free_port
from dicom_node.series.convert import write_ct_series
from dicom_node.series.pixels import Decoder
from dicom_node.series.stacks import build_stacks
from dicom_node.series.study import read_study
from pipelines.geometry.volume import Array, Grid, Volume
from storage.tables.core import Study, StudyStatus
from tests.support.peers import storescu
from tests.support.running import Node

FEW_SLICES, MANY_SLICES, STUDIES, ONE_WITH_A_GLAND_IN = 300, 3000, 200, 10
TARGET_RATIO, TARGET_GB, TARGET_GROWTH_GB = 10.0, 4.0, 0.05
QUIET_SECONDS = 1.0
_BUSY = (StudyStatus.RECEIVING, StudyStatus.QUEUED, StudyStatus.ANALYSING)


def write_scan(portal: Path, slices: int, folder: Path) -> list[Path]:
    (stack,) = build_stacks(read_study(portal.iterdir()).frames)
    source, grid = Decoder().volume(stack), stack.grid
    places = np.linspace(0, len(stack.frames) - 1, slices)

    def between(index: int) -> Array:
        below = min(int(places[index]), len(stack.frames) - 2)
        fraction = np.float32(places[index] - below)
        return source.read_slice(below) * (1 - fraction) + source.read_slice(below + 1) * fraction

    origins = np.linspace(grid.origins[0], grid.origins[-1], slices)
    fine = Grid(origins, grid.row_step, grid.column_step, grid.rows, grid.columns)
    paths = write_ct_series(Volume(fine, between), folder, str(slices), f"P{slices}", "portal")
    for path in paths:
        dataset = pydicom.dcmread(path)
        dataset.compress(pydicom.uid.JPEGLSLossless)
        dataset.save_as(path)
    return paths


@contextmanager
def serving(folder: Path) -> Iterator[Node]:
    node = Node(folder, free_port(), [])
    node.configure(node={"port": node.port, "quiet_seconds": QUIET_SECONDS}, routing={})
    try:
        node.start().wait(lambda: "models ready" in node.output())
        yield node
    finally:
        node.kill()


def pid_of(node: Node) -> int:
    assert node.process
    return int(node.process.pid)


def finished(node: Node, count: int) -> list[str]:
    """Wait until so many studies are through, and give their statuses."""
    while True:
        with node.database.read() as session:
            statuses = list(session.scalars(select(Study.status).where(Study.status.not_in(_BUSY))))
        if len(statuses) >= count:
            return statuses
        if node.process and node.process.poll() is not None:
            sys.exit(f"the node ended:\n{node.output()}")
        time.sleep(0.2)


def one_study(slices: int, folder: Path) -> tuple[float, float]:
    """Seconds, and peak GB."""
    write_scan(folder / "painted" / "series-103", slices, folder / f"scan-{slices}")
    with serving(folder / f"node-{slices}") as node:
        start, cpu_before = time.perf_counter(), cpu_seconds(pid_of(node))
        storescu(node.port, [folder / f"scan-{slices}"], "+sd", "-R", "-xt")
        received = time.perf_counter() - start
        if finished(node, 1) != [StudyStatus.KEPT] or "pcn assessed" not in node.output():
            sys.exit(f"{slices} slices were not assessed:\n{node.output()}")
        seconds = time.perf_counter() - start - QUIET_SECONDS
        (saved,) = node.folder.glob("data/results/*/*/result.json")
        if "Cystic lesion 1" not in saved.read_text():
            sys.exit(f"the cyst was not measured in {slices} slices")
        cpu = cpu_seconds(pid_of(node)) - cpu_before
        peak_gb = memory_gb(pid_of(node), peak=True)
    print(f"{slices:>8}{received:12.1f}{seconds:12.1f}{cpu:12.1f}{peak_gb:12.2f}", flush=True)
    return seconds, peak_gb


def by_slices(folder: Path) -> tuple[str, bool]:
    if not REAL.is_dir():
        sys.exit(f"the real scan {REAL} is not there")
    paint_lesion(REAL, folder / "painted", PAINTED_HU["cystic"])
    print(f"{'slices':>8}{'received, s':>12}{'results, s':>12}{'CPU, s':>12}{'peak GB':>12}")
    (few, _), (many, peak_gb) = (one_study(n, folder) for n in (FEW_SLICES, MANY_SLICES))
    return (
        f"{MANY_SLICES} slices take {many / few:.1f} times as long as {FEW_SLICES}, in "
        f"{peak_gb:.2f} GB (targets: {TARGET_RATIO:.0f} times, {TARGET_GB:.0f} GB)"
    ), many / few <= TARGET_RATIO and peak_gb < TARGET_GB


def by_studies(folder: Path) -> tuple[str, bool]:
    hu, grid, _ = phantom.abdomen()
    with_gland = (slice(8, 64), slice(40, 170), slice(100, 271))
    without = (slice(0, 32), slice(0, 48), slice(0, 48))
    readings, statuses = [], []
    print(f"{'studies':>8}{'GB':>12}")
    with serving(folder / "node") as node:
        for done in range(ONE_WITH_A_GLAND_IN, STUDIES + 1, ONE_WITH_A_GLAND_IN):
            paths = []
            for number in range(done - ONE_WITH_A_GLAND_IN, done):
                box = without if number % ONE_WITH_A_GLAND_IN else with_gland
                scan, name = Volume.of(hu[box], grid.crop(box)), f"P{number}"
                paths += write_ct_series(scan, folder / name, name, name, "abdomen")
            storescu(node.port, paths)
            statuses = finished(node, done)
            readings.append(memory_gb(pid_of(node)))
            if done % (STUDIES // 5) == 0:
                print(f"{done:>8}{readings[-1]:12.3f}", flush=True)
        if node.output().count("subregion assessed") < len(readings) or "failed" in statuses:
            sys.exit(f"not every study was analysed:\n{node.output()[-3000:]}")
    quarter = len(readings) // 4  # the first is left out: caches fill in it
    early, late = map(statistics.median, (readings[quarter : 2 * quarter], readings[-quarter:]))
    return (
        f"memory changes by {(late - early) * 1000:+.0f} MB from the second quarter of {STUDIES} "
        f"studies to the last (target: {TARGET_GROWTH_GB * 1000:.0f} MB)"
    ), late - early <= TARGET_GROWTH_GB


def main() -> int:
    parts = {"slices": by_slices, "studies": by_studies}
    if not set(sys.argv[1:]) <= set(parts):
        sys.exit(__doc__)
    os.environ["PANCREAS_ANALYSIS__DEVICE"] = "cpu"
    with tempfile.TemporaryDirectory() as scratch:
        outcomes = [parts[name](Path(scratch)) for name in sys.argv[1:] or parts]
    print("; ".join(headline for headline, _ in outcomes))
    return int(not all(met for _, met in outcomes))


if __name__ == "__main__":
    sys.exit(main())
