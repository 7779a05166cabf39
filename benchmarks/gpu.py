"""A GPU against the CPU of the same host: their findings, a study's time and a training step's.

    python benchmarks/gpu.py

Findings are compared on the bundled recipe's validation scans, with the GPU in float16 and the CPU
in float32. The study is the 240-slice CT of `pipeline.py`, analysed warm as a worker does; each
time is a median of five. The training step is the bundled gland model's, on those same scans, and
its weights are thrown away.
"""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.comparison import DATA
from benchmarks.pipeline import REAL, SLICES, prepare
from dicom_node.runtime.startup import heavy_imports

with heavy_imports():
    import torch

    from dicom_node.analysis.study_analysis import analyse
    from dicom_node.config.analysis import Analysis
    from dicom_node.config.settings import Settings
    from pipelines.context import Models, Scan
    from pipelines.inference.device import CPU, Compute
    from pipelines.lesions.examination import Examination
    from pipelines.models.folder import BUNDLED, SEGMENTER
    from pipelines.training.cases import load_cases
    from pipelines.training.ct.presets import GLAND_PRESETS
    from pipelines.training.ct.segmentation import train_cascade
    from pipelines.training.metrics import dice
    from pipelines.training.samples import Sample
    from pipelines.training.work_folder import TrainingContext

GPU, REPEATS, STEPS = torch.device("cuda"), 5, 120
TARGET_SECONDS, TARGET_DICE = 1.0, 0.99


def agree(samples: list[Sample]) -> bool:
    both = Models(Compute(CPU, half_precision=False)), Models(Compute(GPU))
    dices, scores, axes_mm, differing = [], [], [0.0], 0
    for sample in samples:
        exact, found = (Scan(sample.volume, models).examination for models in both)
        assert isinstance(exact, Examination) and isinstance(found, Examination)
        dices.append(dice(exact.gland.mask.whole(), found.gland.mask.whole()))
        scores.append(abs(exact.score - found.score))
        if [each.kind for each in exact.lesions] != [each.kind for each in found.lesions]:
            differing += 1
            continue
        pairs = zip(exact.lesions, found.lesions, strict=True)
        axes_mm += [abs(a.axes.long.length_mm - b.axes.long.length_mm) for a, b in pairs]
    print(
        f"{len(samples)} scans: {differing} with other lesions; gland Dice at least "
        f"{min(dices):.4f}; case scores within {max(scores):.4f}; {len(axes_mm) - 1} long axes "
        f"within {max(axes_mm):.2f} mm"
    )
    return not differing and min(dices) >= TARGET_DICE


def study_seconds(folder: Path, device: torch.device) -> dict[str, float]:
    files, runs = sorted((folder / "scan").iterdir()), []
    settings = Settings(analysis=Analysis(device=device.type))
    for _ in range(1 + REPEATS):
        start = time.perf_counter()
        result = analyse("1.2", files, folder / "out", settings)
        runs.append(result.timings | {"study": time.perf_counter() - start})
        assert result.pipelines["pdac"].is_assessed
    return {stage: statistics.median(run[stage] for run in runs[1:]) for stage in runs[0]}


def step_seconds(samples: list[Sample], folder: Path, device: torch.device) -> float:
    ends: list[float] = []
    context = TrainingContext(folder, device, 0, lambda *_: ends.append(time.perf_counter()), STEPS)
    train_cascade(device.type, [GLAND_PRESETS["cpu"][SEGMENTER]], samples, context)
    return (ends[-1] - ends[STEPS // 2]) / len(ends[STEPS // 2 + 1 :])


def main() -> int:
    if not (torch.cuda.is_available() and DATA.is_dir()):
        sys.exit(f"this benchmark needs a GPU, and the real scans in {DATA}")
    print(f"{torch.cuda.get_device_name()}, {len(os.sched_getaffinity(0))} cores")
    cases = load_cases(BUNDLED / "gland" / "recipe.yaml", DATA, of_gland=False)[1]
    samples = [Sample.of(c) for c in cases if c.split == "validation" and not c.is_slab]
    is_same, labelled = agree(samples), [sample for sample in samples if sample.case.labels]
    with tempfile.TemporaryDirectory() as scratch:
        prepare(REAL, folder := Path(scratch))
        on_cpu, on_gpu = (study_seconds(folder, device) for device in (CPU, GPU))
        memory_gb = torch.cuda.max_memory_reserved() / 1e9
        for seconds, device in ((on_cpu, CPU), (on_gpu, GPU)):
            seconds["a training step"] = step_seconds(labelled, folder, device)
    print(f"{'seconds':24}{'CPU':>8}{'GPU':>8}")
    for stage in on_gpu:
        print(f"{stage:24}{on_cpu[stage]:8.3f}{on_gpu[stage]:8.3f}")
    print(
        f"{SLICES} slices from files to results: {on_gpu['study']:.2f} s in {memory_gb:.1f} GB of "
        f"the GPU's memory (target: {TARGET_SECONDS:.0f} s)"
    )
    return int(not is_same or on_gpu["study"] > TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
