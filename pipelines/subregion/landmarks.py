"""The anatomical borders of the parts: the left edges of the mesenteric vein and the aorta."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from pipelines.geometry import components
from pipelines.geometry.resample import interpolate
from pipelines.geometry.volume import Array, Grid, Mask

SPACING_MM = (2.0, 1.0, 1.0)
# Where the vein lies in front of the aorta, the two edges would leave no body between them.
MIN_BODY_MM = 10.0


@dataclass(frozen=True)
class Landmarks:
    """Patient x coordinates, in mm; None where the vessel could not be followed."""

    vein_edge: float | None = None
    aorta_edge: float | None = None

    @property
    def tail_border(self) -> float | None:
        if self.vein_edge is None or self.aorta_edge is None:
            return self.aorta_edge
        return max(self.aorta_edge, self.vein_edge + MIN_BODY_MM)

    @property
    def complete(self) -> bool:
        return self.vein_edge is not None and self.aorta_edge is not None

    @property
    def body_widened(self) -> bool:
        return self.tail_border != self.aorta_edge


def find_landmarks(gland: Mask, veins: Array, arteries: Array, grid: Grid) -> Landmarks:
    """`veins` and `arteries` are masks or probabilities on `grid`."""
    low, high = gland.bounds
    width = high[0] - low[0]
    margins_mm = np.array([0, 15, 0]), np.array([0, 50, 0])
    axial = Grid.covering(*grid.widened(gland.bounds, margins_mm), SPACING_MM)
    vein, artery = interpolate(np.stack([veins, arteries]), grid, axial) > 0.5
    x_start, _, z_start = axial.origins[0]
    points = gland.points

    # The head fills the right third of the gland, and the vein runs up beside it.
    head_z = points[points[:, 0] < low[0] + width / 3, 2]
    bottom, top = ((np.percentile(head_z, (5, 95)) - z_start) / SPACING_MM[0]).astype(int)
    vein_edge = _vein_edge(vein[bottom : top + 1, :, : int(0.75 * width)])

    # The aorta may bend, so take it at the level where the gland crosses it.
    neck_z = points[np.abs(points[:, 0] - (low[0] + 0.5 * width)) < 0.1 * width + 2, 2]
    bottom, top = ((np.percentile(neck_z, (10, 90)) - z_start) / SPACING_MM[0]).astype(int)
    aorta_edge = _aorta_edge(artery[max(bottom - 3, 0) : top + 4])

    return Landmarks(*(edge and float(x_start + edge) for edge in (vein_edge, aorta_edge)))


def _trunk(vessel: Array, radius_mm: float) -> Array:
    """Without the branches: what a disc of this radius can reach in each slice."""
    y, x = np.ogrid[-6:7, -6:7]
    disc = (y**2 + x**2 <= radius_mm**2)[None]
    return np.asarray(ndimage.binary_opening(vessel, disc))


def _left_edge(section: Array) -> float:
    return float(np.flatnonzero(section.any(axis=0))[-1] + 0.5)


def _vein_edge(vein: Array) -> float | None:
    """Over up to 40 mm beside the head, below where the splenic vein widens the section."""
    trunk = _trunk(vein, 2.3)
    round_sections = np.zeros_like(trunk)
    for index, section in enumerate(trunk):
        numbered, _ = ndimage.label(section)
        for number, (rows, columns) in enumerate(ndimage.find_objects(numbered), 1):
            depth, width = rows.stop - rows.start, columns.stop - columns.start
            if width <= min(22, 2 * depth):
                round_sections[index] |= numbered == number
    runs, _ = ndimage.label(round_sections)
    long_runs = [
        (box[0].start, -np.count_nonzero(runs[box] == number), number)
        for number, box in enumerate(ndimage.find_objects(runs), 1)
        if box[0].stop - box[0].start >= 4
    ]
    if not long_runs:
        return None
    # Of the runs that start low, the largest; the portal vein starts higher up.
    lowest = min(start for start, _, _ in long_runs)
    number = min(run[1:] for run in long_runs if run[0] <= lowest + 8)[1]
    sections = [section for section in runs == number if section.any()][:20]
    return _interquartile_mean([_left_edge(components.largest(section)) for section in sections])


def _aorta_edge(artery: Array) -> float | None:
    trunk = components.largest(_trunk(artery, 5.0))
    edges = [_left_edge(section) for section in trunk if section.any()]
    return _interquartile_mean(edges) if len(edges) >= 3 else None


def _interquartile_mean(values: list[float]) -> float:
    quarter = len(values) // 4
    return float(np.mean(sorted(values)[quarter : len(values) - quarter]))
