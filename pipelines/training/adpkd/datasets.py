"""The data of the two models on T2."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pipelines.errors import InputError
from pipelines.progress import Progress
from pipelines.training.adpkd.backgrounds import T2Backgrounds
from pipelines.training.adpkd.held_out import T2HeldOutScan, simulated_scans
from pipelines.training.cases import Recipe, Tissue, TrainingCase, load_cases
from pipelines.training.runs import TrainingRun
from pipelines.training.work_folder import TrainingContext


@dataclass(frozen=True)
class T2Data:
    """Scans with labelled cysts, background scans to insert cysts into, or both."""

    recipe: Recipe
    labelled: list[TrainingCase]
    backgrounds: T2Backgrounds  # its lists are empty if the recipe has no `hosts`

    @staticmethod
    def load(source: Path, root: Path | None) -> "T2Data":
        recipe, cases = load_cases(source, root, of_gland=False)
        labelled = [c for c in cases if c.image and c.labels and Tissue.CYST in c.tissues.values()]
        if recipe.hosts:
            listed = T2Backgrounds.listed_in(source.parent / recipe.hosts, root or source.parent)
            return T2Data(recipe, labelled, listed)
        if not labelled:
            raise InputError(f"{source} has no scans with a label called 'cyst', and no hosts")
        return T2Data(recipe, labelled, T2Backgrounds([], [], []))

    def cases(self, split: str) -> list[TrainingCase]:
        """Backgrounds only if no scan is labelled, so that no figure mixes the two."""
        return [case for case in self.labelled or self.backgrounds.t2 if case.split == split]

    def held_out(
        self, split: str, scans_each: int, progress: Progress, fluid: float | None = None
    ) -> Iterator[T2HeldOutScan]:
        scans: Iterator[T2HeldOutScan] = map(T2HeldOutScan.labelled, self.cases(split))
        total = len(self.cases(split))
        if not self.labelled:
            scans = simulated_scans(self.backgrounds.read_t2(split), scans_each, fluid)
            total *= scans_each
        for done, scan in enumerate(scans, 1):
            yield scan
            progress(f"{split} scans", done, total)

    def context(self, run: TrainingRun, *settings: object) -> TrainingContext:
        cases = [*self.labelled, *self.backgrounds.t2, *self.backgrounds.ct]
        return run.context(cases, self.backgrounds.outlines, *settings)
