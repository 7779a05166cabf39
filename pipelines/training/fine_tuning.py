"""Fine-tuning a model for CT: its own networks, for a short time and at a low learning rate."""

from collections.abc import Sequence
from dataclasses import replace

from pipelines.errors import InputError
from pipelines.inference.plan import Plan
from pipelines.lesions.sources import CYST_ROLE, SOLID_ROLE
from pipelines.models.folder import SEGMENTER, Card, Plans, read_card, read_plan
from pipelines.training.cases import Recipe, Tissue, TrainingCase
from pipelines.training.ct.presets import GLAND_PRESETS, MAMBA_PRESETS, PDAC_PRESETS
from pipelines.training.ct.reading import CtData
from pipelines.training.ct.segmentation import Stage, train_cascade
from pipelines.training.lesions.calibration import MIN_EXAMPLES, calibrate
from pipelines.training.partial_labels import LESIONS
from pipelines.training.runs import ScoreTable, TrainingRun
from pipelines.training.samples import Sample, says_where_tumour_is

TUNABLE_ROLES = ("gland", SOLID_ROLE, CYST_ROLE)
STEPS_FRACTION, RATE_FRACTION = 1 / 8, 1 / 5  # of a whole training's
# With fewer, a threshold for 95 % specificity is a worse guess than the one that the model has.
MIN_HEALTHY_PATIENTS = 10


def fine_tune(run: TrainingRun) -> list[ScoreTable]:
    assert run.start is not None
    parent, plans = _parent(run)
    recipe, cases = run.load_cases()
    data = CtData.of(run, _inherited(recipe, parent, run), cases, method="fine-tuning")
    is_gland = run.role == "gland"
    samples = data.samples("train", None if is_gland else plans[SEGMENTER].detection.margin_mm)
    taught = {Tissue.PARENCHYMA} if is_gland else set(LESIONS)
    if not any(taught & sample.given for sample in samples):
        what = "pancreas" if is_gland else "tumours or cysts"
        raise InputError(f"no training case of {run.data} has labels for the {what}")
    stages = {name: _stages(run.role, name, plan) for name, plan in plans.items()}
    trained = {
        name: train_cascade(name, own, samples, data.context, data.start(name))
        for name, own in stages.items()
    }
    steps = run.steps or stages[SEGMENTER][-1].schedule.steps
    method = data.method(samples)[0], f"fine-tuned from {parent.id} for {steps} steps"
    run.save_segmenters(trained, data.recipe, *method)
    return [] if is_gland else _refit_thresholds(run, data.cases, parent)


def _parent(run: TrainingRun) -> tuple[Card, dict[str, Plan]]:
    assert run.start is not None
    if run.role not in TUNABLE_ROLES:
        roles = ", ".join(TUNABLE_ROLES)
        raise InputError(f"--from takes a model for {roles}, and this is one for {run.role}")
    if run.out.resolve() == run.start.resolve():
        raise InputError(f"{run.out} is the model to fine-tune; give another --out")
    card, plans = read_card(run.start, run.role), read_plan(run.start, Plans).root
    if any(plan.resizing for plan in plans.values()):
        raise InputError(
            f"{card.name} was trained by nnU-Net; fine-tune it there on this dataset, and install "
            "the result with `models add`"
        )
    return card, plans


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
    schedule = replace(
        preset.schedule,
        steps=round(STEPS_FRACTION * preset.schedule.steps),
        learning_rate=RATE_FRACTION * preset.schedule.learning_rate,
    )
    one_fold = plan.model_copy(update={"folds": ("",)})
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
    models = replace(run.models.using(run.role, run.out), lesion_roles=(SOLID_ROLE, CYST_ROLE))
    # A site's signed negatives are mostly the model's own false positives. Clearing 95 % of those
    # can take a far higher threshold than clearing 95 % of all its healthy patients.
    return calibrate(models, [run.role], validation, 1, run.progress, may_miss_more=False)
