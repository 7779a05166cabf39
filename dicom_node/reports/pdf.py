"""The summary and its pictures on A4, as a PDF and encapsulated in DICOM."""

import zlib
from collections.abc import Sequence

import highdicom as hd
from fpdf import Align, image_parsing
from highdicom.base import SOPClass
from PIL import Image
from pydicom import Dataset
from pydicom.uid import EncapsulatedPDFStorage

from dicom_node.reports.series_info import PDF, SeriesInfo
from dicom_node.reports.summary_sr import REPORT
from dicom_node.reports.typesetting import Document
from dicom_node.results.summary import Summary
from dicom_node.series.files import text
from pipelines.geometry.volume import Array

A4_PT, MARGIN_PT, PICTURE_PT = (595.28, 841.89), 50, 350
BLACK, GREY, BLUE, RED = (0, 0, 0), (90, 90, 90), (20, 70, 140), (190, 20, 20)
_IDENTITY = {
    "ID": "PatientID",
    "Born": "PatientBirthDate",
    "Accession": "AccessionNumber",
    "Study date": "StudyDate",
}
# The default level takes twice as long over the pictures, to save a quarter of the size.
image_parsing.SETTINGS.compression_level = zlib.Z_BEST_SPEED


class _Report(Document):
    patient = notice = ""

    def header(self) -> None:
        self.paragraph(self.patient, 9, GREY)
        self.ln(8)

    def footer(self) -> None:
        self.set_y(12 - MARGIN_PT)
        self.paragraph(f"{self.notice} Page {self.page_no()}.", 8, GREY)


def render_pdf(summary: Summary, pictures: Sequence[Array], header: Dataset) -> bytes:
    """Each page names the patient, as a printed one may go astray."""
    name = " ".join(text(header, "PatientName").replace("^", " ").replace("=", " / ").split())
    facts = (
        f"{title} {text(header, tag)}" for title, tag in _IDENTITY.items() if text(header, tag)
    )
    patient = "\n".join(filter(None, [name, ", ".join(facts)]))
    report = _Report(A4_PT, MARGIN_PT, summary.model_dump_json() + patient)
    report.patient, report.notice = patient, summary.notice
    report.set_title(summary.title)
    report.add_page()
    report.paragraph(summary.title, 15, RED if summary.urgent else BLACK)
    report.ln(8)
    for number, section in enumerate(summary.sections()):
        report.section(section, 9.5 if number else 11.5, BLACK, BLUE)
    for picture in pictures:
        report.image(Image.fromarray(picture), x=Align.C, w=PICTURE_PT)
        report.ln(4)
    return bytes(report.output())


def encapsulate(pdf: bytes, summary: Summary, info: SeriesInfo) -> Dataset:
    """PS3.3 A.45.1."""
    series = info.attributes(PDF)
    equipment = series.pop("contributing_equipment")  # only highdicom's subclasses take it
    document = SOPClass(
        study_instance_uid=info.header.StudyInstanceUID,
        sop_instance_uid=hd.UID(),
        sop_class_uid=EncapsulatedPDFStorage,
        instance_number=1,
        modality="DOC",
        **series,
    )
    if equipment:
        document.ContributingEquipmentSequence = equipment
    document.ConversionType = "WSD"
    document.AcquisitionDateTime = None
    document.BurnedInAnnotation = "YES"  # it names the patient
    document.DocumentTitle = summary.title
    document.ConceptNameCodeSequence = [hd.sr.CodedConcept.from_code(REPORT)]
    document.VerificationFlag = "VERIFIED" if summary.signatures else "UNVERIFIED"
    document.MIMETypeOfEncapsulatedDocument = "application/pdf"
    document.EncapsulatedDocumentLength = len(pdf)
    document.EncapsulatedDocument = pdf + b"\0" * (len(pdf) % 2)
    return document
