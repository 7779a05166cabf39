"""A lesion as later studies will need it, and its growth as the report gives it."""

import numpy as np

from pipelines.clinical.codes import Code, Quantity, private
from pipelines.clinical.lesion_history import MARGIN_KEY, RATE_KEY, Growth, Sighting
from pipelines.findings import Measurement
from pipelines.geometry.volume import Array, Mask
from pipelines.lesions.examination import Examination, FoundLesion

_YEARLY = Code("mm/a", "UCUM", "mm/year"), "mm/y", 1
RATE = Quantity(RATE_KEY, "Growth", private("Growth of the long axis", "GROWTH"), *_YEARLY)
MARGIN = Quantity(MARGIN_KEY, "Growth, +/-", private("Margin of the growth", "MARGIN"), *_YEARLY)


def sight(lesion: FoundLesion, found: Examination, is_whole: bool) -> Sighting:
    """`is_whole`: the gland's segmentation is plausible, so offsets from its middle hold."""
    offset_mm = (middle(lesion.mask) - middle(found.gland.mask)).round(1)
    return Sighting(
        offset_mm=tuple(offset_mm) if is_whole else None,
        long_axis_mm=round(lesion.axes.long.length_mm, 1),
        slice_step_mm=round(widest_step_mm(lesion.mask), 2),
        may_be_cut=lesion.may_be_cut,
        model=" + ".join(map(str, found.models[:2])),
    )


def middle(mask: Mask) -> Array:
    weights = mask.grid.voxel_ml[mask.indices[:, 0]]
    return np.asarray(np.average(mask.points, axis=0, weights=weights))


def widest_step_mm(mask: Mask) -> float:
    """In and next to it: slices may be missing just there."""
    slices = mask.box[0]
    return float(np.diff(mask.grid.offsets_mm[max(slices.start - 1, 0) : slices.stop + 1]).max())


def growth_measurements(growth: Growth | None) -> list[Measurement]:
    if growth is None or growth.mm_per_year is None or growth.margin_mm_per_year is None:
        return []
    return [Measurement(RATE, growth.mm_per_year), Measurement(MARGIN, growth.margin_mm_per_year)]
