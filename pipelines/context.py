"""What the pipelines share: loaded models, and what is known about one scan."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pipelines.findings import Findings, NotAssessed
from pipelines.gland.model import Gland, GlandModel
from pipelines.inference.device import Compute
from pipelines.models.folder import BUNDLED, segments_images
from pipelines.pdac.lesions import LesionModel
from pipelines.phase import Phase, PhaseName, find_phase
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
    pdac_folder: Path = BUNDLED / "pdac"

    @cached_property
    def gland(self) -> GlandModel:
        return GlandModel.load(self.gland_folder, self.compute)

    @cached_property
    def subregion(self) -> SubregionModel | PartLabeller:
        if segments_images(self.subregion_folder):
            return PartLabeller.load(self.subregion_folder, self.compute)
        return SubregionModel.load(self.subregion_folder)

    @cached_property
    def pdac(self) -> LesionModel:
        return LesionModel.load(self.pdac_folder, self.compute)


@dataclass
class Scan:
    """One volume under analysis. Its gland is found once, for all pipelines."""

    volume: Volume
    models: Models
    timings: Timings = field(default_factory=Timings)
    tagged_phase: PhaseName = "undetermined"
    outcomes: dict[str, Findings | NotAssessed] = field(default_factory=dict)

    @cached_property
    def gland(self) -> Gland | NotAssessed:
        return self.models.gland.find(self.volume, self.timings)

    @cached_property
    def phase(self) -> Phase:
        gland = self.gland
        assert isinstance(gland, Gland), "the vessels are found with the gland"
        with self.timings.stage("phase"):
            return find_phase(self.volume, gland, self.tagged_phase)
