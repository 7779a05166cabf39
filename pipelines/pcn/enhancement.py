"""Whether dense tissue in a cyst takes up contrast."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pipelines.geometry.volume import Array
from pipelines.pcn.patch import Patch

RISE_HU = 20.0  # fluid beside bright tissue seems to rise by up to 15
SLACK_MM = 2.0  # of the registration
# With no unenhanced phase: clot and mucin stay under the first value, and from the second, or in a
# focus smaller than this, it may be calcium.
ONLY_BY_CONTRAST_HU, SURE_FROM_MM = (70.0, 200.0), 4.5


@dataclass(frozen=True)
class Enhancement:
    enhances: bool | None  # None: it cannot be assessed
    evidence: str
    rise_hu: float | None = None


def _nearby_values(patch: Patch, points: Array) -> Array:
    """(shifts, points): at each place where a slight misregistration may have put them."""
    grid = patch.grid
    # Half a step brings a point between two thick slices back onto one.
    reach_mm = np.array([max(SLACK_MM, grid.spacing_mm[0] / 2), SLACK_MM, SLACK_MM])
    steps = grid.directions * reach_mm[:, None]
    shifts = np.array(list(itertools.product((-1, 0, 1), repeat=3))) @ steps
    return np.stack([patch.at(points + shift, smooth=True) for shift in shifts])


def _as_if_sliced_like(other: Patch, patch: Patch, points: Array) -> float:
    """Thicker slices dilute a small clot, which would then seem to rise in thinner ones."""
    more_mm = np.sqrt(max(other.spacing_mm[0] ** 2 - patch.spacing_mm[0] ** 2, 0))
    # Wider than one slice, since the clot may be shared between two.
    shifts = np.linspace(-0.6, 0.6, 7)[:, None] * more_mm * other.grid.normal
    return float(np.median(np.mean([patch.at(points + s, smooth=True) for s in shifts], axis=0)))


def assess(
    patches: Mapping[str, Patch], segmented: str, points: Array, size_mm: float
) -> Enhancement:
    """Whether the brighter half of the points enhance. The rest are diluted by fluid."""
    smooth = patches[segmented].at(points, smooth=True)
    points = points[smooth >= np.median(smooth)]
    hus = {name: float(np.median(patch.at(points, smooth=True))) for name, patch in patches.items()}
    if "unenhanced" in hus:
        plain, before = patches["unenhanced"], hus.pop("unenhanced")
        after = max(hus.values())
        diluted = max(_as_if_sliced_like(plain, patches[name], points) for name in hus)
        # The densest place nearby, so that a misregistered clot does not seem to enhance.
        nearby = np.median(_nearby_values(plain, points), axis=1).max()
        if (rise := round(diluted - nearby)) >= RISE_HU:
            rise = round(after - nearby)  # the diluted value only guards; it understates
            return Enhancement(True, f"it rises by {rise} HU", rise)
        if after - before >= RISE_HU and rise >= RISE_HU / 2:
            why = "thick slices or a slight misregistration could explain its rise"
            return Enhancement(None, why, rise)
        if set(hus) == {"arterial"}:
            return Enhancement(None, "no rise by the arterial phase, and no later one to see", rise)
        return Enhancement(False, "no rise over the unenhanced phase was measured", rise)
    hu = round(hus[segmented])
    if ONLY_BY_CONTRAST_HU[0] <= hu < ONLY_BY_CONTRAST_HU[1] and size_mm >= SURE_FROM_MM:
        return Enhancement(True, f"{hu} HU, taken as enhancing without an unenhanced phase")
    return Enhancement(None, f"{hu} HU; without an unenhanced phase, enhancement is not judged")
