"""The labels that a study's signed verdicts and reference outlines give to each of its series."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from dicom_node.datasets.references import LESION, Outline
from dicom_node.results.assignment import LONG_AXIS
from dicom_node.series.returned_segs import shared_voxels
from dicom_node.series.segs import SegSegment
from dicom_node.triage.conclusion import Finding
from dicom_node.triage.verdicts import CYSTIC, Diagnosis
from pipelines.errors import InputError

_STRUCTURE_OF = {
    **dict.fromkeys(CYSTIC, "cyst"),
    **dict.fromkeys((Diagnosis.SOLID, Diagnosis.NEUROENDOCRINE), "tumour"),
    Diagnosis.OBSTRUCTED: "tumour",  # a cyst beside it does not rule out a cancer that is not seen
}
_WITHOUT_LESION = (Diagnosis.NO_LESION, Diagnosis.DUCT)
SAME_LESION_FRACTION = 0.5  # of the smaller of two outlines, that the other covers


def signed_lesions(
    findings: Sequence[Finding],
    by_ai: Sequence[Outline],
    references: Sequence[Outline],
    versions: Sequence[SegSegment],
) -> list[Outline]:
    """All lesions of the series that was read. The outlines are those on that series.

    `versions` are the node's segments in every version of the study's results.
    Raises `InputError` if a lesion has no outline or no kind, as it would be learned as healthy.
    """
    own = {o.segment.label: o for o in by_ai if o.group == LESION}
    standing = {f.proposed.label: f for f in findings if f.verdict.diagnosis not in _WITHOUT_LESION}
    drawn = [o for o in references if o.group == LESION and not o.is_model_labelled]
    drawn = [outline for outline in drawn if len(outline.segment.points)]
    # A correction shares its finding's verdict. Others name their own kind.
    corrects = {outline: _corrected_label(outline.segment, own, versions) for outline in drawn}
    added = _of_known_kind([outline for outline in drawn if not corrects[outline]])
    corrected = [
        _as_signed(outline, standing[label])
        for outline, label in corrects.items()
        if label and label in standing
    ]
    drawn = [*corrected, *added]
    confirmed = [
        _as_signed(own[label], finding)
        for label, finding in standing.items()
        if label in own.keys() - set(corrects.values())
        and not _is_replaced(own[label], finding, drawn)
    ]
    lesions = [*confirmed, *drawn]
    for label, finding in standing.items():
        # A lesion that the AI outlined explains an obstructed duct, but not a further lesion.
        outlines = lesions if finding.proposed.kind == "duct" else added
        if label not in own and not any(_stands_for(outline, finding) for outline in outlines):
            raise _unoutlined(finding)
    return lesions


def unsigned_lesions(references: Sequence[Outline]) -> list[Outline]:
    """Those of a SEG in which a person changed one. The others in it were confirmed."""
    return _of_known_kind([outline for outline in references if outline.group == LESION])


def anatomy(references: Sequence[Outline]) -> list[Outline]:
    """The gland, ducts and vessels."""
    return [outline for outline in references if outline.group not in (None, LESION)]


def _of_known_kind(lesions: list[Outline]) -> list[Outline]:
    for outline in lesions:
        if outline.segment.label.casefold().startswith("indeterminate"):
            raise InputError(f"{outline.segment.label} needs a signed verdict, to say its kind")
    return lesions


def _corrected_label(
    drawn: SegSegment, own: Mapping[str, Outline], versions: Sequence[SegSegment]
) -> str | None:
    """Of the finding that it corrects, if any.

    It may have been drawn on an older version, in which its label was another lesion's. Then its
    place decides, unless it kept the tracking UID, which each version makes anew.
    """
    namesakes = [each for each in versions if each.label == drawn.label]
    if not namesakes:
        return None
    if (named := own.get(drawn.label)) and (
        drawn.tracking_uid == named.segment.tracking_uid
        or all(_shared_fraction(named.segment, each) >= SAME_LESION_FRACTION for each in namesakes)
    ):
        return drawn.label
    shared = {label: _shared_fraction(drawn, outline.segment) for label, outline in own.items()}
    there = [label for label, fraction in shared.items() if fraction >= SAME_LESION_FRACTION]
    return max(there, key=shared.__getitem__, default=None)


def _as_signed(outline: Outline, finding: Finding) -> Outline:
    if (diagnosis := finding.verdict.diagnosis) not in _STRUCTURE_OF:
        label = finding.proposed.label
        raise InputError(f"{label} was signed as {diagnosis}, so as neither solid nor cystic")
    return replace(outline, structure=_STRUCTURE_OF[diagnosis])


def _is_replaced(own: Outline, finding: Finding, drawn: Sequence[Outline]) -> bool:
    """As where one correction joins two findings. One of another kind may lie beside it."""
    structure = _STRUCTURE_OF.get(finding.verdict.diagnosis)
    shared = {outline: _shared_fraction(own.segment, outline.segment) for outline in drawn}
    if any(fraction and outline.structure == structure for outline, fraction in shared.items()):
        return True
    is_covered = any(fraction >= SAME_LESION_FRACTION for fraction in shared.values())
    if is_covered and structure:  # its name contradicts the verdict
        raise _unoutlined(finding)
    return is_covered


def _shared_fraction(one: SegSegment, other: SegSegment) -> float:
    smaller, larger = sorted((one.points, other.points), key=len)
    return float(shared_voxels(smaller, larger).mean())


def _stands_for(outline: Outline, finding: Finding) -> bool:
    """For a finding that the AI did not outline."""
    verdict = finding.verdict
    if _STRUCTURE_OF.get(verdict.diagnosis) not in (None, outline.structure):
        return False
    if verdict.place is None:
        return True
    distances_mm = np.linalg.norm(outline.segment.points - verdict.place.point, axis=1)
    return bool(distances_mm.min() <= verdict.measurements[LONG_AXIS] / 2)


def _unoutlined(finding: Finding) -> InputError:
    diagnosis = finding.verdict.diagnosis
    name = _STRUCTURE_OF.get(diagnosis, "tumour or cyst")
    return InputError(
        f"{finding.proposed.label} was signed as {diagnosis}, and no {name} is outlined for it; "
        f"outline it in a viewer as {name}, and send the node one SEG with all lesions"
    )
