"""`train` and `evaluate` for the two models on T2: `adpkd` and `gland-mr`."""

from __future__ import annotations

from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dicom_node.cli import training
from dicom_node.cli.display import progress_bars, say, show_table
from dicom_node.cli.options import Config, models_from
from dicom_node.cli.training import Data, Out, Record, Root, Seed, Size, SizeName, Steps
from pipelines.errors import InputError

if TYPE_CHECKING:
    from pipelines.training.cases import TrainingCase


class Network(StrEnum):
    FLAT = "2d"
    DEEP = "3d"


class Loss(StrEnum):
    DICE = "dice"
    TVERSKY = "tversky"


class Scans(StrEnum):
    ALL = "all"
    POSITIVE = "positive"


Named = Annotated[str | None, typer.Option(help="A model's folder or name; else the one in use.")]
Planted = Annotated[
    int, typer.Option(min=2, help="Scans to make of each held-out host, where cysts are planted.")
]


def register(app: typer.Typer) -> None:
    training.train.command("adpkd")(train_adpkd)
    training.train.command("gland-mr")(train_region)
    training.evaluate.command("adpkd")(evaluate_adpkd)
    training.evaluate.command("gland-mr")(evaluate_region)


def train_adpkd(
    data: Data,
    out: Out = Path("adpkd-model"),
    root: Root = None,
    network: Annotated[Network, typer.Option(case_sensitive=False)] = Network.FLAT,
    loss: Annotated[
        Loss, typer.Option(case_sensitive=False, help="Each with 0.2 cross-entropy.")
    ] = Loss.DICE,
    scans: Annotated[
        Scans, typer.Option(case_sensitive=False, help="All, or only those with cysts.")
    ] = Scans.ALL,
    size: Size = SizeName.CPU,
    steps: Steps = None,
    seed: Seed = 0,
    compare: Annotated[
        bool, typer.Option("--compare", help="Train all eight variants, and score them.")
    ] = False,
    planted: Planted = 30,
    config: Config = None,
) -> None:
    """The model for pancreatic cysts on T2. The defaults are the paper's best variant."""
    models = models_from(config)
    from pipelines.training.adpkd import datasets as training_run
    from pipelines.training.adpkd.variants import Variant

    with progress_bars() as progress:
        loaded = training_run.Data.load(data, root)
        run = training_run.T2TrainingRun(loaded, models, out, steps, seed, progress)
        if compare:
            figures = run.compare(size.value, planted)
        else:
            run.train_cysts(Variant(network.value, loss.value, scans.value), size.value, planted)
    if compare:
        training.show_figures(figures)
        say(f"Each is saved in a folder of its own in {out}.")
    else:
        training.say_saved_and_how_to_install("adpkd", data, root, out)


def train_region(
    data: Annotated[Path, typer.Argument(help="A recipe file with `hosts`.")],
    out: Out = Path("gland-mr-model"),
    root: Root = None,
    steps: Steps = None,
    seed: Seed = 0,
    config: Config = None,
) -> None:
    """The model that finds the pancreas on T2."""
    models = models_from(config)
    from pipelines.training.adpkd import datasets as training_run

    with progress_bars() as progress:
        loaded = training_run.Data.load(data, root)
        training_run.T2TrainingRun(loaded, models, out, steps, seed, progress).train_region()
    training.say_saved_and_how_to_install("gland-mr", data, root, out)


def evaluate_region(
    data: Annotated[Path, typer.Argument(help="A recipe file with `hosts`.")],
    root: Root = None,
    model: Named = None,
    record: Record = False,
    config: Config = None,
) -> None:
    """How well the pancreas is found on the validation and test scans."""
    models = models_from(config, "gland-mr", model)
    from pipelines.training.adpkd import datasets as training_run

    hosts = training_run.Data.load(data, root).hosts
    if not hosts or not (figures := training_run.score_region(hosts, models)):
        raise InputError(f"{data} lists no validation or test scans under `hosts`")
    training.show_figures(figures)
    if record:
        training.record_evaluation(figures, models.folder("gland-mr"), model, config)


def evaluate_adpkd(
    data: Data,
    root: Root = None,
    model: Named = None,
    every_case: Annotated[
        bool, typer.Option("--all", help="Score the training folders too, for an outside model.")
    ] = False,
    second_labels: Annotated[
        Path | None, typer.Option(help="A second reader's label files, named as the first's.")
    ] = None,
    retest: Annotated[
        Path | None, typer.Option(help="Repeat scans, each named as its patient's first.")
    ] = None,
    planted: Planted = 30,
    fluid: Annotated[
        float | None,
        typer.Option(min=1, max=20, help="Plant fluid this many times as bright as the gland."),
    ] = None,
    real_cysts: Annotated[
        bool,
        typer.Option("--real-cysts", help="None is simulated: reports may quote what is recorded."),
    ] = False,
    record: Record = False,
    config: Config = None,
) -> None:
    """Detection, Dice and agreement on the test cases, through the node's own pipeline."""
    models = models_from(config, "adpkd", model)
    from pipelines import nifti
    from pipelines.adpkd.wording import REAL_FIGURES
    from pipelines.training.adpkd import evaluate as scoring
    from pipelines.training.adpkd import datasets as training_run
    from pipelines.training.adpkd.held_out import T2HeldOutScan

    loaded = training_run.Data.load(data, root)
    if record and every_case:
        raise InputError("--record takes test cases only, so not --all")
    if not loaded.labelled and (real_cysts or second_labels or retest or every_case):
        raise InputError(
            "--real-cysts, --second-labels, --retest and --all are for labelled cysts, "
            f"and {data} only has scans to plant cysts in"
        )
    if loaded.labelled and fluid:
        raise InputError(f"--fluid is for planted cysts, and {data} has labelled ones")
    if every_case:
        loaded = replace(loaded, labelled=[replace(c, split="test") for c in loaded.labelled])
    if not loaded.has("test"):
        raise InputError(
            "there are no test cases: add imagesTs and labelsTs, or give --all if the model has "
            "seen none of this dataset"
        )
    cases = [case for case in loaded.labelled if case.split == "test"]
    seconds = _namesakes(cases, second_labels, "labels")
    repeats = _namesakes(cases, retest, "image")
    scores, agreed, repeated = [], [], []
    with progress_bars() as progress:
        for number, trial in enumerate(loaded.trials("test", planted, progress, fluid)):
            scores.append(scoring.score(trial, scoring.reported(trial.volume, models)))
            if second := seconds.get(number):
                other = T2HeldOutScan.labelled(replace(cases[number], labels=second))
                agreed += scoring.label_agreement(trial.cysts > 0, other.cysts > 0)
            if repeat := repeats.get(number):
                again = scoring.reported(nifti.read_volume(repeat), models)
                repeated.append(scoring.retest_agrees(scores[-1], again))
    figures = scoring.summarise(scores)
    if seconds:
        figures["Cysts that both label sets agree on"] = scoring.share(agreed)
    if repeats:
        figures["Test-retest agreement"] = scoring.share(repeated)
    kind = "labelled" if loaded.labelled else "planted"
    title = REAL_FIGURES if real_cysts else f"{kind} cysts, test"
    title += f", fluid {fluid:g} times the gland" if fluid else ""
    show_table(["", "value (count; 95 % interval)"], figures.items(), title)
    if not loaded.labelled:
        say("Simulated cysts are easier than real ones, and one patient's scans are much alike.")
    if record:
        training.record_evaluation({title: figures}, models.folder("adpkd"), model, config)


def _namesakes(cases: list[TrainingCase], folder: Path | None, kind: str) -> dict[int, Path]:
    """By the number of the case: the file in `folder` that has the name of its image or labels."""
    if folder is None:
        return {}
    names = [getattr(case, kind).name for case in cases]
    found = {n: folder / name for n, name in enumerate(names) if (folder / name).is_file()}
    if not found:
        raise InputError(f"{folder} has no file named as one of the cases', such as {names[0]}")
    if len(found) < len(names):
        say(f"{folder} has files for {len(found)} of the {len(names)} cases.", "yellow", error=True)
    return found
