"""The signed report of a closed case. It needs what the log and the spool keep, and no model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

import highdicom as hd
import pydicom
from pydicom import Dataset

from dicom_node.config.settings import Settings
from dicom_node.reports.marked_places import marked_figures
from dicom_node.reports.pictures import Pictures, draw_pictures, write_pictures
from dicom_node.reports.seg import leave_out
from dicom_node.reports.series_info import FINDINGS_SEG, SUMMARY_SR, SeriesInfo
from dicom_node.reports.source import item
from dicom_node.reports.summary_sr import build_summary_sr, evidence_of, person_name
from dicom_node.reports.verdict_groups import tracking_uids, verdict_groups
from dicom_node.results.assignment import Subject
from dicom_node.results.study_result import SavedObject
from dicom_node.results.summary import Signature, Summary
from dicom_node.series.frames import Frame
from dicom_node.triage.conclusion import Conclusion
from dicom_node.triage.lanes import BILE_DUCT, DUCT
from dicom_node.triage.verdicts import Outcome
from pipelines.clinical import staging
from pipelines.geometry.volume import Array


@dataclass(frozen=True)
class SignOff:
    summary: Summary  # as the readers left it, with their signatures
    conclusion: Conclusion
    signatures: list[Signature]
    version: int  # of the results
    number: int  # among the study's signed reports
    predecessors: list[SavedObject]
    segs: Sequence[Path] = ()  # the AI's SEGs of findings, if one was rejected
    # The images of added lesions, with their values.
    marked: Mapping[str, tuple[Frame, Array]] = field(default_factory=dict)


def draw(sign_off: SignOff, sources: Sequence[Path], settings: Settings) -> Pictures:
    """The slow part of `write`. It saves nothing, and does not show when the readers signed."""
    figures = list(marked_figures(sign_off.conclusion, sign_off.summary, sign_off.marked))
    return draw_pictures(sign_off.summary, figures, pydicom.dcmread(sources[0]), settings)


def write(
    sign_off: SignOff,
    sources: Sequence[Path],
    out: Path,
    settings: Settings,
    drawn: Pictures | None = None,
) -> list[SavedObject]:
    """`sources` are the TID 1500 reports that were read. They name the patient and the images."""
    read: list[Dataset] = [pydicom.dcmread(path) for path in sources]
    summary, conclusion = sign_off.summary, sign_off.conclusion
    info = SeriesInfo(
        read[0],
        out,
        sign_off.version,
        summary.urgent,
        sign_off.predecessors,
        signed_number=sign_off.number,
        rejects=bool(conclusion.rejected),
    )
    saved, evidence, groups = [], evidence_of(*read), verdict_groups(conclusion, read)
    for number, (seg, cited_as) in enumerate(
        _confirmed_segs(sign_off, tracking_uids(read), info), 1
    ):
        saved.append(info.save(seg, FINDINGS_SEG, number if number > 1 else 0))
        evidence[seg.SeriesInstanceUID] = [(seg.SOPClassUID, seg.SOPInstanceUID)]
        _cite(groups, cited_as, seg)
    for place in (own.place for f in conclusion.findings for _, own in f.opinions):
        if place and place.image:
            cited = evidence.setdefault(place.image.series_uid, [])
            cited.append((place.class_uid, place.instance_uid))
    report = build_summary_sr(summary, evidence, info, [groups])
    report.VerificationFlag, report.PreliminaryFlag = "VERIFIED", "FINAL"
    report.VerifyingObserverSequence = [
        item(
            VerifyingObserverName=person_name(s.name),
            VerifyingOrganization=settings.triage.organisation,
            VerificationDateTime=f"{s.at.replace(tzinfo=UTC):%Y%m%d%H%M%S%z}",
            VerifyingObserverIdentificationCodeSequence=[],
        )
        for s in sign_off.signatures
    ]
    saved.append(info.save(report, SUMMARY_SR))
    pictures = drawn or draw(sign_off, sources, settings)
    return [*saved, *write_pictures(pictures, summary, info, settings)]


def _confirmed_segs(
    sign_off: SignOff, uids: Mapping[str, str], info: SeriesInfo
) -> Iterator[tuple[Dataset, dict[tuple[str, int], int]]]:
    """After a rejection, a destination that waits gets these in place of the AI's SEGs.

    With each comes the new number of every segment, by its old SOP instance and number.
    """
    findings, rejected = sign_off.conclusion.findings, sign_off.conclusion.rejected
    confirmed = [f.corrected for f in findings if f.outcome != Outcome.NO_LESION]
    # A lesion goes by its tracking UID, as one on CT and one on MR may have the same label.
    lesions = {uids.get(s.label) for s in confirmed if s.kind not in ("duct", "unmarked")}
    has_duct = any(subject.kind == "duct" for subject in confirmed)
    beside = _touched_vessels(confirmed)
    if not any(finding.proposed.kind == "duct" for finding in rejected):
        beside |= {DUCT, BILE_DUCT}
    segs = [
        seg
        for seg in map(pydicom.dcmread, sign_off.segs)
        if any(
            each.TrackingUID in lesions or (has_duct and each.SegmentLabel in (DUCT, BILE_DUCT))
            for each in seg.SegmentSequence
        )
    ]
    for place, seg in enumerate(segs, 1):
        old = {
            each.TrackingUID: (seg.SOPInstanceUID, each.SegmentNumber)
            for each in seg.SegmentSequence
        }
        others = (each for each in seg.SegmentSequence if each.SegmentLabel not in beside)
        leave_out(seg, {each.TrackingUID for each in others} - lesions)
        # Its description does not speak of the rejection, since all that it holds stands.
        _mark_confirmed(seg, replace(info, rejects=False), (place, len(segs)))
        yield seg, {old[each.TrackingUID]: each.SegmentNumber for each in seg.SegmentSequence}


def _touched_vessels(lesions: Sequence[Subject]) -> set[str]:
    """As their segments are labelled."""
    return {
        staging.segment_label(name)
        for lesion in lesions
        for angles in staging.contacts_in(lesion.measurements)
        for name, degrees in angles.items()
        if degrees
    }


def _mark_confirmed(seg: Dataset, info: SeriesInfo, place: tuple[int, int]) -> None:
    series, moment = info.attributes(FINDINGS_SEG, place), datetime.now()
    seg.SOPInstanceUID, seg.SeriesInstanceUID = hd.UID(), series["series_instance_uid"]
    seg.SeriesNumber = series["series_number"]
    seg.SeriesDescription = series["series_description"]
    for kind in ("Content", "InstanceCreation", "Series"):
        setattr(seg, f"{kind}Date", f"{moment:%Y%m%d}")
        setattr(seg, f"{kind}Time", f"{moment:%H%M%S}")
    seg.ContentLabel = "CONFIRMED"
    seg.ContentDescription = "The AI's segments, without those that the readers rejected."
    seg.pop("ContributingEquipmentSequence", None)  # it calls the content unverified


def _cite(groups: Dataset, numbers: Mapping[tuple[str, int], int], seg: Dataset) -> None:
    references = (e.value[0] for e in groups.iterall() if e.keyword == "ReferencedSOPSequence")
    for reference in references:
        old = reference.ReferencedSOPInstanceUID, reference.get("ReferencedSegmentNumber")
        if old in numbers:
            reference.ReferencedSOPInstanceUID = seg.SOPInstanceUID
            reference.ReferencedSegmentNumber = numbers[old]
