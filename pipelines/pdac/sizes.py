"""The networks of the teacher, the professor and the student, in each size."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from pipelines.inference.plan import Detection, Plan, Triple, UNetShape, Window
from pipelines.structures import CONTEXT_ORGANS
from pipelines.training.loop import Schedule
from pipelines.training.patches import Pose, Shape, gentle_pose
from pipelines.volume import Array

# The first four are the gland model's, so that a student can start from its outliner.
CLASSES = ("other", "pancreas", "veins", "arteries", "tumour", "pancreatic_duct", "bile_duct")
TUMOUR = CLASSES.index("tumour")
# Much public data was exported in this range. The scale is the gland model's.
WINDOW = Window(low=-56, high=180, mean=40, sd=80)


# Briefly trained networks draw too small. Out of fold, the teacher's Dice is 0.36 with the edge at
# a probability of 0.5, and 0.41 at 0.1.
_CPU_DETECTION = Detection(margin_mm=8, outline_at=0.1)


@dataclass(frozen=True)
class Stage:
    plan: Plan
    schedule: Schedule
    batches: tuple[tuple[int, Shape], ...]
    pose: Pose = gentle_pose
    deep_supervision: bool = False

    def lasting(self, steps: int) -> "Stage":
        return replace(self, schedule=replace(self.schedule, steps=steps))


@dataclass(frozen=True)
class Size:
    folds: int
    teacher: tuple[Stage, ...]  # a cascade, from coarse to fine
    professor: Stage
    student: tuple[Stage, ...]
    closing_steps: int  # for the student, with any labels that were hidden shown again
    always_closes: bool = False
    partner_steps: int = 0  # of a second student, whose logits are averaged with the first one's
    student_starts_as_gland_model: bool = False

    def lasting(self, steps: int) -> "Size":
        return replace(
            self,
            teacher=tuple(stage.lasting(steps) for stage in self.teacher),
            professor=self.professor.lasting(steps),
            student=tuple(stage.lasting(steps) for stage in self.student),
            closing_steps=steps,
            partner_steps=steps if self.partner_steps else 0,
        )


def _plan(
    classes: tuple[str, ...],
    spacing_mm: tuple[float, float, float],
    tile: Shape,
    network: UNetShape,
    detection: Detection,
) -> Plan:
    return Plan(
        classes=classes,
        structures={name: (number,) for number, name in enumerate(classes) if number},
        spacing_mm=spacing_mm,
        intensity=WINDOW,
        tile=tile,
        tile_overlap=0.5,
        network=network,
        detection=detection,
    )


def _cpu(steps: int, learning_rate: float) -> Stage:
    network = UNetShape.plain((16, 32, 64, 128), (2, 2, 3, 3))
    return Stage(
        _plan(CLASSES, (2.0, 1.5, 1.5), (40, 48, 64), network, _CPU_DETECTION),
        Schedule(steps, learning_rate),
        batches=((3, (32, 48, 56)), (2, (40, 48, 64)), (4, (32, 40, 48))),
    )


def _wide_pose(rng: Generator) -> tuple[Array, float]:
    turn = Rotation.from_euler("xyz", rng.uniform(-30, 30, 3), degrees=True).as_matrix()
    turn = turn if rng.random() < 0.2 else np.eye(3)
    scale = rng.uniform(0.7, 1.4) if rng.random() < 0.2 else 1.0
    return rng.choice((-1, 1), (3, 1)) * turn * scale, 0.0


def _paper(
    spacing_mm: tuple[float, float, float], patch: Shape, halvings: str, batch: int = 2
) -> Stage:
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
    return Stage(
        _plan((*CLASSES, *CONTEXT_ORGANS), spacing_mm, patch, network, Detection(margin_mm=60)),
        Schedule(1000 * 250, 0.01, weight_decay=3e-5, as_nnunet=True),
        batches=((batch, patch),),
        pose=_wide_pose,
        deep_supervision=True,
    )


SIZES = {
    "cpu": Size(
        folds=2,
        teacher=(_cpu(1400, 4e-3),),
        professor=Stage(
            _plan(
                CLASSES,
                (2.0, 1.5, 1.5),
                (32, 40, 40),
                UNetShape.plain((16, 32, 48), (1, 2, 2)),
                _CPU_DETECTION,
            ),
            Schedule(250, 5e-3),
            batches=((3, (24, 32, 32)),),
        ),
        student=(_cpu(1400, 2e-3),),
        closing_steps=7000,
        always_closes=True,
        partner_steps=3500,
        student_starts_as_gland_model=True,
    ),
    "paper": Size(
        folds=5,
        teacher=(
            _paper((2.85, 1.45, 1.45), (96, 160, 160), "aaaap"),
            _paper((2.0, 0.71, 0.71), (64, 192, 160), "paaaa"),
        ),
        professor=_paper((2.0, 0.7, 0.7), (24, 64, 80), "paap", batch=3),
        student=(
            _paper((2.53, 1.3, 1.3), (64, 192, 192), "aaaap"),
            _paper((2.0, 0.76, 0.76), (48, 192, 192), "paaap"),
        ),
        closing_steps=100 * 250,
    ),
}
