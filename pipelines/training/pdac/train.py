"""From cases to a model folder, by the whole method."""

import logging
from dataclasses import replace
from pathlib import Path

from pipelines.errors import InputError
from pipelines.lesions.sources import CYST_ROLE, SOLID_ROLE
from pipelines.models.folder import BUNDLED, SEGMENTER
from pipelines.training.cases import Recipe, with_unlabelled
from pipelines.training.ct.presets import PDAC_PRESETS
from pipelines.training.ct.provenance import described
from pipelines.training.ct.reading import CtData
from pipelines.training.lesions.calibration import calibrate
from pipelines.training.pdac import comparison
from pipelines.training.pdac.method import Method
from pipelines.training.runs import ScoreTable, TrainingRun
from pipelines.training.samples import Sample, says_where_tumour_is

logger = logging.getLogger(__name__)


def train(run: TrainingRun, unlabelled: Path | None, hide: int, compare: bool) -> list[ScoreTable]:
    """With `compare`, each step of the method is scored on the test cases."""
    (recipe, cases), preset = run.load_cases(), PDAC_PRESETS[run.preset]
    if not run.start and preset.student_starts_as_gland_model:
        run = replace(run, start=BUNDLED / "gland")
    data = CtData.of(run, recipe, with_unlabelled(cases, unlabelled) if unlabelled else cases, hide)
    margin_mm = preset.student[-1].plan.detection.margin_mm
    samples = data.samples("train", margin_mm)
    scans, slabs = ([s for s in samples if s.case.is_slab == each] for each in (False, True))
    tests = data.samples("test", margin_mm) if compare else []
    tests = [sample for sample in tests if sample.tumour.any() and not sample.case.is_slab]
    if compare and not tests:
        raise InputError("--compare needs test cases with a tumour, in imagesTs and labelsTs")

    method = Method(scans, preset, data.context, hide, slabs, data.start())
    train_student(run, data.recipe, method)
    figures = comparison.cross_validation(method) if method.unlabelled or tests else {}
    steps = ScoreTable(figures | (comparison.compare_steps(method, tests) if tests else {}))
    steps.record(run.out)

    validation = [case for case in data.cases if case.split == "validation"]
    if not any(says_where_tumour_is(c) and not Sample.of(c).tumour.any() for c in validation):
        validation += [s.case for s in method.labelled if not s.tumour.any()]
        run.warn("No validation case is without a tumour, so the thresholds will be too low.")
    if not any(map(says_where_tumour_is, validation)):
        return [steps]
    models = replace(run.models.using(SOLID_ROLE, run.out), lesion_roles=(SOLID_ROLE, CYST_ROLE))
    return [steps, *calibrate(models, [SOLID_ROLE], validation, 1, run.progress)]


def train_student(run: TrainingRun, recipe: Recipe, method: Method) -> None:
    if all(sample.tumour.any() for sample in method.labelled):
        logger.warning(
            "No training case is without a tumour: the model will find one in everybody."
        )
        recipe = recipe.model_copy(update={"limits": [*recipe.limits, "It saw no healthy gland."]})
    segmenter, preset = method.deployed(), method.preset
    parts = [described(method.samples + method.slabs)]
    if method.unlabelled:
        parts.append(
            f"{len(method.unlabelled)} scans' tumours were model-labelled, {method.hide} patients' "
            f"own labels being hidden, by teachers in {preset.folds} folds and the "
            f"correction matrix {method.best_matrix or 'none, as the teachers marked too little'}",
        )
    parts.append(f"{run.steps or preset.student[-1].schedule.steps} steps for the student")
    if method.hide:
        parts.append(f"then {method.fine_tuning_steps} with all labels")
    run.save_segmenters({SEGMENTER: segmenter}, recipe, *parts)
