"""Whether an outline may be measured as a whole pancreas."""

import numpy as np

from pipelines.gland.model import Gland
from pipelines.volume import Gap, Mask

# Wider than the normal range (19 to 140 ml), since tumours and atrophy are expected.
VOLUME_ML = (15.0, 300.0)
LEAST_CONFIDENCE = 0.8
LEFT_OUT_SHARE = 0.1
# In nine training glands of ten, sections up to these hide about 5 % of the volume or less.
# To the left and the back lies the tail, which is thin and long.
CUT_AREA_MM2, TAIL_CUT_AREA_MM2 = 400.0, 250.0
WIDEST_GAP_MM = 7.6


def objection(gland: Gland) -> str | None:
    """Why this outline cannot stand for the whole gland, or None if it can."""
    mask = gland.mask
    if is_cut_off(mask):
        return "the pancreas is cut off by the edge of the scan"
    if wide := [gap for gap in gaps_within(mask) if gap.step_mm > WIDEST_GAP_MM]:
        return f"slices are missing within the pancreas, leaving a gap of {wide[0].step_mm:.1f} mm"
    if not VOLUME_ML[0] <= mask.volume_ml <= VOLUME_ML[1]:
        return (
            "the outline's volume is implausible for a whole pancreas "
            f"(outside {VOLUME_ML[0]:.0f} to {VOLUME_ML[1]:.0f} ml)"
        )
    if gland.confidence < LEAST_CONFIDENCE:
        return "the model is too unsure of the outline"
    return None


def cautions(gland: Gland) -> list[str]:
    """What a reader should know about an outline that may be measured."""
    notes = []
    indices = gland.mask.indices
    # The last voxel but one counts: the network is shy of the very edge.
    if (indices.min(axis=0) <= 1).any() or (indices.max(axis=0) + 2 >= gland.mask.grid.shape).any():
        notes.append("The outline reaches the edge of the scan; a sliver may lie beyond it.")
    if gland.left_out_ml > LEFT_OUT_SHARE * gland.mask.volume_ml:
        notes.append("The outline may be incomplete: the coarse search marked more than it holds.")
    if gland.bridged:
        notes.append("The outline was in pieces; a thin line joins them, and counts as gland.")
    if missing := sum(gap.missing for gap in gaps_within(gland.mask)):
        notes.append(
            f"{missing} slice(s) missing within the pancreas; their neighbours stand in for them."
        )
    return notes


def is_cut_off(mask: Mask) -> bool:
    """Whether the mask meets a face of the scan in a section that hides much beyond it."""
    grid, indices = mask.grid, mask.indices
    spacing = np.array(grid.spacing_mm)
    for axis, step in enumerate((grid.normal, grid.row_step, grid.column_step)):
        for face, outwards in ((0, -step), (grid.shape[axis] - 1, step)):
            area_mm2 = np.count_nonzero(indices[:, axis] == face) * spacing.prod() / spacing[axis]
            to_left_or_back = outwards[:2].max() > abs(outwards[2])
            if area_mm2 > (TAIL_CUT_AREA_MM2 if to_left_or_back else CUT_AREA_MM2):
                return True
    return False


def gaps_within(mask: Mask) -> list[Gap]:
    """Gaps with gland on either side: it may go on into one that it only borders."""
    slices = mask.indices[:, 0]
    return [gap for gap in mask.grid.gaps if slices.min() - 1 <= gap.after_slice <= slices.max()]
