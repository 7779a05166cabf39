"""What every `train` command does, and what every `evaluate` command does.

A model declares a function that takes the run, and any options of its own. The driver adds the
shared options, loads the models, shows progress, prints the tables and writes the card.
"""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

import typer

from dicom_node import NAME
from dicom_node.cli.display import progress_bars, say, show_table
from dicom_node.cli.models import say_if_validated
from dicom_node.cli.options import Config, model_store, models_in_use
from pipelines.errors import InputError

if TYPE_CHECKING:
    from dicom_node.models.store import ModelStore
    from pipelines.context import Models
    from pipelines.training.runs import ScoreTable

LESION_ROLES = ("pdac", "lesions", "lesion-kind")
FINE_TUNE = "fine-tune"
MAX_COLUMNS = 8  # a wider table is transposed


class PresetName(StrEnum):
    CPU = "cpu"
    PAPER = "paper"


Tables: TypeAlias = "list[ScoreTable]"
Declaration: TypeAlias = "Callable[..., Tables | None]"
# The models to run, and by role what `--model` said of those whose cards `--record` writes.
Selection: TypeAlias = "tuple[Models, Mapping[str, str | Path | None]]"
Selector: TypeAlias = "Callable[[Models, ModelStore, str, Any], Selection]"

Data = Annotated[
    Path, typer.Argument(help="A dataset folder in nnU-Net's layout, or a recipe file.")
]
Root = Annotated[
    Path | None, typer.Option(help="Where the recipe's paths start; else beside the recipe.")
]
Size = Annotated[PresetName, typer.Option(help="cpu trains on two cores; paper is for a GPU.")]
Steps = Annotated[
    int | None, typer.Option(min=1, help="Steps for each network, in place of the preset's.")
]
Seed = Annotated[int, typer.Option(min=0)]
Start = Annotated[
    str | None, typer.Option(help="A model whose weights a whole training begins with.")
]
Parent = Annotated[
    str | None,
    typer.Option("--from", help="A model to fine-tune: its folder or name, or `bundled`."),
]
Model = Annotated[str | None, typer.Option(help="A model's folder or name; else the one in use.")]
Record = Annotated[bool, typer.Option("--record", help="Write the figures on the model's card.")]
EveryCase = Annotated[
    bool, typer.Option("--all", help="Score the training folders too, for an outside model.")
]


def _register(
    group: typer.Typer,
    name: str,
    driver: Callable[..., None],
    options: Collection[str],
    retyped: Mapping[str, Any],
    declaration: Declaration,
) -> None:
    """A command with the named options of the driver, then those of the declaration."""
    shared = [
        option.replace(annotation=retyped.get(option.name, option.annotation))
        for option in inspect.signature(driver).parameters.values()
        if option.name in options
    ]
    _run, *own = inspect.signature(declaration).parameters.values()

    def command(**values: Any) -> None:
        own_values = {option.name: values.pop(option.name) for option in own}
        driver(partial(declaration, **own_values), **values)

    parameters = [option.replace(kind=option.KEYWORD_ONLY) for option in (*shared, *own)]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    group.command(name, help=declaration.__doc__)(command)


def training_command(
    group: typer.Typer, name: str, *options: str, scored_by: str = "", **retyped: Any
) -> Callable[[Declaration], None]:
    """`options` are those of `drive` that apply, beyond data, out, seed and config.

    `scored_by` follows `evaluate` in the advice at the end. `retyped` gives options another help.
    `name` is the role, or `FINE_TUNE` for that of the model in `--from`.
    """

    def drive(
        fit: "partial[Tables | None]",
        data: Data,
        out: Annotated[Path, typer.Option(help="The folder to write.")] = Path(
            "tuned-model" if name == FINE_TUNE else f"{name}-model"
        ),
        root: Root = None,
        size: Size = PresetName.CPU,
        steps: Steps = None,
        seed: Seed = 0,
        start: Start = None,
        parent: Parent = None,
        config: Config = None,
    ) -> None:
        models, store = models_in_use(config), model_store(config)
        from pipelines.models.folder import CARD
        from pipelines.training.runs import TrainingRun

        role = store.role_of(parent) if parent and name == FINE_TUNE else name
        if parent:
            from pipelines.training.fine_tuning import fine_tune

            if start or size != PresetName.CPU or any(fit.keywords.values()):
                raise InputError("--from takes only --out, --root, --steps, --seed and --config")
            start = parent
        first = store.find(start, role) if start else None
        with progress_bars() as progress:
            settings = out, size.value, steps, seed, first
            run = TrainingRun(role, data, root, models, progress, _warn, *settings)
            tables = fine_tune(run) if parent else fit(run)
        _show(tables or [])
        if (out / CARD).exists():
            paths = f"{data} --root {root}" if root else data
            scorer = "lesions" if role == "lesion-kind" else role
            command = (scored_by or scorer + " {data}").format(data=paths)
            say(f"Saved. Score it with: {NAME} evaluate {command} --model {out} --record")
            if parent:
                say(f"Compare it with: {NAME} models compare {parent} {out} {paths}")
            say(f"Install it with: {NAME} models add {out}")

    return partial(
        _register, group, name, drive, {"data", "out", "seed", "config", *options}, retyped
    )


def else_in_use(models: "Models", store: "ModelStore", role: str, model: str | None) -> Selection:
    return models.using(role, store.find(model, role)), {role: model}


def else_bundled(models: "Models", store: "ModelStore", role: str, model: str | None) -> Selection:
    """Every other role has its bundled model too."""
    folders = {role: store.find(model, role)} if model else {}
    return type(models)(models.compute, folders), {role: model}


def by_card(models: "Models", _: "ModelStore", role: str, folders: list[Path] | None) -> Selection:
    """Each folder takes the lesion role on its card."""
    from pipelines.models.folder import peek_card

    named = {
        own if (own := peek_card(folder).role) in LESION_ROLES else "lesions": folder
        for folder in folders or ()
    }
    models = replace(models, lesion_roles=LESION_ROLES[:2])  # even if their pipelines are off
    return replace(models, folders={**models.folders, **named}), named


def evaluation_command(
    group: typer.Typer, role: str, *options: str, select: Selector = else_in_use, **retyped: Any
) -> Callable[[Declaration], None]:
    """`options` are those of `drive` that apply, beyond data, model and config."""

    def drive(
        measure: Declaration,
        data: Data,
        root: Root = None,
        model: Model = None,
        every_case: EveryCase = False,
        record: Record = False,
        config: Config = None,
    ) -> None:
        if record and every_case:
            raise InputError("--record takes test cases only, so not --all")
        store = model_store(config)
        models, named = select(models_in_use(config), store, role, model)
        from pipelines.models.folder import read_card
        from pipelines.training.runs import EvaluationRun

        if record and not named:
            raise InputError("--record needs --model, to say whose card gets the figures")
        versions = {each: read_card(models.folder(each)).version for each in named if record}
        with progress_bars() as progress:
            settings = tuple(named), every_case, record, store.find
            tables = measure(EvaluationRun(role, data, root, models, progress, _warn, *settings))
        _show(tables or [])
        for each, version in versions.items():
            if own := [table for table in tables or [] if each in table.roles]:
                folder = store.writable(models.folder(each), named[each])
                record_on_card(own, folder, version, each, store)

    return partial(_register, group, role, drive, {"data", "model", "config", *options}, retyped)


def _warn(line: str) -> None:
    say(line, "yellow")


def _show(tables: Tables) -> None:
    for table in tables:
        header = ["", *next(iter(table.figures.values()), ())]
        rows: list[Any] = [[title, *row.values()] for title, row in table.figures.items()]
        if len(header) > MAX_COLUMNS:
            header, *rows = map(list, zip(header, *rows, strict=True))
        if rows:
            show_table(header, rows, table.title)
        for note in table.notes:
            say(note)


def record_on_card(
    tables: Tables, folder: Path, version: str, role: str, store: "ModelStore"
) -> None:
    from pipelines.models.folder import read_card

    if read_card(folder).version != version:
        raise InputError(f"{folder} is not the model that was scored; nothing is recorded")
    for table in tables:
        table.record(folder)
    say(f"Recorded in {folder}")
    say_if_validated(folder)
    if folder.resolve() != store.in_use()[role].resolve():
        is_installed = folder.resolve().parent == store.root.resolve()
        step = f"use {folder.name}" if is_installed else f"add {folder}"
        say(f"The node is not using that folder. Next: {NAME} models {step}")
