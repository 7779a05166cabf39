"""A cyst's wall, from the profile of attenuation across its border."""

import numpy as np

from pipelines.geometry.diameters import signed_distance_mm
from pipelines.geometry.volume import Array
from pipelines.pcn.patch import Patch

THICK_MM = 2.0
# A segmentation drawn wide takes in a band of gland. So a wall that looks like what lies outside it
# has to be thicker than that error.
THICK_UNSEEN_FROM_OUTSIDE_MM = 2.5
MAX_THICKNESS_MM = 6.0  # beyond it, a solid component
CONTRAST_HU = 25.0
OUTSIDE_MM = -3.0


def thick_wall_mm(patch: Patch, lesion: Array, calcified: Array, fluid_hu: float) -> float:
    """0 if it is thin. The median round the largest section ignores noise, nodules and vessels."""
    index = lesion.sum(axis=(1, 2)).argmax()
    pixel_mm = patch.spacing_mm[1:]
    depth, step = -signed_distance_mm(lesion[index], pixel_mm), pixel_mm.max()
    depths = np.arange(OUTSIDE_MM, min(MAX_THICKNESS_MM + 2, depth.max() - 1), 0.25)
    rings = [np.abs(depth - each) <= step / 2 for each in depths]
    if not (depths > THICK_MM).any() or not all(ring.any() for ring in rings):
        return 0.0
    hu = np.where(calcified[index], fluid_hu, patch.hu[index])
    profile = np.array([np.median(hu[ring]) for ring in rings])
    peak = int(np.where(depths >= 0, profile, -np.inf).argmax())
    half = (profile[peak] + fluid_hu) / 2
    fallen = (profile < half) & (depths > depths[peak])
    if profile[peak] < fluid_hu + CONTRAST_HU or not fallen.any():
        return 0.0
    thickness = float(depths[fallen.argmax()]) - 0.125
    # In a cyst that is half solid, the median merely tips over.
    goes_round = np.mean(hu[rings[peak]] > half) - np.mean(hu[rings[-1]] > half) >= 1 / 3
    stands_out = abs(profile[peak] - profile[0]) >= CONTRAST_HU
    min_mm = THICK_MM if stands_out else THICK_UNSEEN_FROM_OUTSIDE_MM
    min_mm = max(min_mm, 1.5 * step)  # a single pixel may be a wall of any thinness
    return thickness if goes_round and min_mm <= thickness <= MAX_THICKNESS_MM else 0.0
