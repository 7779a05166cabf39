"""What an nnU-Net folder does not say about how to run it."""

from dataclasses import dataclass, field

from pipelines.models.nnunet.labels import LabelMap


@dataclass(frozen=True)
class Options:
    labels: LabelMap = field(default_factory=dict)  # none: by the dataset's names
    orientation: str | None = None
    configuration: str | None = None
    folds: tuple[str, ...] = ()  # none: all that there are
    checkpoint: str = "checkpoint_final.pth"
    mirror: bool = False
    tile_step: float = 0.5
    linear: bool = False  # for models whose own software resamples the image before nnU-Net does
