"""The series that results go into: their numbers, descriptions and files."""

from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import highdicom as hd
from pydicom import DataElement, Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code as DicomCode
from pydicom.uid import ExplicitVRLittleEndian

from dicom_node import NAME, __version__
from dicom_node.reports import standard_tables
from dicom_node.reports.encoding import encode
from dicom_node.results.study_result import (
    ANATOMY,
    FINDINGS,
    MEASUREMENTS,
    SUMMARY,
    VERIFIED,
    ObjectKind,
    SavedObject,
)
from dicom_node.results.summary import DISCLAIMER
from dicom_node.series.files import BadImage, as_bad_image
from pipelines.clinical.codes import Code
from pipelines.findings import ModelId

ALWAYS_COPIED = (
    "PatientID",
    "PatientName",
    "PatientBirthDate",
    "PatientSex",
    "AccessionNumber",
    "StudyID",
    "StudyDate",
    "StudyTime",
    "ReferringPhysicianName",
)
_COPIED_IF_PRESENT = (
    "SpecificCharacterSet",
    "IssuerOfPatientID",
    "IssuerOfPatientIDQualifiersSequence",
    "IssuerOfAccessionNumberSequence",
    "PatientAge",
    "StudyDescription",
)


class ResultSeries(NamedTuple):
    title: str
    number: int  # within the hundred of its version
    signed_number: int
    part: str  # of the report
    kind: ObjectKind
    file: str
    signed_file: str


KEY_IMAGES = ResultSeries("Key images", 1, 93, SUMMARY, "key_image", "key", "key")
SUMMARY_SR = ResultSeries("Summary", 2, 92, SUMMARY, "sr", "summary-sr", "sr")
MEASUREMENT_SR = ResultSeries("Measurements", 3, 0, MEASUREMENTS, "sr", "measurements-sr", "")
PDF = ResultSeries("PDF", 4, 94, SUMMARY, "pdf", "report-pdf", "pdf")
FINDINGS_SEG = ResultSeries("Findings", 11, 81, FINDINGS, "seg", "findings-seg", "seg")
ANATOMY_SEG = ResultSeries("Anatomy", 21, 0, ANATOMY, "seg", "anatomy-seg", "")
ALL_SERIES = (KEY_IMAGES, SUMMARY_SR, MEASUREMENT_SR, PDF, FINDINGS_SEG, ANATOMY_SEG)


def coded(code: Code) -> DicomCode:
    return DicomCode(*code)


def copied_from(header: Dataset) -> Dataset:
    """The attributes of the patient and the study."""
    copied = Dataset()
    for keyword in (*_COPIED_IF_PRESENT, *ALWAYS_COPIED):
        # `files.text` takes an unreadable one as absent too.
        with suppress(BadImage), as_bad_image(keyword):
            if header.get(keyword):
                copied.add(deepcopy(header[keyword]))
    return copied


def _is_ascii(dataset: Dataset) -> bool:
    """`iterall` would sort each item, and an SR cites hundreds of images."""
    for stored in dataset.values():
        element = stored if isinstance(stored, DataElement) else dataset[stored.tag]
        if element.VR == "SQ" and not all(map(_is_ascii, element.value)):
            return False
        if element.VR in ("LO", "PN", "UT") and not str(element.value).isascii():
            return False
    return True


@dataclass(frozen=True)
class SeriesInfo:
    """What all objects of one version, or of one signed report, share."""

    header: Dataset  # has the patient and the study
    out: Path
    version: int = 1
    urgent: bool = False
    predecessors: Sequence[SavedObject] = ()  # the SRs that it replaces
    models: Sequence[ModelId] = ()
    signed_number: int = 0  # among the study's signed reports; 0 if it is not signed
    rejects: bool = False  # the readers rejected a finding

    def description(self, series: ResultSeries, place: tuple[int, int] = (1, 1)) -> str:
        """A viewer's list shows 16 characters, so what tells the series apart comes first."""
        words = ["SIGNED" if self.signed_number else "AI"]
        words[0] += "!" if self.urgent else ""
        if self.signed_number > 1:
            words.append(f"#{self.signed_number}")
        elif self.version > 1 and not self.signed_number:
            words.append(f"v{self.version}")
        if place[1] > 1:
            words.append("{}/{}".format(*place))
        marks = ["URGENT"] if self.urgent else []
        marks += ["finding REJECTED"] if self.rejects else []
        marks.append("verified" if self.signed_number else "unverified, research")
        return f"{' '.join([*words, series.title])} ({', '.join(marks)})"[:64]

    def attributes(self, series: ResultSeries, place: tuple[int, int] = (1, 1)) -> dict[str, Any]:
        """highdicom's arguments for a new series. `place` is one of so many of that kind."""
        standard_tables.load_on_demand()
        number = series.signed_number if self.signed_number else series.number
        equipment = [
            hd.ContributingEquipment(
                manufacturer=NAME,
                purpose_of_reference=codes.DCM.ProcessingEquipment,
                manufacturer_model_name=model.name,
                software_versions=model.version,
                contribution_description=DISCLAIMER,
            )
            for model in self.models
        ]
        return {
            "series_instance_uid": hd.UID(),
            "series_number": 9000 + 100 * (self.version - 1) + number + place[0] - 1,
            "series_description": self.description(series, place),
            "transfer_syntax_uid": ExplicitVRLittleEndian,
            "manufacturer": NAME,
            "manufacturer_model_name": NAME,
            "software_versions": __version__,
            "device_serial_number": "0",  # required in a SEG; software has none
            "contributing_equipment": equipment or None,
        }

    def save(self, dataset: Dataset, series: ResultSeries, number: int = 0) -> SavedObject:
        """With the patient and study exactly as in the source, so that the PACS files it there."""
        has_own_text = (
            not _is_ascii(dataset)
            if series.kind == "sr"
            else not all(model.name.isascii() for model in self.models)
        )
        copied = copied_from(self.header)
        if has_own_text:
            copied.decode()  # not the whole: pydicom would force a reader's name into that set
            copied.SpecificCharacterSet = "ISO_IR 192"
        dataset.update(copied)
        is_signed = bool(self.signed_number)
        stem = f"{VERIFIED}-{self.signed_number}-{series.signed_file}" if is_signed else series.file
        file = f"{stem}-{number}.dcm" if number else f"{stem}.dcm"
        (self.out / file).write_bytes(encode(dataset))  # pydicom would hide a full disk's errno
        return SavedObject.of(dataset, VERIFIED if is_signed else series.part, series.kind, file)
