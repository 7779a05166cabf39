"""Matching detected lesions with those of a reference."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pipelines.geometry.volume import Array, Mask


@dataclass(frozen=True)
class Matching:
    """Of masks on one grid. By default any overlap finds a reference."""

    references: Sequence[Mask]
    detections: Sequence[Mask]
    min_dice: float = 0.0  # a reference is found if its Dice is above this
    pooled: bool = False  # the detections count as one, so a false positive lowers the Dice

    @cached_property
    def pairs(self) -> Array:
        """Dice, with a row for each reference and a column for each detection."""
        rows = [[_dice(each, found) for found in self.detections] for each in self.references]
        return np.reshape(rows, (len(self.references), len(self.detections)))

    @cached_property
    def dice(self) -> list[float]:
        """Of each reference."""
        if self.pooled and self.pairs.any():
            return [_dice(each, Mask.union(self.detections)) for each in self.references]
        return [float(row.max(initial=0)) for row in self.pairs]

    @property
    def found(self) -> list[bool]:
        return [each > self.min_dice for each in self.dice]

    def closest(self, reference: int) -> int:
        """The index of the detection that fits a reference best."""
        return int(self.pairs[reference].argmax())

    def hits(self, detection: int) -> list[int]:
        """The indices of the references that a detection finds on its own."""
        return [int(each) for each in np.flatnonzero(self.pairs[:, detection] > self.min_dice)]

    @property
    def is_false_positive(self) -> list[bool]:
        """Of each detection: it touches no reference."""
        return [not column.any() for column in self.pairs.T]


def _dice(one: Mask, other: Mask) -> float:
    both = one.within(other.box)[other.voxels].sum()
    return float(2 * both / (one.voxels.sum() + other.voxels.sum())) if both else 0.0
