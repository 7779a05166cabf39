"""Fine-tuning a model for CT: its own networks, for a short time and at a low learning rate."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from pipelines.context import Models
from pipelines.errors import InputError
from pipelines.inference.plan import Plan
from pipelines.lesions.kinds import ROLE as KIND_ROLE
from pipelines.lesions.kinds import KindPlan
from pipelines.lesions.sources import CYST_ROLE, SOLID_ROLE
from pipelines.models.folder import SEGMENTER, Card, Plans, read_card, read_plan
from pipelines.models.weights import load_network
from pipelines.training.cases import Recipe, Tissue, TrainingCase
from pipelines.training.ct.presets import GLAND_PRESETS, MAMBA_PRESETS, PDAC_PRESETS
from pipelines.training.ct.reading import CtData
from pipelines.training.ct.segmentation import Stage, train_cascade
from pipelines.training.lesions.calibration import MIN_EXAMPLES, calibrate
from pipelines.training.lesions.kinds import KIND_PRESETS, fit_and_save
from pipelines.training.loop import Schedule
from pipelines.training.partial_labels import LESIONS
from pipelines.training.runs import ScoreTable, TrainingRun
from pipelines.training.samples import Sample, says_where_tumour_is

TUNABLE_ROLES = ("gland", SOLID_ROLE, CYST_ROLE, KIND_ROLE)
STEPS_FRACTION, RATE_FRACTION = 1 / 8, 1 / 5  # of a whole training's
# With fewer, a threshold for 95 % specificity is a worse guess than the one that the model has.
MIN_HEALTHY_PATIENTS = 10


def fine_tune(run: TrainingRun) -> list[ScoreTable]:
    assert run.start is not None
    parent = _parent(run, run.start)
    recipe, cases = run.load_cases()
    data = CtData.of(run, _inherited(recipe, parent, run), cases, method="fine-tuning")
    if run.role == KIND_ROLE:
        _tune_classifier(data, run.start, parent)
        return _refit_band(run, data.cases, parent)
    _tune_segmenters(data, read_plan(run.start, Plans).root, parent)
    return [] if run.role == "gland" else _refit_thresholds(run, data.cases, parent)


def _parent(run: TrainingRun, folder: Path) -> Card:
    if run.role not in TUNABLE_ROLES:
        roles = ", ".join(TUNABLE_ROLES)
        raise InputError(f"--from takes a model for {roles}, and this is one for {run.role}")
    if run.out.resolve() == folder.resolve():
        raise InputError(f"{run.out} is the model to fine-tune; give another --out")
    card = read_card(folder, run.role)
    if run.role != KIND_ROLE and any(p.resizing for p in read_plan(folder, Plans).root.values()):
        raise InputError(
            f"{card.name} was trained by nnU-Net; fine-tune it there on this dataset, and install "
            "the result with `models add`"
        )
    return card


def _tune_segmenters(data: CtData, plans: Mapping[str, Plan], parent: Card) -> None:
    run, is_gland = data.run, data.run.role == "gland"
    samples = data.samples("train", None if is_gland else plans[SEGMENTER].detection.margin_mm)
    if not is_gland:
        _check_lesions(run, samples)
    elif not any(Tissue.PARENCHYMA in sample.given for sample in samples):
        raise InputError(f"no training case of {run.data} has labels for the pancreas")
    stages = {name: _stages(run.role, name, plan) for name, plan in plans.items()}
    trained = {
        name: train_cascade(name, own, samples, data.context, data.start(name))
        for name, own in stages.items()
    }
    steps = run.steps or stages[SEGMENTER][-1].schedule.steps
    method = data.method(samples)[0], f"fine-tuned from {parent.id} for {steps} steps"
    run.save_segmenters(trained, data.recipe, *method)


def _check_lesions(run: TrainingRun, samples: Sequence[Sample]) -> None:
    """Tuning shows the model none of its first training's scans, so it forgets what these lack."""
    if not any(set(LESIONS) & sample.given for sample in samples):
        raise InputError(f"no training case of {run.data} has labels for the tumours or cysts")
    if any(s.is_labelled for s in samples) and not any(s.tumour.any() for s in samples):
        raise InputError(
            f"no training case of {run.data} has a tumour, so the model would learn that there "
            "are none; add cases with one"
        )
    if all(sample.has_lesion for sample in samples):
        run.warn("No training case is without a lesion, so the model may find one in everybody.")


def _tune_classifier(data: CtData, folder: Path, parent: Card) -> None:
    plan, presets = read_plan(folder, KindPlan), list(KIND_PRESETS.values())
    preset = next((each for each in presets if each.plan.side == plan.side), presets[0])
    preset = replace(preset, plan=plan, schedule=_shortened(preset.schedule))
    build = partial(load_network, plan.network, folder)
    fit_and_save(data, preset, build, f"fine-tuned from {parent.id}")


def _shortened(schedule: Schedule) -> Schedule:
    steps = round(STEPS_FRACTION * schedule.steps)
    return replace(schedule, steps=steps, learning_rate=RATE_FRACTION * schedule.learning_rate)


def _inherited(recipe: Recipe, parent: Card, run: TrainingRun) -> Recipe:
    """What the first training's data brought to the model still holds."""
    update = {
        "name": recipe.name if "name" in recipe.model_fields_set else run.out.resolve().name,
        "phases": recipe.phases or parent.phases,
        "sources": [*parent.sources, *recipe.sources],
        "limits": [*parent.limits, *recipe.limits],
    }
    return recipe.model_copy(update=update)


def _stages(role: str, name: str, plan: Plan) -> list[Stage]:
    """From coarse to fine, with the patches and schedule of the preset that has this network."""
    presets: Sequence[Stage] = {
        "gland": [each[name] for each in GLAND_PRESETS.values() if name in each],
        SOLID_ROLE: [stage for each in PDAC_PRESETS.values() for stage in each.student],
        CYST_ROLE: list(MAMBA_PRESETS.values()),
    }[role]
    preset = next((each for each in presets if each.plan.network == plan.network), presets[0])
    z, y, x = plan.network.multiples
    batches = tuple(
        (count, (a + -a % z, b + -b % y, c + -c % x)) for count, (a, b, c) in preset.batches
    )
    schedule, one_fold = _shortened(preset.schedule), plan.model_copy(update={"folds": ("",)})
    earlier = _stages(role, name, plan.previous_stage) if plan.previous_stage else []
    return [*earlier, replace(preset, plan=one_fold, schedule=schedule, batches=batches)]


def _refit_thresholds(
    run: TrainingRun, cases: list[TrainingCase], parent: Card
) -> list[ScoreTable]:
    """Beside the other models in use, so that `models use` is all that is left to do."""
    if run.role == CYST_ROLE:
        run.warn(
            "The score and thresholds of both lesion models are the pdac model's. To fit them "
            "beside this one, put it to use, and then fine-tune pdac."
        )
    validation = [c for c in cases if c.split == "validation" and says_where_tumour_is(c)]
    ill = {case.patient for case in validation if Sample.of(case).has_lesion}
    healthy = {case.patient for case in validation} - ill
    if len(ill) < MIN_EXAMPLES or len(healthy) < MIN_HEALTHY_PATIENTS:
        run.warn(
            f"It keeps the thresholds of {parent.id}. New ones need {MIN_EXAMPLES} validation "
            f"patients with a lesion and {MIN_HEALTHY_PATIENTS} without; there are {len(ill)} "
            f"and {len(healthy)}."
        )
        return []
    models = _with_the_new_model(run)
    # A site's signed negatives are mostly the model's own false positives. Clearing 95 % of those
    # can take a far higher threshold than clearing 95 % of all its healthy patients.
    return calibrate(models, [run.role], validation, 1, run.progress, may_miss_more=False)


def _refit_band(run: TrainingRun, cases: list[TrainingCase], parent: Card) -> list[ScoreTable]:
    """Where a lesion is called indeterminate, and how the networks' answers are weighed."""
    validation = [case for case in cases if case.split == "validation"]
    solid, cystic = (
        len({case.patient for case in validation if (Sample.of(case).tissue == kind).any()})
        for kind in (Tissue.LESION, Tissue.CYST)
    )
    if min(solid, cystic) < MIN_EXAMPLES:
        run.warn(
            f"It keeps the thresholds of {parent.id}. New ones need {MIN_EXAMPLES} validation "
            f"patients with a tumour and as many with a cyst; there are {solid} and {cystic}."
        )
        return []
    return calibrate(_with_the_new_model(run), [KIND_ROLE], validation, 0, run.progress)


def _with_the_new_model(run: TrainingRun) -> Models:
    return replace(run.models.using(run.role, run.out), lesion_roles=(SOLID_ROLE, CYST_ROLE))
