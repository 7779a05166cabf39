"""The networks for CT in each preset, and how they are trained."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from pipelines.clinical.structures import CONTEXT_ORGANS
from pipelines.geometry.volume import Array
from pipelines.inference.plan import Detection, Mamba, Plan, Triple, UNetShape, Window
from pipelines.models.folder import LOCATOR, SEGMENTER
from pipelines.training.ct.sampler import Chances
from pipelines.training.ct.segmentation import Stage
from pipelines.training.loop import Schedule
from pipelines.training.partial_labels import CLASSES
from pipelines.training.patches import Shape

Spacing = tuple[float, float, float]

GLAND_CLASSES = CLASSES[:4]
GLAND_WINDOW = Window.between(-120.0, 200.0)
# Much public data was exported in this range. The scale is the gland model's.
PDAC_WINDOW = Window(low=-56, high=180, mean=40, sd=80)
MAMBA_WINDOW = Window.between(-125.0, 225.0)  # level 50, width 350

_CPU_SPACING_MM = (2.0, 1.5, 1.5)
_CPU_UNET = UNetShape.plain((16, 32, 64, 128), (2, 2, 3, 3))
_CPU_BATCHES = ((3, (32, 48, 56)), (2, (40, 48, 64)), (4, (32, 40, 48)))
_CPU_TILE = (80, 96, 144)  # most glands fit into one
# No wider than in the scans with tumours, or wide surroundings would mean "no tumour".
_CPU_DETECTION = Detection(margin_mm=8)

_GLAND = Chances(
    healthy=0.55,
    on_lesion=0.25,
    on_gland=0.8,
    cropped=0.1,
    tumour=0.2,
    cyst=0.2,
    normal=0.05,
    mimic=0.1,
    dilated_duct=0.15,
    fatty=0.15,
    no_fat=0.12,
    unenhanced=0.1,
)
_LOCATOR = replace(_GLAND, healthy=0.65, on_gland=0.45)
_TUMOURS = Chances(
    healthy=0.45, tumour=0.28, cyst=0.55, normal=0.12, mimic=0.15, dilated_duct=0.12, slabs=0.25
)
_CYSTS = replace(_TUMOURS, healthy=0.5, tumour=0.2, cyst=0.75, mimic=0.2, slabs=0.18)


def _plan(
    classes: tuple[str, ...],
    window: Window,
    spacing_mm: Spacing,
    tile: Shape,
    network: UNetShape,
    detection: Detection = _CPU_DETECTION,
    overlap: float = 0.5,
) -> Plan:
    return Plan(
        classes=classes,
        structures={name: (number,) for number, name in enumerate(classes) if number},
        spacing_mm=spacing_mm,
        intensity=window,
        on_lattice=True,
        tile=tile,
        tile_overlap=overlap,
        network=network,
        detection=detection,
    )


def _gland(spacing_mm: Spacing, tile: Shape, network: UNetShape) -> Plan:
    return _plan(GLAND_CLASSES, GLAND_WINDOW, spacing_mm, tile, network, overlap=0.25)


GLAND_PRESETS = {
    "cpu": {
        SEGMENTER: Stage(
            _gland(_CPU_SPACING_MM, _CPU_TILE, _CPU_UNET),
            Schedule(4500, 1.5e-3),
            ((2, (40, 48, 64)), (2, (40, 56, 72)), (3, (32, 48, 56))),
            _GLAND,
        ),
        LOCATOR: Stage(
            _gland(
                (4.0, 4.0, 4.0),
                (96, 128, 128),  # most scans of the abdomen fit into one
                UNetShape.plain((16, 32, 64, 96), (1, 2, 2, 2)),
            ),
            Schedule(1500, 2e-3),
            ((4, (32, 32, 48)), (3, (40, 40, 48))),
            _LOCATOR,
        ),
    },
    "paper": {
        SEGMENTER: Stage(
            _gland(
                (1.5, 1.0, 1.0),
                (80, 96, 128),
                UNetShape.plain((32, 64, 128, 256, 320), (2, 2, 3, 3, 3)),
            ),
            Schedule(60000, 3e-3),
            ((3, (64, 80, 96)), (2, (80, 96, 128))),
            _GLAND,
        ),
        LOCATOR: Stage(
            _gland(
                (3.0, 3.0, 3.0), (64, 96, 96), UNetShape.plain((32, 64, 128, 256), (2, 2, 3, 3))
            ),
            Schedule(20000, 3e-3),
            ((4, (48, 48, 64)), (2, (64, 80, 80))),
            _LOCATOR,
        ),
    },
}


def _mamba(
    spacing_mm: Spacing, tile: Shape, widths: tuple[int, ...], convs: tuple[int, ...], mamba: Mamba
) -> Plan:
    network = UNetShape.plain(widths, convs).model_copy(update={"mamba": mamba})
    detection = _CPU_DETECTION.model_copy(update={"least_confidence": 0.9})
    return _plan(CLASSES, MAMBA_WINDOW, spacing_mm, tile, network, detection)


MAMBA_PRESETS = {
    "cpu": Stage(
        _mamba(
            _CPU_SPACING_MM, _CPU_TILE, (16, 32, 64, 96), (1, 2, 3, 2), Mamba(inner=16, states=4)
        ),
        Schedule(8000, 1.6e-3),
        _CPU_BATCHES,
        _CYSTS,
    ),
    "paper": Stage(
        _mamba(
            (1.0, 1.0, 1.0),
            (128, 128, 128),
            (16, 32, 64, 128, 256),
            (2, 2, 2, 2, 2),
            Mamba(inner=128, states=16),
        ),
        Schedule(30000, 1e-4, weight_decay=5e-4, optimiser="adam"),
        ((16, (128, 128, 128)),),
        _CYSTS,
        mixing=True,
    ),
}


@dataclass(frozen=True)
class PdacPreset:
    folds: int
    teacher: tuple[Stage, ...]  # a cascade, from coarse to fine
    professor: Stage
    student: tuple[Stage, ...]
    fine_tuning_steps: int  # for the student, with any labels that were hidden shown again
    student_starts_as_gland_model: bool = False


def _cpu_pdac(steps: int, learning_rate: float) -> Stage:
    plan = _plan(CLASSES, PDAC_WINDOW, _CPU_SPACING_MM, _CPU_TILE, _CPU_UNET)
    return Stage(plan, Schedule(steps, learning_rate), _CPU_BATCHES, _TUMOURS)


def _wide_pose(rng: Generator) -> tuple[Array, float]:
    turn = Rotation.from_euler("xyz", rng.uniform(-30, 30, 3), degrees=True).as_matrix()
    turn = turn if rng.random() < 0.2 else np.eye(3)
    scale = rng.uniform(0.7, 1.4) if rng.random() < 0.2 else 1.0
    return rng.choice((-1, 1), (3, 1)) * turn * scale, 0.0


def _paper_pdac(spacing_mm: Spacing, patch: Shape, halvings: str, batch: int = 2) -> Stage:
    """`halvings` has a letter for each step down: a for all axes, p for within the plane."""
    stages = len(halvings) + 1
    strides: list[Triple] = [(2 if kind == "a" else 1, 2, 2) for kind in halvings]
    network = UNetShape(
        widths=tuple(min(32 * 2**stage, 320) for stage in range(stages)),
        kernels=((3, 3, 3),) * stages,
        strides=((1, 1, 1), *strides),
        encoder_convs=(2,) * stages,
        decoder_convs=(2,) * (stages - 1),
        norm="instance",
    )
    classes = (*CLASSES, *CONTEXT_ORGANS)
    return Stage(
        _plan(classes, PDAC_WINDOW, spacing_mm, patch, network, Detection(margin_mm=60)),
        Schedule(1000 * 250, 0.01, weight_decay=3e-5, optimiser="sgd"),
        ((batch, patch),),
        replace(_TUMOURS, cropped=0.3),
        pose=_wide_pose,
        deep_supervision=True,
    )


PDAC_PRESETS = {
    "cpu": PdacPreset(
        folds=2,
        teacher=(_cpu_pdac(1400, 4e-3),),
        professor=Stage(
            _plan(
                CLASSES,
                PDAC_WINDOW,
                _CPU_SPACING_MM,
                (32, 40, 40),
                UNetShape.plain((16, 32, 48), (1, 2, 2)),
            ),
            Schedule(250, 5e-3),
            ((3, (24, 32, 32)),),
        ),
        student=(_cpu_pdac(8000, 1.5e-3),),
        fine_tuning_steps=3000,
        student_starts_as_gland_model=True,
    ),
    "paper": PdacPreset(
        folds=5,
        teacher=(
            _paper_pdac((2.85, 1.45, 1.45), (96, 160, 160), "aaaap"),
            _paper_pdac((2.0, 0.71, 0.71), (64, 192, 160), "paaaa"),
        ),
        professor=replace(
            _paper_pdac((2.0, 0.7, 0.7), (24, 64, 80), "paap", batch=3), chances=Chances()
        ),
        student=(
            _paper_pdac((2.53, 1.3, 1.3), (64, 192, 192), "aaaap"),
            _paper_pdac((2.0, 0.76, 0.76), (48, 192, 192), "paaap"),
        ),
        fine_tuning_steps=100 * 250,
    ),
}
