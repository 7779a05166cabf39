"""Training the Mamba U-Net."""

from pipelines.models.folder import SEGMENTER
from pipelines.training.ct.presets import MAMBA_PRESETS
from pipelines.training.ct.reading import CtData
from pipelines.training.ct.segmentation import train_cascade
from pipelines.training.runs import TrainingRun


def train(run: TrainingRun) -> None:
    data, stage = CtData.of(run, *run.load_cases()), MAMBA_PRESETS[run.preset]
    samples = data.samples("train", stage.plan.detection.margin_mm)
    trained = train_cascade("mamba", [stage], samples, data.context, data.start())
    length = f"{run.steps or stage.schedule.steps} steps"
    run.save_segmenters({SEGMENTER: trained}, data.recipe, *data.method(samples), length)
