"""The labels that a study's signed verdicts and reference outlines give to each of its series."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dicom_node.datasets.references import LESION, Outline
from dicom_node.results.assignment import LONG_AXIS
from dicom_node.series.returned_segs import shared_voxels
from dicom_node.triage.conclusion import Finding
from dicom_node.triage.verdicts import CYSTIC, Diagnosis
from pipelines.errors import InputError

_STRUCTURE_OF = {
    **dict.fromkeys(CYSTIC, "cyst"),
    **dict.fromkeys((Diagnosis.SOLID, Diagnosis.NEUROENDOCRINE), "tumour"),
}
_WITHOUT_LESION = (Diagnosis.NO_LESION, Diagnosis.DUCT)
_REMEDY = "outline it in a viewer, and send the SEG to the node"


def signed_lesions(
    findings: Sequence[Finding], by_ai: Sequence[Outline], references: Sequence[Outline]
) -> list[Outline]:
    """All lesions of the series that was read. The outlines are those on that series.

    Raises `InputError` if a lesion has no outline or no kind, as it would be learned as healthy.
    """
    drawn = [o for o in references if o.group == LESION and not o.is_model_labelled]
    drawn = [outline for outline in drawn if len(outline.segment.points)]
    rejected = {f.proposed.label for f in findings if f.verdict.diagnosis == Diagnosis.NO_LESION}
    standing = [outline for outline in drawn if outline.segment.label not in rejected]
    confirmed, unoutlined = [], []
    for finding in findings:
        label, diagnosis = finding.proposed.label, finding.verdict.diagnosis
        own = next((o for o in by_ai if o.group == LESION and o.segment.label == label), None)
        if own is None:
            unoutlined += [] if diagnosis in _WITHOUT_LESION else [finding]
            continue
        # A correction that kept the finding's label shares its verdict. Others name their own kind.
        corrected = [outline for outline in drawn if outline.segment.label == label]
        drawn = [outline for outline in drawn if outline not in corrected]
        if diagnosis == Diagnosis.NO_LESION:
            continue
        # Another outline replaces it, as where one correction joins two findings.
        if not corrected and any(_overlap(own, outline) for outline in standing):
            continue
        if diagnosis not in _STRUCTURE_OF:
            raise InputError(f"{label} was signed as {diagnosis}, so as neither solid nor cystic")
        confirmed += [replace(o, structure=_STRUCTURE_OF[diagnosis]) for o in corrected or [own]]
    lesions = [*confirmed, *drawn]
    for finding in unoutlined:
        # A lesion that the AI outlined explains an obstructed duct, but not a further lesion.
        if not _is_outlined(finding, lesions if finding.proposed.kind == "duct" else drawn):
            said = f"{finding.proposed.label} was signed as {finding.verdict.diagnosis}"
            raise InputError(f"{said}, and no lesion is outlined for it; {_REMEDY}")
    return lesions


def unsigned_lesions(references: Sequence[Outline]) -> list[Outline]:
    """Those of a SEG in which a person changed one. The others in it were confirmed."""
    lesions = _with_a_drawn_one(references, LESION)
    for outline in lesions:
        if outline.segment.label.casefold().startswith("indeterminate"):
            raise InputError(f"{outline.segment.label} needs a signed verdict, to say its kind")
    return lesions


def anatomy(references: Sequence[Outline]) -> list[Outline]:
    """The gland, ducts and vessels, where a person changed them."""
    groups = dict.fromkeys(o.group for o in references if o.group and o.group != LESION)
    return [outline for group in groups for outline in _with_a_drawn_one(references, group)]


def _with_a_drawn_one(references: Sequence[Outline], group: str) -> list[Outline]:
    own = [outline for outline in references if outline.group == group]
    return [] if all(outline.is_model_labelled for outline in own) else own


def _overlap(one: Outline, other: Outline) -> bool:
    return bool(shared_voxels(one.segment.points, other.segment.points).any())


def _is_outlined(finding: Finding, outlines: Sequence[Outline]) -> bool:
    if (place := finding.verdict.place) is None:
        return bool(outlines)
    reach_mm = finding.verdict.measurements[LONG_AXIS] / 2
    return any(
        np.linalg.norm(outline.segment.points - place.point, axis=1).min() <= reach_mm
        for outline in outlines
    )
