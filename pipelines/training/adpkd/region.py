"""Training the network that finds the pancreas, liver, kidneys and spleen on T2."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from pipelines.errors import InputError
from pipelines.geometry.resample import antialias
from pipelines.geometry.volume import Array
from pipelines.inference.plan import Plan, Resizing, Spline, UNetShape
from pipelines.inference.segmenter import Segmenter
from pipelines.inference.unet import UNet
from pipelines.models.folder import SEGMENTER
from pipelines.training.adpkd.backgrounds import T2Background
from pipelines.training.adpkd.contrast import T2Contrast
from pipelines.training.adpkd.datasets import T2Data
from pipelines.training.adpkd.fluid import VoxelGeometry
from pipelines.training.adpkd.insertion import CystInserter, draw_diameter_mm
from pipelines.training.augmentation import thick_slices
from pipelines.training.cases import GLAND, Tissue
from pipelines.training.loop import Schedule, fit
from pipelines.training.losses import IGNORED, Supervised, collated, dice_and_cross_entropy
from pipelines.training.patches import along_patient_axes, gentle_pose, random_warp, sample_at
from pipelines.training.runs import TrainingRun

STEPS = 4500
SPACING_MM = (4.0, 2.5, 2.5)
_LINEAR = Spline(order=1, thick_ratio=None)
PLAN = Plan(
    classes=("other", "pancreas", "liver", "kidney", "spleen"),
    structures={
        "pancreas": (1,),
        "liver": (2,),
        "kidney_right": (3,),
        "kidney_left": (3,),
        "spleen": (4,),
    },
    spacing_mm=SPACING_MM,
    intensity="z-score",
    resizing=Resizing(axes="SPL", image=_LINEAR, labels=_LINEAR, logits=_LINEAR),
    tile=(48, 96, 128),
    tile_overlap=0.1,
    keeps_to_tiles=False,
    network=UNetShape.plain((16, 32, 64, 96), (1, 2, 2, 2)),
)
_CLASS_OF = np.zeros(len(Tissue), np.int64)
_CLASS_OF[list(GLAND)], _CLASS_OF[Tissue.UNKNOWN] = 1, IGNORED
_CLASS_OF[[Tissue.LIVER, Tissue.KIDNEY_RIGHT, Tissue.KIDNEY_LEFT, Tissue.SPLEEN]] = 2, 3, 3, 4
_DICE_WEIGHTS = (0.0, 1.0, 0.15, 0.15, 0.1)
# Several shapes, so that the network cannot rely on where a tile ends.
_BATCHES = ((4, (24, 40, 48)), (3, (24, 48, 56)), (4, (24, 32, 56)))
_FRACTIONS = {"t2": 0.5, "whole ct": 0.25, "cropped ct": 0.25}
_WHOLE_WIDTH_MM = 230


@dataclass(frozen=True)
class _Source:
    """A background scan in (z, y, x) order."""

    scan: T2Background
    layers: Tensor  # the image, then the tissues
    spacing_mm: Array
    in_gland: Array

    @staticmethod
    def of(scan: T2Background) -> "_Source":
        smooth = antialias(scan.image, scan.grid, (2.5, 2.0, 2.0))
        (image, tissue), spacing_mm = along_patient_axes([smooth, scan.tissue], scan.grid)
        layers = torch.from_numpy(np.stack([image, tissue], dtype=np.float32))
        return _Source(scan, layers, spacing_mm, np.argwhere(tissue == Tissue.PARENCHYMA)[::5])

    @property
    def kind(self) -> str:
        is_whole = self.layers.shape[3] * self.spacing_mm[2] > _WHOLE_WIDTH_MM
        return "t2" if not self.scan.is_ct else "whole ct" if is_whole else "cropped ct"

    def warped(self, shape: tuple[int, ...], rng: Generator) -> tuple[Array, Array, Array]:
        """The image, its tissues, and what lies outside the scan."""
        extent_mm = (np.array(self.layers.shape[1:]) - 1) * self.spacing_mm
        near_mm = rng.uniform((0, 0.25, 0.2), (1, 0.75, 0.8)) * extent_mm
        if len(self.in_gland) and rng.random() < 0.75:
            near_mm = rng.choice(self.in_gland) * self.spacing_mm
        field_mm, size_mm = np.array([np.zeros(3), extent_mm]), np.subtract(shape, 1) * SPACING_MM
        places = random_warp(near_mm, field_mm, size_mm, shape, gentle_pose, rng).movedim(0, -1)
        where = places / torch.tensor(self.spacing_mm).float()
        image, tissue = (
            sample_at(layer[None], where, mode, "reflection")[0].numpy()
            for layer, mode in zip(self.layers, ("bilinear", "nearest"), strict=True)
        )
        outside = (places / torch.tensor(extent_mm).float() - 0.5).abs().amax(dim=-1) > 0.51
        return image, tissue.astype(np.uint8), outside.numpy()


def _patch(source: _Source, shape: tuple[int, ...], rng: Generator) -> tuple[Array, Array]:
    image, tissue, outside = source.warped(shape, rng)
    spacing_mm, is_ct = np.array(SPACING_MM), source.scan.is_ct
    saturated = rng.random() < (0.3 if is_ct else 0.8)
    contrast = T2Contrast.random(rng, saturated, None if is_ct else float(source.layers[0].max()))
    if is_ct:
        image = contrast.from_ct(image, tissue, spacing_mm, rng)
    else:
        image = image ** rng.uniform(0.75, 1.3)
        image *= 1 + (tissue == Tissue.PARENCHYMA) * np.float32(rng.normal(0, 0.06))
        image = image if saturated else contrast.with_bright_fat(image, tissue, rng)
    inserter = CystInserter(
        image, tissue, VoxelGeometry.random(shape, spacing_mm, rng), contrast.fluid, rng
    )
    if rng.random() < 0.4:
        inserter.organ_cysts(int(rng.integers(3, 30)))
    for _ in range(rng.integers(1, 4) if rng.random() < 0.45 else 0):
        inserter.pancreatic_cyst(draw_diameter_mm(rng, large_fraction=0.5))
    if is_ct or rng.random() < 0.15:
        axis = int(not is_ct or rng.random() < 0.6)
        factor = rng.uniform(4.5, 9.5) / SPACING_MM[axis]
        image = thick_slices(torch.from_numpy(image), axis, factor).numpy()
    image = contrast.scanned(image, spacing_mm, rng)
    if rng.random() < 0.4:
        image[outside] = 0  # as a tile is padded
    return image, np.where(outside, IGNORED, _CLASS_OF[tissue])


def _may_hide(scan: T2Background) -> Tensor:
    """Where the organs are not labelled, "other" may be any of them."""
    table = torch.eye(len(PLAN.classes))
    table[0, 2:] = float(Tissue.LIVER not in scan.case.tissues.values())
    return table


def train(run: TrainingRun) -> None:
    data, steps = T2Data.load(run.data, run.root), run.steps or STEPS
    if not data.backgrounds.t2:
        raise InputError("give a recipe with `hosts`, which lists scans with their pancreas")
    context = data.context(run, run.role, steps, run.seed)
    if not (t2 := data.backgrounds.read_t2("train")):
        raise InputError("no T2 scan is for training")
    ct = data.backgrounds.read_ct(run.models.gland, run.progress)
    sources = [_Source.of(scan) for scan in t2 + ct]
    kinds = [source.kind for source in sources]
    chances = np.array([_FRACTIONS[kind] / kinds.count(kind) for kind in kinds])
    weights = torch.tensor(_DICE_WEIGHTS, device=context.device)

    def draw(rng: Generator) -> tuple[Tensor, Tensor, Tensor]:
        count, shape = _BATCHES[rng.integers(len(_BATCHES))]
        chosen = [sources[n] for n in rng.choice(len(sources), count, p=chances / chances.sum())]
        hidden = torch.stack([_may_hide(source.scan) for source in chosen])
        return *collated(_patch(source, shape, rng) for source in chosen), hidden

    def batch_loss(model: Supervised[UNet], batch: tuple[Tensor, Tensor, Tensor]) -> Tensor:
        images, targets, hidden = (each.to(context.device) for each in batch)
        loss = partial(dice_and_cross_entropy, dice_weights=weights, stands_for=hidden)
        return model.loss(images, targets, loss)

    def build() -> Supervised[UNet]:
        return Supervised(UNet.of(PLAN), deep=False)

    network = fit("region", build, draw, batch_loss, Schedule(steps, 4e-3), context).network
    run.save_segmenters(
        {SEGMENTER: Segmenter(PLAN, [network], run.models.compute)},
        data.recipe,
        f"{len(t2)} T2 scans, and {len(ct)} CT scans given random T2-like contrast; {steps} steps",
    )
