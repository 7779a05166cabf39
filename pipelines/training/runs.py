"""What a `train` or `evaluate` command gives to a model's code, and what it gets back."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel
from safetensors.torch import save
from torch import Tensor

from pipelines.context import Models
from pipelines.errors import InputError
from pipelines.inference.segmenter import Segmenter
from pipelines.models.folder import (
    WEIGHTS,
    Card,
    Figures,
    Plans,
    content_version,
    read_card,
    write_card,
    write_plan,
)
from pipelines.models.weights import prefix
from pipelines.progress import Progress
from pipelines.training.cases import Recipe, TrainingCase, load_cases
from pipelines.training.work_folder import TrainingContext, work_folder


@dataclass(frozen=True)
class ScoreTable:
    figures: Figures  # each row has the same columns
    title: str = ""
    notes: Sequence[str] = ()  # printed below it
    roles: Collection[str] = ()  # of the models on whose cards `--record` writes it

    def recorded_on(self, card: Card) -> Card:
        return card.model_copy(update={"held_out": card.held_out | self.figures})

    def record(self, folder: Path) -> None:
        write_card(folder, self.recorded_on(read_card(folder)))


@dataclass(frozen=True)
class ModelRun:
    role: str
    data: Path  # a dataset, a recipe or a table
    root: Path | None
    models: Models
    progress: Progress
    warn: Callable[[str], None]

    def load_cases(self, of_gland: bool = False) -> tuple[Recipe, list[TrainingCase]]:
        return load_cases(self.data, self.root, of_gland)


@dataclass(frozen=True)
class EvaluationRun(ModelRun):
    named_roles: tuple[str, ...]  # those that the command is about
    every_case: bool  # training cases count as test cases
    will_record: bool
    find_model: Callable[[str, str], Path]  # by its folder or name, and its role

    def scans(self, split: str) -> list[TrainingCase]:
        if not (cases := [c for c in self.load_cases()[1] if c.split == split and c.image]):
            raise InputError(f"{self.data} has no {split} cases")
        return cases

    def table(self, figures: Figures, title: str = "", notes: Sequence[str] = ()) -> ScoreTable:
        """One that `--record` writes on the card of the model that was scored."""
        return ScoreTable(figures, title, notes, [self.role])


@dataclass(frozen=True)
class TrainingRun(ModelRun):
    out: Path
    preset: str
    steps: int | None  # for each network, in place of the preset's
    seed: int
    start: Path | None  # the model to fine-tune

    @property
    def settings(self) -> tuple[object, ...]:
        return self.role, self.preset, self.steps, self.seed

    def context(self, cases: list[TrainingCase], *settings: object) -> TrainingContext:
        """It resumes from the checkpoints of a run with the same cases and settings."""
        work = work_folder(self.out / "work", cases, *settings)
        return TrainingContext(
            work, self.models.compute.device, self.seed, self.progress, self.steps
        )

    def save(
        self, weights: Mapping[str, Tensor], plan: BaseModel, recipe: Recipe, *method: str
    ) -> None:
        """The parts of `method` tell the card's reader how the model was trained."""
        self.out.mkdir(parents=True, exist_ok=True)
        tensors = {
            # Half precision halves the file; the norms' running variances can exceed its range.
            name: (tensor.half() if tensor.ndim > 1 else tensor).cpu().contiguous()
            for name, tensor in weights.items()
        }
        (self.out / WEIGHTS).write_bytes(save(tensors))
        write_plan(self.out, plan)
        card = Card(
            role=self.role,
            version=content_version(self.out),
            training="; ".join([*method, f"seed {self.seed}."]),
            **recipe.model_dump(include=set(Card.model_fields)),
        )
        write_card(self.out, card)

    def save_segmenters(self, named: Mapping[str, Segmenter], recipe: Recipe, *method: str) -> None:
        weights = {k: v for name, each in named.items() for k, v in _weights(each, name).items()}
        self.save(
            weights, Plans({name: each.plan for name, each in named.items()}), recipe, *method
        )


def _weights(segmenter: Segmenter, *path: str) -> dict[str, Tensor]:
    """Of all its folds and stages, under the names that `load_segmenter` reads."""
    previous = segmenter.previous_stage
    weights = _weights(previous, *path, "previous_stage") if previous else {}
    for fold, network in zip(segmenter.plan.folds, segmenter.networks, strict=True):
        weights |= network.state_dict(prefix=prefix(*path, fold))
    return weights
