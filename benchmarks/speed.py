"""What users call, against the last release: side by side, by the clock, on two cores.

    python benchmarks/speed.py [WORD]

With a word, only the rows whose title holds it are measured. Each figure is a median of three, and
the two sources take turns. "Warm" is `run` called again in one process, so it counts finding the
files and, in this source, the PDF and the tables. The 240-slice CT is that of `pipeline.py`, and
the MR study that of `mr.py`. The lesions are dark balls painted into a real gland. "AVX2" keeps the
libraries to the instructions of a processor without bfloat16. The log has 10,000 studies.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import mr
from benchmarks.comparison import CHECKOUT, DATA, RELEASE, release_source
from benchmarks.pipeline import CORES, PAINTED_HU, REAL, REPEATS, paint_lesion, prepare

TARGET_RATIO, TARGET_SHARED_SLOWING, TARGET_ANSWER_SECONDS = 2.0, 2.2, 1.0
PACKAGES = ("dicom_node", "pipelines", "storage")
AVX2 = {
    "PANCREAS_ANALYSIS__HALF_PRECISION": "false",
    **dict.fromkeys(["ONEDNN_MAX_CPU_ISA", "MKL_ENABLE_INSTRUCTIONS"], "AVX2"),
    "ATEN_CPU_CAPABILITY": "avx2",
}
WARM, SHARED = "CT, 240 slices, warm", "The same, with one core taken"
# These two run on either source.
RUN_REPEATEDLY = """
import sys, time
from contextlib import suppress
from dicom_node.cli import main
study, repeats = sys.argv[1:]
for number in range(1 + int(repeats)):
    sys.argv[1:], start = ["run", study, "--out", f"out/{number}"], time.perf_counter()
    with suppress(SystemExit):
        main()
    print("seconds", time.perf_counter() - start)
"""
FILL_LOG = """
import os, sqlite3
from storage.database import Database
os.mkdir("data", 0o700)
Database("sqlite:///data/log.sqlite").upgrade()
with sqlite3.connect("data/log.sqlite") as log:
    log.executemany(
        "INSERT INTO studies (uid, patient_id, patient_name, accession, study_date, description, "
        "sender, images, status, reason, first_received, last_received) "
        "VALUES (?, '', '', '', '', '', '', 0, 'sent', '', datetime(), datetime())",
        [(f"1.2.{number}",) for number in range(10_000)],
    )
"""


@dataclass(frozen=True)
class Source:
    code: Path
    work: Path

    def python(self, *arguments: object, more: Mapping[str, str] | None = None) -> str:
        shutil.rmtree(self.work / "out", ignore_errors=True)
        done = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=self.work,
            env={**os.environ, "PYTHONPATH": str(self.code), **(more or {})},
            capture_output=True,
            text=True,
        )
        if done.returncode:
            sys.exit(f"{arguments} failed in {self.code}:\n{done.stdout}{done.stderr}")
        return done.stdout

    def command(self, *arguments: object) -> list[float]:
        start = time.perf_counter()
        self.python("-m", "dicom_node", *arguments)
        return [time.perf_counter() - start]

    def warm(
        self, study: Path, finding: str = "", more: Mapping[str, str] | None = None
    ) -> list[float]:
        lines = self.python("-c", RUN_REPEATEDLY, study, REPEATS, more=more).splitlines()
        (saved,) = self.work.glob(f"out/{REPEATS}/*/result.json")
        pipelines = json.loads(saved.read_bytes())["pipelines"].values()
        if not any(p["status"] == "assessed" and finding in p["summary"] for p in pipelines):
            sys.exit(f"{self.code} did not assess {study} or missed '{finding}': {pipelines}")
        return [float(line.split()[1]) for line in lines if line.startswith("seconds ")][1:]

    def warm_beside_another(self, study: Path) -> list[float]:
        with _one_core_taken():
            return self.warm(study)

    def training_step(self) -> list[float]:
        """The difference between a longer and a shorter run, which leaves out reading."""
        recipe = self.work / "recipe.yaml"
        scan = DATA / "abdomen-ct" / "nih_0001"
        recipe.write_text(f"scans: [{{image: {scan}.nii.gz, labels: {scan}_labels.nii.gz}}]")
        (short,), (long,) = (
            self.command("train", "gland", recipe, "--out", "out", "--steps", n) for n in (2, 42)
        )
        return [(long - short) / (2 * 40)] * REPEATS  # it trains two networks


class Row(NamedTuple):
    title: str
    measure: Callable[[Source], list[float]]
    min_ratio: float = 0.0
    max_seconds: float = float("inf")


@contextmanager
def _one_core_taken() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            yield
        finally:
            busy.kill()


def rows(folder: Path) -> list[Row]:
    scan, small = folder / "scan", DATA / "dicom" / "two-phases-one-series"

    def warm(study: Path, finding: str = "") -> Callable[[Source], list[float]]:
        return partial(Source.warm, study=study, finding=finding)

    def command(*arguments: object) -> Callable[[Source], list[float]]:
        return lambda source: source.command(*arguments)

    return [
        Row(WARM, warm(scan), TARGET_RATIO),
        Row(SHARED, partial(Source.warm_beside_another, study=scan)),
        Row("The same with AVX2", partial(Source.warm, study=scan, more=AVX2), TARGET_RATIO),
        Row("CT, 240 slices, cold", command("run", scan, "--out", "out"), TARGET_RATIO),
        Row("CT, two phases of 37 slices, warm", warm(small), TARGET_RATIO),
        Row(
            "CT, two phases of 37 slices, cold", command("run", small, "--out", "out"), TARGET_RATIO
        ),
        Row("CT, three phases, warm", warm(REAL), TARGET_RATIO),
        *(Row(f"The same with a {k} lesion", warm(folder / k, f"1 {k}")) for k in PAINTED_HU),
        Row("The solid one, cold", command("run", folder / "solid", "--out", "out"), TARGET_RATIO),
        Row("MR, three T2 series, warm", warm(folder / "study")),
        Row("MR, three T2 series, cold", command("run", folder / "study", "--out", "out")),
        Row("--help", command("--help"), max_seconds=TARGET_ANSWER_SECONDS),
        Row("log", command("log"), max_seconds=TARGET_ANSWER_SECONDS),
        Row("check", command("check")),
        Row("A training step of the gland model", Source.training_step),
    ]


def main(word: str = "") -> int:
    if not DATA.is_dir():
        sys.exit(f"this benchmark needs the real scans in {DATA}")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    os.environ["PANCREAS_ANALYSIS__DEVICE"] = "cpu"
    ours, ratios, missed = {}, {}, []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        prepare(REAL, folder)
        mr.prepare(folder)
        for kind, hu in PAINTED_HU.items():
            paint_lesion(REAL, folder / kind, hu)
        sources = [
            Source(code, Path(tempfile.mkdtemp(dir=folder)))
            for code in (release_source(folder / "release"), CHECKOUT)
        ]
        for source in sources:
            source.python("-m", "compileall", "-q", *map(source.code.joinpath, PACKAGES))
            source.python("-c", FILL_LOG)
        print(f"{'seconds':38}{RELEASE:>9}{'now':>9}{'ratio':>7}")
        for row in (row for row in rows(folder) if word in row.title):
            seconds: list[list[float]] = [[], []]
            while len(seconds[0]) < REPEATS:
                for own, source in zip(seconds, sources, strict=True):
                    own += row.measure(source)
            before, now = map(statistics.median, seconds)
            ours[row.title], ratios[row.title] = now, before / now
            print(f"{row.title:38}{before:9.2f}{now:9.2f}{before / now:7.1f}", flush=True)
            missed += [row.title] if before < row.min_ratio * now or now > row.max_seconds else []
    if {WARM, SHARED} <= set(ours) and ours[SHARED] > TARGET_SHARED_SLOWING * ours[WARM]:
        missed.append(SHARED)
    title = next(iter(ratios))
    print(f"Short of their targets: {'; '.join(missed) or 'none'}")
    print(f"{title}: {ratios[title]:.1f} times as fast as {RELEASE}")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
