"""One solid or indeterminate lesion, measured and classed."""

import numpy as np
from scipy.spatial import KDTree

from pipelines.clinical import codes, staging
from pipelines.clinical.codes import MEAN_ATTENUATION, VOLUME
from pipelines.findings import NOT_ASSESSED, Assessment, Findings, Measurement, NotAssessed, Segment
from pipelines.geometry.diameters import greatest_diameter_mm
from pipelines.geometry.volume import Mask, Volume
from pipelines.lesions.examination import FoundLesion
from pipelines.pdac.vessels import Contact
from pipelines.subregion.parts import NAMES

MIN_PART_FRACTION = 0.25  # of a lesion, for a part to be named


def mean_hu(volume: Volume, mask: Mask) -> float:
    return float(volume.read(mask.box)[mask.voxels].mean())


def describe(
    label: str,
    colour: tuple[int, int, int],
    lesion: FoundLesion,
    hu: float,
    gland_hu: float | None,
    parts: Findings | NotAssessed,
    contact: Contact,
) -> tuple[Segment, list[str]]:
    """With the limits of its contacts."""
    mask, axes = lesion.mask, lesion.axes
    greatest = Measurement(codes.GREATEST, max(greatest_diameter_mm(mask), axes.long.length_mm))
    measurements = (
        Measurement(VOLUME, mask.volume_ml),
        Measurement(codes.LONG_AXIS, axes.long.length_mm, axes.long),
        Measurement(codes.SHORT_AXIS, axes.short.length_mm, axes.short),
        greatest,
        Measurement(MEAN_ATTENUATION, hu),
        *([] if gland_hu is None else [Measurement(codes.AGAINST_GLAND, hu - gland_hu)]),
        Measurement(codes.CONFIDENCE, min(100 * lesion.score, 99)),
        *(
            Measurement(staging.CONTACTS[vessel], degrees, point=contact.points.get(vessel))
            for vessel, degrees in (contact.by_kind | contact.by_name).items()
        ),
        *(
            Measurement(staging.MIN_CONTACTS[vessel], degrees, point=contact.points.get(vessel))
            for vessel, degrees in contact.at_least.items()
        ),
    )
    assessments = (
        Assessment("subregion", "Subregion", _subregion(mask, parts)),
        Assessment("t_class", "T class by size alone", staging.t_class(greatest.value)),
        *(
            Assessment(
                name.lower(),
                f"{name} category by contact",
                staging.category(name, contact.by_name, contact.at_least) or NOT_ASSESSED,
            )
            for name in staging.CATEGORIES
        ),
    )
    segment = Segment(
        label,
        codes.MASS,
        codes.ABNORMAL_STRUCTURE,
        measurements,
        mask,
        colour,
        assessments=assessments,
    )
    return segment, _contact_notes(label, contact)


def _subregion(lesion: Mask, parts: Findings | NotAssessed) -> str:
    """Each voxel belongs to the nearest part, since a lesion may bulge from the gland."""
    if isinstance(parts, NotAssessed):
        return NOT_ASSESSED
    points = lesion.points
    sample = points[:: max(len(points) // 2000, 1)]
    nearest = np.argmin(
        [KDTree(part.mask.points).query(sample)[0] for part in parts.segments], axis=0
    )
    return " and ".join(
        name
        for number, name in enumerate(NAMES.values())
        if np.mean(nearest == number) >= MIN_PART_FRACTION
    )


def _contact_notes(label: str, contact: Contact) -> list[str]:
    notes = []
    if staging.category("NCCN", contact.by_name, contact.at_least):
        notes.append(
            "narrowing, thrombosis, the vena cava and small or variant arteries were not assessed."
        )
    if not set(staging.DECISIVE) <= set(contact.by_name):
        notes.append("a vessel that was not identified may be hidden within the lesion.")
    elif contact.by_name.get(staging.AORTA):
        notes.append("it touches the aorta, so it is not called resectable.")
    notes += [
        f"it also reaches {degrees:.0f} degrees round an unnamed {kind}, which may be splenic "
        "and is not counted."
        for kind, degrees in contact.may_be_splenic.items()
    ]
    return [f"{label}: {note}" for note in notes]
