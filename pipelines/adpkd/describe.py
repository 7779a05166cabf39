"""One cyst on T2, measured and placed."""

from dataclasses import replace
from functools import cache

import numpy as np

from pipelines.adpkd.cysts import CystDetection
from pipelines.adpkd.planes import is_confirmed
from pipelines.adpkd.region import Region
from pipelines.clinical.codes import ABNORMAL_STRUCTURE, CYST, LONG_AXIS, SHORT_AXIS, VOLUME
from pipelines.findings import NOT_ASSESSED, Assessment, Measurement, SegmentInViews
from pipelines.geometry.volume import Array
from pipelines.gland.course import Course
from pipelines.models.folder import BUNDLED, read_plan
from pipelines.subregion.bayes import BayesMap
from pipelines.subregion.model import SubregionPlan
from pipelines.subregion.parts import HEAD, NAMES

COLOURS = ((70, 220, 255), (120, 255, 170), (255, 130, 220), (255, 170, 70))
# Most are about 4 mm across and under 0.1 ml, which the usual rounding would wipe out.
_VOLUME = replace(VOLUME, decimals=3)
_LONG_AXIS, _SHORT_AXIS = (replace(axis, decimals=1) for axis in (LONG_AXIS, SHORT_AXIS))


@cache
def _bayes() -> BayesMap:
    """It needs only the gland's shape, so the one fitted on CT serves on MR."""
    bayes = read_plan(BUNDLED / "subregion", SubregionPlan).bayes
    assert bayes is not None
    return bayes


def parts_at(points: list[Array], region: Region) -> list[str]:
    """Head, body or tail, by the way along the gland."""
    if region.doubt or not points:
        return [NOT_ASSESSED] * len(points)
    course = Course.of(region.gland)
    parts = _bayes().map(course).argmax(axis=0)[course.inside] + HEAD
    cells = course.grid.points(np.argwhere(course.inside))
    return [NAMES[int(parts[np.linalg.norm(cells - at, axis=1).argmin()])] for at in points]


def describe(
    number: int, measured: CystDetection, cyst: list[CystDetection], part: str
) -> SegmentInViews:
    long, short = measured.axes
    planes = sorted({sighting.mask.grid.plane for sighting in cyst})
    return SegmentInViews(
        f"Cystic lesion {number}",
        CYST,
        ABNORMAL_STRUCTURE,
        (
            Measurement(_LONG_AXIS, long.length_mm, long),
            Measurement(_SHORT_AXIS, short.length_mm, short),
            Measurement(_VOLUME, measured.mask.volume_ml),
        ),
        measured.mask,
        COLOURS[(number - 1) % len(COLOURS)],
        tuple(sighting.mask for sighting in cyst if sighting is not measured),
        assessments=(
            Assessment("subregion", "Subregion", part),
            Assessment(
                "confirmation", "Confirmation", "confirmed" if is_confirmed(cyst) else "unconfirmed"
            ),
            Assessment("seen_in", "Seen in", " and ".join(planes)),
        ),
    )
