"""A rejection note for results of the node's own: a Key Object Selection document (TID 2010)."""

from contextlib import suppress
from io import BytesIO
from pathlib import Path

import highdicom as hd
from pydicom import Dataset
from pydicom.sr.coding import Code

from dicom_node import NAME, __version__
from dicom_node.reports.series_info import ALWAYS_COPIED, copied_from
from dicom_node.series.files import BadImage, read_dataset
from storage.identity import Identity
from storage.rejection_notes import RejectionReason
from storage.tables.core import ResultObject, Run


def write_note(note: ResultObject, folder: Path) -> None:
    """Under the patient and study that the results went out with, which is where they are filed."""
    assert note.rejects and note.run.version
    run, reason = note.run, RejectionReason(note.rejects["reason"])
    results = [result for result in run.objects if result.instance_uid in note.rejects["instances"]]
    evidence = [_stand_in(result) for result in results]
    document = hd.ko.KeyObjectSelectionDocument(
        evidence,
        hd.ko.KeyObjectSelection(Code(reason.value, "DCM", reason.meaning), evidence),
        series_instance_uid=note.series_uid,
        series_number=9099 + 100 * (note.run.version - 1),
        sop_instance_uid=note.instance_uid,
        instance_number=1,
        manufacturer=NAME,
        software_versions=__version__,
        series_description="Rejection Note",
    )
    document.update(copied_from(_header_of(run, folder / results[0].file)))
    encoded, unfinished = BytesIO(), folder / f".{note.file}"
    document.save_as(encoded, enforce_file_format=True)
    unfinished.write_bytes(encoded.getbuffer())
    unfinished.replace(folder / note.file)


def _stand_in(result: ResultObject) -> Dataset:
    dataset = Dataset()
    for keyword in ALWAYS_COPIED:
        setattr(dataset, keyword, None)
    dataset.StudyInstanceUID, dataset.SeriesInstanceUID = result.run.study_uid, result.series_uid
    dataset.SOPClassUID, dataset.SOPInstanceUID = result.class_uid, result.instance_uid
    if result.kind in ("seg", "key_image"):  # by these, highdicom tells IMAGE from COMPOSITE
        dataset.Rows = dataset.Columns = 1
    return dataset


def _header_of(run: Run, result: Path) -> Dataset:
    """From the log, once retention has removed the file."""
    with suppress(FileNotFoundError, BadImage):
        return read_dataset(result, header_only=True)
    study, header = run.study, Dataset()
    header.SpecificCharacterSet = "ISO_IR 192"
    if run.misidentified and run.identity and Identity(*run.identity)[0] != study.patient_id:
        header.PatientID, header.IssuerOfPatientID, *_ = run.identity
    else:
        header.PatientID, header.PatientName = study.patient_id, study.patient_name
        header.AccessionNumber = study.accession
    return header
