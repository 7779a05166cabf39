"""How far a lesion reaches round a vessel, measured across the vessel's own course."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from pipelines.geometry.volume import Array
from pipelines.pdac.centrelines import Centreline

RAYS = 72
STEP_MM, LONGEST_RAY_MM = 0.25, 20.0
TOUCHING_MM = 1.0  # a thinner layer of fat cannot be told from none
_LENGTHS = np.arange(0, LONGEST_RAY_MM, STEP_MM)


class Arc(NamedTuple):
    degrees: float = 0.0
    centre: Array | None = None  # the centreline's point where it was measured; None for 0 degrees


def widest_arc(lines: Iterable[Centreline], vessel: Array, lesion: Array) -> Arc:
    """The highest mean over about 5 mm, in steps of 5 degrees. The maps are on the lines' grid."""
    where, widest = np.argwhere(lesion > 0.5), Arc()
    if not len(where):
        return widest
    low, high = where.min(axis=0) - LONGEST_RAY_MM, where.max(axis=0) + LONGEST_RAY_MM
    for line in filter(len, lines):
        degrees = np.zeros(len(line))
        for index in np.flatnonzero(((line.points > low) & (line.points < high)).all(axis=1)):
            degrees[index] = _at(line.points[index], line.directions[index], vessel, lesion)
        means = ndimage.uniform_filter1d(degrees, 5, mode="nearest")
        rounded = round(float(means.max()) * RAYS / 360) * 360 / RAYS
        if rounded > widest.degrees:
            # Full encasement holds along a stretch, whose middle shows it best.
            best = np.flatnonzero(np.isclose(means, means.max()))
            widest = Arc(rounded, line.points[best[len(best) // 2]])
    return widest


def _at(centre: Array, direction: Array, vessel: Array, lesion: Array) -> float:
    across = np.linalg.svd(direction[None])[2][1:]
    angles = np.arange(RAYS) * 2 * np.pi / RAYS
    rays = np.stack([np.cos(angles), np.sin(angles)], axis=1) @ across
    samples = np.moveaxis(centre + rays[:, None] * _LENGTHS[:, None], -1, 0)
    in_vessel, in_lesion = (ndimage.map_coordinates(m, samples, order=1) for m in (vessel, lesion))
    wall = _LENGTHS[(in_vessel < 0.5).argmax(axis=1)][:, None]
    beyond = np.minimum(wall + TOUCHING_MM, _LENGTHS[-1]) == _LENGTHS
    # Of what is not vessel there, is most of it lesion?
    touches = in_lesion[beyond] > 0.5 * (1 - in_vessel[beyond])
    touches &= (wall[:, 0] > 0) & (wall[:, 0] < 2 * np.median(wall) + 2)  # not along a branch
    return float(touches.sum() * 360 / RAYS)
