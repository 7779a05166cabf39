"""An MR study of three T2 series and a T1, from files to results.

    python benchmarks/mr.py

It is put together from the scans beside the checkout: two axial T2, enlarged to 512 x 512 and with
cysts planted in them, the coronal T2 and the T1. They are not one patient's, which costs no time.
The fluid is several times as bright as the gland and is not clipped, as on a scanner.
"""

import json
import os
import shutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.pipeline import CORES, REPEATS, timed

TARGET_SECONDS, TARGET_GB = 30.0, 2.0
DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
CYSTS_MM, FLUID = [5.0, 6.0, 8.0, 14.0], 5.0


def prepare(folder: Path) -> None:
    import numpy as np
    import pydicom

    from dicom_node.series.convert import write_t2_series
    from pipelines.geometry.resample import interpolate
    from pipelines.geometry.volume import Grid, Volume
    from pipelines.models.folder import BUNDLED
    from pipelines.training.adpkd.backgrounds import T2Backgrounds
    from pipelines.training.adpkd.held_out import with_inserted_cysts

    host = T2Backgrounds.listed_in(BUNDLED / "gland-mr" / "hosts.yaml", DATA).read_t2("validation")[
        -1
    ]
    grid, paths = host.grid, []
    fine = Grid(grid.origins, grid.row_step / 2, grid.column_step / 2, 512, 512)
    trial = with_inserted_cysts(
        host, CYSTS_MM, np.random.default_rng(0), fluid=FLUID, may_clip=False
    )
    image = interpolate(trial.volume.read((slice(None),) * 3)[None], grid, fine)[0]
    cysts = (np.argwhere(trial.cysts == number + 1) for number in range(len(CYSTS_MM)))
    np.save(folder / "centres.npy", [grid.points(cyst).mean(axis=0) for cyst in cysts])
    for name in ("T2 FS", "T2"):
        paths += write_t2_series(Volume.of(image, fine), folder / name, name, "BENCHMARK", name)
    first = pydicom.dcmread(paths[0])
    real = (
        path for name in ("t2-coronal", "t1-axial") for path in (DATA / "dicom" / name).iterdir()
    )
    (folder / "study").mkdir()
    for number, path in enumerate([*paths, *real]):
        dataset = pydicom.dcmread(path)
        for keyword in ("StudyInstanceUID", "PatientID", "PatientName", "PatientBirthDate"):
            dataset[keyword] = first[keyword]
        dataset.save_as(folder / "study" / f"{number}.dcm")


def missed_mm(folder: Path) -> list[float]:
    """The planted cysts with no cyst outlined at their place. A false alarm does not stand in."""
    import numpy as np
    import pydicom

    from dicom_node.series.segs import seg_frames, segment_of

    if not (path := next(folder.glob("out/*/findings-seg.dcm"), None)):
        return CYSTS_MM
    seg = pydicom.dcmread(path)
    shared = seg.SharedFunctionalGroupsSequence[0]
    directions = np.array(shared.PlaneOrientationSequence[0].ImageOrientationPatient, float)
    spacing_mm = np.array(shared.PixelMeasuresSequence[0].PixelSpacing, float)
    steps = directions.reshape(2, 3)[::-1] * spacing_mm[:, None]
    outlined = [np.empty((0, 3))]
    for groups, pixels in zip(seg.PerFrameFunctionalGroupsSequence, seg_frames(seg), strict=True):
        if seg.SegmentSequence[segment_of(seg, groups) - 1].SegmentLabel.startswith("Cystic"):
            origin = np.array(groups.PlanePositionSequence[0].ImagePositionPatient, float)
            outlined.append(origin + np.argwhere(pixels) @ steps)
    points, centres = np.concatenate(outlined), np.load(folder / "centres.npy")
    return [
        diameter_mm
        for diameter_mm, centre in zip(CYSTS_MM, centres, strict=True)
        if not (np.linalg.norm(points - centre, axis=1) < 5).any()
    ]


def main() -> int:
    if not DATA.is_dir():
        sys.exit(f"this benchmark needs the real scans in {DATA}")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    os.environ["PANCREAS_ANALYSIS__DEVICE"] = "cpu"
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        # Elsewhere, because a child's peak memory starts from its parent's.
        with ProcessPoolExecutor(1) as elsewhere:
            elsewhere.submit(prepare, folder).result()
        runs = []
        for _ in range(REPEATS):
            shutil.rmtree(folder / "out", ignore_errors=True)  # or its result would be reused
            seconds, peak_gb = timed(folder, "run", "study", "--out", "out")
            runs.append((seconds, peak_gb, next(folder.glob("out/*/result.json")).read_bytes()))
        seconds, _, saved = sorted(runs)[REPEATS // 2]
        peak_gb, result = max(run[1] for run in runs), json.loads(saved)
        if (searched := sum(decision["chosen"] for decision in result["decisions"])) != 3:
            sys.exit(f"{searched} series were searched, not 3: {result['pipelines']['adpkd']}")
        if missed := missed_mm(folder):
            sys.exit(f"the planted cysts of {missed} mm were not found, so not all work was timed")
    stages = {"start-up and exit": seconds - sum(result["timings"].values()), **result["timings"]}
    print(
        f"median of {REPEATS} runs. {result['pipelines']['adpkd']['summary']}\n{'stage':24}seconds"
    )
    for name, value in stages.items():
        print(f"{name:24}{value:7.2f}")
    print(
        f"An MR study with three T2 series: {seconds:.1f} s and {peak_gb:.2f} GB on {CORES} cores "
        f"(targets: {TARGET_SECONDS:.0f} s, {TARGET_GB:.0f} GB)"
    )
    return int(seconds > TARGET_SECONDS or peak_gb > TARGET_GB)


if __name__ == "__main__":
    sys.exit(main())
