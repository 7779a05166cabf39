"""What a simulated lesion is like. The ranges are chosen for variety, not taken from a cohort."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from pipelines.geometry.volume import Array
from pipelines.training.augmentation import log_uniform

Range = tuple[float, float]
MAX_DUCT_MM = 13.0


class DesignRanges(NamedTuple):
    """The ranges that a lesion's design is drawn from, and the chances of its extras."""

    diameter_mm: Range
    lobes: tuple[int, int] = (1, 1)
    chambers: tuple[int, int] = (1, 1)
    wall_mm: Range = (0, 0)
    solid_fraction: Range = (0, 0)
    elongation: Range = (1, 1.5)
    nodule_chance: float = 0.0
    calcium_chance: float = 0.0
    has_scar: bool = False


CYSTS = {
    "plain": (0.36, DesignRanges((6, 50), nodule_chance=0.08)),
    "cluster": (0.26, DesignRanges((9, 45), (2, 5), (1, 5), nodule_chance=0.2, calcium_chance=0.1)),
    "walled": (
        0.16,
        DesignRanges((18, 75), (1, 2), (1, 5), (0.8, 3), nodule_chance=0.3, calcium_chance=0.25),
    ),
    "honeycomb": (0.12, DesignRanges((18, 60), (4, 8), (8, 26), calcium_chance=0.3, has_scar=True)),
    "partly solid": (
        0.10,
        DesignRanges((22, 70), (1, 2), (1, 2), (1, 3), (0.15, 0.5), calcium_chance=0.3),
    ),
}
NEIGHBOURS_CYST = DesignRanges((8, 55))
BOWEL = DesignRanges((40, 75), wall_mm=(1.5, 4), elongation=(2.4, 4))


@dataclass(frozen=True)
class Design:
    diameter_mm: float
    lobes: int = 1
    chambers: int = 1
    septum_mm: float = 1.0
    wall_mm: float = 0.0
    solid_fraction: float = 0.0
    elongation: float = 1.0
    nodules_mm: tuple[float, ...] = ()
    calcified: bool = False  # in the scar if there is one, else in the rim
    has_scar: bool = False
    fluid_hu: float = 10.0
    enhancement: float = 1.0  # of its soft parts above fluid, as a fraction of the gland's
    shape_seed: int | None = None  # gives the same shape wherever it is inserted

    @staticmethod
    def draw(kind: DesignRanges, rng: Generator) -> Design:
        diameter_mm = log_uniform(*kind.diameter_mm, rng)
        nodules = rng.integers(1, 3) * (rng.random() < kind.nodule_chance)
        return Design(
            diameter_mm,
            int(rng.integers(*kind.lobes, endpoint=True)),
            int(rng.integers(*kind.chambers, endpoint=True)),
            rng.uniform(0.5, 1.5),
            rng.uniform(*kind.wall_mm),
            rng.uniform(*kind.solid_fraction),
            rng.uniform(*kind.elongation),
            tuple(np.minimum(rng.uniform(3, 12, nodules), 0.4 * diameter_mm)),
            rng.random() < kind.calcium_chance,
            kind.has_scar,
            rng.triangular(-4, 9, 32),
            rng.uniform(0.6, 1.15),
        )


def draw_cyst(rng: Generator) -> Design:
    weights, kinds = zip(*CYSTS.values(), strict=True)
    return Design.draw(kinds[rng.choice(len(kinds), p=weights)], rng)


def duct_radius_mm(
    along: Array, rng: Generator, calibre_mm: float | None = None, start: float | None = None
) -> Array:
    """Of a dilated duct at these places, from 0 at the head's end to 1.

    It is dilated upstream of `start`, tapers to the tail, and is slightly beaded.
    """
    calibre_mm = calibre_mm or log_uniform(2.5, MAX_DUCT_MM, rng)
    start, end = start or rng.choice([0.06, rng.uniform(0.1, 0.55)]), rng.uniform(0.85, 0.98)
    knots = np.maximum.accumulate((start, start + 0.03, 0.6, end - 0.03, end))
    taper = np.interp(along, knots, (0, 1, 0.9, 0.5, 0))
    beads = 1 + rng.uniform(0, 0.15) * np.sin(along * rng.uniform(30, 70) + rng.uniform(0, 7))
    return np.asarray(calibre_mm / 2 * taper * beads)
