"""The contrast phase of a CT: from the vessels' attenuation first, and from its tags second."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy import ndimage

from pipelines.geometry.resample import resample
from pipelines.geometry.volume import Array, Volume, box_of
from pipelines.gland.model import Gland
from pipelines.threads import in_threads

PhaseName = Literal["unenhanced", "arterial", "portal", "delayed", "undetermined"]

UNENHANCED_BELOW_HU = 65  # blood has 30 to 55; the faintest portal training scan has 79
ARTERIAL_LEAD_HU = 80  # of the arteries over the veins; no portal training scan exceeds 68
DELAYED_BELOW_HU, PORTAL_FROM_HU = 100, 125  # between them, either is common
MIN_RADIUS_MM = 2.5  # a thinner vessel takes its value from its surroundings


@dataclass(frozen=True)
class Phase:
    name: PhaseName
    evidence: str
    blood_hu: float | None = None  # in the brightest vessel; None if none was seen

    def __str__(self) -> str:
        return f"{self.name} ({self.evidence})"


def classify_phase(
    artery_hu: float | None, vein_hu: float | None, gland_hu: float, tagged: PhaseName
) -> Phase:
    measured = {"artery": artery_hu, "vein": vein_hu}
    seen = {vessel: hu for vessel, hu in measured.items() if hu is not None}
    evidence = (
        ", ".join(f"{vessel} {hu:.0f} HU" for vessel, hu in seen.items())
        or f"no vessel seen, gland {gland_hu:.0f} HU"
    )
    # Contrast reaches the arteries first and leaves them last.
    if next(iter(seen.values()), gland_hu) < UNENHANCED_BELOW_HU:
        return Phase("unenhanced", evidence)
    if artery_hu is not None and vein_hu is not None:
        brightest = max(artery_hu, vein_hu)
        if artery_hu - vein_hu >= ARTERIAL_LEAD_HU:
            return Phase("arterial", evidence)
        if not DELAYED_BELOW_HU <= brightest < PORTAL_FROM_HU:
            return Phase("delayed" if brightest < DELAYED_BELOW_HU else "portal", evidence)
    ruled_out = ("unenhanced", "arterial")[: len(seen)]
    if tagged in ("undetermined", *ruled_out):
        return Phase("undetermined", evidence)
    return Phase(tagged, f"by the tags; {evidence}")


def find_phase(volume: Volume, gland: Gland, tagged: PhaseName) -> Phase:
    hu = resample(volume, gland.region, (-200, 1000))

    def core_hu(probability: Array) -> float | None:
        """In the widest vessel: the aorta or the portal confluence, where they are in view."""
        box = box_of(vessels := probability > 0.5, pad=1)
        depth_mm = ndimage.distance_transform_edt(vessels[box], gland.region.spacing_mm)
        if depth_mm.max() < MIN_RADIUS_MM:
            return None
        return float(np.median(hu[box][depth_mm >= 0.6 * depth_mm.max()]))

    gland_hu = float(np.median(volume.read(gland.mask.box)[gland.mask.voxels]))
    artery_hu, vein_hu = in_threads(core_hu, (gland.arteries, gland.veins))
    blood_hu = max((value for value in (artery_hu, vein_hu) if value is not None), default=None)
    return replace(classify_phase(artery_hu, vein_hu, gland_hu, tagged), blood_hu=blood_hu)
