"""From a dataset or a recipe to saved models, and the comparison of the paper's variants."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from torch import nn

from pipelines.adpkd import cysts, region
from pipelines.adpkd.cysts import CystModel
from pipelines.adpkd.pipeline import region_model
from pipelines.adpkd.region import Region
from pipelines.adpkd.wording import SENSITIVITY
from pipelines.context import Models
from pipelines.errors import InputError
from pipelines.geometry.volume import Volume
from pipelines.inference.plan import Detection, Plan
from pipelines.models.folder import SEGMENTER, Figures, Plans
from pipelines.progress import Progress
from pipelines.training.adpkd import evaluate
from pipelines.training.adpkd.backgrounds import T2Backgrounds
from pipelines.training.adpkd.held_out import T2HeldOutScan, planted_trials
from pipelines.training.adpkd.region import PLAN, STEPS, train_region
from pipelines.training.adpkd.sources import LabelledSource, SimulatedSource
from pipelines.training.adpkd.train import Source, train_network
from pipelines.training.adpkd.variants import VARIANTS, Variant, setup
from pipelines.training.cases import Recipe, Tissue, TrainingCase, load_cases
from pipelines.training.metrics import dice
from pipelines.training.runs import save_model
from pipelines.training.work_folder import work_folder

SCANS_EACH = 30  # made of each validation or test host
WANTED_SPECIFICITY = 0.95  # on the validation scans
TRIAL_SEED = 0


@dataclass(frozen=True)
class Data:
    """Scans with labelled cysts, scans to plant cysts in, or both."""

    recipe: Recipe
    labelled: list[TrainingCase]
    hosts: T2Backgrounds | None

    @staticmethod
    def load(source: Path, root: Path | None) -> Data:
        recipe, cases = load_cases(source, root, of_gland=False)
        labelled = [c for c in cases if c.image and c.labels and Tissue.CYST in c.tissues.values()]
        hosts = None
        if recipe.hosts:
            hosts = T2Backgrounds.listed_in(source.parent / recipe.hosts, root or source.parent)
        if not labelled and not hosts:
            raise InputError(f"{source} has no scans with a label called 'cyst', and no hosts")
        return Data(recipe, labelled, hosts)

    def trials(
        self, split: str, scans_each: int, progress: Progress, fluid: float | None = None
    ) -> Iterator[T2HeldOutScan]:
        """Planted ones only where there are no labelled ones, so that no figure mixes the two."""
        if cases := [case for case in self.labelled if case.split == split]:
            trials, total = map(T2HeldOutScan.labelled, cases), len(cases)
            yield from _counted(trials, total, split, progress)
        elif self.hosts and not self.labelled:
            hosts = self.hosts.read_t2(split)
            planted = planted_trials(hosts, scans_each, TRIAL_SEED, fluid)
            yield from _counted(planted, len(hosts) * scans_each, split, progress)

    def has(self, split: str) -> bool:
        return any(c.split == split for c in self.labelled or (self.hosts.t2 if self.hosts else ()))

    def work_folder(self, out: Path, *settings: object) -> Path:
        hosts = self.hosts or T2Backgrounds([], [], [])
        cases = [*self.labelled, *hosts.t2, *hosts.ct]
        return work_folder(out / "work", cases, hosts.outlines, *settings)


def _counted(
    trials: Iterator[T2HeldOutScan], total: int, split: str, progress: Progress
) -> Iterator[T2HeldOutScan]:
    for done, trial in enumerate(trials, 1):
        yield trial
        progress(f"{split} scans", done, total)


@dataclass(frozen=True)
class T2TrainingRun:
    data: Data
    models: Models
    out: Path
    steps: int | None
    seed: int
    progress: Progress

    def train_region(self) -> None:
        if (hosts := self.data.hosts) is None:
            raise InputError("give a recipe with `hosts`, which lists scans with their pancreas")
        steps = self.steps or STEPS
        work = self.data.work_folder(self.out, region.ROLE, steps, self.seed)
        t2, ct = hosts.read_t2("train"), hosts.read_ct(self.models.gland, self.progress)
        if not t2:
            raise InputError("no T2 scan is for training")
        device = self.models.compute.device
        network = train_region(t2 + ct, steps, work, device, self.seed, self.progress)
        training = (
            f"{len(t2)} T2 scans, and {len(ct)} CT scans given random T2-like contrast; "
            f"{steps} steps; seed {self.seed}."
        )
        self._save(self.out, region.ROLE, network, PLAN, training)

    def train_cysts(self, variant: Variant, size: str, scans_each: int = SCANS_EACH) -> None:
        work = self.data.work_folder(self.out, cysts.ROLE, size, self.steps, self.seed)
        sources = self._sources()
        network, plan, training = self._train(sources, variant, size, work)
        self._save(self.out, cysts.ROLE, network, plan, training)
        model = CystModel.load(self.out, self.models.compute)
        trials = self.data.trials("validation", scans_each, self.progress)
        if alarms := [self._strongest(model, t.volume) for t in trials if not t.diameters_mm]:
            plan = plan.model_copy(update={"detection": operating_point(alarms)})
            training += f" The threshold is from {len(alarms)} validation scans without cysts."
            self._save(self.out, cysts.ROLE, network, plan, training)

    def compare(self, size: str, scans_each: int = SCANS_EACH) -> Figures:
        """All eight, each saved in a folder of its own and scored at a probability of a half."""
        split = "validation" if self.data.has("validation") else "test"
        if not self.data.has(split):
            raise InputError("a comparison needs validation or test cases")
        work = self.data.work_folder(self.out, cysts.ROLE, size, self.steps, self.seed)
        sources, models = self._sources(), {}
        for variant in VARIANTS:
            folder = self.out / "-".join(variant)
            self._save(folder, cysts.ROLE, *self._train(sources, variant, size, work))
            models[variant] = CystModel.load(folder, self.models.compute)
        scores: dict[Variant, list[evaluate.T2Score]] = {variant: [] for variant in models}
        for trial in self.data.trials(split, scans_each, self.progress):
            found = region_model(self.models).find(trial.volume)
            for variant, model in models.items():
                masks = None
                if isinstance(found, Region):
                    masks = [sighting.mask for sighting in model.detect(trial.volume, found)]
                scores[variant].append(evaluate.score(trial, masks))
        columns = (SENSITIVITY, evaluate.SPECIFICITY, evaluate.PER_CYST, evaluate.DICE)
        rows = {variant: evaluate.summarise(own, interval=False) for variant, own in scores.items()}
        return {str(variant): {c: row[c] for c in columns} for variant, row in rows.items()}

    def _sources(self) -> list[Source]:
        cases = [case for case in self.data.labelled if case.split == "train"]
        sources: list[Source] = []
        for done, case in enumerate(cases, 1):
            sources.append(LabelledSource.of(case, region_model(self.models)))
            self.progress("reading", done, len(cases))
        if hosts := self.data.hosts:
            rng = np.random.default_rng(self.seed)
            read = hosts.read_t2("train") + hosts.read_ct(self.models.gland, self.progress)
            sources += [SimulatedSource.of(host, rng) for host in read if not host.case.no_pancreas]
        return sources

    def _train(
        self, sources: list[Source], variant: Variant, size: str, work: Path
    ) -> tuple[nn.Module, Plan, str]:
        chosen = setup(variant, size, self.steps, self.seed)
        checkpoint, device = work / f"{'-'.join(variant)}.pt", self.models.compute.device
        network = train_network(sources, variant, chosen, checkpoint, device, self.progress)
        planted = sum(isinstance(source, SimulatedSource) for source in sources)
        training = (
            f"{len(sources) - planted} labelled scans and {planted} with simulated cysts; "
            f"{variant}; size {size}; {chosen.schedule.steps} steps; seed {self.seed}."
        )
        return network, chosen.plan, training

    def _strongest(self, model: CystModel, volume: Volume) -> float:
        found = region_model(self.models).find(volume)
        sightings = model.detect(volume, found) if isinstance(found, Region) else []
        return max((sighting.confidence for sighting in sightings), default=0.0)

    def _save(self, folder: Path, role: str, network: nn.Module, plan: Plan, training: str) -> None:
        recipe = self.data.recipe
        if role == cysts.ROLE and self.data.hosts:  # whatever the recipe says
            kind = "real and simulated" if self.data.labelled else "simulated"
            recipe = recipe.model_copy(update={"data": kind})
        networks, plans = nn.ModuleDict({SEGMENTER: network}), Plans({SEGMENTER: plan})
        save_model(folder, role, networks, plans, recipe, training)


def operating_point(strongest_alarms: list[float]) -> Detection:
    """Just above the false alarms of all but a few scans without cysts."""
    level = float(np.quantile(strongest_alarms, WANTED_SPECIFICITY, method="inverted_cdf"))
    return Detection(least_confidence=max(level + (1 - level) / 100, 0.5))


def score_region(hosts: T2Backgrounds, models: Models) -> Figures:
    """Against the hosts' own outlines. What it covers matters more than Dice, for a search."""
    figures: Figures = {}
    for split in ("validation", "test"):
        rows = []
        for host in hosts.read_t2(split):
            found = region_model(models).find(Volume.of(host.image, host.grid))
            truth = host.tissue == Tissue.PARENCHYMA
            outline, searched = np.zeros((2, *truth.shape), bool)
            if isinstance(found, Region):
                outline = found.gland.whole()
                searched[found.gland.box] = found.in_gland >= cysts.MIN_IN_GLAND
            rows.append((dice(outline, truth), searched[truth].mean()))
        if rows:
            overlaps, covered = np.array(rows).T
            figures[f"T2, {split}"] = {
                "cases": len(rows),
                "mean Dice": round(float(overlaps.mean()), 2),
                "lowest": round(float(overlaps.min()), 2),
                "share of the gland searched": round(float(covered.mean()), 2),
            }
    return figures
