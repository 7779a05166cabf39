"""What the CT stacks examined so far say of others in the same frame of reference."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from dicom_node.series.files import text
from dicom_node.series.stacks import Stack
from pipelines.context import Scan
from pipelines.geometry.volume import Region
from pipelines.gland.model import Gland
from pipelines.gland.plausibility import (
    MAX_GAP_MM,
    MIN_CONFIDENCE,
    is_cut_off,
    leaves_field_of_view,
)

BREATH_MM = 30.0  # how far the gland may move from one breath-hold to the next
MIN_SIGHTING_ML = 10.0  # less may be a loop of bowel
BEYOND_CUT_MM = 15.0  # how far a gland that is cut off is taken to go on
# Of a sighting's extent. A segmentation may overshoot, so a stack need not hold all of it.
NEARLY_ALL, MUCH = 0.8, 0.5
_STEP_MM = 5.0


@dataclass
class _Known:
    sightings: list[Region] = field(default_factory=list)  # of the gland, or a part of it
    searched: list[Region] = field(default_factory=list)


class Survey:
    def __init__(self) -> None:
        self._known: dict[str, _Known] = defaultdict(_Known)
        self._noted: set[Stack] = set()

    def _around(self, stack: Stack) -> _Known:
        frame_of_reference = text(stack.first.header, "FrameOfReferenceUID")
        return self._known[frame_of_reference] if frame_of_reference else _Known()

    def note(self, stack: Stack, scan: Scan) -> None:
        """An image that the models cannot judge says nothing of the others."""
        if stack.modality != "CT" or stack in self._noted:
            return
        self._noted.add(stack)
        known, gland, grid = self._around(stack), scan.gland, scan.volume.grid
        if scan.shows_no_gland:
            known.searched.append(grid.bounds)
        if not isinstance(gland, Gland) or scan.image_doubt:
            return
        if _would_show_a_lesion(scan, gland):
            known.searched.append(grid.bounds)
        if gland.confidence >= MIN_CONFIDENCE and gland.mask.volume_ml >= MIN_SIGHTING_ML:
            low, high = gland.mask.bounds
            if is_cut_off(gland.mask):
                low = low - BEYOND_CUT_MM * np.isclose(low, grid.bounds[0], atol=1)
                high = high + BEYOND_CUT_MM * np.isclose(high, grid.bounds[1], atol=1)
            known.sightings.append((low, high))

    def may_hold(self, stack: Stack, share: float) -> bool:
        """Whether it may show this share of the gland.

        Sightings that touch are of one gland. Of those that lie apart, any may be the true one.
        """
        sightings = self._around(stack).sightings
        missed = [each for each in sightings if _share_within(each, stack.grid.bounds) < share]
        return not sightings or any(
            not any(_touch(each, other) for other in missed) for each in sightings
        )

    def unsearched_mm(self, stack: Stack) -> float:
        """How much of its length no stack with as wide a field of view has shown."""
        low, high = stack.grid.bounds
        levels = np.arange(low[2] + _STEP_MM / 2, high[2], _STEP_MM)
        for start, stop in self._around(stack).searched:
            if (np.maximum(start - low, high - stop)[:2] <= BREATH_MM).all():
                levels = levels[(levels < start[2]) | (levels > stop[2])]
        return len(levels) * _STEP_MM


def _would_show_a_lesion(scan: Scan, gland: Gland) -> bool:
    """Anywhere within its bounds, as well as another stack might."""
    return (
        scan.phase.name not in ("unenhanced", "delayed")
        and all(gap.step_mm <= MAX_GAP_MM for gap in scan.volume.grid.gaps)
        and not (scan.doubt and leaves_field_of_view(gland.mask, scan.volume))
    )


def _share_within(sighting: Region, scan: Region) -> float:
    """Along the axis where it fits worst, after the breath that suits it best."""
    extent = np.maximum(sighting[1] - sighting[0], 1)
    overlap = np.minimum(sighting[1], scan[1]) - np.maximum(sighting[0], scan[0])
    return float((np.minimum(overlap + BREATH_MM, scan[1] - scan[0]) / extent).min())


def _touch(a: Region, b: Region) -> bool:
    return bool((np.maximum(a[0], b[0]) <= np.minimum(a[1], b[1])).all())
