"""`train pdac` and `evaluate pdac`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from dicom_node.cli.display import progress_bars, say, show_table
from dicom_node.cli.lesions import calibrate
from dicom_node.cli.options import Config, settings_from
from dicom_node.cli.training import (
    Data,
    Out,
    Record,
    Root,
    Seed,
    Size,
    SizeName,
    Start,
    Steps,
    record_evaluation,
    say_saved_and_how_to_install,
    show_figures,
)
from dicom_node.runtime.startup import heavy_imports
from pipelines.errors import InputError


def train_pdac(
    data: Data,
    out: Out = Path("pdac-model"),
    unlabelled: Annotated[
        Path | None, typer.Option(help="A folder of NIfTI scans for the teacher to label.")
    ] = None,
    root: Root = None,
    size: Size = SizeName.CPU,
    steps: Steps = None,
    seed: Seed = 0,
    start: Start = None,
    hide: Annotated[
        int, typer.Option(min=0, help="Treat this many patients as unlabelled, until the end.")
    ] = 0,
    compare: Annotated[
        bool, typer.Option("--compare", help="Score each step of the method on the test cases.")
    ] = False,
    config: Config = None,
) -> None:
    """The model for solid lesions and ducts: a teacher, a professor, then the student."""
    from pipelines.training.cases import load_cases, with_unlabelled

    settings = settings_from(config)
    recipe, cases = load_cases(data, root, of_gland=False)
    cases = with_unlabelled(cases, unlabelled) if unlabelled else cases
    with heavy_imports():
        from dicom_node.cli.ct_run import CtRun, RunOptions
        from pipelines.models.folder import BUNDLED
        from pipelines.training.ct.presets import PDAC_PRESETS
        from pipelines.training.pdac import train as training_run
        from pipelines.training.pdac.method import Method
        from pipelines.training.samples import Sample, says_where_tumour_is

    preset = PDAC_PRESETS[size].lasting(steps)
    margin_mm = preset.student[-1].plan.detection.margin_mm
    if not start and preset.student_starts_as_gland_model:
        start = str(BUNDLED / "gland")
    with progress_bars() as progress:
        options = RunOptions("pdac", out, size, steps, seed, start, hide)
        run = CtRun.of((recipe, cases), options, settings, progress)
        samples = run.samples("train", margin_mm)
        scans, slabs = ([s for s in samples if s.case.is_slab == each] for each in (False, True))
        method = Method(scans, preset, run.context, hide, slabs, run.first_outliner)
        tests = (
            [s for s in run.samples("test", margin_mm) if not s.case.is_slab] if compare else None
        )
        figures = training_run.train_pdac(run.recipe, method, out, tests)
    if figures:
        show_figures(figures)
    validation = [case for case in run.cases if case.split == "validation"]
    if not any(says_where_tumour_is(c) and not Sample.of(c).tumour.any() for c in validation):
        validation += [s.case for s in method.labelled if not s.tumour.any()]
        say("No validation case is without a tumour, so the thresholds will be too low.", "yellow")
    if any(map(says_where_tumour_is, validation)):
        models = replace(run.models.using("pdac", out), lesion_roles=("pdac", "lesions"))
        calibrate(models, ["pdac"], validation, copies=1)
    say_saved_and_how_to_install("pdac", data, root, out)


def evaluate_pdac(
    data: Data,
    root: Root = None,
    model: Annotated[
        str | None, typer.Option(help="A model's folder or name; else the one in use.")
    ] = None,
    against: Annotated[str | None, typer.Option(help="A second one, to compare with.")] = None,
    every_case: Annotated[
        bool, typer.Option("--all", help="Score the training folders too, for an outside model.")
    ] = False,
    out: Annotated[Path, typer.Option(help="For cases.csv and report.html.")] = Path("evaluation"),
    record: Record = False,
    config: Config = None,
) -> None:
    """Overlap, distances and detection on the test cases, by this model alone."""
    from dicom_node.models.store import ModelStore
    from pipelines.training.cases import load_cases

    settings = settings_from(config)
    cases = [
        case
        for case in load_cases(data, root, of_gland=False)[1]
        if every_case or case.split == "test"
    ]
    with heavy_imports():
        from dicom_node.cli.evaluation_report import write_evaluation
        from dicom_node.models.cache import models_for
        from pipelines.training.pdac import evaluate as scoring
        from pipelines.training.samples import check_cases, says_where_tumour_is

    if not (cases := [case for case in cases if case.image and says_where_tumour_is(case)]):
        raise InputError(
            "there are no test cases with tumour labels: add imagesTs and labelsTs, or give --all "
            "if the model has seen none of this dataset"
        )
    if record and every_case:
        raise InputError("--record takes test cases only, so not --all")
    store, in_use = (
        ModelStore(settings.data_dir),
        replace(models_for(settings), lesion_roles=("pdac",)),
    )
    folders = [store.find(model, "pdac")]
    folders += [store.find(against, "pdac")] if against else []
    each = [in_use.using("pdac", folder) for folder in folders]
    if len(names := {str(models.source("pdac").card.id): models for models in each}) < len(folders):
        raise InputError("--model and --against are the same model")
    out.mkdir(parents=True, exist_ok=True)
    scores: dict[str, list[scoring.CaseScore]] = {name: [] for name in names}
    with progress_bars() as progress:
        check_cases(cases, progress)
        for name, models in names.items():
            for done, case in enumerate(cases, 1):
                scores[name].append(scoring.score_case(case, models))
                progress(f"scoring {name}", done, len(cases))
    for name, own in scores.items():
        rows = ((row.title, row.patients, row) for row in scoring.summarise(own))
        show_table(["", "patients", "value (95 % interval)"], rows, name)
    first, *others = scores.values()
    if others:
        tests = scoring.compare(first, others[0]).items()
        show_table(
            ["", "patients", "p"],
            ((title, n, "no pair differs" if p is None else f"{p:.3g}") for title, (n, p) in tests),
            "Wilcoxon signed-rank test",
        )
    say(f"Saved {' and '.join(map(str, write_evaluation(scores, out)))}")
    if record:
        record_evaluation(scoring.figures(first, "test"), folders[0], model, config)
