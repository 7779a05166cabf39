"""One cyst as the report gives it. Its class is no part of that."""

from dataclasses import replace

from pipelines.clinical import codes, kyoto
from pipelines.clinical.codes import CYST, MEAN_ATTENUATION, VOLUME, private
from pipelines.clinical.concerns import Criterion
from pipelines.clinical.lesion_history import Growth
from pipelines.clinical.structures import PARTS
from pipelines.findings import NOT_ASSESSED, Assessment, Measurement, Segment
from pipelines.lesions.examination import FoundLesion
from pipelines.lesions.growth.describe import growth_measurements, widest_step_mm
from pipelines.pcn.features import Cyst
from pipelines.pdac.describe import MIN_PART_FRACTION

COLOURS = ((70, 220, 255), (120, 255, 200), (150, 170, 255))
# Features that are reported where they are not 0.
SHOWN = (
    replace(
        VOLUME, key="solid_ml", title="Solid part", concept=private("Solid volume"), decimals=2
    ),
    replace(
        codes.GREATEST,
        key="mural_nodule_mm",
        title="Largest nodule",
        concept=private("Largest mural nodule", "MURAL_NODULE"),
    ),
    replace(codes.GREATEST, key="wall_mm", title="Wall", concept=private("Wall thickness")),
)
CALIBRES = {
    part: replace(
        codes.CALIBRE,
        key=f"{part}_calibre_mm",
        title=f"In the {part}",
        concept=private(f"Calibre in the {part}", f"CALIBRE_{part}"),
    )
    for part in PARTS
}


def describe(
    number: int,
    found: FoundLesion,
    cyst: Cyst,
    duct_mm: float | None,
    duct_doubt: str,
    growth: Growth | None = None,
) -> tuple[Segment, list[Criterion]]:
    features, (long, short) = cyst.features, cyst.axes
    greatest_mm = features["lesion_greatest_mm"] or 0.0
    cut = "it may go on beyond what was examined" if found.may_be_cut else ""
    criteria = kyoto.checklist(
        kyoto.Signs(
            long.length_mm,
            greatest_mm,
            widest_step_mm(found.mask),
            duct_mm,
            cyst.interior.nodules,
            cyst.interior.wall,
            growth,
            size_doubt=cut,
            inside_doubt=cyst.interior.doubt or cut,
            wall_doubt=cyst.interior.wall_doubt,
            duct_doubt=duct_doubt,
        )
    )
    optional = (Measurement(quantity, features[quantity.key] or 0) for quantity in SHOWN)
    measurements = (
        Measurement(VOLUME, found.mask.volume_ml),
        Measurement(codes.LONG_AXIS, long.length_mm, long),
        Measurement(codes.SHORT_AXIS, short.length_mm, short),
        Measurement(codes.GREATEST, greatest_mm),
        *growth_measurements(growth),
        Measurement(MEAN_ATTENUATION, cyst.core_hu),
        *(measured for measured in optional if measured.value),
        Measurement(codes.CONFIDENCE, min(100 * found.score, 99)),
    )
    parts = [part for part in PARTS if (features[f"lesion_in_{part}"] or 0) >= MIN_PART_FRACTION]
    calcified = "found" if features["lesion_calcifications"] else "none found"
    assessments = (
        Assessment("subregion", "Subregion", " and ".join(parts) or NOT_ASSESSED),
        Assessment("calcification", "Calcification", calcified),
        *(
            Assessment(item.assessment_key, item.title, item.status)
            for item in criteria
            if item.key not in kyoto.LEFT_TO_THE_READER
        ),
    )
    segment = Segment(
        f"Cystic lesion {number}",
        CYST,
        codes.ABNORMAL_STRUCTURE,
        measurements,
        found.mask,
        COLOURS[(number - 1) % len(COLOURS)],
        assessments=assessments,
    )
    return segment, criteria


def _lower(title: str) -> str:
    return title[0].lower() + title[1:]


def conclusion(criteria: list[Criterion]) -> list[str]:
    """The items that are present in any cyst, by grade."""
    present = [item for item in criteria if item.status == "present"]
    return [
        f"Kyoto 2024 {grade}: {'; '.join(titles)}."
        for grade in kyoto.ITEMS
        if (titles := dict.fromkeys(_lower(item.title) for item in present if item.grade == grade))
    ]
