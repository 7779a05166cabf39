"""Reading the rejection notes among Key Object Selection documents."""

import io
from collections import defaultdict
from typing import BinaryIO

import pydicom
from pydicom import Dataset

from dicom_node.series import limits
from dicom_node.series.files import BadImage, as_bad_image, text
from dicom_node.series.layout import scan_elements
from storage.rejection_notes import RejectionNote, RejectionReason
from storage.spool import is_uid


def read_rejection_notes(file: BinaryIO, sender: str) -> dict[str, RejectionNote]:
    """By the study that each concerns. A document with another title, as for key images, has none.

    Raises `BadImage` for a note that is not whole, so that no part of a decision passes for all.
    """
    with as_bad_image("it cannot be parsed as DICOM"):
        # The second size is what a deflated one inflates to.
        limit = limits.MAX_KEY_OBJECT_BYTES
        if file.seek(0, io.SEEK_END) > limit or scan_elements(file).size > limit:
            raise BadImage(f"it is past the limit of {limit >> 20} MiB")
        file.seek(0)
        document = pydicom.dcmread(file)
        if (reason := _reason_of(document)) is None:
            if "CurrentRequestedProcedureEvidenceSequence" not in document:  # it follows the title
                raise BadImage("it ends at its title, so it may be a note that was cut short")
            return {}
        studies = _evidence_of(document)
        content = {
            text(reference, "ReferencedSOPInstanceUID")
            for item in document.get("ContentSequence") or ()
            for reference in item.get("ReferencedSOPSequence") or ()
        }
    if not studies:
        raise BadImage("its CurrentRequestedProcedureEvidenceSequence names nothing")
    if not content:  # it follows the evidence, whose last UID may otherwise have been cut
        raise BadImage("its ContentSequence names nothing, so it may have been cut short")
    if content.difference(*studies.values()):
        raise BadImage("its content names instances that its evidence lacks")
    return {uid: RejectionNote(reason, sender, instances) for uid, instances in studies.items()}


def _reason_of(document: Dataset) -> RejectionReason | None:
    if not (titles := document.get("ConceptNameCodeSequence")):
        raise BadImage("it has no document title in ConceptNameCodeSequence")
    code, scheme = text(titles[0], "CodeValue"), text(titles[0], "CodingSchemeDesignator")
    return RejectionReason(code) if scheme == "DCM" and code in list(RejectionReason) else None


def _evidence_of(document: Dataset) -> dict[str, dict[str, str]]:
    studies: dict[str, dict[str, str]] = defaultdict(dict)
    for study in document.get("CurrentRequestedProcedureEvidenceSequence") or ():
        study_uid = _uid(study, "StudyInstanceUID")
        for series in study.get("ReferencedSeriesSequence") or ():
            series_uid = _uid(series, "SeriesInstanceUID")
            for instance in series.get("ReferencedSOPSequence") or ():
                studies[study_uid][_uid(instance, "ReferencedSOPInstanceUID")] = series_uid
    return studies


def _uid(item: Dataset, keyword: str) -> str:
    if not is_uid(uid := text(item, keyword)):
        raise BadImage(f"{keyword} in its evidence is not a valid UID: {uid[:80]!r}")
    return uid
