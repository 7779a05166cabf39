"""Finding the pancreas in a whole CT, then outlining it in that region."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from pydantic import BaseModel
from scipy import ndimage
from scipy.spatial import KDTree
from torch import nn

from pipelines import pieces
from pipelines.findings import ModelId, NotAssessed
from pipelines.inference.segmenter import Plan, Segmenter
from pipelines.models.folder import read_card, read_plan
from pipelines.models.weights import load_weights
from pipelines.resample import interpolate
from pipelines.timing import Timings
from pipelines.volume import Array, Grid, Mask, Volume

ROLE = "gland"
GLAND, VEIN, ARTERY = 1, 2, 3

CANDIDATES = 3
SMALLEST_CANDIDATE_ML = 1.0
SMALLEST_GLAND_ML = 5.0
# An atrophic neck or a fatty stretch leaves a gap in the outline. A large piece is believed
# across a wider gap than a small one.
SMALLEST_PIECE_ML, SMALL_REACH_MM = 0.3, 20.0
LARGE_PIECE_ML, LARGE_REACH_MM = 2.5, 45.0
# Around the gland, along (x, y, z). The room behind it takes in the aorta.
MARGIN_LOW_MM = np.array([15.0, 12.0, 16.0])
MARGIN_HIGH_MM = np.array([15.0, 40.0, 16.0])


class GlandPlan(BaseModel):
    locator: Plan
    outliner: Plan


@dataclass(frozen=True)
class Gland:
    mask: Mask  # one piece, on the volume's grid
    bridged: bool  # whether threads had to be drawn to make it so
    left_out_ml: float  # what the locator took for gland, well away from the outline
    confidence: float  # the outliner's mean probability inside the mask
    veins: Array  # probabilities on `region`
    arteries: Array
    region: Grid


@dataclass(frozen=True)
class _Outline:
    probabilities: Array
    grid: Grid
    mask: Mask
    guess: Mask

    @property
    def left_out_ml(self) -> float:
        outlined = KDTree(self.grid.points(self.mask.indices))
        distances_mm, _ = outlined.query(self.guess.grid.points(self.guess.indices))
        return float(np.mean(distances_mm > 10) * self.guess.volume_ml)

    @property
    def confidence(self) -> float:
        inside = self.probabilities[GLAND][self.mask.whole()]
        return float(inside.mean()) if inside.size else 0.0


@dataclass(frozen=True)
class GlandModel:
    id: ModelId
    locator: Segmenter
    outliner: Segmenter

    @staticmethod
    def load(folder: Path, device: torch.device) -> GlandModel:
        card, plan = read_card(folder, ROLE), read_plan(folder, GlandPlan)
        locator, outliner = plan.locator.build(), plan.outliner.build()
        load_weights(nn.ModuleDict({"locator": locator, "outliner": outliner}), folder, device)
        return GlandModel(
            card.id, Segmenter(plan.locator, locator), Segmenter(plan.outliner, outliner)
        )

    def find(self, volume: Volume, timings: Timings) -> Gland | NotAssessed:
        if not _looks_like_hounsfield_units(volume):
            return NotAssessed("the values are not Hounsfield units: is the rescale missing?")
        with timings.stage("locate"):
            candidates = self._locate(volume)
        with timings.stage("outline"):
            outlines = [self._outline(volume, candidate) for candidate in candidates]
            best = max(outlines, key=lambda o: o.mask.volume_ml * o.confidence**8, default=None)
            if best is None or best.mask.volume_ml < SMALLEST_GLAND_ML:
                return NotAssessed("the model located no pancreas in these images", (self.id,))
            bridged = ndimage.label(best.mask.voxels)[1] > 1
            veins, arteries = best.probabilities[[VEIN, ARTERY]]
            return Gland(
                _on_grid(best, volume.grid),
                bridged,
                best.left_out_ml,
                best.confidence,
                veins,
                arteries,
                best.grid,
            )

    def _locate(self, volume: Volume) -> list[Mask]:
        """The places that look most like a pancreas, best first."""
        probabilities, grid = self.locator.predict(volume, *volume.grid.bounds)
        likely = probabilities[GLAND] > 0.4
        reach = np.round(LARGE_REACH_MM / np.array(grid.spacing_mm)).astype(int) | 1
        groups, count = ndimage.label(ndimage.maximum_filter(likely, reach))
        weight = np.where(likely, probabilities[GLAND] ** 2, 0) * grid.voxel_ml[0]
        scores = ndimage.sum_labels(weight, groups, range(1, count + 1))
        enough = max(SMALLEST_CANDIDATE_ML, scores.max(initial=0) / 3)
        best = [i for i in np.argsort(-scores)[:CANDIDATES] if scores[i] >= enough]
        return [Mask.of(likely & (groups == i + 1), grid) for i in best]

    def _outline(self, volume: Volume, guess: Mask) -> _Outline:
        """Outline around a guess, widening the region while the gland runs out of it."""
        scan_low, scan_high = volume.grid.bounds
        low, high = guess.bounds
        for _ in range(4):
            probabilities, grid = self.outliner.predict(
                volume,
                np.maximum(low - MARGIN_LOW_MM, scan_low),
                np.minimum(high + MARGIN_HIGH_MM, scan_high),
            )
            mask = Mask.of(_main_pieces(probabilities[GLAND], grid), grid)
            if not mask.voxels.any():
                break
            found_low, found_high = mask.bounds
            if max((low - found_low).max(), (found_high - high).max()) < 8:
                break
            low, high = np.minimum(low, found_low), np.maximum(high, found_high)
        return _Outline(probabilities, grid, mask, guess)


def _looks_like_hounsfield_units(volume: Volume) -> bool:
    """Any CT of a body has fat, air or noise below zero."""
    sample = np.linspace(0, volume.grid.shape[0] - 1, 9).round().astype(int)
    return any(volume.read_slice(int(index)).min() < 0 for index in sample)


def _main_pieces(probability: Array, grid: Grid) -> Array:
    """The largest piece, and the confident pieces near it."""
    numbered, count = ndimage.label(probability > 0.5)
    numbers = np.arange(1, count + 1)
    size_ml = np.bincount(numbered.ravel(), minlength=count + 1)[1:] * grid.voxel_ml[0]
    sure = ndimage.maximum(probability, numbered, numbers) > np.float32(0.8) if count else False
    kept = np.isin(numbered, numbers[(size_ml >= SMALLEST_PIECE_ML) & sure])
    large = kept & np.isin(numbered, numbers[size_ml >= LARGE_PIECE_ML])
    trunk = pieces.join(large, grid.spacing_mm, LARGE_REACH_MM)
    return np.asarray(pieces.join(trunk | (kept & ~large), grid.spacing_mm, SMALL_REACH_MM) & kept)


def _on_grid(outline: _Outline, grid: Grid) -> Mask:
    near = ndimage.binary_dilation(outline.mask.whole(), iterations=2)
    box = grid.box_around(*outline.mask.bounds, pad=4)
    target = grid.crop(box)
    voxels = interpolate((outline.probabilities[GLAND] * near)[None], outline.grid, target)[0] > 0.5
    numbered, _ = ndimage.label(voxels)
    size_ml = np.bincount(numbered.ravel()) * target.voxel_ml.mean()
    voxels &= (size_ml >= SMALLEST_PIECE_ML / 2)[numbered]
    return Mask(grid, box, pieces.join(voxels, target.spacing_mm))
