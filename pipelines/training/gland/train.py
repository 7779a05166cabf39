"""Training the gland model's two networks."""

from pipelines.errors import InputError
from pipelines.training.cases import Tissue
from pipelines.training.ct.presets import GLAND_PRESETS
from pipelines.training.ct.reading import CtData
from pipelines.training.ct.segmentation import train_cascade
from pipelines.training.runs import TrainingRun


def train(run: TrainingRun) -> None:
    data, stages = CtData.of(run, *run.load_cases()), GLAND_PRESETS[run.preset]
    samples = data.samples("train")
    if not any(Tissue.PARENCHYMA in s.given and s.gland.voxels.any() for s in samples):
        raise InputError("no training case has an image with a labelled pancreas")
    trained = {
        name: train_cascade(name, [stage], samples, data.context, data.start(name))
        for name, stage in stages.items()
    }
    lengths = (f"{name} {run.steps or each.schedule.steps} steps" for name, each in stages.items())
    run.save_segmenters(trained, data.recipe, *data.method(samples), ", ".join(lengths))
