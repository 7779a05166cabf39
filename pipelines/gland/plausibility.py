"""Whether a segmentation may be measured as a whole pancreas."""

import numpy as np
from scipy import ndimage

from pipelines.geometry.volume import Array, Gap, Mask, Volume
from pipelines.gland.model import Gland

# Wider than the normal range (19 to 140 ml), since tumours and atrophy are expected.
VOLUME_ML = (15.0, 300.0)
MIN_CONFIDENCE = 0.8
LEFT_OUT_FRACTION = 0.1
# In 90 % of the training glands, sections up to these hide about 5 % of the volume or less.
# To the left and the back lies the tail, which is thin and long.
CUT_AREA_MM2, TAIL_CUT_AREA_MM2 = 400.0, 250.0
# A field of view that cuts the thin neck hides the whole head, so less counts at its edge.
FIELD_CUT_AREA_MM2 = 50.0
PADDING_REACH_MM = 9.0  # the network stops short of padding, which looks like gas to it
CLIPPED_FLOORS_HU = (-500, -1)  # a constant value in this range is clipped fat, and no padding
MAX_GAP_MM = 7.6


def implausibility(gland: Gland, volume: Volume) -> str | None:
    """Why this segmentation cannot stand for the whole gland, or None if it can."""
    mask = gland.mask
    if is_cut_off(mask):
        return "the pancreas is cut off by the edge of the scan"
    if leaves_field_of_view(mask, volume):
        return "the pancreas is cut off by the edge of the field of view"
    if wide := [gap for gap in gaps_within(mask) if gap.step_mm > MAX_GAP_MM]:
        return f"slices are missing within the pancreas, leaving a gap of {wide[0].step_mm:.1f} mm"
    if not VOLUME_ML[0] <= mask.volume_ml <= VOLUME_ML[1]:
        return (
            "the outline's volume is implausible for a whole pancreas "
            f"(outside {VOLUME_ML[0]:.0f} to {VOLUME_ML[1]:.0f} ml)"
        )
    if gland.confidence < MIN_CONFIDENCE:
        return "the model is too unsure of the outline"
    return None


def cautions(gland: Gland) -> list[str]:
    """What a reader should know about a segmentation that may be measured."""
    notes = []
    if reaches_edge(gland.mask):
        notes.append("The segmentation reaches the edge of the scan; a sliver may lie beyond it.")
    if gland.left_out_ml > LEFT_OUT_FRACTION * gland.mask.volume_ml:
        notes.append("The segmentation may be incomplete; check that it covers the whole gland.")
    if gland.bridged:
        notes.append("The segmentation was discontinuous; check the neck.")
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


def reaches_edge(mask: Mask) -> bool:
    """The last voxel but one counts: the network seldom marks the last one."""
    indices = mask.indices
    return bool(
        (indices.min(axis=0) <= 1).any() or (indices.max(axis=0) + 2 >= mask.grid.shape).any()
    )


def leaves_field_of_view(mask: Mask, volume: Volume) -> bool:
    """At the side of its slices, or into the padding around a round field."""
    padding, (_, *pixel_mm) = _padding(volume, mask.box[0]), mask.grid.spacing_mm
    at_side = np.pad(np.zeros(np.array(padding.shape) - 2, bool), 1, constant_values=True)
    edges = [(at_side, max(pixel_mm))] if abs(mask.grid.normal[2]) > 0.7 else []
    if padding.any():
        near = ndimage.distance_transform_edt(~padding, pixel_mm) <= PADDING_REACH_MM
        edges.append((near, PADDING_REACH_MM))
    return any(
        1000 * Mask(mask.grid, mask.box, mask.voxels & edge[mask.box[1:]]).volume_ml / depth_mm
        > FIELD_CUT_AREA_MM2
        for edge, depth_mm in edges
    )


def _padding(volume: Volume, slices: slice) -> Array:
    """The pixels that have a corner's value in all these slices, and are joined to that corner."""
    levels = np.linspace(slices.start, slices.stop - 1, 9).round().astype(int).tolist()
    planes = np.stack([volume.read_slice(level) for level in levels])
    padding = np.zeros(planes.shape[1:], bool)
    for corner in ((0, 0), (0, -1), (-1, 0), (-1, -1)):
        value = planes[0][corner]
        if not padding[corner] and not CLIPPED_FLOORS_HU[0] < value <= CLIPPED_FLOORS_HU[1]:
            numbered, _ = ndimage.label((planes == value).all(axis=0))
            padding |= (numbered == numbered[corner]) & (numbered > 0)
    return padding


def gaps_within(mask: Mask) -> list[Gap]:
    """Gaps with gland on either side: it may go on into one that it only borders."""
    slices = mask.indices[:, 0]
    return [gap for gap in mask.grid.gaps if slices.min() - 1 <= gap.after_slice <= slices.max()]
