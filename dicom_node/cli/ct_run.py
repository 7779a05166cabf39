"""What the commands that train a network for CT all begin with."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from dicom_node.config.settings import Settings
from dicom_node.models.cache import models_for
from dicom_node.models.store import ModelStore
from pipelines.context import Models
from pipelines.inference.segmenter import Segmenter
from pipelines.lesions.sources import SOLID_ROLE
from pipelines.models.folder import read_card
from pipelines.models.weights import load_main_segmenter
from pipelines.progress import Progress
from pipelines.training.cases import Recipe, TrainingCase
from pipelines.training.ct.provenance import declared, described
from pipelines.training.ct.reading import Labellers, TrainingContext, read_samples
from pipelines.training.samples import Sample, check_cases
from pipelines.training.work_folder import work_folder

CONTEXT_MM = 18.0  # kept beyond a network's margin, for its patches to turn and vary in


@dataclass(frozen=True)
class RunOptions:
    role: str
    out: Path
    size: str
    steps: int | None
    seed: int
    start: str | None = None
    hide: int = 0


@dataclass(frozen=True)
class CtRun:
    recipe: Recipe
    cases: list[TrainingCase]
    options: RunOptions
    models: Models
    labellers: Labellers
    context: TrainingContext
    start: Path | None

    @staticmethod
    def of(
        data: tuple[Recipe, list[TrainingCase]],
        options: RunOptions,
        settings: Settings,
        progress: Progress,
    ) -> CtRun:
        recipe, cases = data[0], [case for case in data[1] if case.image]
        check_cases(cases, progress)
        store, models = ModelStore(settings.data_dir), models_for(settings)
        start = Path(options.start) if options.start else None
        if start and not start.is_dir():  # a folder may hold a model of another role
            start = store.find(options.start, options.role)
        has_organs = (options.role, options.size) == (SOLID_ROLE, "paper")
        organs = store.in_use().get("organs") if has_organs else None
        folders = [models.folder("gland"), models.folder(SOLID_ROLE), *filter(None, [organs])]
        cards, first = list(map(read_card, folders)), read_card(start) if start else None
        labellers = Labellers(
            models.gland,
            models.source(SOLID_ROLE).segmenter,
            load_main_segmenter(organs, models.compute) if organs else None,
        )
        versions = [card.version for card in (*cards, first) if card]
        choices = options.role, options.size, options.steps, options.seed, options.hide, versions
        work = work_folder(options.out / "work", cases, *choices)
        context = TrainingContext(work, models.compute.device, options.seed, progress)
        recipe = declared(recipe, cards, first)
        return CtRun(recipe, cases, options, models, labellers, context, start)

    def samples(self, split: str, margin_mm: float | None = None) -> list[Sample]:
        """With a margin, only the gland's surroundings are kept, and no scan without a gland."""
        cases = [case for case in self.cases if case.split == split]
        samples = read_samples(cases, self.labellers, self.context)
        if margin_mm is None:
            return list(samples)
        return [
            sample if sample.case.is_slab else sample.around_gland(margin_mm + CONTEXT_MM)
            for sample in samples
            if not sample.case.no_pancreas
        ]

    @property
    def first_outliner(self) -> Segmenter | None:
        return load_main_segmenter(self.start, self.models.compute) if self.start else None

    def history(self, samples: list[Sample], length: str) -> str:
        return (
            f"{described(samples)}; size {self.options.size}; {length}; seed {self.options.seed}."
        )
