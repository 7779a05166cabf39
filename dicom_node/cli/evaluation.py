"""The `evaluate` commands: each model's own options, and the function that scores it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from dicom_node.cli.display import say
from dicom_node.cli.drivers import (
    PresetName,
    Seed,
    Size,
    Steps,
    Tables,
    by_card,
    else_bundled,
    evaluation_command,
)
from dicom_node.cli.site_evaluation import evaluate_site

if TYPE_CHECKING:
    from pipelines.training.runs import EvaluationRun

evaluate = typer.Typer(
    help="Score a model on cases that it did not train on.", no_args_is_help=True
)
evaluate.command("site")(evaluate_site)
_IMAGES = ("root", "record")

Table = Annotated[
    Path,
    typer.Argument(
        metavar="TABLE", help="CSV or xlsx: that of `features`, with diagnosis and grade filled."
    ),
]
T2Recipe = Annotated[Path, typer.Argument(help="A recipe file with `hosts`.")]
OrBundled = Annotated[str | None, typer.Option(help="A model's folder or name; else the bundled.")]
Folders = Annotated[
    list[Path] | None, typer.Option(help="A model folder, once for each role; else those in use.")
]
Out = Annotated[Path, typer.Option(help="For the reports, plots and pictures.")]
Copies = Annotated[int, typer.Option(min=0, help="Of each cyst that is inserted into a scan.")]
Inserted = Annotated[
    int, typer.Option(min=2, help="Scans to make of each held-out scan by inserting cysts.")
]
Patients = Annotated[
    Literal["real", "simulated"] | None,
    typer.Option(help="What the table holds, for the card. Only real patients validate."),
]


@evaluation_command(evaluate, "gland", *_IMAGES, select=else_bundled, model=OrBundled)
def evaluate_gland(run: "EvaluationRun") -> Tables:
    """Gland Dice on the validation and test cases."""
    from pipelines.training.gland.evaluate import evaluate

    return [run.table(evaluate(run.models, run.load_cases(of_gland=True)[1], run.progress))]


@evaluation_command(evaluate, "subregion", *_IMAGES, select=else_bundled, model=OrBundled)
def evaluate_subregion(
    run: "EvaluationRun",
    work: Annotated[Path, typer.Option(help="For the checkpoints.")] = Path("subregion-folds"),
    size: Size = PresetName.CPU,
    steps: Steps = None,
    seed: Seed = 0,
) -> Tables:
    """Dice of Bayes alone, the U-Net alone and both: in four folds, and on the test cases."""
    from pipelines.training.subregion.evaluate import evaluate

    return [evaluate(run, work, size.value, steps, seed)]


@evaluation_command(evaluate, "pdac", *_IMAGES, "every_case")
def evaluate_pdac(
    run: "EvaluationRun",
    against: Annotated[str | None, typer.Option(help="A second model, to compare with.")] = None,
    out: Out = Path("evaluation"),
) -> Tables:
    """Overlap, distances and detection on the test cases, by this model alone."""
    from dicom_node.cli.evaluation_report import write_evaluation
    from pipelines.training.pdac.evaluate import score_models, tables

    out.mkdir(parents=True, exist_ok=True)
    scores = score_models(run, against)
    say(f"Saved {' and '.join(map(str, write_evaluation(scores, out)))}")
    return tables(run, scores)


@evaluation_command(evaluate, "lesions", *_IMAGES, select=by_card, model=Folders)
def evaluate_lesions(
    run: "EvaluationRun",
    cases: Annotated[
        Literal["test", "validation"], typer.Option(help="Which held-out cases.")
    ] = "test",
    copies: Copies = 2,
    seed: Seed = 0,
    out: Out = Path("evaluation"),
) -> Tables:
    """The lesion models together on held-out scans: as they are, and with cysts inserted."""
    from dicom_node.cli.evaluation_report import draw_false_positives
    from pipelines.training.lesions.evaluate import score_cases

    scores = score_cases(run.scans(cases), run.models, copies, seed, run.progress)
    draw_false_positives(scores.false_positives, out)
    return scores.tables(cases)


@evaluation_command(evaluate, "pcn", "record", data=Table)
def evaluate_pcn(
    run: "EvaluationRun", out: Out = Path("evaluation"), patients: Patients = None
) -> Tables:
    """The classifiers against pathology. Passing, with --record, earns single reading."""
    from pipelines.training.pcn.evaluate import evaluate

    return [evaluate(run, patients, out)]


@evaluation_command(evaluate, "adpkd", *_IMAGES, "every_case")
def evaluate_adpkd(
    run: "EvaluationRun",
    second_labels: Annotated[
        Path | None, typer.Option(help="A second reader's label files, named as the first's.")
    ] = None,
    retest: Annotated[
        Path | None, typer.Option(help="Repeat scans, each named as its patient's first.")
    ] = None,
    planted: Inserted = 30,
    fluid: Annotated[
        float | None,
        typer.Option(min=1, max=20, help="Insert fluid this many times as bright as the gland."),
    ] = None,
    real_cysts: Annotated[
        bool,
        typer.Option("--real-cysts", help="None is simulated: reports may quote what is recorded."),
    ] = False,
) -> Tables:
    """Detection, Dice and agreement on the test cases, through the node's own pipeline."""
    from pipelines.training.adpkd.evaluate import evaluate

    return [evaluate(run, second_labels, retest, planted, fluid, real_cysts)]


@evaluation_command(evaluate, "gland-mr", *_IMAGES, data=T2Recipe)
def evaluate_gland_mr(run: "EvaluationRun") -> Tables:
    """How well the pancreas is found on the validation and test scans."""
    from pipelines.training.adpkd.evaluate import evaluate_region

    return [evaluate_region(run)]
