"""Training the DenseNet on real lesions, as they were scanned and as grafts."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from scipy.spatial.transform import Rotation
from torch import Tensor, nn
from torch.nn import functional

from pipelines.errors import InputError
from pipelines.geometry.components import largest
from pipelines.geometry.volume import Grid, Mask, Volume
from pipelines.lesions.kinds import KindPlan
from pipelines.progress import tracked
from pipelines.training.augmentation import noise, stretch
from pipelines.training.cases import Tissue
from pipelines.training.ct.augmentation import change_scanner, scale_enhancement
from pipelines.training.ct.grafts import MIN_GRAFT_VOXELS
from pipelines.training.ct.presets import MAMBA_WINDOW
from pipelines.training.ct.reading import CtData
from pipelines.training.ct.sampler import Chances, PatchSampler
from pipelines.training.disk_arrays import DiskArrays
from pipelines.training.loop import Schedule, fit
from pipelines.training.partial_labels import LESIONS
from pipelines.training.runs import TrainingRun
from pipelines.training.samples import Sample
from pipelines.training.work_folder import TrainingContext

# Of each kind, so that neither a graft's seam nor a slab's few slices say anything.
GRAFTED_FRACTION = 0.5
PATCH, PATCH_SPACING_MM = (32, 48, 48), (2.0, 1.5, 1.5)


@dataclass(frozen=True)
class KindPreset:
    plan: KindPlan
    schedule: Schedule
    batch: int
    grafts: int  # made once, and then varied


KIND_PRESETS = {
    "cpu": KindPreset(
        KindPlan(side=32, intensity=MAMBA_WINDOW, first_width=16, growth=4),
        Schedule(700, 2e-3),
        16,
        800,
    ),
    "paper": KindPreset(
        KindPlan(side=64, intensity=MAMBA_WINDOW, first_width=64, growth=32),
        Schedule(20000, 1e-4, weight_decay=5e-4, optimiser="adam"),
        16,
        4000,
    ),
}


def train(run: TrainingRun) -> None:
    data, preset = CtData.of(run, *run.load_cases()), KIND_PRESETS[run.preset]
    fit_and_save(data, preset, preset.plan.network)


def fit_and_save(
    data: CtData, preset: KindPreset, build: Callable[[], nn.Module], origin: str = ""
) -> None:
    """`origin` tells the card's reader where the first weights came from."""
    run, samples, plan, context = data.run, data.samples("train", 0), preset.plan, data.context
    disk = DiskArrays(context.folder)
    scanned = {kind: _as_scanned(samples, kind, plan, disk) for kind in LESIONS}
    if not scanned[Tissue.LESION]:
        raise InputError("no training case has a labelled tumour, to learn what is solid from")
    steps = run.steps or preset.schedule.steps
    grafted = _grafted(samples, min(preset.grafts, steps * preset.batch), plan, context)
    cystic = torch.arange(preset.batch) % 2 == 0

    def draw(rng: Generator) -> Tensor:
        views = []
        for kind in (Tissue.CYST if is_cyst else Tissue.LESION for is_cyst in cystic):
            pool = scanned[kind] if rng.random() > GRAFTED_FRACTION else grafted[kind]
            pool = pool or scanned[kind] or grafted[kind]
            views.append(_augmented(pool[rng.integers(len(pool))].float(), rng))
        return torch.stack(views)

    def batch_loss(network: nn.Module, views: Tensor) -> Tensor:
        logits = network(plan.inputs(views.to(context.device)))[:, 0]
        # Label smoothing keeps the probabilities from saturating.
        return functional.binary_cross_entropy_with_logits(logits, 0.02 + 0.96 * cystic.to(logits))

    network = fit("kinds", build, draw, batch_loss, preset.schedule, context)
    scans, size = data.method(samples)
    run.save(network.state_dict(), plan, data.recipe, scans, origin or size, f"{steps} steps")


def _as_scanned(
    samples: list[Sample], kind: Tissue, plan: KindPlan, disk: DiskArrays
) -> list[Tensor]:
    return [
        disk.keep_tensor(plan.view(sample.volume, Mask.of(lesion, sample.grid)).half())
        for sample in samples
        if (lesion := largest(sample.possible == 1 << kind)).sum() >= MIN_GRAFT_VOXELS
    ]


def _grafted(
    samples: list[Sample], count: int, plan: KindPlan, context: TrainingContext
) -> dict[Tissue, list[Tensor]]:
    sampler = PatchSampler(
        samples, PATCH_SPACING_MM, Chances(on_lesion=0, on_gland=1), context.folder
    )
    grid = Grid.axial(PATCH, PATCH_SPACING_MM)
    rng = np.random.default_rng(context.seed)
    views: dict[Tissue, list[Tensor]] = {kind: [] for kind in LESIONS}
    for done in tracked(range(count), "grafting", context.progress):
        kind, scan = LESIONS[done % 2], sampler.scans[rng.integers(len(sampler.scans))]
        patch = sampler.cut(scan, PATCH, rng)
        if not (patch.tissue == kind).any():
            sampler.insert(patch, scan, kind, rng)
            lesion = Mask.of((patch.tissue == kind).numpy(), grid)
            if lesion.voxels.any():
                views[kind].append(plan.view(Volume.of(patch.hu.numpy(), grid), lesion).half())
    return views


def _augmented(view: Tensor, rng: Generator) -> Tensor:
    """Rotated and zoomed, in another phase and scanner, with a mask as rough as a network's."""
    matrix = Rotation.random(rng=rng).as_matrix() * rng.choice([-1, 1]) * rng.uniform(0.7, 1.15)
    affine = torch.tensor(np.c_[matrix, rng.normal(0, 0.04, 3)], dtype=torch.float32)
    grid = functional.affine_grid(affine[None], [1, *view.shape], align_corners=False)
    hu, mask = functional.grid_sample(view[None], grid, "bilinear", "reflection", False)[0]
    hu = scale_enhancement(hu, rng.lognormal(0, 0.25))
    blurred = stretch(functional.avg_pool3d(mask[None], len(mask) // 8), hu.shape)[0]
    wobble = stretch(noise((1, 4, 4, 4), rng), hu.shape)[0] * rng.uniform(0, 0.15)
    level = (rng.uniform(0.35, 0.65) + wobble).clamp(0.15, 0.8)
    rough = (((mask + 2 * blurred) / 3 - level) * 8 + 0.5).clamp(0, 1)
    return torch.stack([change_scanner(hu, rng), rough])
