"""What the reports on solid and on cystic lesions both say of one examination."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

from pipelines.clinical import codes
from pipelines.clinical.codes import ANATOMICAL_STRUCTURE, PANCREAS
from pipelines.clinical.concerns import Concerns
from pipelines.clinical.kyoto import DILATED_DUCT_MM
from pipelines.context import Scan
from pipelines.findings import (
    FOUND,
    NONE_FOUND,
    NOT_ASSESSED,
    Assessment,
    Drawback,
    Measurement,
    NotAssessed,
    Segment,
    Structure,
)
from pipelines.gland.model import Gland
from pipelines.gland.plausibility import cautions, reaches_edge
from pipelines.lesions.ducts import WIDE_BILE_DUCT_MM, WIDE_DUCT_MM, Ducts
from pipelines.lesions.examination import Examination
from pipelines.lesions.kinds import LesionKind

# After those that the models were validated on. The PDAC paper prefers the late arterial phase.
PHASE_ORDER = ("portal", "arterial", "undetermined", "delayed", "unenhanced")
DUCT_COLOUR, BILE_DUCT_COLOUR = (255, 235, 90), (130, 220, 90)


def coverage_drawback(scan: Scan) -> Drawback | None:
    """Why another stack of the study may show the gland better."""
    if not isinstance(scan.gland, Gland):
        return None
    if scan.doubt:
        return Drawback(20, scan.doubt)
    return Drawback(10, "the gland reaches its edge") if reaches_edge(scan.gland.mask) else None


def drawback(scan: Scan) -> Drawback | None:
    """For lesions. The whole gland outweighs the phase."""
    if not isinstance(scan.gland, Gland):
        return None
    phase, wanted = scan.phase, scan.models.validated_phases or PHASE_ORDER[:1]
    rank = 0 if phase.name in wanted else 1 + PHASE_ORDER.index(phase.name)
    if worse := coverage_drawback(scan):
        return Drawback(worse.rank + rank, worse.reason)
    return Drawback(rank, f"its phase is {phase}") if rank else None


def for_report(scan: Scan, *kinds: LesionKind) -> Examination | NotAssessed:
    """An implausible gland never hides a finding, but nothing may be called absent from it."""
    if not isinstance(found := scan.examination, Examination):
        return found
    if scan.phase.name == "unenhanced":
        reason = f"the CT is {scan.phase}, and lesions are sought only after contrast"
        return NotAssessed(reason, found.models)
    if scan.doubt and not found.of_kind(*kinds) and not duct_statements(found.ducts):
        return NotAssessed(scan.doubt, found.models)
    return found


def whole_gland(scan: Scan, found: Examination, kind: Literal["solid", "cystic"]) -> Structure:
    answer = NOT_ASSESSED if scan.doubt else NONE_FOUND
    answer = "indeterminate" if found.of_kind("indeterminate") else answer
    answer = FOUND if found.of_kind(kind) else answer
    assessments = (
        Assessment(f"{kind}_lesion", f"{kind.capitalize()} lesion", answer),
        Assessment("duct_dilatation", "Duct dilatation", _dilatation(scan, found.ducts)),
        Assessment("phase", "Phase", scan.phase.name),
    )
    return Structure("Pancreas", PANCREAS, ANATOMICAL_STRUCTURE, (), assessments=assessments)


def _dilatation(scan: Scan, ducts: Ducts) -> str:
    if duct_statements(ducts):
        return FOUND
    if ducts.pancreatic_mm >= WIDE_DUCT_MM:
        return "borderline"
    return NOT_ASSESSED if scan.doubt or ducts.unsought else NONE_FOUND


def describe_ducts(scan: Scan) -> list[Structure]:
    """Those that were segmented, without the voxels of any lesion. Call it through `scan.once`."""
    found = scan.examination
    assert isinstance(found, Examination)
    ducts, taken = found.ducts, [lesion.mask for lesion in found.lesions]

    def seen(key: str, title: str, is_found: bool, was_sought: bool = True) -> Assessment:
        otherwise = NONE_FOUND if was_sought and not scan.doubt else NOT_ASSESSED
        return Assessment(key, title, FOUND if is_found else otherwise)

    signs = (
        seen("cut_off", "Abrupt cut-off", ducts.is_cut_off),
        seen(
            "double_duct_sign", "Double-duct sign", ducts.has_double_duct_sign, not ducts.unsought
        ),
    )
    is_wide = seen("dilatation", "Dilatation", ducts.bile_mm >= WIDE_BILE_DUCT_MM)
    structures: list[Structure] = []
    for duct, label, code, colour, answers in (
        (ducts.pancreatic, "Pancreatic duct", codes.PANCREATIC_DUCT, DUCT_COLOUR, signs),
        (ducts.bile, "Bile duct", codes.BILE_DUCT, BILE_DUCT_COLOUR, (is_wide,)),
    ):
        if duct is None:
            continue
        described = (
            label,
            code,
            ANATOMICAL_STRUCTURE,
            (Measurement(codes.CALIBRE, duct.calibre_mm),),
        )
        taken.append(mask := duct.on(found.gland.mask.grid).without(taken))
        structure = (
            Segment(*described, mask, colour) if mask.voxels.any() else Structure(*described)
        )
        structures.append(replace(structure, assessments=answers, point=duct.widest_point))
    return structures


def scan_limits(scan: Scan, found: Examination) -> list[str]:
    """Of its coverage, its phase and its ducts."""
    limits = (
        [f"A lesion may have been missed: {scan.doubt}."] if scan.doubt else cautions(found.gland)
    )
    if not found.phases:
        limits.append(f"The phase is {scan.phase}. The models share no validated phase.")
    elif scan.phase.name not in found.phases:
        validated = f"The models were validated only on the {' and '.join(found.phases)} phase."
        limits.append(f"The phase is {scan.phase}. {validated}")
    for structure, name, duct in (
        ("pancreatic_duct", "pancreatic duct", found.ducts.pancreatic),
        ("bile_duct", "bile duct", found.ducts.bile),
    ):
        if structure in found.ducts.unsought:
            limits.append(f"The {name} was not assessed: no model in use segments it.")
        elif duct is None:
            limits.append(f"The {name} was not identified, so its calibre is not measured.")
    return limits


def _obstruction(ducts: Ducts) -> str:
    signs = []
    if ducts.has_double_duct_sign:
        calibres = f"pancreatic duct {ducts.pancreatic_mm} mm, bile duct {ducts.bile_mm} mm"
        signs.append(f"Double-duct sign: {calibres}.")
    if ducts.is_cut_off:
        signs.append(
            f"Abrupt cut-off of the pancreatic duct, with {ducts.pancreatic_mm} mm upstream."
        )
    return " ".join(signs)


def _dilation(ducts: Ducts) -> str:
    if ducts.is_obstructed or ducts.pancreatic_mm < DILATED_DUCT_MM:
        return _obstruction(ducts)
    return f"The pancreatic duct is dilated, to {ducts.pancreatic_mm} mm."


def duct_statements(ducts: Ducts) -> list[str]:
    """For a report's conclusion."""
    statements = [_dilation(ducts)]
    if ducts.bile_mm >= WIDE_BILE_DUCT_MM and not ducts.has_double_duct_sign:
        statements.append(f"The bile duct is dilated, to {ducts.bile_mm} mm.")
    return list(filter(None, statements))


def shared_concerns(scan: Scan, found: Examination) -> Concerns:
    return Concerns(
        dilated_duct=_dilation(found.ducts),
        obstruction=_obstruction(found.ducts),
        doubts=[scan.doubt] if scan.doubt else [],
    )
