"""The coarse search for the pancreas, which tells a fine network where to look."""

from pathlib import Path
from typing import Self

import numpy as np
from scipy import ndimage

from pipelines.clinical.structures import GLAND
from pipelines.geometry.volume import Array, Grid, Mask, Region, Volume
from pipelines.inference.device import Compute
from pipelines.models.folder import BUNDLED, LOCATOR, Plans, peek_card, read_plan
from pipelines.models.weights import SegmentationModel, load_segmenter
from pipelines.timing import Timings

CANDIDATES = 3
MIN_CANDIDATE_ML = 1.0
REACH_MM = 45.0  # components this near each other are one candidate
# Around the gland, along (x, y, z). The room behind it takes in the aorta.
MARGINS_MM = np.array([15.0, 12.0, 16.0]), np.array([15.0, 40.0, 16.0])


def around(low: Array, high: Array, scan: Grid) -> Region:
    """What a fine network is shown of a gland with these bounds."""
    return scan.widened((low, high), MARGINS_MM)


class Locator(SegmentationModel):
    @classmethod
    def load(cls, folder: Path, compute: Compute) -> Self:
        """A model's own, or the bundled one for CT if it has none."""
        plans = read_plan(folder, Plans).root
        if LOCATOR not in plans:
            return cls.load(BUNDLED / "gland", compute)
        return cls(peek_card(folder), load_segmenter(folder, plans[LOCATOR], compute, LOCATOR))

    def candidates(self, volume: Volume, timings: Timings | None = None) -> list[Mask]:
        """The places that look most like a pancreas, best first."""
        gland = self.segmenter.plan.labels_of(*GLAND)
        prediction = self.segmenter.predict(volume, None, [gland], timings)
        probability, grid = prediction.probabilities()[1], prediction.grid
        likely = probability > 0.4
        reach = np.round(REACH_MM / np.array(grid.spacing_mm)).astype(int) | 1
        groups, count = ndimage.label(ndimage.maximum_filter(likely, reach))
        weight = probability[likely] ** 2 * grid.voxel_ml[0]
        scores = np.bincount(groups[likely], weight, minlength=count + 1)[1:]
        enough = max(MIN_CANDIDATE_ML, scores.max(initial=0) / 3)
        best = [i for i in np.argsort(-scores)[:CANDIDATES] if scores[i] >= enough]
        return [Mask.of(likely & (groups == i + 1), grid) for i in best]
