"""`train` and `evaluate`."""

from __future__ import annotations

from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dicom_node import NAME
from dicom_node.cli.display import progress_bars, say, show_table
from dicom_node.cli.options import Config, settings_from
from dicom_node.runtime.startup import heavy_imports
from pipelines.errors import InputError

if TYPE_CHECKING:
    from dicom_node.cli.ct_run import CtRun
    from pipelines.models.folder import Figures
    from pipelines.progress import Progress

train = typer.Typer(
    help="Train a model. The same command resumes after an interruption.", no_args_is_help=True
)
evaluate = typer.Typer(
    help="Score a model on cases that it did not train on.", no_args_is_help=True
)


class SizeName(StrEnum):
    CPU = "cpu"
    PAPER = "paper"


Data = Annotated[
    Path, typer.Argument(help="A dataset folder in nnU-Net's layout, or a recipe file.")
]
Root = Annotated[
    Path | None, typer.Option(help="Where the recipe's paths start; else beside the recipe.")
]
Out = Annotated[Path, typer.Option(help="The model folder to write.")]
Size = Annotated[SizeName, typer.Option(help="cpu trains on two cores; paper is for a GPU.")]
Steps = Annotated[
    int | None, typer.Option(min=1, help="Steps for each network, in place of the size's.")
]
Seed = Annotated[int, typer.Option(min=0)]
Start = Annotated[
    str | None, typer.Option(help="A model to go on from: its folder or name, or `bundled`.")
]
Model = Annotated[Path | None, typer.Option(help="A model folder; else the bundled model.")]
Record = Annotated[bool, typer.Option("--record", help="Write the figures on the model's card.")]


def begin(
    data: Path, root: Path | None, config: Path | None, progress: Progress, *options: Any
) -> CtRun:
    from pipelines.training.cases import load_cases

    settings, cases = settings_from(config), load_cases(data, root, of_gland=False)
    with heavy_imports():
        from dicom_node.cli.ct_run import CtRun, RunOptions

    return CtRun.of(cases, RunOptions(*options), settings, progress)


@train.command("gland")
def train_gland(
    data: Data,
    out: Out,
    root: Root = None,
    size: Size = SizeName.CPU,
    steps: Steps = None,
    seed: Seed = 0,
    start: Start = None,
    config: Config = None,
) -> None:
    """The model that finds and outlines the pancreas on CT."""
    with progress_bars() as progress:
        run = begin(data, root, config, progress, "gland", out, size, steps, seed, start)
        from torch import nn

        from pipelines.models.folder import Plans
        from pipelines.training.ct.presets import GLAND_PRESETS
        from pipelines.training.gland.train import train_networks
        from pipelines.training.runs import save_model

        stages = {name: stage.lasting(steps) for name, stage in GLAND_PRESETS[size].items()}
        trained = train_networks(samples := run.samples("train"), stages, run.context, run.start)
    lengths = ", ".join(f"{name} {stage.schedule.steps} steps" for name, stage in stages.items())
    save_model(
        out,
        "gland",
        nn.ModuleDict({name: segmenter.networks[0] for name, segmenter in trained.items()}),
        Plans({name: segmenter.plan for name, segmenter in trained.items()}),
        run.recipe,
        run.history(samples, lengths),
    )
    say_saved("gland", data, root, out)


@train.command("subregion")
def train_subregion(
    data: Data,
    out: Out,
    root: Root = None,
    size: Size = SizeName.CPU,
    steps: Steps = None,
    seed: Seed = 0,
    config: Config = None,
) -> None:
    """The model that divides the gland into head, body and tail."""
    from dicom_node.models.cache import compute_for
    from pipelines.subregion.model import ROLE
    from pipelines.training.cases import load_cases
    from pipelines.training.runs import save_model
    from pipelines.training.subregion.train import SIZES, read_samples, train_model
    from pipelines.training.work_folder import work_folder

    device = compute_for(settings_from(config)).device
    recipe, cases = load_cases(data, root)
    chosen = replace(SIZES[size], steps=steps or SIZES[size].steps)
    work = work_folder(out / "work", cases, ROLE, size.value, steps, seed)
    pool = [case for case in cases if case.split == "train"]
    with progress_bars() as progress:
        samples = read_samples(pool, progress)
        model = train_model(samples, chosen, work / "joint.pt", device, seed, progress)
    training = (
        f"{len(samples)} glands, {sum(bool(s.case.image) for s in samples)} of them with images; "
        f"{len(pool) - len(samples)} more had no usable labels; "
        f"size {size}; {chosen.steps} steps; seed {seed}."
    )
    save_model(out, ROLE, model.network, model.plan, recipe, training)
    say_saved(ROLE, data, root, out)


def say_saved(role: str, data: Path, root: Path | None, out: Path) -> None:
    paths = f"{data} --root {root}" if root else data
    say(f"Saved. Score it with: pancreas-node evaluate {role} {paths} --model {out} --record")


def say_saved_and_how_to_install(role: str, data: Path, root: Path | None, out: Path) -> None:
    say_saved(role, data, root, out)
    say(f"Install it with: {NAME} models add {out}")


@evaluate.command("gland")
def evaluate_gland(
    data: Data,
    root: Root = None,
    model: Model = None,
    record: Record = False,
    config: Config = None,
) -> None:
    """Gland Dice on the validation and test cases."""
    from dicom_node.models.cache import compute_for
    from pipelines.context import Models
    from pipelines.training.cases import load_cases
    from pipelines.training.gland import evaluate as scoring

    models = Models(compute_for(settings_from(config)), {"gland": model} if model else {})
    with progress_bars() as progress:
        figures = scoring.evaluate(models, load_cases(data, root)[1], progress)
    show_figures(figures)
    if record:
        record_evaluation(figures, models.folder("gland"), model, config)


@evaluate.command("subregion")
def evaluate_subregion(
    data: Data,
    root: Root = None,
    model: Model = None,
    work: Annotated[Path, typer.Option(help="Where the folds keep their checkpoints.")] = Path(
        "subregion-folds"
    ),
    size: Size = SizeName.CPU,
    steps: Steps = None,
    seed: Seed = 0,
    record: Record = False,
    config: Config = None,
) -> None:
    """Dice of Bayes alone, the U-Net alone and both: in four folds, and on the test cases."""
    from dicom_node.models.cache import compute_for
    from pipelines.context import Models
    from pipelines.subregion.model import SubregionModel
    from pipelines.training.cases import load_cases
    from pipelines.training.subregion import evaluate as scoring
    from pipelines.training.subregion.train import SIZES, read_samples
    from pipelines.training.work_folder import work_folder

    models = Models(compute_for(settings_from(config)), {"subregion": model} if model else {})
    from pipelines.subregion.pipeline import subregion_model

    if not isinstance(model := subregion_model(models), SubregionModel):
        raise InputError("only a model from `train subregion` can be scored in folds")
    cases = load_cases(data, root)[1]
    chosen = replace(SIZES[size], steps=steps or SIZES[size].steps)
    work = work_folder(work, cases, "folds", size.value, steps, seed)
    with progress_bars() as progress:
        samples = read_samples(cases, progress)
        figures = scoring.evaluate(
            samples,
            model,
            models.gland,
            chosen,
            work,
            models.compute.device,
            seed,
            progress,
        )
    say(
        f"{len(cases) - len(samples)} of {len(cases)} cases have no usable labels and are left out."
    )
    show_figures(figures)
    if record:
        record_evaluation(figures, models.folder("subregion"), model, config)


def show_figures(figures: Figures) -> None:
    columns = list(next(iter(figures.values())))
    show_table(["", *columns], ([title, *row.values()] for title, row in figures.items()))


def record_evaluation(
    figures: Figures, folder: Path, asked_for: str | Path | None, config: Path | None
) -> None:
    """`folder` holds the model that was scored, and `asked_for` is what `--model` said."""
    from dicom_node.models.store import ModelStore

    written = ModelStore(settings_from(config).data_dir).writable(folder, asked_for)
    record_figures(figures, written)
    say(f"Recorded in {written}")
    if written != folder:
        say(f"That is a copy of the bundled model. To use it: {NAME} models use {written.name}")


def record_figures(figures: Figures, folder: Path) -> None:
    from pipelines.models.folder import read_card, write_card

    card = read_card(folder)
    write_card(folder, card.model_copy(update={"held_out": card.held_out | figures}))
