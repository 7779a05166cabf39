"""How far a lesion reaches round a vessel, measured across the vessel's own course."""

import numpy as np
from scipy import ndimage

from pipelines.geometry.volume import Array
from pipelines.pdac.centrelines import Centreline

RAYS = 72
STEP_MM, LONGEST_RAY_MM = 0.25, 20.0
TOUCHING_MM = 1.0  # a thinner layer of fat cannot be told from none
_LENGTHS = np.arange(0, LONGEST_RAY_MM, STEP_MM)


def contact_degrees(line: Centreline, vessel: Array, lesion: Array) -> float:
    """The highest mean over about 5 mm, in steps of 5 degrees. The maps are on its grid."""
    where = np.argwhere(lesion > 0.5)
    if not len(where) or not len(line):
        return 0.0
    beside = (line.points > where.min(axis=0) - LONGEST_RAY_MM) & (
        line.points < where.max(axis=0) + LONGEST_RAY_MM
    )
    degrees = np.zeros(len(line))
    for index in np.flatnonzero(beside.all(axis=1)):
        degrees[index] = _at(line.points[index], line.directions[index], vessel, lesion)
    most = float(ndimage.uniform_filter1d(degrees, 5, mode="nearest").max())
    return round(most * RAYS / 360) * 360 / RAYS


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
