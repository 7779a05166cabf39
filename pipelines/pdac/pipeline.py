"""Solid and indeterminate lesions on enhanced CT, their contact with vessels, and both ducts."""

from collections.abc import Iterable
from itertools import cycle

import numpy as np

from pipelines import catalogue
from pipelines.clinical import codes
from pipelines.clinical.codes import ANATOMICAL_STRUCTURE
from pipelines.clinical.concerns import Lesion
from pipelines.context import Models, Scan
from pipelines.describe import examination as shared
from pipelines.findings import Findings, Measurement, ModelId, NotAssessed, Segment, Structure
from pipelines.geometry.volume import Mask
from pipelines.lesions.examination import Examination
from pipelines.lesions.growth.compare import compare
from pipelines.lesions.growth.describe import sight
from pipelines.lesions.kinds import LesionKind
from pipelines.pdac.describe import describe, mean_hu
from pipelines.pdac.vessels import Vessels
from pipelines.subregion.pipeline import subregion_model

KINDS: tuple[LesionKind, ...] = ("solid", "indeterminate")
LESION_COLOURS = ((255, 70, 90), (255, 130, 220), (200, 120, 255))
DUCT_COLOUR, BILE_DUCT_COLOUR = (255, 235, 90), (130, 220, 90)
NOT_EXCLUDED = "This does not exclude cancer."
CYST_SEEN = "A lesion was judged cystic, and is therefore not reported here."
LIMITS = "Metastases and lymph nodes were not assessed. Cysts are not part of this report."

drawback = shared.drawback


def load_models(models: Models) -> tuple[ModelId, ...]:
    return *models.lesion_ids, subregion_model(models).id


def assess(scan: Scan, others: Iterable[Scan]) -> Findings | NotAssessed:
    if isinstance(found := shared.for_report(scan, *KINDS), NotAssessed):
        return found
    ducts, duct_notes = _ducts(found)
    segments: list[Segment] = []
    lesions: list[Lesion] = []
    notes: list[str] = []
    models = found.models
    if found.of_kind(*KINDS):
        parts = catalogue.assess("subregion", scan)
        models += parts.models
        with scan.timings.stage("lesion measurements"):
            segments, lesions, notes = describe_lesions(scan, found, parts, KINDS)
    concerns = shared.shared_concerns(scan, found)
    return Findings(
        (*segments, *ducts, shared.whole_gland(scan, found, "solid")),
        (
            *shared.scan_notes(scan, found),
            *notes,
            *duct_notes,
            *([CYST_SEEN] if found.of_kind("cystic") else []),
            LIMITS,
        ),
        tuple(dict.fromkeys(models)),
        summary=" ".join([*_verdict(found, scan.doubt), *shared.duct_statements(found.ducts)]),
        scene=found.gland.mask,
        concerns=concerns.model_copy(update={"lesions": lesions, "score": round(found.score, 4)}),
    )


def describe_lesions(
    scan: Scan, found: Examination, parts: Findings | NotAssessed, kinds: Iterable[LesionKind]
) -> tuple[list[Segment], list[Lesion], list[str]]:
    gland, colours = found.gland, cycle(LESION_COLOURS)
    outlined = [lesion.mask for lesion in found.lesions]
    outlined += [found.ducts.pancreatic.on(gland.mask.grid)] if found.ducts.pancreatic else []
    gland_hu = _median_hu(scan, gland.mask.without(outlined))
    vessels = Vessels.around(gland.mask, gland.arteries, gland.veins, gland.region)
    segments, lesions, notes = [], [], []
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
            if lesion.may_be_cut:
                notes.append(f"{label} reaches the edge of what was examined, and may be larger.")
            if growth:
                notes.append(f"{label}, against an earlier study: {growth}.")
    return segments, lesions, notes


def _ducts(found: Examination) -> tuple[list[Structure], list[str]]:
    """With a note for each that was not outlined."""
    structures: list[Structure] = []
    taken, notes = [lesion.mask for lesion in found.lesions], []
    for name, duct, label, code, colour in (
        (
            "pancreatic_duct",
            found.ducts.pancreatic,
            "Pancreatic duct",
            codes.PANCREATIC_DUCT,
            DUCT_COLOUR,
        ),
        ("bile_duct", found.ducts.bile, "Bile duct", codes.BILE_DUCT, BILE_DUCT_COLOUR),
    ):
        if duct is None:
            notes.append(shared.duct_note(found.ducts, name))
            continue
        described = (
            label,
            code,
            ANATOMICAL_STRUCTURE,
            (Measurement(codes.CALIBRE, duct.calibre_mm),),
        )
        taken.append(mask := duct.on(found.gland.mask.grid).without(taken))
        is_drawn = mask.voxels.any()
        structures.append(Segment(*described, mask, colour) if is_drawn else Structure(*described))
    return structures, notes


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
