"""Where the time goes in a 240-slice CT from files to results, and its memory.

    python benchmarks/pipeline.py [DICOM_FOLDER]

The scan is the largest stack in the folder, interpolated to 240 slices of 512 x 512 and
compressed as JPEG-LS. Without a folder it is the three-phase study beside the checkout, or the
synthetic abdomen if that is absent.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

SLICES, CORES, REPEATS = 240, 2, 3
TARGET_SECONDS, TARGET_GB = 20.0, 2.0
PAINTED_HU = {"solid": 48.0, "cystic": 8.0}
REAL = Path(__file__).resolve().parents[2] / "shared" / "data" / "dicom" / "three-phase-ct"


def prepare(source: Path | None, folder: Path) -> None:
    """Write the scan to `folder/scan`."""
    import numpy as np
    import pydicom

    from dicom_node.demo import phantom
    from dicom_node.series.convert import write_ct_series
    from dicom_node.series.pixels import Decoder
    from dicom_node.series.stacks import build_stacks
    from dicom_node.series.study import find_studies, read_study
    from pipelines.geometry.resample import interpolate
    from pipelines.geometry.volume import Grid, Volume
    from pipelines.progress import silent

    if source:
        study = read_study(next(iter(find_studies(source, silent)[0].values())))
        stack = max(build_stacks(study.frames), key=lambda stack: len(stack.frames))
        grid, volume = stack.grid, Decoder().volume(stack)
        hu = np.stack([volume.read_slice(index) for index in range(grid.shape[0])])
    else:
        hu, grid, _ = phantom.abdomen()
    origins = np.linspace(grid.origins[0], grid.origins[-1], SLICES)
    fine = Grid(
        origins, grid.row_step * grid.rows / 512, grid.column_step * grid.columns / 512, 512, 512
    )
    scan = Volume.of(interpolate(hu[None], grid, fine)[0], fine)
    for path in write_ct_series(scan, folder / "scan", "benchmark", "BENCHMARK", "benchmark"):
        dataset = pydicom.dcmread(path)
        dataset.compress(pydicom.uid.JPEGLSLossless)
        dataset.save_as(path)


def paint_lesion(source: Path, folder: Path, hu: float) -> None:
    """Copy the study, with a ball of 24 mm in the portal phase's pancreatic head."""
    import numpy as np
    import pydicom

    from dicom_node.series.pixels import Decoder
    from dicom_node.series.stacks import build_stacks
    from dicom_node.series.study import read_study
    from pipelines.context import Models, Scan
    from pipelines.gland.model import Gland

    shutil.copytree(source, folder, copy_function=shutil.copyfile)
    (stack,) = build_stacks(read_study((folder / "series-103").iterdir()).frames)
    gland = Scan(Decoder().volume(stack), Models()).gland
    assert isinstance(gland, Gland)
    points = stack.grid.points(gland.mask.indices)
    centre = np.median(points[points[:, 0] < np.percentile(points[:, 0], 25)], axis=0)
    for index, frame in enumerate(stack.frames):
        if (ball := np.linalg.norm(stack.grid.slice_points(index) - centre, axis=-1) < 12).any():
            dataset = pydicom.dcmread(frame.path)
            pixels = dataset.pixel_array
            noise = np.random.default_rng(index).normal(0, 12, ball.sum())
            pixels[ball] = (hu + noise - frame.intercept) / frame.slope
            dataset.compress(pydicom.uid.JPEGLSLossless, pixels, generate_instance_uid=False)
            dataset.save_as(frame.path)


def timed(folder: Path, *arguments: str) -> tuple[float, float]:
    """Seconds from start to exit, and peak memory in GB."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "dicom_node", *arguments]
    with (folder / "output").open("wb") as output:
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"pancreas-node {arguments[0]} failed:\n{(folder / 'output').read_text()}")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def main() -> int:
    source = Path(sys.argv[1]) if len(sys.argv) > 1 else REAL if REAL.is_dir() else None
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    os.environ["PANCREAS_ANALYSIS__DEVICE"] = "cpu"
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        # Elsewhere, because a child's peak memory starts from its parent's.
        with ProcessPoolExecutor(1) as elsewhere:
            elsewhere.submit(prepare, source, folder).result()
        runs = []
        for _ in range(REPEATS):
            shutil.rmtree(folder / "out", ignore_errors=True)  # or its result would be reused
            seconds, peak_gb = timed(folder, "run", "scan", "--out", "out")
            runs.append((seconds, peak_gb, next(folder.glob("out/*/result.json")).read_bytes()))
    seconds, _, saved = sorted(runs)[REPEATS // 2]
    peak_gb, result = max(run[1] for run in runs), json.loads(saved)
    if result["pipelines"]["subregion"]["status"] != "assessed":
        sys.exit(f"the scan was not assessed: {result['pipelines']['subregion']['reason']}")
    stages = {"start-up and exit": seconds - sum(result["timings"].values()), **result["timings"]}
    print(
        f"{'real' if source else 'synthetic'} scan, median of {REPEATS} runs\n{'stage':24}seconds"
    )
    for name, value in stages.items():
        print(f"{name:24}{value:7.2f}")
    print(
        f"{SLICES} slices from files to results: {seconds:.1f} s and {peak_gb:.2f} GB "
        f"on {CORES} cores (targets: {TARGET_SECONDS:.0f} s, {TARGET_GB:.0f} GB)"
    )
    return int(seconds > TARGET_SECONDS or peak_gb > TARGET_GB)


if __name__ == "__main__":
    sys.exit(main())
