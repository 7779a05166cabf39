"""Pancreatic cysts on the T2 series of a study: each segmented, counted once and measured."""

from collections.abc import Iterable

from pipelines.adpkd import cysts, region
from pipelines.adpkd.cysts import MAX_CYSTS, CystDetection, CystModel
from pipelines.adpkd.describe import describe, parts_at
from pipelines.adpkd.planes import ScanDetections, is_confirmed, match
from pipelines.adpkd.region import RegionModel
from pipelines.adpkd.wording import limits, remarks, verdict
from pipelines.clinical.codes import ANATOMICAL_STRUCTURE, PANCREAS, Code, Quantity, private
from pipelines.clinical.concerns import Concerns, Lesion
from pipelines.context import Models, Scan
from pipelines.findings import (
    NOT_ASSESSED,
    Assessment,
    Findings,
    Measurement,
    ModelId,
    NotAssessed,
    OtherScan,
    SegmentInViews,
    Structure,
)
from pipelines.geometry.volume import Mask

MAX_IN_A_PLANE = 2  # with and without fat saturation
MAX_SCANS = 4
REGION_COLOUR = (235, 200, 90)
_ONE = Code("1", "UCUM", "no units")
COUNT = Quantity("cyst_count", "Cysts", private("Number of cysts"), _ONE, "", 0)
CONFIRMED = Quantity("confirmed_count", "Confirmed", private("Confirmed cysts"), _ONE, "", 0)


def region_model(models: Models) -> RegionModel:
    return models.load(region.ROLE, RegionModel.load)


def cyst_model(models: Models) -> CystModel:
    return models.load(cysts.ROLE, CystModel.load)


def load_models(models: Models) -> tuple[ModelId, ...]:
    return cyst_model(models).card.id, region_model(models).id


def _search(scan: Scan) -> ScanDetections | NotAssessed:
    with scan.timings.stage("pancreas on T2"):
        found = region_model(scan.models).find(scan.volume)
    if isinstance(found, NotAssessed):
        return found
    with scan.timings.stage("cysts on T2"):
        return ScanDetections(found, cyst_model(scan.models).detect(scan.volume, found))


def assess(scan: Scan, others: Iterable[Scan]) -> Findings | NotAssessed:
    if isinstance(first := scan.once(_search), NotAssessed):
        return first
    model, ids = cyst_model(scan.models), load_models(scan.models)
    searches, other_scans = _with_others(first, others)
    # A weak sighting confirms a sure one, but is not reported by itself.
    found = [cyst for cyst in match(searches) if any(map(model.is_sure, cyst))]
    # An implausible gland never hides a cyst, but nothing may be called absent from it.
    doubt = first.region.doubt if all(search.region.doubt for search in searches) else None
    if doubt and not found:
        return NotAssessed(doubt, ids)
    lesions = _described(found, searches, model)
    confirmed = sum(map(is_confirmed, found))
    whole = Structure(
        "Pancreas",
        PANCREAS,
        ANATOMICAL_STRUCTURE,
        (Measurement(COUNT, len(found)), Measurement(CONFIRMED, confirmed)),
        assessments=(
            Assessment("cystic_lesion", "Cystic lesion", "found" if found else "none found"),
            Assessment("solid_lesion", "Solid lesion", NOT_ASSESSED),
        ),
    )
    planes = [search.grid.plane for search in searches]
    return Findings(
        (*lesions, _searched_region(searches, lesions), whole),
        limits(len(found), confirmed, planes, doubt, model.card),
        ids,
        summary=verdict(len(found), confirmed),
        concerns=Concerns(
            lesions=[Lesion(label=lesion.label, kind="cystic on MR") for lesion in lesions],
            doubts=[doubt] if doubt else [],
        ),
        other_scans=other_scans,
        remarks=remarks(len(found), planes, scan.patient.has_adpkd),
    )


def _with_others(
    first: ScanDetections, others: Iterable[Scan]
) -> tuple[list[ScanDetections], tuple[OtherScan, ...]]:
    searches, looked_at = [first], []
    for scan in others:
        grid = scan.volume.grid
        plane = grid.plane
        # A series that shows only part of the gland must not keep out one that shows it all.
        alike = [s for s in searches if s.grid.plane == plane and not s.region.doubt]
        room = MAX_SCANS - all(s.grid.plane == plane for s in searches)
        if len(alike) >= MAX_IN_A_PLANE or len(searches) >= room:
            looked_at.append(OtherScan(grid, False, f"better {plane} series were searched"))
        elif isinstance(search := scan.once(_search), NotAssessed):
            looked_at.append(OtherScan(grid, False, f"not assessed: {search.reason}"))
        else:
            searches.append(search)
            looked_at.append(OtherScan(grid, True, f"also searched, in the {plane} plane"))
    return searches, tuple(looked_at)


def _described(
    found: list[list[CystDetection]], searches: list[ScanDetections], model: CystModel
) -> list[SegmentInViews]:
    """The largest first. Each is measured on the best scan that surely shows it."""
    measured = {next(filter(model.is_sure, cyst)): cyst for cyst in found}
    parts: dict[CystDetection, str] = {}
    for search in searches:
        own = [sighting for sighting in search.detections if sighting in measured]
        parts.update(zip(own, parts_at([s.centre for s in own], search.region), strict=True))
    in_order = sorted(measured, key=lambda sighting: -sighting.axes.long.length_mm)[:MAX_CYSTS]
    return [describe(n, best, measured[best], parts[best]) for n, best in enumerate(in_order, 1)]


def _searched_region(
    searches: list[ScanDetections], lesions: list[SegmentInViews]
) -> SegmentInViews:
    """So that a reader sees where the model looked. Too rough to measure."""
    cyst_masks = [mask for lesion in lesions for mask in (lesion.mask, *lesion.elsewhere)]
    masks = []
    for search in searches:
        voxels = search.region.gland.whole()
        for mask in cyst_masks:
            if mask.grid is search.grid:
                voxels[mask.box] &= ~mask.voxels
        masks.append(Mask.of(voxels, search.grid))
    return SegmentInViews(
        "Pancreas region",
        PANCREAS,
        ANATOMICAL_STRUCTURE,
        (),
        masks[0],
        REGION_COLOUR,
        tuple(masks[1:]),
        is_gland=True,
        assessments=(Assessment("purpose", "Purpose", "where cysts were sought"),),
    )
