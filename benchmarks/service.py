"""The running node against the release, side by side: its results' size, its delay, and idling.

    python benchmarks/service.py [--studies 3] [--idle-seconds 60] [--postgresql] [--alone]

The 240-slice CT of `pipeline.py` goes from storescu through `serve`, as it ships, to Orthanc. The
delay runs from the time of the last image's file to the node's log line for the first result, which
follows Orthanc's response. Idling is measured after those studies, over all the node's processes
and with its web process started. `--postgresql` measures on that database too; `--alone` leaves out
the release, whose source is taken from git.
"""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, chdir
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import httpx
import pydicom

from benchmarks.comparison import CHECKOUT, RELEASE, release_source
from benchmarks.pipeline import REAL, SLICES, prepare
from benchmarks.postgres import Postgres
from benchmarks.processes import cpu_seconds
from dicom_node.config.node import Node as NodeSettings
from dicom_node.series.convert import derived_uid
from tests.support.peers import Orthanc, storescu
from tests.support.running import Node

# mypy: allow-untyped-calls

QUIET_SECONDS = NodeSettings().quiet_seconds
SETTLING_SECONDS = 60  # on PostgreSQL, the job engine polls for up to a minute after a study


class Figures(NamedTuple):
    results_mb: float
    delay_seconds: float
    idle_percent: float


TARGETS = Figures(3, 1, 0.5)


def as_new_study(files: list[Path], number: int) -> str:
    study_uid = derived_uid("service", str(number))
    for path in files:
        image = pydicom.dcmread(path)
        image.PatientID, image.StudyInstanceUID = f"SERVICE{number}", study_uid
        image.SeriesInstanceUID = derived_uid(study_uid, "series")
        image.SOPInstanceUID = derived_uid(study_uid, path.name)
        image.save_as(path)
    return study_uid


def round_trip(node: Node, files: list[Path], number: int) -> tuple[float, float]:
    """The megabytes of results that are kept, and the seconds past the quiet time."""
    study_uid, data_dir = as_new_study(files, number), node.folder / "data"
    storescu(node.port, files, "-xt")
    last_image = max(path.stat().st_mtime for path in data_dir.glob(f"spool/{study_uid}/*.dcm"))
    node.wait(lambda: f"study {study_uid}: sent " in node.output())
    delay = time.time() - last_image - QUIET_SECONDS
    kept = sum(path.stat().st_size for path in data_dir.glob(f"results/{study_uid}/*/*"))
    return kept / 1e6, delay


def measure(source: Path, url: str | None, folder: Path, options: argparse.Namespace) -> Figures:
    files = sorted((folder / "scan").iterdir())
    with ExitStack() as closing:
        for name in ("orthanc", "node"):
            closing.callback(shutil.rmtree, folder / name)
        orthanc = Orthanc(folder / "orthanc")
        orthanc.start()
        closing.callback(orthanc.stop)
        node = Node(folder / "node", orthanc.node_port, [orthanc.as_peer()])
        node.configure(node={"port": node.port}, routing={}, database_url=url)
        closing.callback(node.kill)
        with chdir(source), patch.dict(os.environ, PYTHONPATH=str(source)):
            node.start().wait(lambda: "models ready" in node.output())
        httpx.get(f"{node.url}/healthz", timeout=60, trust_env=False)
        sizes, delays = zip(
            *(round_trip(node, files, number) for number in range(options.studies)), strict=True
        )
        time.sleep(SETTLING_SECONDS if url else 15)
        assert node.process
        before = cpu_seconds(node.process.pid)
        time.sleep(options.idle_seconds)
        idle = (cpu_seconds(node.process.pid) - before) / options.idle_seconds
    return Figures(max(sizes), statistics.median(delays), 100 * idle)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=3)
    parser.add_argument("--idle-seconds", type=float, default=60)
    parser.add_argument("--postgresql", action="store_true")
    parser.add_argument("--alone", action="store_true")
    options, ours = parser.parse_args(), []
    with ExitStack() as closing:
        folder = Path(closing.enter_context(tempfile.TemporaryDirectory()))
        prepare(REAL if REAL.is_dir() else None, folder)
        sources = {} if options.alone else {RELEASE: release_source(folder / "release")}
        postgres = Postgres() if options.postgresql else None
        if postgres:
            closing.callback(postgres.remove)
            postgres.control("start")
        print(f"{SLICES} slices, quiet time {QUIET_SECONDS:g} s, median of {options.studies}")
        print(f"{'':26}{'results, MB':>14}{'delay, s':>14}{'idle, % core':>14}")
        for name, source in (sources | {"this source": CHECKOUT}).items():
            urls = {"SQLite": None} | ({"PostgreSQL": postgres.new_database()} if postgres else {})
            for database, url in urls.items():
                figures = measure(source, url, folder, options)
                ours += [figures] if source == CHECKOUT else []
                print(f"{name:14}{database:12}", *(f"{f:13.2f}" for f in figures), flush=True)
    worst = Figures(*map(max, zip(*ours, strict=True)))
    print(
        f"{worst.results_mb:.2f} MB of results (target: {TARGETS.results_mb:g}), the first sent "
        f"{worst.delay_seconds:.2f} s after the quiet time ({TARGETS.delay_seconds:g}), and "
        f"{worst.idle_percent:.2f} % of a core when idle ({TARGETS.idle_percent:g})"
    )
    return int(any(figure > target for figure, target in zip(worst, TARGETS, strict=True)))


if __name__ == "__main__":
    sys.exit(main())
