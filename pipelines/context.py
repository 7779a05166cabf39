"""What the pipelines share: loaded models, and what is known about one scan."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar, cast

from pipelines.clinical.lesion_history import History
from pipelines.findings import Findings, ModelId, NotAssessed
from pipelines.geometry.volume import Margins, Region, Volume
from pipelines.gland.model import Gland, GlandModel
from pipelines.gland.phase import Phase, PhaseName, find_phase
from pipelines.gland.plausibility import implausibility
from pipelines.gland.quality import ImageQuality
from pipelines.inference.device import Compute
from pipelines.inference.plan import OperatingPoint
from pipelines.inference.segmenter import Segmenter, StructureMaps
from pipelines.lesions import examination, kinds
from pipelines.lesions.ducts import Ducts
from pipelines.lesions.examination import Examination
from pipelines.lesions.sources import CYST_ROLE, SOLID_ROLE
from pipelines.models.folder import BUNDLED, read_card
from pipelines.models.weights import SegmentationModel, load_main_segmenter
from pipelines.timing import Timings

T = TypeVar("T")


@dataclass
class Models:
    """Each model is loaded when first needed, then kept."""

    compute: Compute = field(default_factory=Compute)
    folders: Mapping[str, Path] = field(default_factory=dict)  # by role; else the bundled model
    operating_point: OperatingPoint = "balanced"
    lesion_roles: tuple[str, ...] = (SOLID_ROLE, CYST_ROLE)  # none: lesions are not sought
    _loaded: dict[str, Any] = field(default_factory=dict, init=False)

    def folder(self, role: str) -> Path:
        return self.folders.get(role, BUNDLED / role)

    def using(self, role: str, folder: Path) -> Models:
        return replace(self, folders={**self.folders, role: folder})

    def load(self, role: str, loader: Callable[[Path, Compute], T]) -> T:
        if role not in self._loaded:
            self._loaded[role] = loader(self.folder(role), self.compute)
        return cast(T, self._loaded[role])

    @property
    def gland(self) -> GlandModel:
        return self.load("gland", GlandModel.load)

    @property
    def lesion_kind(self) -> kinds.KindModel:
        return self.load(kinds.ROLE, kinds.KindModel.load)

    def source(self, role: str) -> SegmentationModel:
        """A model in several roles is loaded once."""

        def load(folder: Path, compute: Compute) -> SegmentationModel:
            card = read_card(folder, role)
            if folder == self.folder("gland"):
                return SegmentationModel(card, self.gland.segmenter)
            if role != SOLID_ROLE and folder == self.folder(SOLID_ROLE):
                return self.source(SOLID_ROLE)
            return SegmentationModel(card, load_main_segmenter(folder, compute))

        return self.load(role, load)

    @property
    def lesion_sources(self) -> list[SegmentationModel]:
        return list({s.card.version: s for s in map(self.source, self.lesion_roles)}.values())

    @property
    def lesion_ids(self) -> tuple[ModelId, ...]:
        """All that have a part in an examination."""
        own = [source.card.id for source in self.lesion_sources]
        return tuple(dict.fromkeys([*own, *(own and [self.lesion_kind.id]), *self.gland.ids]))

    @property
    def validated_phases(self) -> tuple[str, ...]:
        cards = [source.card for source in self.lesion_sources]
        named = dict.fromkeys(phase for card in cards for phase in card.phases)
        return tuple(phase for phase in named if all(phase in card.phases for card in cards))


class Patient(NamedTuple):
    age_years: float | None = None
    sex: Literal["F", "M"] | None = None
    has_adpkd: bool = False  # the study is marked so
    history: History = History()


@dataclass(eq=False)
class Scan:
    """One volume under analysis. What it shows is found once, for all pipelines."""

    volume: Volume
    models: Models
    timings: Timings = field(default_factory=Timings)
    tagged_phase: PhaseName = "undetermined"
    patient: Patient = Patient()
    tagged_doubt: str | None = None  # why, by its tags, the models cannot assess it
    outcomes: dict[str, Findings | NotAssessed] = field(default_factory=dict)
    _shared: dict[Callable[..., Any], Any] = field(default_factory=dict, init=False)
    _quality: ImageQuality | None = field(default=None, init=False)
    _maps: dict[str, StructureMaps] = field(default_factory=dict, init=False)  # by model version

    def once(self, work: Callable[[Scan], T]) -> T:
        """For what several steps or pipelines need of this scan."""
        if work not in self._shared:
            self._shared[work] = work(self)
        return cast(T, self._shared[work])

    @cached_property
    def gland(self) -> Gland | NotAssessed:
        """As the gland model segments it. The `examination` adds any lesion that bulges from it."""
        gland = self.models.gland.find(self.volume, self.timings)
        if not isinstance(gland, Gland):
            return gland
        self._quality = ImageQuality.of(self.volume, gland.mask)
        if reason := self._quality.miscalibration:
            return NotAssessed(reason, self.models.gland.ids)
        if gland.maps:
            self._maps[self.models.gland.ids[0].version] = gland.maps
        return gland

    @property
    def shows_no_gland(self) -> bool:
        """The model searched it in vain, and nothing is known against its values."""
        searched = isinstance(self.gland, NotAssessed) and bool(self.gland.models)
        return searched and not self._quality and not self.tagged_doubt

    @cached_property
    def doubt(self) -> str | None:
        """Why the gland cannot be measured, nor called free of lesions."""
        if not isinstance(gland := self.gland, Gland):
            return gland.reason
        return implausibility(gland, self.volume) or self.image_doubt

    @property
    def image_doubt(self) -> str | None:
        """Why its values are not those of a conventional CT. Known once the gland is."""
        return self.tagged_doubt or (self._quality.doubt if self._quality else None)

    @cached_property
    def examination(self) -> Examination | NotAssessed:
        return examine(self, self.gland) if isinstance(self.gland, Gland) else self.gland

    def segment(
        self, model: ModelId, segmenter: Segmenter, needed: Region, margins_mm: Margins
    ) -> StructureMaps:
        """A model that has run, in any role, runs again only if it did not see what is `needed`."""
        maps = self._maps.get(model.version)
        if maps is None or not maps.covers(self.volume.grid.widened(needed, (0, 0))):
            region = self.volume.grid.widened(needed, margins_mm)
            maps = self._maps[model.version] = segmenter.structures(self.volume, region)
        return maps

    @cached_property
    def phase(self) -> Phase:
        gland = self.gland
        assert isinstance(gland, Gland), "the vessels are found with the gland"
        with self.timings.stage("phase"):
            return find_phase(self.volume, gland, self.tagged_phase)

    @property
    def known_phase(self) -> Phase | None:
        """None unless a pipeline has asked for the `phase`, which takes the gland's model."""
        return vars(self).get("phase")


def examine(scan: Scan, gland: Gland) -> Examination:
    models = scan.models
    if scan.phase.name == "unenhanced" or not models.lesion_roles:
        return Examination(gland, models.gland.ids)
    with scan.timings.stage("lesions"):
        maps = examination.read_maps(scan.volume, scan.segment, gland.mask, models.lesion_sources)
        ducts = Ducts.of(maps)
        lesions, score = examination.decide(
            maps, ducts, models.lesion_sources, models.lesion_kind, models.operating_point
        )
        whole = replace(gland, mask=examination.with_lesions(gland.mask, lesions))
    return Examination(whole, models.lesion_ids, lesions, ducts, score, models.validated_phases)
