"""Where the pancreas is on T2, which is where cysts are sought."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from pipelines.clinical.structures import GLAND
from pipelines.findings import NotAssessed
from pipelines.geometry.resample import interpolate
from pipelines.geometry.volume import Array, Grid, Mask, Volume
from pipelines.gland.locate import Locator, around
from pipelines.gland.model import main_components
from pipelines.gland.plausibility import gaps_within, is_cut_off
from pipelines.inference.device import Compute
from pipelines.models.folder import LOCATOR, Plans, read_card, read_plan
from pipelines.models.weights import SegmentationModel, load_main_segmenter

ROLE = "gland-mr"
NEIGHBOURS = (("liver",), ("kidney_right", "kidney_left"), ("spleen",))
MIN_FOUND_ML, MIN_WHOLE_ML, MAX_ML = 8.0, 18.0, 400.0
MIN_NEIGHBOUR_ML, NEARBY_MM = 30.0, 60.0
MARGIN_MM = 25.0
FAINT, FAINT_SECTION_MM2 = 0.05, 700.0
NARROW_MM = 65.0  # from right to left


@dataclass(frozen=True)
class Region:
    gland: Mask  # its box has a margin
    in_gland: Array  # probabilities in that box
    in_neighbour: Array  # of the liver, a kidney or the spleen

    @property
    def doubt(self) -> str | None:
        """Why this may not be the whole gland."""
        if is_cut_off(self.gland) or self._fades_at_an_end:
            return "the pancreas is cut off by the edge of the scan"
        if gaps_within(self.gland):
            return "slices are missing within the pancreas"
        if not MIN_WHOLE_ML <= self.gland.volume_ml <= MAX_ML:
            return (
                "the outline's volume is implausible for a whole pancreas "
                f"(outside {MIN_WHOLE_ML:.0f} to {MAX_ML:.0f} ml)"
            )
        return None

    @property
    def _fades_at_an_end(self) -> bool:
        """The network marks too little in the first and last slices, even of a cut gland."""
        gland, grid = self.gland, self.gland.grid
        is_narrow = gland.bounds[1][0] - gland.bounds[0][0] < NARROW_MM
        for end in (0, grid.shape[0] - 1):
            if gland.box[0].start <= end < gland.box[0].stop:
                faint = self.in_gland[end - gland.box[0].start] > FAINT
                if is_narrow or faint.sum() * np.prod(grid.spacing_mm[1:]) > FAINT_SECTION_MM2:
                    return True
        return False


@dataclass(frozen=True)
class RegionModel(SegmentationModel):
    locator: Locator | None

    @classmethod
    def load(cls, folder: Path, compute: Compute) -> Self:
        card, plans = read_card(folder, ROLE), read_plan(folder, Plans).root
        locator = Locator.load(folder, compute) if LOCATOR in plans else None
        return cls(card, load_main_segmenter(folder, compute), locator)

    def find(self, volume: Volume) -> Region | NotAssessed:
        none = NotAssessed("the model located no pancreas in these images", (self.id,))
        plan, within = self.segmenter.plan, None
        if self.locator:
            if not (guesses := self.locator.candidates(volume)):
                return none
            within = around(*guesses[0].bounds, volume.grid)
        organs = [labels for names in NEIGHBOURS if (labels := plan.labels_of(*names))]
        prediction = self.segmenter.predict(volume, within, [plan.labels_of(*GLAND), *organs])
        probabilities, grid = prediction.probabilities(), prediction.grid
        in_gland, in_organs = probabilities[1], probabilities[2:]
        mask = Mask.of(main_components(in_gland, grid), grid)
        if mask.volume_ml < MIN_FOUND_ML:
            return none
        can_tell = len(organs) == len(NEIGHBOURS) and not self.locator
        if can_tell and not _in_upper_abdomen(mask, in_organs):
            return none
        layers = np.stack([in_gland, in_organs.max(axis=0, initial=0)])
        region = _on_scan(mask, layers, volume.grid)
        return region if region.gland.voxels.any() else none


def _in_upper_abdomen(mask: Mask, in_organs: Array) -> bool:
    """Bowel can pass for a gland, and a brain for a liver, but not with a second organ nearby."""
    box = mask.grid.box_around(*mask.bounds, margin_mm=NEARBY_MM)
    sizes_ml = [Mask(mask.grid, box, organ[box] > 0.5).volume_ml for organ in in_organs]
    return sum(size_ml >= MIN_NEIGHBOUR_ML for size_ml in sizes_ml) >= 2


def _on_scan(mask: Mask, probabilities: Array, grid: Grid) -> Region:
    box = grid.box_around(*mask.bounds, margin_mm=MARGIN_MM)
    channels = np.concatenate([mask.whole()[None], probabilities])
    near, in_gland, in_neighbour = interpolate(channels, mask.grid, grid.crop(box))
    return Region(Mask(grid, box, (near > 0.1) & (in_gland > 0.5)), in_gland, in_neighbour)
