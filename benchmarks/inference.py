"""The node and nnU-Net side by side on the CPU, from a CT file to a mask file.

    python benchmarks/inference.py [CT.nii.gz]

The network has the size of TotalSegmentator's 1.5 mm organ model, and random weights. Such weights
locate nothing, so the bundled locator finds the gland; a pass of a network with the size of
TotalSegmentator's 6 mm locator is run as well, and counted. Each side loads its models before the
clock starts. Without a file, the scan is the portal phase of the study beside the checkout.
"""

import json
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from benchmarks.comparison import DATA, nnunet, python
from dicom_node.runtime.startup import heavy_imports

CORES, TILE_STEP = 2, 0.8  # the step is TotalSegmentator's
NETWORKS = {"fine": (1.5, 128, 25), "coarse": (6.0, 64, 118)}  # spacing, tile, classes
TARGET_CROPPED, TARGET_MEMORY_SHARE, TARGET_HALF, TARGET_OUTSIDE_SHARE = 5.0, 0.5, 2.0, 0.5


@dataclass(frozen=True)
class Run:
    total: float
    network: float
    peak_gb: float

    @property
    def outside(self) -> float:
        return self.total - self.network


def prepare(source: Path | None, work: Path) -> tuple[str, bool]:
    """Write the scan and the models. Returns the scan's size, and whether there is bfloat16."""
    import numpy as np

    from dicom_node.models.add import add_model
    from dicom_node.series.pixels import Decoder
    from dicom_node.series.stacks import build_stacks
    from dicom_node.series.study import read_study
    from pipelines import nifti
    from pipelines.inference.device import CPU, has_bfloat16
    from pipelines.models.nnunet.options import Options
    from pipelines.models.published import PUBLISHED
    from pipelines.progress import silent

    if source:
        hu, grid = nifti.read_array(source)
    else:
        files = (DATA / "dicom" / "three-phase-ct" / "series-103").iterdir()
        volume = Decoder().volume(build_stacks(read_study(files).frames)[0])
        hu, grid = volume.read((slice(None),) * 3).astype(np.int16), volume.grid
    nifti.write_array(hu, grid, work / "scan_0000.nii.gz")
    options = Options(
        PUBLISHED["totalsegmentator-ct"].archives["outliner"].options.labels, tile_step=TILE_STEP
    )
    for name, sizes in NETWORKS.items():
        nnunet("untrained", work, work / f"{name}-nnunet", *sizes)
        (work / name).mkdir()
        add_model(work / f"{name}-nnunet", name, "gland", "", options, work / name, silent)
    spacing = " x ".join(f"{mm:.2f}" for mm in grid.spacing_mm)
    return f"{' x '.join(map(str, grid.shape))} voxels of {spacing} mm", has_bfloat16(CPU)


def node(work: Path, out: Path, whole: bool, half: bool) -> None:
    """What `models check` does, without its picture."""
    with heavy_imports():
        from dicom_node.models.raw_prediction import RawPredictor
        from pipelines import nifti
        from pipelines.inference.device import CPU, Compute
        from pipelines.models.folder import SEGMENTER
        from pipelines.models.weights import load_main_segmenter
        from pipelines.timing import Timings

    compute, timings = Compute(CPU, half), Timings()
    trial = RawPredictor(work / "fine", compute, whole)
    coarse = None if whole else load_main_segmenter(work / "coarse", compute)
    out.mkdir()
    start = time.perf_counter()
    volume = nifti.read_volume(work / "scan_0000.nii.gz")
    if coarse:
        coarse.predict(volume, None, [coarse.plan.labels_of("pancreas")], timings).probabilities()
    labels = trial.run(volume, timings)[SEGMENTER].values
    nifti.write_array(labels, volume.grid, out / "scan.nii.gz")
    seconds = {"total": time.perf_counter() - start, "network": timings["network"]}
    (out / "seconds.json").write_text(json.dumps(seconds))


def agreement(one: Path, other: Path) -> float:
    from pipelines.nifti import read_array

    return float(
        (read_array(one / "scan.nii.gz")[0] == read_array(other / "scan.nii.gz")[0]).mean()
    )


def main(source: Path | None) -> int:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    runs: dict[str, Run] = {}

    def record(title: str, out: Path, peak_gb: float) -> Run:
        run = runs[title] = Run(**json.loads((out / "seconds.json").read_text()), peak_gb=peak_gb)
        print(
            f"{title:32}{run.total:8.1f}{runs['nnU-Net'].total / run.total:8.1f}x{run.outside:9.1f}"
            f"{run.outside / run.total:7.0%}{run.peak_gb:7.2f}",
            flush=True,
        )
        return run

    def ours(whole: bool, half: bool) -> Run:
        out = work / f"{whole}-{half}"
        title = f"{'same tiles' if whole else 'locate, then crop'}, {'bf16' if half else 'fp32'}"
        return record(title, out, python(__file__, "--node", work, out, whole, half))

    # Heavy work is done elsewhere, because a child's peak memory starts from its parent's.
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1) as elsewhere:
        work = Path(scratch)
        size, has_half = elsewhere.submit(prepare, source, work).result()
        print(f"{size}, {CORES} cores\n{'':32} seconds    speed  outside  share     GB")
        arguments = (
            work / "fine-nnunet",
            work / "theirs",
            TILE_STEP,
            False,
            work / "scan_0000.nii.gz",
        )
        theirs = record("nnU-Net", work / "theirs", nnunet("predict", work, *arguments))
        same, cropped = ours(whole=True, half=False), ours(whole=False, half=False)
        missed = same.total >= theirs.total or same.outside > TARGET_OUTSIDE_SHARE * theirs.outside
        if has_half:
            missed |= theirs.total < TARGET_HALF * ours(whole=True, half=True).total
            cropped = ours(whole=False, half=True)
        agreed = elsewhere.submit(agreement, work / "theirs", work / "True-False").result()
    print(f"With the same tiles in fp32, {agreed:.2%} of voxels have nnU-Net's label.")
    speed, memory = theirs.total / cropped.total, cropped.peak_gb / theirs.peak_gb
    print(
        f"Locating and cropping takes {1 / speed:.1%} of nnU-Net's time and {memory:.0%} of its "
        f"memory (targets: {1 / TARGET_CROPPED:.0%}, {TARGET_MEMORY_SHARE:.0%})"
    )
    print(
        f"The same tiles at the same precision: {theirs.total / same.total:.1f} times as fast as "
        f"nnU-Net; the forward passes alone would be {theirs.total / same.network:.1f} times"
    )
    return int(missed or speed < TARGET_CROPPED or memory > TARGET_MEMORY_SHARE)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--node", folder, out, whole, half]:
            node(Path(folder), Path(out), whole == "True", half == "True")
        case arguments:
            sys.exit(main(Path(arguments[0]).resolve() if arguments else None))
