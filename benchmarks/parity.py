"""Whether the node gives the masks that nnU-Net gives, with models that nnU-Net trained.

    python benchmarks/parity.py [WORK]

The models are kept in WORK, if it is given, and not trained again. Each is run on test crops as
they are, with thick slices, and within a border of zeros.
"""

import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.comparison import DATA, nnunet
from dicom_node.models.add import add_model
from dicom_node.models.raw_prediction import RawPredictor
from pipelines import nifti
from pipelines.clinical.structures import GLAND
from pipelines.geometry.resample import interpolate
from pipelines.geometry.volume import Grid
from pipelines.inference.device import CPU, Compute
from pipelines.models.folder import SEGMENTER
from pipelines.models.nnunet.options import Options
from pipelines.models.weights import load_main_segmenter
from pipelines.progress import silent
from pipelines.timing import Timings
from pipelines.training.metrics import dice

TARGET_AGREEMENT, TARGET_DICE = 0.995, 0.98
STEPS = 300
CASES = {
    "folds": "3D, two folds, mirroring",
    "2d": "2D, mirroring",
    "cascade": "3D cascade",
    "old": "old plans, by nnU-Net 2.2.1",
    "residual": "residual encoder, RAS, torch resampling",
    "regions": "regions, transposed, masked z-score",
    "batch-norm": "batch norm and ReLU",
}


@dataclass(frozen=True)
class Parity:
    """Each is the lowest of the scans."""

    agreement: float
    dice: float  # of the foreground, where a voxel counts only if its label is the same
    gland_dice: float  # of the gland alone, as the pipelines take it from the network
    truth_dice: float  # nnU-Net's foreground against the reference, to show that it has learned


def write_scans(crops: Path, folder: Path) -> list[Path]:
    folder.mkdir(exist_ok=True)
    for number, path in enumerate(sorted((crops / "imagesTs").iterdir())[:4]):
        for source, name in (
            (path, f"{number}_0000"),
            (crops / "labelsTs" / path.name.replace("_0000", ""), f"{number}_truth"),
        ):
            array, grid = nifti.read_array(source)
            steps = np.stack([grid.origins[1] - grid.origins[0], grid.row_step, grid.column_step])
            if number == 2:
                array, steps = array[::3], steps * [[3], [1], [1]]
            if number == 3:
                array = np.pad(array, ((2, 0), (7, 3), (0, 12)))
            grid = Grid.regular(array.shape, grid.origins[0], steps)
            nifti.write_array(array, grid, folder / f"{name}.nii.gz")
    return sorted(folder.glob("*_0000.nii.gz"))


def measure(case: str, crops: Path, work: Path, steps: int = STEPS) -> dict[str, Parity]:
    """In float32, and in half precision where this processor has it."""
    if not list(work.glob("results/*/*/fold_*/checkpoint_final.pth")):
        nnunet("train", work, case, crops, work, steps, old=case == "old")
    scans, mirror = write_scans(crops, work / "scans"), case in ("folds", "2d")
    trained = min(work.glob("results/*/*__*"))  # the cascade sorts before its first stage
    nnunet("predict", work, trained, work / "masks", 0.5, mirror, *scans)
    options = Options({"pancreas": [4]}, None if case == "residual" else "LPS", mirror=mirror)
    (work / "model").mkdir(exist_ok=True)
    add_model(trained, case, "gland", "", options, work / "model", silent)
    results = {}
    for compute in {str(c): c for c in (Compute(CPU, False), Compute(CPU))}.values():
        trial, scores = RawPredictor(work / "model", compute, whole=True), []
        outliner = load_main_segmenter(work / "model", compute)
        for scan in scans:
            ours = trial.run(nifti.read_volume(scan), Timings())[SEGMENTER].values
            theirs = nifti.read_array(work / "masks" / scan.name.replace("_0000", ""))[0]
            truth = nifti.read_array(scan.with_name(scan.name.replace("0000", "truth")))[0]
            same = ours == theirs
            overlap = 2 * same[ours > 0].sum() / max((ours > 0).sum() + (theirs > 0).sum(), 1)
            volume, labels = nifti.read_volume(scan), outliner.plan.labels_of(*GLAND)
            prediction = outliner.predict(volume, None, [labels])
            gland = interpolate(prediction.probabilities()[1:], prediction.grid, volume.grid)[0]
            gland_dice = dice(gland > 0.5, np.isin(theirs, labels))
            scores.append((same.mean(), overlap, gland_dice, dice(theirs > 0, truth > 0)))
        results[str(compute)] = Parity(*np.min(scores, axis=0))
    return results


def main() -> int:
    print(f"{'model':42}{'node on':17}{'voxels':>9}{'Dice':>8}{'gland':>8}{'learned':>9}")
    every = []
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(sys.argv[1] if len(sys.argv) > 1 else scratch).resolve()
        for case, title in CASES.items():
            for compute, parity in measure(case, DATA / "pdac-crops", work / case).items():
                print(
                    f"{title:42}{compute:17}{parity.agreement:9.3%}{parity.dice:8.4f}"
                    f"{parity.gland_dice:8.3f}{parity.truth_dice:9.2f}",
                    flush=True,
                )
                every.append(parity)
    agreement, overlap = min(p.agreement for p in every), min(p.dice for p in every)
    print(
        f"At worst {agreement:.2%} of voxels agree with nnU-Net, at Dice {overlap:.3f} "
        f"(targets: {TARGET_AGREEMENT:.1%}, {TARGET_DICE})"
    )
    return int(agreement < TARGET_AGREEMENT or overlap < TARGET_DICE)


if __name__ == "__main__":
    sys.exit(main())
