"""Running the lesion network around the gland, and taking lesions and ducts from its output."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy import ndimage

from pipelines.findings import ModelId
from pipelines.inference.device import Compute
from pipelines.inference.segmenter import Segmenter
from pipelines.models.folder import Phase, read_card
from pipelines.models.weights import load_outliner
from pipelines.resample import interpolate, resample
from pipelines.volume import Array, Grid, Mask, Volume

ROLE = "pdac"
SMALLEST_LESION_ML = 0.1
SMALLEST_DUCT_ML = 0.03
GLAND_REACH_MM = 5.0
# The networks take a bulky but normal head for a mass. So a lesion that is no darker than the gland
# has to be almost certain. Out of fold, this drops five false lesions for two true ones.
DARKER_HU, CERTAIN = 10.0, 0.9
CORE_ML = 1.0  # a lesion's confidence is its mean probability over the likeliest this much


@dataclass(frozen=True)
class Candidate:
    voxels: Array  # on the network's grid
    confidence: float
    against_gland_hu: float  # its median minus that of the rest


@dataclass(frozen=True)
class Reading:
    """Probabilities by structure, of those that the network knows."""

    probabilities: dict[str, Array]
    grid: Grid
    volume: Volume
    gland: Mask
    outline_at: float = 0.5

    @cached_property
    def _in_gland(self) -> Array:
        indices = self.grid.indices(self.gland.grid.points(self.gland.indices)).round().astype(int)
        inside = np.zeros(self.grid.shape, bool)
        inside[tuple(indices.clip(0, np.array(inside.shape) - 1).T)] = True
        return inside

    @cached_property
    def _near_gland(self) -> Array:
        distance_mm = ndimage.distance_transform_edt(~self._in_gland, self.grid.spacing_mm)
        return np.asarray(distance_mm <= GLAND_REACH_MM)

    def _pieces(self, structure: str, level: float, smallest_ml: float) -> list[Array]:
        """Those that reach the gland."""
        numbered, _ = ndimage.label(self.probabilities[structure] > level, np.ones((3, 3, 3)))
        large = np.bincount(numbered.ravel()) * self.grid.voxel_ml.mean() >= smallest_ml
        return [numbered == n for n in np.unique(numbered[self._near_gland]) if n and large[n]]

    @cached_property
    def candidates(self) -> list[Candidate]:
        """The most confident first."""
        tumour, core = self.probabilities["tumour"], round(CORE_ML / self.grid.voxel_ml.mean())
        if not (pieces := self._pieces("tumour", self.outline_at, SMALLEST_LESION_ML)):
            return []
        hu, found = resample(self.volume, self.grid, (-200, 400)), []
        for piece in pieces:
            rest = self._in_gland & ~piece
            contrast = float(np.median(hu[piece]) - np.median(hu[rest])) if rest.any() else 0.0
            # With its surroundings, so that a speck cannot be as sure as a mass.
            near = np.sort(tumour[ndimage.binary_dilation(piece, iterations=3)])
            found.append(Candidate(piece, float(near[-max(core, 1) :].mean()), contrast))
        return sorted(found, key=lambda candidate: -candidate.confidence)

    @property
    def plausible(self) -> list[Candidate]:
        return [
            each
            for each in self.candidates
            if each.against_gland_hu <= -DARKER_HU or each.confidence >= CERTAIN
        ]

    def duct(self, structure: str) -> Array:
        """Its probability, without specks and whatever lies away from the gland."""
        kept = np.any(
            [np.zeros(self.grid.shape, bool), *self._pieces(structure, 0.5, SMALLEST_DUCT_ML)],
            axis=0,
        )
        return np.asarray(
            self.probabilities[structure] * ndimage.binary_dilation(kept, iterations=2)
        )

    def lesion(self, candidate: Candidate) -> Mask:
        near = ndimage.binary_dilation(candidate.voxels, np.ones((3, 3, 3)))
        return self.on_scan(self.probabilities["tumour"] * near, self.outline_at)

    def may_cut(self, mask: Mask) -> bool:
        """Whether a mask reaches the edge of the scan, or of what the network was shown."""
        points = mask.grid.points(mask.indices)
        return any(
            (indices.min(axis=0) < 0.6).any() or (indices.max(axis=0) + 1.6 > grid.shape).any()
            for grid in (self.grid, mask.grid)
            for indices in [grid.indices(points)]
        )

    def on_scan(self, probability: Array, level: float) -> Mask:
        scan, coarse = self.gland.grid, Mask.of(probability > level, self.grid)
        bounds = coarse.bounds if coarse.voxels.any() else self.gland.bounds
        reach = max(self.grid.spacing_mm)
        box = scan.box_around(bounds[0] - reach, bounds[1] + reach)
        return Mask(scan, box, interpolate(probability[None], self.grid, scan.crop(box))[0] > level)


@dataclass(frozen=True)
class LesionModel:
    id: ModelId
    segmenter: Segmenter
    phases: tuple[Phase, ...] = ()  # that it was validated on

    @staticmethod
    def load(folder: Path, compute: Compute) -> LesionModel:
        card = read_card(folder, ROLE)
        return LesionModel(card.id, load_outliner(folder, compute), tuple(card.phases))

    def read(self, volume: Volume, gland: Mask) -> Reading:
        """The region grows while a lesion runs out of it: the gland's outline may miss one."""
        plan = self.segmenter.plan
        names = [n for n in ("tumour", "pancreatic_duct", "bile_duct") if n in plan.structures]
        # A model for regions calls a tumour pancreas too; the last group that has a label gets it.
        groups = [plan.labels_of(name) for name in ("pancreas", *names) if name in plan.structures]
        (low, high), (scan_low, scan_high) = gland.bounds, volume.grid.bounds
        margin = plan.detection.margin_mm
        for _ in range(3):
            region = np.maximum(low - margin, scan_low), np.minimum(high + margin, scan_high)
            prediction = self.segmenter.predict(volume, region, groups)
            probabilities = prediction.probabilities()[-len(names) :]
            maps = dict(zip(names, probabilities, strict=True))
            reading = Reading(maps, prediction.grid, volume, gland, plan.detection.outline_at)
            if not (found := self.reported(reading)):
                break
            its_low, its_high = Mask.of(np.any([c.voxels for c in found], 0), reading.grid).bounds
            wanted = np.maximum(its_low - 4, scan_low), np.minimum(its_high + 4, scan_high)
            if (wanted[0] >= region[0]).all() and (wanted[1] <= region[1]).all():
                break
            low, high = np.minimum(low, its_low - 8), np.maximum(high, its_high + 8)
        return reading

    def reported(self, reading: Reading) -> list[Candidate]:
        least = self.segmenter.plan.detection.least_confidence
        return [candidate for candidate in reading.plausible if candidate.confidence >= least]
