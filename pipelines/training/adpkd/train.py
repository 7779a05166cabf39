"""Training the cyst network, in one of the paper's variants or in all of them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.random import Generator
from torch import Tensor

from pipelines.adpkd.cysts import CystModel
from pipelines.adpkd.pipeline import region_model
from pipelines.adpkd.region import Region
from pipelines.adpkd.wording import SENSITIVITY
from pipelines.errors import InputError
from pipelines.inference.plan import Detection
from pipelines.inference.segmenter import Segmenter
from pipelines.inference.unet import UNet
from pipelines.models.folder import SEGMENTER, Plans, read_card, rewrite_plan, write_card
from pipelines.progress import tracked
from pipelines.training.adpkd import evaluate
from pipelines.training.adpkd.datasets import T2Data
from pipelines.training.adpkd.sources import LabelledSource, SimulatedSource
from pipelines.training.adpkd.variants import MISS_WEIGHTS, VARIANTS, Variant, overlap_loss, preset
from pipelines.training.loop import fit
from pipelines.training.losses import Supervised, collated
from pipelines.training.runs import ScoreTable, TrainingRun
from pipelines.training.work_folder import TrainingContext

Source = LabelledSource | SimulatedSource
RENDERED_FRACTION = 0.25  # of patches, from CT that was given T2's contrast
TARGET_SPECIFICITY = 0.95  # on the validation scans


def train(run: TrainingRun, variant: Variant, scans_each: int) -> None:
    """The threshold is set on the validation scans without cysts, if there are any."""
    data = T2Data.load(run.data, run.root)
    context = data.context(run, *run.settings)
    model = _train_variant(run, data, _sources(run, data), variant, context)
    highest = []
    for scan in data.held_out("validation", scans_each, run.progress):
        if not scan.diameters_mm:
            region = region_model(run.models).find(scan.volume)
            found = model.detect(scan.volume, region) if isinstance(region, Region) else []
            highest.append(max((each.confidence for each in found), default=0.0))
    if highest:
        plan = preset(variant, run.preset).plan
        plan = plan.model_copy(update={"detection": operating_point(highest)})
        rewrite_plan(run.out, Plans({SEGMENTER: plan}))
        card = read_card(run.out)
        card.training += f" The threshold is from {len(highest)} validation scans without cysts."
        write_card(run.out, card)


def operating_point(highest_scores: list[float]) -> Detection:
    """Just above the false positives of all but a few scans without cysts."""
    level = float(np.quantile(highest_scores, TARGET_SPECIFICITY, method="inverted_cdf"))
    return Detection(least_confidence=max(level + (1 - level) / 100, 0.5))


def compare_variants(run: TrainingRun, scans_each: int) -> list[ScoreTable]:
    """All eight, each saved in a folder of its own and scored at a threshold of 0.5."""
    data = T2Data.load(run.data, run.root)
    split = "validation" if data.cases("validation") else "test"
    if not data.cases(split):
        raise InputError("a comparison needs validation or test cases")
    context, sources, models = data.context(run, *run.settings), _sources(run, data), {}
    for variant in VARIANTS:
        own = replace(run, out=run.out / "-".join(variant))
        models[variant] = _train_variant(own, data, sources, variant, context)
    scores: dict[Variant, list[evaluate.T2Score]] = {variant: [] for variant in models}
    for scan in data.held_out(split, scans_each, run.progress):
        region = region_model(run.models).find(scan.volume)
        for variant, model in models.items():
            masks = None
            if isinstance(region, Region):
                masks = [each.mask for each in model.detect(scan.volume, region)]
            scores[variant].append(evaluate.score(scan, masks))
    columns = (SENSITIVITY, evaluate.SPECIFICITY, evaluate.PER_CYST, evaluate.DICE)
    rows = {variant: evaluate.summarise(own, interval=False) for variant, own in scores.items()}
    figures = {str(variant): {c: row[c] for c in columns} for variant, row in rows.items()}
    return [ScoreTable(figures, notes=[f"Each is saved in a folder of its own in {run.out}."])]


def _sources(run: TrainingRun, data: T2Data) -> list[Source]:
    cases = tracked([c for c in data.labelled if c.split == "train"], "reading", run.progress)
    sources: list[Source] = [LabelledSource.of(case, region_model(run.models)) for case in cases]
    if data.backgrounds.t2:
        rng, scans = np.random.default_rng(run.seed), data.backgrounds.read_t2("train")
        scans += data.backgrounds.read_ct(run.models.gland, run.progress)
        sources += [SimulatedSource.of(scan, rng) for scan in scans if not scan.case.no_pancreas]
    return sources


def _pick(sources: Sequence[Source], rng: Generator) -> Source:
    """The many rendered scans must not outweigh the few real ones."""
    rendered = [s for s in sources if isinstance(s, SimulatedSource) and s.contrast]
    real = [s for s in sources if not (isinstance(s, SimulatedSource) and s.contrast)]
    pool = rendered if rendered and (not real or rng.random() < RENDERED_FRACTION) else real
    return pool[rng.integers(len(pool))]


def _train_variant(
    run: TrainingRun,
    data: T2Data,
    sources: list[Source],
    variant: Variant,
    context: TrainingContext,
) -> CystModel:
    """Saves it, and returns it as the node would load it."""
    if not (positives := [source for source in sources if source.is_positive]):
        raise InputError("no training scan has a labelled cyst")
    chosen = preset(variant, run.preset)
    only_positive, pixel_mm = variant.scans == "positive", chosen.plan.spacing_mm[1]
    assert pixel_mm
    miss_weight = MISS_WEIGHTS[variant.loss]
    loss = partial(overlap_loss, miss_weight=miss_weight, calibrated=chosen.calibrated)

    def draw(rng: Generator) -> tuple[Tensor, Tensor]:
        patches = []
        for index in range(chosen.batch):
            on_cyst = index % 2 == 0  # the paper's 50 % oversampling
            source = _pick(positives if on_cyst or only_positive else sources, rng)
            patches.append(source.patch(chosen.patch, pixel_mm, on_cyst, only_positive, rng))
        return collated(patches)

    def batch_loss(model: Supervised[UNet], batch: tuple[Tensor, Tensor]) -> Tensor:
        return model.loss(*batch, loss)

    def build() -> Supervised[UNet]:
        return Supervised(UNet.of(chosen.plan), chosen.deep_supervision)

    network = fit("-".join(variant), build, draw, batch_loss, chosen.schedule, context).network
    recipe, simulated = data.recipe, sum(isinstance(each, SimulatedSource) for each in sources)
    if data.backgrounds.t2:  # whatever the recipe says
        kind = "real and simulated" if data.labelled else "simulated"
        recipe = recipe.model_copy(update={"data": kind})
    run.save_segmenters(
        {SEGMENTER: Segmenter(chosen.plan, [network], run.models.compute)},
        recipe,
        f"{len(sources) - simulated} labelled scans and {simulated} with simulated cysts",
        f"{variant}; size {run.preset}; {run.steps or chosen.schedule.steps} steps",
    )
    return CystModel.load(run.out, run.models.compute)
