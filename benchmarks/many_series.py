"""How much longer a study of 20 series takes than a study of one.

    taskset -c 0,1 python benchmarks/many_series.py

The one series is the portal phase of the three-phase study. The others are overlapping slabs of
its own files, which cut the gland or miss it. Each study is analysed in this process, with the
models loaded, from files to results. The time is the least of three runs.
"""

import os
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pydicom

from benchmarks.pipeline import REAL
from dicom_node.config.settings import Settings
from dicom_node.runtime.startup import heavy_imports
from dicom_node.series.convert import derived_uid
from dicom_node.series.frames import Frame
from dicom_node.series.stacks import build_stacks
from dicom_node.series.study import read_study

with heavy_imports():  # as in the node
    from dicom_node.analysis.study_analysis import analyse

SERIES, SLAB_MM, RUNS, TARGET_RATIO = 20, 50, 3, 1.5


def write_series(frames: Sequence[Frame], folder: Path, description: str) -> list[Path]:
    folder.mkdir()
    for number, frame in enumerate(frames):
        image = pydicom.dcmread(frame.path)
        image.SeriesInstanceUID, image.SeriesDescription = derived_uid(folder.name), description
        image.SOPInstanceUID = derived_uid(folder.name, str(number))
        image.save_as(folder / f"{number:04}.dcm")
    return sorted(folder.iterdir())


def write_studies(folder: Path) -> dict[str, tuple[list[Path], bool]]:
    """The files of each, and whether the whole series is among them."""
    (stack,) = build_stacks(read_study((REAL / "series-103").iterdir()).frames)
    frames, count = stack.frames, round(SLAB_MM / stack.grid.spacing_mm[0])
    starts = np.linspace(0, len(frames) - count, SERIES).round().astype(int)
    # By their descriptions, the default rule prefers the slabs to the series "last".
    slabs = [
        path
        for number, start in enumerate(starts)
        for path in write_series(frames[start : start + count], folder / str(number), "portal")
    ]
    first = write_series(frames, folder / "first", "portal")
    last = write_series(frames, folder / "last", "liver")
    return {
        "one series": (first, True),
        "it and 19 slabs": (first + slabs[count:], True),
        "it and 19 slabs that rank higher": (last + slabs[count:], True),
        "20 slabs": (slabs, False),
    }


def timed(files: list[Path], has_whole: bool, out: Path) -> tuple[float, float]:
    """Seconds by the clock, and of the processor."""
    clock, processor = time.perf_counter(), time.process_time()
    result = analyse("1.2", files, out, Settings())
    seconds = time.perf_counter() - clock, time.process_time() - processor
    wanted = derived_uid(files[0].parent.name) if has_whole else None
    if (parts := result.pipelines["subregion"]).series_uid != wanted or parts.status == "failed":
        sys.exit(f"the gland was not measured in the whole series alone: {parts.reason}")
    return seconds


def main() -> int:
    os.environ["PANCREAS_ANALYSIS__DEVICE"] = "cpu"
    times = []
    with tempfile.TemporaryDirectory() as scratch:
        studies, out = write_studies(Path(scratch)), Path(scratch, "out")
        timed(*studies["one series"], out)  # loads the models
        print(f"{'study':34}{'images':>7}{'seconds':>9}{'CPU s':>7}{'ratio':>7}")
        for title, (files, has_whole) in studies.items():
            clock, processor = min(timed(files, has_whole, out) for _ in range(RUNS))
            times.append(clock)
            print(f"{title:34}{len(files):7}{clock:9.2f}{processor:7.2f}{clock / times[0]:7.2f}")
    worst = max(times[1:]) / times[0]
    print(f"{SERIES} series take at most {worst:.2f} times one (target: {TARGET_RATIO})")
    return int(worst > TARGET_RATIO)


if __name__ == "__main__":
    sys.exit(main())
