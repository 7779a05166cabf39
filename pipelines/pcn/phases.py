"""Picking one scan for each contrast phase of a study, registered to the one that was segmented."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from pipelines.context import Scan
from pipelines.findings import OtherScan
from pipelines.geometry.volume import Array, Grid, Mask, Volume
from pipelines.gland.model import Gland
from pipelines.pcn.feature_list import PHASES
from pipelines.pcn.registration import Motion, Target

MAX_OTHER_SCANS = 8  # finding the gland in each takes seconds
CLASSIFIED_PHASES = PHASES[:3]  # no classifier reads the delayed phase
MAX_DEGREES = 15.0
MIN_CORRELATION = 0.6
MIN_GLAND_IN_VIEW = 0.9


@dataclass(frozen=True)
class Phases:
    segmented: str  # the phase of the scan that the lesions were segmented in; may be undetermined
    volumes: dict[str, Volume]  # by phase, all in that scan's space
    blood_hu: dict[str, float | None]
    faults: dict[str, str]  # by phase: why a scan of it could not be used
    looked_at: tuple[OtherScan, ...] = ()

    @property
    def missing(self) -> list[str]:
        return [name for name in PHASES if name not in self.volumes]


def sample(mask: Mask, max_points: int = 20_000) -> Array:
    """Points spread evenly through a mask."""
    return mask.grid.points(mask.indices[:: len(mask.indices) // max_points + 1])


def gather(scan: Scan, gland: Mask, cysts: Sequence[Mask], others: Iterable[Scan]) -> Phases:
    """The first of `others` that registers stands for its phase."""
    own = scan.phase
    volumes: dict[str, Volume] = {own.name: scan.volume}
    blood_hu: dict[str, float | None] = {own.name: own.blood_hu}
    faults: dict[str, str] = {}
    looked_at, target = [], None
    in_gland, in_cysts = sample(gland), np.concatenate([sample(cyst) for cyst in cysts])
    for other in islice(others, MAX_OTHER_SCANS):
        used = False
        if not isinstance(its_gland := other.gland, Gland):
            reason = its_gland.reason
        elif other.image_doubt:
            reason = other.image_doubt
        elif (name := other.phase.name) == "undetermined":
            reason = f"its phase is {other.phase}"
        elif name in volumes:
            reason = f"another stack stands for the {name} phase"
        else:
            with scan.timings.stage("registration"):
                target = target or Target.around(np.concatenate([in_gland, in_cysts]), scan.volume)
                guess = sample(its_gland.mask).mean(axis=0) - in_gland.mean(axis=0)
                motion = _register(target, other.volume, guess, in_gland, in_cysts)
            if isinstance(motion, str):
                reason, faults[name] = f"the {name} phase was not used: {motion}", motion
            else:
                volumes[name], blood_hu[name] = motion.undone(other.volume), other.phase.blood_hu
                moved_mm = np.linalg.norm((motion(in_gland) - in_gland).mean(axis=0))
                used, reason = True, f"the {name} phase, moved by {moved_mm:.0f} mm to register"
        looked_at.append(OtherScan(other.volume.grid, used, reason, name if used else ""))
        if set(PHASES) <= set(volumes):
            break
    faults = {name: fault for name, fault in faults.items() if name not in volumes}
    return Phases(own.name, volumes, blood_hu, faults, tuple(looked_at))


def _register(
    target: Target, moving: Volume, guess: Array, in_gland: Array, in_cysts: Array
) -> Motion | str:
    """The motion, or why there is none. An incomplete gland misleads the guess, so 0 is next."""
    for start in (guess, np.zeros(3)):
        if _fraction_in_view(in_gland + start, moving.grid) < 0.5:
            continue
        motion = target.register(moving, start)
        if motion is None or motion.degrees > MAX_DEGREES:
            continue
        if _fraction_in_view(motion(in_gland), moving.grid) < MIN_GLAND_IN_VIEW:
            return "it does not cover the whole gland"
        if target.correlation(motion.undone(moving)) >= MIN_CORRELATION:
            covers = _fraction_in_view(motion(in_cysts), moving.grid) > 0.98
            return motion if covers else "it does not cover the cysts"
    return "it could not be registered"


def _fraction_in_view(points: Array, grid: Grid) -> float:
    indices = grid.indices(points)
    return float(((indices >= -0.5) & (indices <= np.array(grid.shape) - 0.5)).all(axis=1).mean())
