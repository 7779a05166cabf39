"""`train pcn` and `evaluate pcn`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from dicom_node import NAME
from dicom_node.cli.display import progress_bars, say, show_table
from dicom_node.cli.models import say_if_validated
from dicom_node.cli.options import Config, settings_from
from dicom_node.cli.training import Out, Record, evaluate, train
from pipelines.errors import InputError

if TYPE_CHECKING:
    from pipelines.training.pcn.scores import TaskScores

Table = Annotated[
    Path, typer.Argument(help="CSV or xlsx: that of `features`, with diagnosis and grade filled.")
]
Patients = Annotated[
    Literal["real", "simulated"] | None,
    typer.Option(help="What the table holds, for the card. Only real patients validate."),
]


def register(app: typer.Typer) -> None:
    train.command("pcn")(train_pcn)
    evaluate.command("pcn")(evaluate_pcn)


def train_pcn(
    table: Table,
    out: Out = Path("pcn-model"),
    features: Annotated[
        Literal["mrmr", "paper"], typer.Option(help="Choose them anew, or take the paper's.")
    ] = "mrmr",
    patients: Patients = None,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="For the folds.")] = 0,
) -> None:
    """The four classifiers of cystic lesions, from a table of features and pathology."""
    from pipelines.pcn.classifiers.tasks import PAPER_FEATURES
    from pipelines.training.pcn import train as training
    from pipelines.training.pcn.cohort import read_cohort

    cohort = read_cohort(table, PAPER_FEATURES if features == "paper" else ())
    _warn(cohort.notes)
    with progress_bars() as progress:
        trained = training.train(
            cohort, features == "paper", patients or "not stated", seed, out, progress
        )
    show_table(
        ["task", "feature", "mean push on the log odds"],
        (
            (task.number, key, f"{push:.2f}")
            for task, pushes in trained.weights.items()
            for key, push in sorted(pushes.items(), key=lambda item: -item[1])
        ),
    )
    _show(trained.scores, "Nested cross-validation", out)
    _warn(trained.notes)
    options = f"--model {out} --record --patients real"
    say(f"Validate it on other patients: {NAME} evaluate pcn TABLE {options}")
    say(f"Install it with: {NAME} models add {out}")


def evaluate_pcn(
    table: Table,
    model: Annotated[
        str | None, typer.Option(help="A model's folder or name; else the one in use.")
    ] = None,
    out: Annotated[Path, typer.Option(help="For the plots.")] = Path("evaluation"),
    record: Record = False,
    patients: Patients = None,
    config: Config = None,
) -> None:
    """The classifiers against pathology. Passing, with --record, earns single reading."""
    from dicom_node.models.store import ModelStore
    from pipelines.models.folder import read_card, write_card
    from pipelines.pcn.classifiers import ROLE, Classifiers
    from pipelines.training.pcn import evaluate as scoring

    if record and not patients:
        raise InputError("--record needs --patients real or --patients simulated, for the card")
    store = ModelStore(settings_from(config).data_dir)
    folder = store.find(model, ROLE)
    classifiers = Classifiers.load(folder)
    result = scoring.evaluate(classifiers, table)
    _warn(result.cohort.notes)
    _show(result.scores, str(classifiers.id), out)
    say(f"Malignant lesions classed as malignant: {result.malignant_found} of {result.malignant}.")
    _warn(result.shortfalls)
    say(f"This {'does not meet' if result.shortfalls else 'meets'} the bar for validation.", "bold")
    if not record:
        return
    folder = store.writable(folder, model)
    if (card := read_card(folder)).version != classifiers.card.version:
        raise InputError(f"{folder} is not the model that was scored; nothing is recorded")
    write_card(folder, result.recorded_on(card, patients == "real"))
    say(f"Recorded in {folder}")
    say_if_validated(folder)
    if folder.resolve() != store.in_use()[ROLE].resolve():
        installed = folder.resolve().parent == store.root.resolve()
        step = f"use {folder.name}" if installed else f"add {folder}"
        say(f"The node is not using that folder. Next: {NAME} models {step}")


def _show(scores: Sequence[TaskScores], title: str, out: Path) -> None:
    from pipelines.training.pcn.plots import save_plots

    if not scores:
        return
    figures = [each.figures() for each in scores]
    rows = ([name, *(column[name] for column in figures)] for name in figures[0])
    show_table(["", *(str(each.task) for each in scores)], rows, title)
    say(f"Saved {', '.join(map(str, save_plots(scores, title, out)))}")


def _warn(lines: Sequence[str]) -> None:
    for line in lines:
        say(line, "yellow")
