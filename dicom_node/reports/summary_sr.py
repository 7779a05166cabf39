"""The summary as an SR of text. Viewers show that, but never the comments of a TID 1500 report."""

from collections.abc import Iterable, Mapping, Sequence

import highdicom as hd
from highdicom import sr
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from dicom_node import NAME
from dicom_node.reports.series_info import (
    ALWAYS_COPIED,
    SUMMARY_SR,
    ResultSeries,
    SeriesInfo,
    coded,
)
from dicom_node.reports.source import item
from dicom_node.results.summary import Summary
from pipelines.clinical.codes import PRIVATE_SCHEME, private

REPORT = Code("18748-4", "LN", "Diagnostic Imaging Report")
# By heading: the code of the section, and that of each of its paragraphs.
_CODES = {
    "Impression": (Code("19005-8", "LN", "Impressions"), Code("121073", "DCM", "Impression")),
    "Findings": (Code("59776-5", "LN", "Findings"), Code("121071", "DCM", "Finding")),
}
# The class and instance UIDs in each series.
References = Mapping[str, Sequence[tuple[str, str]]]


def build_summary_sr(
    summary: Summary, evidence: References, info: SeriesInfo, more: Iterable[Dataset] = ()
) -> Dataset:
    root = sr.ContainerContentItem(REPORT, is_content_continuous=False)
    notice = sr.TextContentItem(codes.DCM.Comment, summary.notice, "CONTAINS")
    sections = []
    for heading, paragraphs in summary.sections():
        title, concept = _CODES.get(heading, (coded(private(heading)), codes.DCM.Comment))
        # In a continuous section, viewers print the lines without a name before each.
        texts = ("".join(f"{line}\r\n" for line in each.splitlines()) for each in paragraphs)
        items = [sr.TextContentItem(concept, text, "CONTAINS") for text in texts]
        sections.append(container(title, items, "CONTINUOUS"))
    return new_sr(root, [notice, *sections, *more], evidence, SUMMARY_SR, info)


def new_sr(
    root: Dataset,
    items: Sequence[Dataset],
    evidence: References,
    series: ResultSeries,
    info: SeriesInfo,
) -> Dataset:
    """`items` go beneath the root. The first of them must cite nothing."""
    # The rest is added afterwards: highdicom would copy it and search it twice, and it takes no
    # items that were read from a file.
    root.ContentSequence = items[:1]
    # Not the 3D class: there are no 3D coordinates here, and more archives take this one.
    report = sr.ComprehensiveSR(
        evidence=[_stand_in(info, evidence)],
        content=root,
        sop_instance_uid=hd.UID(),
        instance_number=1,
        is_complete=True,
        coding_schemes=[
            hd.coding_schemes.CodingSchemeIdentificationItem(PRIVATE_SCHEME, name=NAME)
        ],
        **info.attributes(series),
    )
    report.add_new("ContentSequence", "SQ", list(items))
    report.CurrentRequestedProcedureEvidenceSequence = _references(info, evidence)
    if info.predecessors:
        earlier = {o.series_uid: [(o.class_uid, o.instance_uid)] for o in info.predecessors}
        report.PredecessorDocumentsSequence = _references(info, earlier)
    return report


def _stand_in(info: SeriesInfo, evidence: References) -> Dataset:
    """highdicom wants whole datasets as evidence, and takes the study from the first."""
    series_uid, ((class_uid, instance_uid), *_) = next(iter(evidence.items()))
    return item(
        **dict.fromkeys(ALWAYS_COPIED),
        StudyInstanceUID=info.header.StudyInstanceUID,
        SeriesInstanceUID=series_uid,
        SOPClassUID=class_uid,
        SOPInstanceUID=instance_uid,
    )


def evidence_of(*reports: Dataset) -> dict[str, list[tuple[str, str]]]:
    found: dict[str, list[tuple[str, str]]] = {}
    for report in reports:
        for keyword in (
            "CurrentRequestedProcedureEvidenceSequence",
            "PertinentOtherEvidenceSequence",
        ):
            for study in report.get(keyword, []):
                for series in study.ReferencedSeriesSequence:
                    found.setdefault(series.SeriesInstanceUID, []).extend(
                        (i.ReferencedSOPClassUID, i.ReferencedSOPInstanceUID)
                        for i in series.ReferencedSOPSequence
                    )
    return found


def _references(info: SeriesInfo, series: References) -> list[Dataset]:
    items = [
        item(
            SeriesInstanceUID=series_uid,
            ReferencedSOPSequence=[
                item(ReferencedSOPClassUID=kind, ReferencedSOPInstanceUID=instance)
                for kind, instance in dict.fromkeys(instances)
            ],
        )
        for series_uid, instances in series.items()
    ]
    return [item(StudyInstanceUID=info.header.StudyInstanceUID, ReferencedSeriesSequence=items)]


def container(name: Code, items: Sequence[Dataset], continuity: str = "SEPARATE") -> Dataset:
    """highdicom's own takes no items that were read from a file."""
    return item(
        RelationshipType="CONTAINS",
        ValueType="CONTAINER",
        ConceptNameCodeSequence=[sr.CodedConcept.from_code(name)],
        ContinuityOfContent=continuity,
        ContentSequence=list(items),
    )


def person_name(name: str) -> str:
    """Validators take a name without components for a mistake."""
    return name if "^" in name else f"{name}^"[:64]
