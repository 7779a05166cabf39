"""The places that may be a lesion, and the evidence for each."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.special import expit, logit

from pipelines.geometry.components import ALL_AROUND
from pipelines.geometry.volume import Array, Mask
from pipelines.inference.plan import Detection, Evidence
from pipelines.lesions.maps import Maps, mask_on

MIN_LESION_ML = 0.065  # a ball of 5 mm
CORE_ML = 0.3  # confidence is the mean probability over the likeliest this much
# A tumour and a cyst that touch are two lesions if each has this much at this probability.
OWN_CORE_ML, OWN_CORE_AT = 0.5, 0.7
# The networks take a compact but normal head for a mass, and that is brighter than the rest.
DARKER_RANGE_HU = (-20.0, 5.0)
OWN_CYST_FRACTION = 0.05  # that lies in the gland; a kidney's or the liver's only touches it


@dataclass(frozen=True, eq=False)
class Candidate:
    probability: Array  # on the maps' grid, and 0 away from it
    voxels: Array
    confidence: float
    cystic: float  # the fraction of its probability that went to "cyst"
    volume_ml: float
    in_gland: float  # the fraction of it
    darker_hu: float = 0.0  # than the rest of the gland

    @property
    def leans_cystic(self) -> bool:
        """By the segmenting networks alone; `kinds` decides."""
        return self.cystic > 0.5

    def evidence(self, is_obstructed: bool) -> dict[Evidence, float]:
        """What a model's `Detection.score` weighs."""
        return {
            "bias": 1.0,
            "confidence": log_odds(self.confidence),
            "cystic": self.cystic,
            "size": float(np.log(self.volume_ml)),
            "darkness": float(np.clip(self.darker_hu, *DARKER_RANGE_HU)) / 10,
            "obstruction": float(is_obstructed),
        }

    def score(self, detection: Detection, is_obstructed: bool) -> float:
        if not detection.score:
            return self.confidence
        evidence = self.evidence(is_obstructed)
        return float(expit(sum(evidence[key] * weight for key, weight in detection.score.items())))

    def mask(self, maps: Maps, level: float) -> Mask:
        """On the scan's grid. A faint lesion is cut at half its peak, so that none vanishes."""
        level = min(level, float(self.probability.max()) / 2)
        return mask_on(maps.gland.grid, self.probability, maps.grid, level)


def log_odds(probability: float) -> float:
    return float(logit(np.clip(probability, 0.005, 0.995)))


def find_candidates(maps: Maps, level: float) -> list[Candidate]:
    marked = maps.lesion > level
    candidates = [
        _candidate(maps, part, marked)
        for component in maps.components(marked, MIN_LESION_ML)
        for part in _tumour_and_cyst(maps, component)
    ]
    solid = [c for c in candidates if not c.leans_cystic]
    locules = [c for c in candidates if c.leans_cystic and c.in_gland >= OWN_CYST_FRACTION]
    return solid + _multilocular(maps, locules, marked)


def _multilocular(maps: Maps, locules: list[Candidate], marked: Array) -> list[Candidate]:
    """Those that only a septum parts, of up to two voxels, are one cyst and have one long axis."""
    if len(locules) < 2:
        return locules
    voxels = np.any([each.voxels for each in locules], axis=0)
    numbered, count = ndimage.label(ndimage.binary_dilation(voxels), ALL_AROUND)
    return [_candidate(maps, voxels & (numbered == n + 1), marked) for n in range(count)]


def likeliest_place(maps: Maps) -> Candidate:
    """For the case score of a gland with no solid candidate."""
    tumour = maps["tumour"] * maps.in_gland
    return Candidate(
        tumour, tumour > 1, _core_mean(maps, tumour[maps.in_gland]), 0, MIN_LESION_ML, 1
    )


def _tumour_and_cyst(maps: Maps, component: Array) -> list[Array]:
    cores = [component & (maps[name] > OWN_CORE_AT) for name in ("tumour", "cyst")]
    if min(core.sum() for core in cores) * maps.grid.voxel_ml.mean() < OWN_CORE_ML:
        return [component]
    to_tumour, to_cyst = (ndimage.distance_transform_edt(~c, maps.grid.spacing_mm) for c in cores)
    return [component & (to_tumour <= to_cyst), component & (to_tumour > to_cyst)]


def _candidate(maps: Maps, voxels: Array, marked: Array) -> Candidate:
    box = Mask.of(voxels, maps.grid).box
    near = np.zeros_like(voxels)
    near[box] = ndimage.binary_dilation(voxels[box], ALL_AROUND) & (voxels | ~marked)[box]
    cyst, tumour = (maps[name][voxels].sum() for name in ("cyst", "tumour"))
    return Candidate(
        maps.lesion * near,
        voxels,
        _core_mean(maps, maps.lesion[near]),
        float(cyst / (cyst + tumour)),
        float(voxels.sum() * maps.grid.voxel_ml.mean()),
        float(maps.in_gland[voxels].mean()),
        maps.darker_hu(voxels),
    )


def _core_mean(maps: Maps, probabilities: Array) -> float:
    count = max(round(CORE_ML / maps.grid.voxel_ml.mean()), 1)
    return float(np.sort(probabilities)[-count:].sum() / count)
