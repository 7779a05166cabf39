"""Telling which detections on different scans are the same cyst."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree

from pipelines.adpkd.cysts import CystDetection, across_axis
from pipelines.adpkd.region import Region
from pipelines.geometry.volume import Array, Grid

# The misalignment that is left between two breath-holds once the glands are aligned.
SLACK_MM = 8.0
MAX_SIZE_RATIO, SIZE_SLACK_MM = 2.0, 3.0


@dataclass(frozen=True, eq=False)
class ScanDetections:
    """Of one scan."""

    region: Region
    detections: list[CystDetection]

    @property
    def grid(self) -> Grid:
        return self.region.gland.grid

    @cached_property
    def gland_points(self) -> Array:
        points = self.region.gland.points
        return np.asarray(points[:: max(len(points) // 1500, 1) | 1])


def is_confirmed(cyst: list[CystDetection]) -> bool:
    """Two series in one plane share their blind spots: a duct's bend is a dot in both."""
    return len({across_axis(detection.mask.grid) for detection in cyst}) > 1


def breathing_shift_mm(moved: ScanDetections, fixed: ScanDetections) -> Array:
    """The shift that aligns two segmentations of a gland, either of which may lack a part."""
    ours, theirs = moved.gland_points, fixed.gland_points
    our_tree, their_tree = KDTree(ours), KDTree(theirs)
    shift = np.asarray(theirs.mean(axis=0) - ours.mean(axis=0))
    for _ in range(20):
        there = theirs[their_tree.query(ours + shift)[1]] - ours
        back = theirs - ours[our_tree.query(theirs - shift)[1]]
        steps = np.concatenate([there, back]) - shift
        # A point far from the other segmentation is in a part which that one lacks.
        weights = np.exp(-0.5 * (steps**2).sum(axis=1) / SLACK_MM**2) + 1e-9
        shift = shift + 2 * np.average(steps, axis=0, weights=weights)
    return shift


def _mismatch(one: CystDetection, other: CystDetection, apart_mm: Array) -> float:
    """Under 1 if they may be the same. A thick slice places a cyst only roughly across itself."""
    small, large = sorted(detection.axes.long.length_mm for detection in (one, other))
    if large > MAX_SIZE_RATIO * small + SIZE_SLACK_MM:
        return np.inf
    spread = np.eye(3) * (SLACK_MM + small / 4) ** 2
    for grid in (one.mask.grid, other.mask.grid):
        spread += np.outer(grid.normal, grid.normal) * grid.spacing_mm[0] ** 2
    return float(apart_mm @ np.linalg.solve(spread, apart_mm))


def match(searches: list[ScanDetections]) -> list[list[CystDetection]]:
    """Each cyst's detections, at most one from each scan, in the order of the scans."""
    first = searches[0]
    cysts = [[detection] for detection in first.detections]
    places = [detection.centre for detection in first.detections]  # on the first scan
    for search in searches[1:]:
        if not search.detections:
            continue
        shift = breathing_shift_mm(search, first)
        costs = np.array(
            [
                [
                    min(_mismatch(cyst[0], new, new.centre + shift - place), 1.0)
                    for cyst, place in zip(cysts, places, strict=True)
                ]
                for new in search.detections
            ]
        )
        pairs = {
            n: m for n, m in zip(*linear_sum_assignment(costs), strict=True) if costs[n, m] < 1
        }
        for number, new in enumerate(search.detections):
            if number in pairs:
                cysts[pairs[number]].append(new)
            else:
                cysts.append([new])
                places.append(new.centre + shift)
    return cysts
