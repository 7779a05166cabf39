"""Training the Mamba U-Net and the DenseNet; calibrating and scoring the lesion models together."""

from __future__ import annotations

from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dicom_node.cli import training
from dicom_node.cli.display import progress_bars, say
from dicom_node.cli.options import Config, models_from
from dicom_node.cli.training import Data, Out, Record, Root, Seed, Size, SizeName, Start, Steps
from pipelines.errors import InputError

if TYPE_CHECKING:
    from pipelines.context import Models
    from pipelines.inference.plan import Detection
    from pipelines.training.cases import TrainingCase

ROLES = ("pdac", "lesions", "lesion-kind")
Folders = Annotated[
    list[Path] | None,
    typer.Option("--model", help="A model folder, once for each role; else those in use."),
]
Copies = Annotated[int, typer.Option(min=0, help="Of each cyst that is put into a scan.")]


class HeldOut(StrEnum):
    TEST = "test"
    VALIDATION = "validation"


def register(app: typer.Typer) -> None:
    training.train.command("lesions")(train_lesions)
    training.train.command("lesion-kind")(train_lesion_kind)
    training.train.command("thresholds")(train_thresholds)
    training.evaluate.command("lesions")(evaluate_lesions)


def train_lesions(
    data: Data,
    out: Out = Path("lesions-model"),
    root: Root = None,
    size: Size = SizeName.CPU,
    steps: Steps = None,
    seed: Seed = 0,
    start: Start = None,
    config: Config = None,
) -> None:
    """The Mamba U-Net that outlines cysts, solid lesions and the ducts."""
    with progress_bars() as progress:
        run = training.begin(data, root, config, progress, "lesions", out, size, steps, seed, start)
        from torch import nn

        from pipelines.models.folder import SEGMENTER, Plans
        from pipelines.training.ct.presets import MAMBA_PRESETS
        from pipelines.training.ct.segmentation import train_cascade
        from pipelines.training.runs import save_model

        stage = MAMBA_PRESETS[size].lasting(steps)
        samples = run.samples("train", stage.plan.detection.margin_mm)
        trained = train_cascade("mamba", [stage], samples, run.context, run.first_outliner)
    network = nn.ModuleDict({SEGMENTER: trained.networks[0]})
    history = run.history(samples, f"{stage.schedule.steps} steps")
    save_model(out, "lesions", network, Plans({SEGMENTER: trained.plan}), run.recipe, history)
    training.say_saved_and_how_to_install("lesions", data, root, out)


def train_lesion_kind(
    data: Data,
    out: Out = Path("lesion-kind-model"),
    root: Root = None,
    size: Size = SizeName.CPU,
    steps: Steps = None,
    seed: Seed = 0,
    config: Config = None,
) -> None:
    """The DenseNet121 that tells a cystic lesion from a solid one."""
    role = "lesion-kind"
    with progress_bars() as progress:
        run = training.begin(data, root, config, progress, role, out, size, steps, seed)
        from pipelines.training.lesions.kinds import KIND_PRESETS, train_kinds
        from pipelines.training.runs import save_model

        preset = KIND_PRESETS[size]
        preset = replace(preset, schedule=preset.schedule.lasting(steps))
        network = train_kinds(samples := run.samples("train", 0), preset, run.context)
    history = run.history(samples, f"{preset.schedule.steps} steps")
    save_model(out, role, network, preset.plan, run.recipe, history)
    training.say_saved_and_how_to_install("lesions", data, root, out)


def _using(models: Models, folders: list[Path] | None) -> tuple[Models, list[str]]:
    """Each folder in the role on its card, and those roles."""
    from pipelines.models.folder import peek_card

    models, roles = replace(models, lesion_roles=ROLES[:2]), []  # even if their pipelines are off
    for folder in folders or ():
        roles.append(role if (role := peek_card(folder).role) in ROLES else "lesions")
        models = models.using(roles[-1], folder)
    return models, roles


def _cases(data: Path, root: Path | None, split: str) -> list[TrainingCase]:
    from pipelines.training.cases import load_cases

    cases = [c for c in load_cases(data, root, of_gland=False)[1] if c.split == split and c.image]
    if not cases:
        raise InputError(f"{data} has no {split} cases")
    return cases


def train_thresholds(
    data: Data, model: Folders = None, root: Root = None, copies: Copies = 2, config: Config = None
) -> None:
    """Fit the thresholds of the given lesion models on the validation cases."""
    models, roles = _using(models_from(config), model)
    if not roles:
        raise InputError("give the folder of a pdac, lesions or lesion-kind model as --model")
    calibrate(models, roles, _cases(data, root, "validation"), copies)


def calibrate(models: Models, roles: list[str], cases: list[TrainingCase], copies: int) -> None:
    """Rewrites the plans of the models in these roles, which gives them a new version."""
    from pipelines.models.folder import SEGMENTER, Plans, read_plan, rewrite_plan
    from pipelines.training.lesions import calibration
    from pipelines.training.lesions.evaluate import kind_evidence
    from pipelines.training.lesions.held_out import held_out_scans

    def store(role: str, detection: Detection) -> Models:
        plans = read_plan(folder := models.folder(role), Plans).root
        plans[SEGMENTER] = plans[SEGMENTER].model_copy(update={"detection": detection})
        rewrite_plan(folder, Plans(plans))
        return models.using(role, folder)  # loaded afresh

    with progress_bars() as progress:
        scans = held_out_scans(cases, models, copies, 0, progress, matched=False)
        readings = calibration.read(scans, models)
    if not readings and roles != ["lesion-kind"]:
        raise InputError("no validation scan says where its lesions are, or that it has none")
    if "pdac" in roles:
        detection, figures = calibration.fit_detection(readings, models)
        models = store("pdac", detection)
        training.show_figures(figures)
        training.record_figures(figures, models.folder("pdac"))
    if "lesions" in roles:
        level = calibration.fit_cyst_level(readings, models)
        models = store(
            "lesions", models.source("lesions").detection.model_copy(update={"outline_at": level})
        )
        say(f"A cyst's edge lies at a probability of {level}.")
    if "lesion-kind" in roles:
        evidence = [each for case in cases if (each := kind_evidence(case, models))]
        evidence += calibration.kinds_as_found(readings, models)
        plan = calibration.fit_kinds(evidence, models.lesion_kind.plan)
        rewrite_plan(models.folder("lesion-kind"), plan)
        say(f"Indeterminate: {plan.solid_up_to} to {plan.cystic_from}, by {len(evidence)} lesions.")


def evaluate_lesions(
    data: Data,
    root: Root = None,
    model: Folders = None,
    cases: Annotated[HeldOut, typer.Option(help="Which held-out cases.")] = HeldOut.TEST,
    copies: Copies = 2,
    seed: Seed = 0,
    out: Annotated[Path, typer.Option(help="For pictures of false lesions.")] = Path("evaluation"),
    record: Record = False,
    config: Config = None,
) -> None:
    """The lesion models together on held-out scans: as they are, and with cysts put in."""
    models, roles = _using(models_from(config), model)
    from dicom_node.reports.overlay import draw_overlay
    from pipelines.training.lesions.evaluate import score_cases

    if record and not roles:
        raise InputError("--record needs --model, to say whose card gets the figures")
    with progress_bars() as progress:
        scores = score_cases(_cases(data, root, cases), models, copies, seed, progress)
    for figures, owners in ((scores.detection(), ROLES[:2]), (scores.kinds(), ROLES[2:])):
        if figures:
            training.show_figures(figures)
        for role in set(roles) & set(owners) if record else ():
            titled = {f"{cases}: {title}": row for title, row in figures.items()}
            training.record_figures(titled, models.folder(role))
    for number, (case, volume, lesion) in enumerate(scores.false_positives, 1):
        out.mkdir(parents=True, exist_ok=True)
        picture = out / f"{case.name}-{number}.png"
        draw_overlay(volume, {lesion.kind: lesion.mask}, case.name, True).save(picture)
        size = f"{lesion.mask.volume_ml:.1f} ml"
        say(f"{case.name} has no label for a {lesion.kind} lesion of {size}: {picture}")
