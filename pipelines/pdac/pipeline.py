"""Solid and indeterminate lesions on enhanced CT, their contact with vessels, and both ducts."""

from collections.abc import Iterable
from itertools import cycle

import numpy as np

from pipelines import catalogue
from pipelines.clinical import staging
from pipelines.clinical.codes import ANATOMICAL_STRUCTURE, Code, private
from pipelines.clinical.concerns import Lesion
from pipelines.context import Models, Scan
from pipelines.describe import examination as shared
from pipelines.findings import Findings, ModelId, NotAssessed, Segment
from pipelines.geometry.volume import Array, Mask
from pipelines.lesions.examination import Examination
from pipelines.lesions.growth.compare import compare
from pipelines.lesions.growth.describe import sight
from pipelines.lesions.kinds import LesionKind
from pipelines.pdac.describe import describe, mean_hu
from pipelines.pdac.vessels import Vessels
from pipelines.subregion.pipeline import subregion_model

KINDS: tuple[LesionKind, ...] = ("solid", "indeterminate")
LESION_COLOURS = ((255, 70, 90), (255, 130, 220), (200, 120, 255))
VESSELS = {
    staging.SMA: (Code("42258001", "SCT", "Superior mesenteric artery"), (255, 150, 40)),
    staging.COELIAC: (Code("57850000", "SCT", "Celiac artery"), (190, 150, 255)),
    staging.HEPATIC: (Code("66559000", "SCT", "Common hepatic artery"), (225, 200, 160)),
    staging.AORTA: (Code("15825003", "SCT", "Aorta"), (200, 110, 60)),
    staging.PORTAL: (private("SMV or portal vein", "SMV_PORTAL"), (90, 140, 255)),
}
NOT_EXCLUDED = "This does not exclude cancer."

drawback = shared.drawback


def load_models(models: Models) -> tuple[ModelId, ...]:
    return *models.lesion_ids, subregion_model(models).id


def assess(scan: Scan, others: Iterable[Scan]) -> Findings | NotAssessed:
    if isinstance(found := shared.for_report(scan, *KINDS), NotAssessed):
        return found
    segments: list[Segment] = []
    lesions: list[Lesion] = []
    limits: list[str] = []
    touched: list[Segment] = []
    models = found.models
    if found.of_kind(*KINDS):
        parts = catalogue.assess("subregion", scan)
        models += parts.models
        with scan.timings.stage("lesion measurements"):
            segments, touched, lesions, limits = describe_lesions(scan, found, parts, KINDS)
    concerns = shared.shared_concerns(scan, found)
    return Findings(
        (
            *segments,
            *scan.once(shared.describe_ducts),
            *touched,
            shared.whole_gland(scan, found, "solid"),
        ),
        (*shared.scan_limits(scan, found), *limits),
        tuple(dict.fromkeys(models)),
        summary=" ".join([*_verdict(found, scan.doubt), *shared.duct_statements(found.ducts)]),
        gland=found.gland.mask,
        concerns=concerns.model_copy(update={"lesions": lesions, "score": round(found.score, 4)}),
    )


def describe_lesions(
    scan: Scan, found: Examination, parts: Findings | NotAssessed, kinds: Iterable[LesionKind]
) -> tuple[list[Segment], list[Segment], list[Lesion], list[str]]:
    """The lesions' segments, those of the vessels that they touch, their concerns and limits."""
    gland, colours = found.gland, cycle(LESION_COLOURS)
    excluded = [lesion.mask for lesion in found.lesions]
    excluded += [found.ducts.pancreatic.on(gland.mask.grid)] if found.ducts.pancreatic else []
    gland_hu = _median_hu(scan, gland.mask.without(excluded))
    vessels = Vessels.around(gland.mask, gland.arteries, gland.veins, gland.region)
    segments, lesions, notes = [], [], []
    touched: dict[str, Array] = {}  # where the largest lesion on each vessel was measured
    for kind in kinds:
        own = found.of_kind(kind)
        sightings = [sight(lesion, found, scan.doubt is None) for lesion in own]
        compared = zip(own, sightings, compare(sightings, scan.patient.history, kind), strict=True)
        for number, (lesion, sighting, growth) in enumerate(compared, 1):
            label = f"{kind.capitalize()} lesion {number}"
            hu, contact = mean_hu(scan.volume, lesion.mask), vessels.contact(lesion.mask)
            segment, said = describe(label, next(colours), lesion, hu, gland_hu, parts, contact)
            segments.append(segment)
            lesions.append(Lesion(label=label, kind=kind, sighting=sighting, growth=growth))
            notes += said
            touched = {name: contact.points[name] for name in contact.touched} | touched
            if lesion.may_be_cut:
                notes.append(f"{label} reaches the edge of what was examined, and may be larger.")
    return segments, _vessel_segments(scan, found, vessels, touched), lesions, notes


def _vessel_segments(
    scan: Scan, found: Examination, vessels: Vessels, touched: dict[str, Array]
) -> list[Segment]:
    taken = [lesion.mask for lesion in found.lesions]
    taken += [duct.mask for duct in scan.once(shared.describe_ducts) if isinstance(duct, Segment)]
    segments = []
    for name, point in touched.items():
        taken.append(mask := vessels.mask(name).without(taken))
        if mask.voxels.any():
            (code, colour), label = VESSELS[name], staging.segment_label(name)
            segments.append(
                Segment(label, code, ANATOMICAL_STRUCTURE, (), mask, colour, point=point)
            )
    return segments


def _median_hu(scan: Scan, mask: Mask) -> float | None:
    """If a millilitre is left."""
    if mask.volume_ml < 1:
        return None
    return float(np.median(scan.volume.read(mask.box)[mask.voxels]))


def _verdict(found: Examination, doubt: str | None) -> list[str]:
    solid, unsure = (len(found.of_kind(kind)) for kind in KINDS)
    verdict = []
    if solid:
        verdict.append(f"{solid} solid {'lesions' if solid > 1 else 'lesion'} found.")
    if unsure:
        lesions = f"{unsure} indeterminate {'lesions' if unsure > 1 else 'lesion'}"
        verdict.append(f"{lesions} found: the models cannot tell solid from cystic.")
    if doubt and not verdict:
        return [f"Solid lesions were not assessed in the whole gland. {NOT_EXCLUDED}"]
    return verdict or [f"No solid lesion was found. {NOT_EXCLUDED}"]
