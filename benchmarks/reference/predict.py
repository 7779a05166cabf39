"""nnU-Net's own predictor, from files to masks.

    predict.py MODEL OUT TILE_STEP MIRROR IMAGE...

The masks go to OUT, with the seconds that they took in OUT/seconds.json.
"""

import json
import sys
import time
from pathlib import Path

import torch
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor


def predict(model: Path, out: Path, step: float, mirror: bool, images: list[Path]) -> None:
    predictor = nnUNetPredictor(
        step, use_mirroring=mirror, device=torch.device("cpu"), allow_tqdm=False
    )
    folds = sorted(folder.name.removeprefix("fold_") for folder in model.glob("fold_*"))
    predictor.initialize_from_trained_model_folder(str(model), folds)
    earlier = None
    if stage := predictor.configuration_manager.previous_stage_name:
        earlier = out / stage
        predict(
            model.with_name(f"{model.name.rpartition('__')[0]}__{stage}"),
            earlier,
            step,
            mirror,
            images,
        )
    marks: list[float] = []
    predictor.network.register_forward_pre_hook(lambda *_: marks.append(-time.perf_counter()))
    predictor.network.register_forward_hook(lambda *_: marks.append(time.perf_counter()))
    out.mkdir(parents=True, exist_ok=True)
    start = time.perf_counter()
    # In this process, with no workers: for one scan they only add time and memory.
    predictor.predict_from_files_sequential(
        [[str(image)] for image in images],
        [str(out / image.name.removesuffix("_0000.nii.gz")) for image in images],
        folder_with_segs_from_prev_stage=earlier and str(earlier),
    )
    seconds = {"total": time.perf_counter() - start, "network": sum(marks)}
    (out / "seconds.json").write_text(json.dumps(seconds))


if __name__ == "__main__":
    model, out, step, mirror, *images = sys.argv[1:]
    predict(Path(model), Path(out), float(step), mirror == "True", [*map(Path, images)])
