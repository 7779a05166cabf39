"""Training the gland model's two networks."""

from pathlib import Path

from pipelines.errors import InputError
from pipelines.inference.device import Compute
from pipelines.inference.segmenter import Segmenter
from pipelines.models.folder import Plans, read_plan
from pipelines.models.weights import load_segmenter
from pipelines.training.cases import Tissue
from pipelines.training.ct.reading import TrainingContext
from pipelines.training.ct.segmentation import Stage, train_cascade
from pipelines.training.samples import Sample


def train_networks(
    samples: list[Sample], stages: dict[str, Stage], context: TrainingContext, start: Path | None
) -> dict[str, Segmenter]:
    """Each begins as the network of its name in the model `start`, if that has one."""
    if not any(Tissue.PARENCHYMA in s.given and s.gland.voxels.any() for s in samples):
        raise InputError("no training case has an image with a labelled pancreas")
    plans = read_plan(start, Plans).root if start else {}
    trained = {}
    for name, stage in stages.items():
        first = None
        if start and name in plans:
            first = load_segmenter(start, plans[name], Compute(context.device), name)
        trained[name] = train_cascade(name, [stage], samples, context, first)
    return trained
