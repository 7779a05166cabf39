"""Finding cysts on one scan, in and at the edge of the pancreas."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from pipelines.adpkd.region import Region
from pipelines.geometry.diameters import Axes, slice_axes
from pipelines.geometry.resample import interpolate
from pipelines.geometry.volume import Array, Grid, Mask, Volume, padded
from pipelines.inference.plan import Plan
from pipelines.models.weights import SegmentationModel

ROLE = "adpkd"
MIN_DIAMETER_MM = 2.0
# Means over a cyst, of the region model's probabilities.
MIN_IN_GLAND, MAX_IN_NEIGHBOUR = 0.05, 0.3
# That model sees a cyst of this size, and must take it for part of the gland and not for bowel.
LARGE_MM, MIN_LARGE_IN_GLAND = 10.0, 0.5
MIN_BRIGHTNESS = 1.3  # of a cyst's brightest voxel, over the gland's median
MAX_CYSTS = 200  # a SEG numbers its segments in a byte
# By the patient axis across the slices: the rotation that turns such slices into axial ones.
_TURNS = (
    np.array([[0, 1, 0], [0, 0, -1], [-1, 0, 0]]),
    np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]]),
    np.eye(3),
)


def across_axis(grid: Grid) -> int:
    """0 for sagittal slices, 1 for coronal, 2 for axial."""
    return int(np.abs(grid.normal).argmax())


def as_axial(grid: Grid) -> Grid:
    """The same voxels, turned so that the slices lie as axial ones do."""
    return grid.turned(_TURNS[across_axis(grid)].T)


def _works_in_slices(plan: Plan) -> bool:
    """A 2D or thick-slice network is shown a coronal scan's own slices, not axial cuts of them."""
    known = [mm for mm in plan.spacing_mm if mm]
    return len(known) < 3 or max(known) > 2 * min(known)


@dataclass(frozen=True, eq=False)
class CystDetection:
    """A possible cyst on one scan."""

    mask: Mask
    confidence: float

    @cached_property
    def axes(self) -> Axes:
        return slice_axes(self.mask)

    @cached_property
    def centre(self) -> Array:
        return np.asarray(self.mask.points.mean(axis=0))


class CystModel(SegmentationModel):
    role = ROLE

    def is_sure(self, detection: CystDetection) -> bool:
        return detection.confidence >= self.detection.least_confidence

    def detect(self, volume: Volume, region: Region) -> list[CystDetection]:
        """The most confident first, including those too weak to report by themselves."""
        plan, box = self.segmenter.plan, region.gland.box
        turned = as_axial(volume.grid) if _works_in_slices(plan) else volume.grid
        searched = turned.crop(box)
        prediction = self.segmenter.predict(
            Volume(turned, volume.read_slice), searched.bounds, [plan.labels_of("cyst")]
        )
        probability = interpolate(prediction.probabilities()[1:], prediction.grid, searched)[0]
        numbered, _ = ndimage.label(probability > plan.detection.outline_at)
        image = volume.read(box)
        min_peak = MIN_BRIGHTNESS * np.median(image[region.gland.voxels])
        found = []
        for number, own_box in enumerate(ndimage.find_objects(numbered), 1):
            # Padded, since whatever draws a mask needs two voxels along each axis.
            own_box = padded(own_box, 1, numbered.shape)
            voxels = numbered[own_box] == number
            in_gland = region.in_gland[own_box][voxels].mean()
            if (
                in_gland < MIN_IN_GLAND
                or region.in_neighbour[own_box][voxels].mean() > MAX_IN_NEIGHBOUR
                or image[own_box][voxels].max() < min_peak
            ):
                continue
            slices, rows, columns = (
                slice(outer.start + inner.start, outer.start + inner.stop)
                for outer, inner in zip(box, own_box, strict=True)
            )
            mask = Mask(volume.grid, (slices, rows, columns), voxels)
            detection = CystDetection(mask, float(probability[own_box][voxels].max()))
            length_mm = detection.axes.long.length_mm
            if length_mm >= MIN_DIAMETER_MM and (
                length_mm < LARGE_MM or in_gland >= MIN_LARGE_IN_GLAND
            ):
                found.append(detection)
        return sorted(found, key=lambda detection: -detection.confidence)
