"""Calcifications of the gland and its cysts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from pipelines.geometry.components import ALL_AROUND
from pipelines.geometry.diameters import slice_axes
from pipelines.geometry.volume import Array, Mask
from pipelines.pcn.patch import Patch
from pipelines.pcn.phases import Phases, sample

CALCIUM_HU = 130.0  # Agatston's
ABOVE_BLOOD_HU = 50.0
UNENHANCED_BLOOD_HU = 45.0
UNSEEN_BLOOD_HU = 350.0  # with no vessel to measure, that of an arterial phase
STANDS_OUT_HU = 50.0
NOISE_MULTIPLE = 6.0
SMOOTHING_MM = 0.6
WALL_REACH_MM = 1.5  # a segmentation may run inside a calcified rim


@dataclass(frozen=True)
class Calcification:
    mask: Mask  # on the grid of the phase that shows it
    hu: Array
    cyst: int | None  # its place among the cysts; None in parenchyma or duct

    @property
    def length_mm(self) -> float:
        return slice_axes(self.mask).long.length_mm


@dataclass(frozen=True)
class Calcium:
    calcifications: list[Calcification]
    from_hu: float  # fainter calcium was not seen

    def of(self, cyst: int | None) -> list[Calcification]:
        return [each for each in self.calcifications if each.cyst == cyst]


def find_calcium(phases: Phases, gland: Mask, cysts: Sequence[Mask]) -> Calcium:
    """In the phase with the least contrast, and above its blood: no vessel passes for calcium."""
    blood = {name: hu or UNSEEN_BLOOD_HU for name, hu in phases.blood_hu.items()}
    if "unenhanced" in blood:
        blood["unenhanced"] = UNENHANCED_BLOOD_HU
    phase = min(blood, key=blood.__getitem__)
    corners = np.concatenate([mask.bounds for mask in (gland, *cysts)])
    patch = Patch.around(corners, 6, phases.volumes[phase])
    in_gland = patch.voxels_of(gland)
    smooth = patch.blurred(patch.hu, SMOOTHING_MM)
    noise = patch.noise_in(in_gland, smooth)
    level = max(CALCIUM_HU, blood[phase] + max(ABOVE_BLOOD_HU, NOISE_MULTIPLE * noise))

    owners = np.where(in_gland, len(cysts), -1).astype(np.int16)
    for number, cyst in enumerate(cysts):
        owners[patch.within(patch.voxels_of(cyst), WALL_REACH_MM)] = number
    numbered, _ = ndimage.label(smooth >= level, ALL_AROUND)
    boxes, calcifications = ndimage.find_objects(numbered), []
    for number in np.unique(numbered[(owners >= 0) & (numbered > 0)]):
        box = patch.widened(boxes[number - 1], 5)
        part, seed = Patch(patch.hu[box], patch.grid.crop(box)), numbered[box] == number
        # Bone, a stent or a kidney that only borders the gland lies mostly outside it.
        owner = int(np.bincount(owners[box][seed] + 1).argmax()) - 1
        if owner >= 0 and (voxels := _at_half_height(part, smooth[box], seed)).any():
            found = Mask(patch.grid, box, voxels)
            calcifications.append(
                Calcification(found, part.hu[voxels], owner if owner < len(cysts) else None)
            )
    return Calcium(calcifications, level)


def _at_half_height(part: Patch, smooth: Array, seed: Array) -> Array:
    """A fixed level would make dense calcium look large. Empty for a speck in a bright organ."""
    near = part.within(seed, 0.5)
    around = smooth[part.within(seed, 3) & ~near]
    if not around.size or smooth[seed].max() < np.percentile(around, 80) + STANDS_OUT_HU:
        return np.zeros_like(seed)
    height = np.percentile(part.hu[seed], 90)
    return np.asarray(near & (part.hu >= max((height + np.median(around)) / 2, CALCIUM_HU)))


def calcified_ml(calcifications: Sequence[Calcification]) -> float:
    return sum(each.mask.volume_ml for each in calcifications)


def points_of(calcifications: Sequence[Calcification]) -> Array:
    return np.concatenate([np.empty((0, 3)), *(sample(each.mask) for each in calcifications)])
