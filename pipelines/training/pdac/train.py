"""From cases to a model folder, by the whole method."""

import logging
from pathlib import Path

from torch import nn

from pipelines.errors import InputError
from pipelines.inference.segmenter import Segmenter
from pipelines.lesions.sources import SOLID_ROLE
from pipelines.models.folder import SEGMENTER, Figures, Plans, read_card, write_card
from pipelines.training.cases import Recipe
from pipelines.training.ct.provenance import described
from pipelines.training.pdac import comparison
from pipelines.training.pdac.method import Method
from pipelines.training.samples import Sample
from pipelines.training.runs import save_model

logger = logging.getLogger(__name__)


def train_pdac(recipe: Recipe, method: Method, out: Path, tests: list[Sample] | None) -> Figures:
    """With `tests`, each step of the method is scored on them. Returns the card's figures."""
    if tests is not None and not (tests := [sample for sample in tests if sample.tumour.any()]):
        raise InputError("--compare needs test cases with a tumour, in imagesTs and labelsTs")
    if all(sample.tumour.any() for sample in method.labelled):
        logger.warning(
            "No training case is without a tumour: the model will find one in everybody."
        )
        recipe = recipe.model_copy(update={"limits": [*recipe.limits, "It saw no healthy gland."]})
    segmenter = method.deployed()
    steps = [f"{method.preset.student[-1].schedule.steps} steps for the student"]
    if method.unlabelled:
        steps.insert(
            0,
            f"{len(method.unlabelled)} scans' tumours were model-labelled, {method.hide} patients' "
            f"own labels being hidden, by teachers in {method.preset.folds} folds and the "
            f"correction matrix {method.best_matrix or 'none, as the teachers marked too little'}",
        )
    if method.hide:
        steps.append(f"then {method.preset.closing_steps} with all labels")
    data = described(method.samples + method.slabs)
    training = f"{data}; {'; '.join(steps)}; seed {method.context.seed}."
    networks = nn.ModuleDict({SEGMENTER: _with_earlier_stages(segmenter)})
    save_model(out, SOLID_ROLE, networks, Plans({SEGMENTER: segmenter.plan}), recipe, training)

    figures = comparison.cross_validation(method) if method.unlabelled or tests else {}
    figures |= comparison.compare_steps(method, tests) if tests else {}
    write_card(out, read_card(out).model_copy(update={"held_out": figures}))
    return figures


def _with_earlier_stages(segmenter: Segmenter) -> nn.Module:
    """Under the names that `load_segmenter` reads."""
    holder = nn.ModuleDict()
    for fold, network in zip(segmenter.plan.folds, segmenter.networks, strict=True):
        holder.update({fold: network} if fold else dict(network.named_children()))
    if segmenter.previous_stage:
        holder["previous_stage"] = _with_earlier_stages(segmenter.previous_stage)
    return holder
