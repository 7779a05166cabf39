"""Reading the training cases, with models filling in what their labels leave out."""

import logging
from dataclasses import dataclass, replace
from functools import partial

from pipelines.geometry.volume import Array
from pipelines.gland.model import Gland, GlandModel
from pipelines.inference.segmenter import Segmenter
from pipelines.lesions.sources import SOLID_ROLE
from pipelines.models.folder import SEGMENTER, Plans, read_card, read_plan
from pipelines.models.weights import load_main_segmenter, load_segmenter
from pipelines.progress import tracked
from pipelines.timing import Timings
from pipelines.training.cases import Recipe, Tissue, TrainingCase
from pipelines.training.ct.provenance import declared, described
from pipelines.training.ct.pseudo_labels import with_anatomy, with_organs
from pipelines.training.disk_arrays import DiskArrays
from pipelines.training.lineage import descended_from, with_cases
from pipelines.training.runs import TrainingRun
from pipelines.training.samples import Sample, check_cases
from pipelines.training.work_folder import TrainingContext

logger = logging.getLogger(__name__)

CONTEXT_MM = 18.0  # kept beyond a network's margin, so that patches can be rotated and scaled
_ANATOMY = {Tissue.PARENCHYMA, Tissue.DUCT, Tissue.BILE_DUCT, Tissue.VEIN, Tissue.ARTERY}


@dataclass(frozen=True)
class Labellers:
    gland: GlandModel
    lesions: Segmenter
    organs: Segmenter | None = None

    def complete(self, sample: Sample) -> Sample:
        case = sample.case
        if case.is_slab or case.no_pancreas:
            return sample
        if not sample.given >= _ANATOMY:
            found = self.gland.find(sample.volume, Timings())
            if isinstance(found, Gland):
                sample = with_anatomy(sample, found, self.lesions)
        return with_organs(sample, self.organs) if self.organs else sample

    def changes(self, sample: Sample) -> dict[str, Array]:
        """The arrays that `complete` replaces, by their field."""
        fields = vars(self.complete(sample)).items()
        return {key: value for key, value in fields if value is not getattr(sample, key)}


@dataclass(frozen=True)
class CtData:
    """The checked cases of a run that trains a network for CT."""

    run: TrainingRun
    recipe: Recipe
    cases: list[TrainingCase]
    labellers: Labellers
    context: TrainingContext

    @staticmethod
    def of(
        run: TrainingRun, recipe: Recipe, cases: list[TrainingCase], hide: int = 0, method: str = ""
    ) -> "CtData":
        models, cases = run.models, [case for case in cases if case.image]
        check_cases(cases, run.progress)
        has_organs = (run.role, run.preset) == (SOLID_ROLE, "paper")
        organs = models.folders.get("organs") if has_organs else None
        folders = [models.folder("gland"), models.folder(SOLID_ROLE), organs]
        cards = [read_card(folder) for folder in folders if folder]
        start = read_card(run.start) if run.start else None
        labellers = Labellers(
            models.gland,
            models.source(SOLID_ROLE).segmenter,
            load_main_segmenter(organs, models.compute) if organs else None,
        )
        versions = [card.version for card in (*cards, start) if card]
        context = run.context(cases, *run.settings, hide, versions, *filter(None, [method]))
        lineage = with_cases(descended_from(run.start), cases)
        return CtData(run, declared(recipe, cards, start, lineage), cases, labellers, context)

    def samples(self, split: str, margin_mm: float | None = None) -> list[Sample]:
        """With a margin, only the gland's surroundings are kept, and no scan without a gland."""
        samples, cases = [], [case for case in self.cases if case.split == split]
        disk = DiskArrays(self.context.folder)
        for number, case in enumerate(tracked(cases, "reading", self.run.progress), 1):
            sample = Sample.of(case)
            label = partial(self.labellers.changes, sample)
            sample = replace(
                sample, **self.context.cached(f"pseudo-labels/{split}-{number}", label)
            )
            if not (case.no_pancreas or sample.gland.voxels.any()):
                logger.warning("%s is left out: it shows no pancreas", case.image)
            elif margin_mm is None or case.is_slab:
                samples.append(disk.keep_fields(sample))
            elif not case.no_pancreas:
                samples.append(disk.keep_fields(sample.around_gland(margin_mm + CONTEXT_MM)))
        return samples

    def start(self, name: str = SEGMENTER) -> Segmenter | None:
        """The network to fine-tune, if the model to start from has one of this name."""
        folder = self.run.start
        if not folder or not (plan := read_plan(folder, Plans).root.get(name)):
            return None
        return load_segmenter(folder, plan, self.run.models.compute, name)

    def method(self, samples: list[Sample]) -> tuple[str, str]:
        """For the card."""
        return described(samples), f"size {self.run.preset}"
