"""The `train` commands: each model's own options, and the function that fits it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer.core import TyperGroup

from dicom_node.cli.drivers import FINE_TUNE, Tables, by_card, evaluation_command, training_command
from dicom_node.cli.evaluation import Copies, Folders, Inserted, Patients, T2Recipe, Table
from pipelines.errors import InputError

if TYPE_CHECKING:
    from pipelines.training.runs import EvaluationRun, TrainingRun


class TrainGroup(TyperGroup):
    """`train --from MODEL DATA` needs no role, since the model's card has one."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if (
            any(word.partition("=")[0] == "--from" for word in args)
            and args[0] not in self.commands
        ):
            args = [FINE_TUNE, *args]
        return super().parse_args(ctx, args)


train = typer.Typer(
    cls=TrainGroup,
    help="Train a model. The same command resumes after an interruption.",
    no_args_is_help=True,
)
FoldSeed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="For the folds.")]
_NETWORK = ("root", "size", "steps")


@training_command(train, FINE_TUNE, "root", "steps", "parent")
def train_from(run: "TrainingRun") -> None:
    """Also as `train --from MODEL DATA`."""
    raise InputError("say which model to fine-tune, with --from")


@training_command(train, "gland", *_NETWORK, "start", "parent")
def train_gland(run: "TrainingRun") -> None:
    """The model that finds and segments the pancreas on CT."""
    from pipelines.training.gland.train import train

    train(run)


@training_command(train, "subregion", *_NETWORK)
def train_subregion(run: "TrainingRun") -> None:
    """The model that divides the gland into head, body and tail."""
    from pipelines.training.subregion.train import train

    train(run)


@training_command(train, "pdac", *_NETWORK, "start", "parent")
def train_pdac(
    run: "TrainingRun",
    unlabelled: Annotated[
        Path | None, typer.Option(help="A folder of NIfTI scans for the teacher to label.")
    ] = None,
    hide: Annotated[
        int, typer.Option(min=0, help="Treat this many patients as unlabelled, until the end.")
    ] = 0,
    compare: Annotated[
        bool, typer.Option("--compare", help="Score each step of the method on the test cases.")
    ] = False,
) -> Tables:
    """The model for solid lesions and ducts: a teacher, a professor, then the student."""
    from pipelines.training.pdac.train import train

    return train(run, unlabelled, hide, compare)


@training_command(train, "lesions", *_NETWORK, "start", "parent")
def train_lesions(run: "TrainingRun") -> None:
    """The Mamba U-Net that segments cysts, solid lesions and the ducts."""
    from pipelines.training.lesions.train import train

    train(run)


@training_command(train, "lesion-kind", *_NETWORK, "parent")
def train_lesion_kind(run: "TrainingRun") -> None:
    """The DenseNet121 that tells a cystic lesion from a solid one."""
    from pipelines.training.lesions.kinds import train

    train(run)


@evaluation_command(train, "thresholds", "root", select=by_card, model=Folders)
def train_thresholds(run: "EvaluationRun", copies: Copies = 2) -> Tables:
    """Fit the thresholds of the given lesion models on the validation cases."""
    from pipelines.training.lesions.calibration import calibrate

    if not run.named_roles:
        raise InputError("give the folder of a pdac, lesions or lesion-kind model as --model")
    return calibrate(run.models, run.named_roles, run.scans("validation"), copies, run.progress)


@training_command(
    train, "pcn", scored_by="pcn OTHER_TABLE --patients real", data=Table, seed=FoldSeed
)
def train_pcn(
    run: "TrainingRun",
    features: Annotated[
        Literal["mrmr", "paper"], typer.Option(help="Choose them anew, or take the paper's.")
    ] = "mrmr",
    patients: Patients = None,
) -> Tables:
    """The four classifiers of cystic lesions, from a table of features and pathology."""
    from pipelines.training.pcn.train import train

    return train(run, features == "paper", patients or "not stated")


@training_command(train, "adpkd", *_NETWORK)
def train_adpkd(
    run: "TrainingRun",
    network: Annotated[Literal["2d", "3d"], typer.Option(case_sensitive=False)] = "2d",
    loss: Annotated[
        Literal["dice", "tversky"],
        typer.Option(case_sensitive=False, help="Each with 0.2 cross-entropy."),
    ] = "dice",
    scans: Annotated[
        Literal["all", "positive"],
        typer.Option(case_sensitive=False, help="All, or only those with cysts."),
    ] = "all",
    compare: Annotated[
        bool, typer.Option("--compare", help="Train all eight variants, and score them.")
    ] = False,
    planted: Inserted = 30,
) -> Tables:
    """The model for pancreatic cysts on T2. The defaults are the paper's best variant."""
    from pipelines.training.adpkd.train import compare_variants, train
    from pipelines.training.adpkd.variants import Variant

    if compare:
        return compare_variants(run, planted)
    train(run, Variant(network, loss, scans), planted)
    return []


@training_command(train, "gland-mr", "root", "steps", data=T2Recipe)
def train_gland_mr(run: "TrainingRun") -> None:
    """The model that finds the pancreas on T2."""
    from pipelines.training.adpkd.region import train

    train(run)
