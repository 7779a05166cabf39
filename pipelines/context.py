"""What the pipelines share: loaded models, and what is known about one scan."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pipelines.findings import NotAssessed
from pipelines.gland.model import Gland, GlandModel
from pipelines.inference.device import Compute
from pipelines.models.folder import BUNDLED, segments_images
from pipelines.subregion.labeller import PartLabeller
from pipelines.subregion.model import SubregionModel
from pipelines.timing import Timings
from pipelines.volume import Volume


@dataclass
class Models:
    """Each model is loaded when first needed, then kept."""

    compute: Compute = field(default_factory=Compute)
    gland_folder: Path = BUNDLED / "gland"
    subregion_folder: Path = BUNDLED / "subregion"

    @cached_property
    def gland(self) -> GlandModel:
        return GlandModel.load(self.gland_folder, self.compute)

    @cached_property
    def subregion(self) -> SubregionModel | PartLabeller:
        if segments_images(self.subregion_folder):
            return PartLabeller.load(self.subregion_folder, self.compute)
        return SubregionModel.load(self.subregion_folder)


@dataclass
class Scan:
    """One volume under analysis. Its gland is found once, for all pipelines."""

    volume: Volume
    models: Models
    timings: Timings = field(default_factory=Timings)

    @cached_property
    def gland(self) -> Gland | NotAssessed:
        return self.models.gland.find(self.volume, self.timings)
