"""Rejection notes as a PACS sends them (IHE IOCM)."""

import highdicom as hd
from pydicom import Dataset
from pydicom.sr.coding import Code

from dicom_node.reports.series_info import ALWAYS_COPIED, copied_from

QUALITY = Code("113001", "DCM", "Rejected for Quality Reasons")
PATIENT_SAFETY = Code("113037", "DCM", "Rejected for Patient Safety Reasons")
WRONG_WORKLIST_ENTRY = Code("113038", "DCM", "Incorrect Modality Worklist Entry")
RETENTION_EXPIRED = Code("113039", "DCM", "Data Retention Policy Expired")
OF_INTEREST = Code("113000", "DCM", "Of Interest")  # key images, and no rejection
_OF_AN_INSTANCE = ("StudyInstanceUID", "SeriesInstanceUID", "SOPClassUID", "SOPInstanceUID")


def rejection_note(instances, title=PATIENT_SAFETY):
    """A Key Object Selection document for these data sets, which are images or results of a study.

    `images.save` writes it to a file for storescu or Orthanc. `cases.Site.receive` takes it as is.
    """
    evidence = []
    for instance in instances:
        evidence.append(stand_in := Dataset())
        stand_in.update(dict.fromkeys(ALWAYS_COPIED))
        stand_in.update(
            {k: instance[k].value for k in (*_OF_AN_INSTANCE, "Rows", "Columns") if k in instance}
        )
    content = hd.ko.KeyObjectSelection(title, evidence)
    note = hd.ko.KeyObjectSelectionDocument(evidence, content, hd.UID(), 999, hd.UID(), 1, "PACS")
    note.update(copied_from(instances[0]))
    return note


def named_in(note):
    """The UIDs of the instances in its evidence."""
    return {
        instance.ReferencedSOPInstanceUID
        for study in note.CurrentRequestedProcedureEvidenceSequence
        for series in study.ReferencedSeriesSequence
        for instance in series.ReferencedSOPSequence
    }
