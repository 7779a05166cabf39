"""Cysts on enhanced CT: measured across the phases, held against Kyoto 2024, and classified."""

from collections.abc import Iterable
from dataclasses import replace

from pipelines import catalogue
from pipelines.clinical.codes import BILE_DUCT
from pipelines.clinical.concerns import Lesion
from pipelines.context import Models, Scan
from pipelines.describe import examination as shared
from pipelines.findings import Findings, Measurement, ModelId, NotAssessed
from pipelines.lesions.examination import Examination
from pipelines.lesions.growth.compare import compare
from pipelines.lesions.growth.describe import sight
from pipelines.pcn.anatomy import Anatomy
from pipelines.pcn.calcium import Calcium, find_calcium
from pipelines.pcn.classifiers import Classifiers
from pipelines.pcn.describe import CALIBRES, conclusion, describe
from pipelines.pcn.features import measure_cysts
from pipelines.pcn.phases import CLASSIFIED_PHASES, Phases, gather
from pipelines.pdac.pipeline import describe_lesions
from pipelines.subregion.pipeline import subregion_model

ROOM_FOR_A_NODULE_MM = 15  # from this size, a cyst that cannot be seen into adds a reader
NOT_EXCLUDED = "This does not exclude a cyst, a lesion of the duct, or cancer."

drawback = shared.drawback


def load_models(models: Models) -> tuple[ModelId, ...]:
    return *models.lesion_ids, subregion_model(models).id, _classifiers(models).id


def _classifiers(models: Models) -> Classifiers:
    return models.load("pcn", Classifiers.load)


def assess(scan: Scan, others: Iterable[Scan]) -> Findings | NotAssessed:
    if isinstance(found := shared.for_report(scan, "cystic", "indeterminate"), NotAssessed):
        return found
    parts = catalogue.assess("subregion", scan)
    anatomy = Anatomy(found.gland.mask, found.lesions, found.ducts.pancreatic, parts)
    with scan.timings.stage("cyst measurements"):
        findings = _without_cysts(scan, found, anatomy)
    if anatomy.cysts:
        findings = _with_cysts(findings, scan, found, anatomy, others)
    else:
        verdict = (
            "Cysts were not assessed in the whole gland." if scan.doubt else "No cyst was found."
        )
        if found.of_kind("indeterminate"):
            verdict = "No lesion was judged a cyst, but an indeterminate lesion may be one."
        findings = replace(findings, summary=f"{verdict} {NOT_EXCLUDED} {findings.summary}".strip())
    if "pdac" in scan.outcomes or not found.of_kind("indeterminate"):
        return findings
    # `pdac` is off or has failed, and what may be a cyst must still be read.
    segments, touched, lesions, limits = describe_lesions(scan, found, parts, ["indeterminate"])
    findings.concerns.lesions += lesions
    structures = (*findings.structures, *segments, *touched)
    return replace(findings, structures=structures, limits=(*findings.limits, *limits))


def _without_cysts(scan: Scan, found: Examination, anatomy: Anatomy) -> Findings:
    """What every result holds: the ducts, the phase, and the limits of the search."""
    ducts = list(scan.once(shared.describe_ducts))
    if "pdac" in scan.outcomes:  # it has reported the bile duct of this scan
        ducts = [duct for duct in ducts if duct.kind != BILE_DUCT]
    if anatomy.main_duct:
        by_part = (Measurement(CALIBRES[p], mm) for p, mm in anatomy.duct_mm.items() if mm)
        ducts[0] = replace(ducts[0], measurements=(*ducts[0].measurements, *by_part))
    return Findings(
        (*ducts, shared.whole_gland(scan, found, "cystic")),
        tuple(shared.scan_limits(scan, found)),
        tuple(dict.fromkeys((*found.models, *anatomy.parts.models))),
        summary=" ".join(shared.duct_statements(found.ducts)),
        gland=found.gland.mask,
        concerns=shared.shared_concerns(scan, found),
    )


def _with_cysts(
    findings: Findings, scan: Scan, found: Examination, anatomy: Anatomy, others: Iterable[Scan]
) -> Findings:
    detections, gland, is_whole = anatomy.cysts, found.gland, scan.doubt is None
    masks = [detection.mask for detection in detections]
    phases = gather(scan, gland.mask, masks, others)
    with scan.timings.stage("cyst measurements"):
        calcium = find_calcium(phases, gland.mask, masks)
        cysts = measure_cysts(anatomy, phases, calcium, is_whole)
        sightings = [sight(each, found, is_whole) for each in detections]
    growths = compare(sightings, scan.patient.history, "cystic")

    classifiers, (age_years, sex, *_) = _classifiers(scan.models), scan.patient
    patient = {"age_years": age_years, "sex_female": None if sex is None else float(sex == "F")}
    duct_doubt = "" if is_whole else "part of it may have been missed"
    segments, lesions, doubts = [], [], []
    if is_whole and isinstance(anatomy.parts, NotAssessed):
        doubts.append(f"head, body and tail were not assessed: {anatomy.parts.reason}")
    duct_mm = anatomy.main_duct.calibre_mm if anatomy.main_duct else None
    measured = zip(detections, cysts, sightings, growths, strict=True)
    for number, (detection, cyst, sighting, growth) in enumerate(measured, 1):
        segment, criteria = describe(number, detection, cyst, duct_mm, duct_doubt, growth)
        values = cyst.features | patient
        segments.append(segment)
        lesions.append(
            Lesion(
                label=segment.label,
                kind="cystic",
                criteria=criteria,
                features=values,
                classification=classifiers.classify(values),
                sighting=sighting,
                growth=growth,
            )
        )
        if detection.may_be_cut:
            doubts.append(f"{segment.label} reaches the edge of what was examined")
        if any(nodule.enhances is None for nodule in cyst.interior.nodules):
            doubts.append(f"{segment.label} has a dense part that may be an enhancing nodule")
        if (unseen := cyst.interior.doubt) and cyst.axes.long.length_mm >= ROOM_FOR_A_NODULE_MM:
            doubts.append(f"{segment.label} may hold a solid part that was not seen: {unseen}")

    criteria = [item for lesion in lesions for item in lesion.criteria]
    count = f"{len(cysts)} cystic lesion{'s' if len(cysts) > 1 else ''} found."
    return replace(
        findings,
        structures=(*segments, *findings.structures),
        limits=(
            *findings.limits,
            *(f"{doubt[0].upper()}{doubt[1:]}." for doubt in doubts),
            *_phase_limits(phases, calcium),
        ),
        remarks=(f"Phases used for the cysts: {', '.join(phases.volumes)}.",),
        models=(*findings.models, classifiers.id),
        summary=" ".join([count, *conclusion(criteria), findings.summary]).strip(),
        concerns=findings.concerns.model_copy(
            update={
                "lesions": lesions,
                "missing_phases": [name for name in phases.missing if name in CLASSIFIED_PHASES],
                "doubts": [*findings.concerns.doubts, *doubts],
            }
        ),
        other_scans=phases.looked_at,
    )


def _phase_limits(phases: Phases, calcium: Calcium) -> list[str]:
    missing = [name for name in phases.missing if name in CLASSIFIED_PHASES]
    notes = [f"Missing phases: {', '.join(missing)}."] if missing else []
    notes += [f"The {name} phase counts as missing: {why}." for name, why in phases.faults.items()]
    if "unenhanced" in phases.missing:
        notes.append(
            "Without an unenhanced phase no rise could be measured: a dense part counts as solid, "
            f"though it may be clot or mucin, and calcium under {calcium.from_hu:.0f} HU is missed."
        )
    return notes
