"""Finding the pancreas in a whole CT, then segmenting it in that region."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from pipelines.clinical import structures
from pipelines.clinical.structures import VESSELS
from pipelines.findings import ModelId, NotAssessed
from pipelines.geometry import components
from pipelines.geometry.resample import interpolate
from pipelines.geometry.volume import Array, Grid, Mask, Volume, box_of
from pipelines.gland.locate import Locator, around
from pipelines.inference.device import Compute
from pipelines.inference.segmenter import Segmenter, StructureMaps
from pipelines.models.folder import BUNDLED, read_card
from pipelines.models.weights import load_main_segmenter
from pipelines.timing import Timings

ROLE = "gland"

MIN_GLAND_ML = 5.0
# An atrophic neck or a fatty stretch leaves a gap in the segmentation. A large component is kept
# across a wider gap than a small one.
MIN_COMPONENT_ML, SMALL_REACH_MM = 0.3, 20.0
LARGE_COMPONENT_ML, LARGE_REACH_MM = 2.5, 45.0


@dataclass(frozen=True)
class Gland:
    mask: Mask  # one component, on the volume's grid
    bridged: bool  # whether thin lines had to be drawn to make it so
    left_out_ml: float  # what the locator took for gland, well away from the segmentation
    confidence: float  # the segmenter's mean probability inside the mask
    veins: Array  # probabilities on `region`
    arteries: Array
    region: Grid
    maps: StructureMaps | None = None  # the segmenter's, for its other roles


@dataclass(frozen=True)
class _GlandSegmentation:
    maps: StructureMaps
    probability: Array
    mask: Mask
    guess: Mask

    @property
    def grid(self) -> Grid:
        return self.maps.grid

    @property
    def left_out_ml(self) -> float:
        distances_mm, _ = KDTree(self.mask.points).query(self.guess.points)
        return float(np.mean(distances_mm > 10) * self.guess.volume_ml)

    @property
    def confidence(self) -> float:
        inside = self.probability[self.mask.whole()]
        return float(inside.mean()) if inside.size else 0.0


@dataclass(frozen=True)
class GlandModel:
    ids: tuple[ModelId, ...]  # its own, then the bundled model's if that does part of the work
    locator: Locator
    segmenter: Segmenter
    vessel_segmenter: Segmenter | None  # for a segmenter that knows no veins and arteries

    @staticmethod
    def load(folder: Path, compute: Compute) -> GlandModel:
        card, locator = read_card(folder, ROLE), Locator.load(folder, compute)
        segmenter, vessel_segmenter = load_main_segmenter(folder, compute), None
        ids = [card.id, locator.id]
        if not set(VESSELS) <= set(segmenter.plan.structures):
            ids.append(read_card(BUNDLED / ROLE).id)
            vessel_segmenter = load_main_segmenter(BUNDLED / ROLE, compute)
        return GlandModel(tuple(dict.fromkeys(ids)), locator, segmenter, vessel_segmenter)

    def find(self, volume: Volume, timings: Timings) -> Gland | NotAssessed:
        if not looks_like_hounsfield_units(volume):
            return NotAssessed("the values are not Hounsfield units: is the rescale missing?")
        with timings.stage("locate"):
            candidates = self.locator.candidates(volume)
        with timings.stage("outline"):
            segmentations = [self._segment(volume, candidate) for candidate in candidates]
            best = max(
                segmentations, key=lambda o: o.mask.volume_ml * o.confidence**8, default=None
            )
            if best is None or best.mask.volume_ml < MIN_GLAND_ML:
                return NotAssessed("the model located no pancreas in these images", self.ids)
            bridged = ndimage.label(best.mask.voxels)[1] > 1
            vessels = best.maps
            if self.vessel_segmenter:
                region = around(*best.mask.bounds, volume.grid)
                vessels = self.vessel_segmenter.structures(volume, region)
            return Gland(
                _on_grid(best, volume.grid),
                bridged,
                best.left_out_ml,
                best.confidence,
                vessels.of("veins"),
                vessels.of("arteries"),
                vessels.grid,
                best.maps,
            )

    def _segment(self, volume: Volume, guess: Mask) -> _GlandSegmentation:
        """Segment around a guess, widening the region while the gland runs out of it."""
        low, high = guess.bounds
        for _ in range(4):
            maps = self.segmenter.structures(volume, around(low, high, volume.grid))
            probability, grid = maps.of(*structures.GLAND), maps.grid
            mask = Mask.of(main_components(probability, grid), grid)
            if not mask.voxels.any():
                break
            found_low, found_high = mask.bounds
            low, high = np.minimum(low, found_low), np.maximum(high, found_high)
            wanted_low, wanted_high = around(low, high, volume.grid)
            if max((grid.bounds[0] - wanted_low).max(), (wanted_high - grid.bounds[1]).max()) < 8:
                break
        return _GlandSegmentation(maps, probability, mask, guess)


def looks_like_hounsfield_units(volume: Volume) -> bool:
    """Any CT of a body has fat, air or noise below zero."""
    sample = np.linspace(0, volume.grid.shape[0] - 1, 9).round().astype(int)
    return any(volume.read_slice(int(index)).min() < 0 for index in sample)


def main_components(probability: Array, grid: Grid) -> Array:
    """The largest component, and the confident components near it."""
    whole = probability > 0.5
    probability = probability[box := box_of(whole, pad=1)]
    numbered, count = ndimage.label(whole[box])
    numbers = np.arange(1, count + 1)
    size_ml = np.bincount(numbered.ravel(), minlength=count + 1)[1:] * grid.voxel_ml[0]
    sure = ndimage.maximum(probability, numbered, numbers) > np.float32(0.8) if count else False
    kept = np.isin(numbered, numbers[(size_ml >= MIN_COMPONENT_ML) & sure])
    large = kept & np.isin(numbered, numbers[size_ml >= LARGE_COMPONENT_ML])
    trunk = components.join(large, grid.spacing_mm, LARGE_REACH_MM)
    whole[box] = components.join(trunk | (kept & ~large), grid.spacing_mm, SMALL_REACH_MM) & kept
    return np.asarray(whole)


def _on_grid(segmentation: _GlandSegmentation, grid: Grid) -> Mask:
    near = ndimage.binary_dilation(segmentation.mask.whole(), iterations=2)
    box = grid.box_around(*segmentation.mask.bounds, pad=4)
    target = grid.crop(box)
    voxels = (
        interpolate((segmentation.probability * near)[None], segmentation.grid, target)[0] > 0.5
    )
    numbered, _ = ndimage.label(voxels)
    size_ml = np.bincount(numbered.ravel()) * target.voxel_ml.mean()
    voxels &= (size_ml >= MIN_COMPONENT_ML / 2)[numbered]
    return Mask(grid, box, components.join(voxels, target.spacing_mm))
