"""Segments as one binary SEG on the source's grid."""

from collections.abc import Sequence

import highdicom as hd
import numpy as np
from pydicom.sr.codedict import codes

from dicom_node import NAME
from dicom_node.reports.series_info import SeriesInfo, coded
from dicom_node.reports.source import even_step_mm, reference_to, stand_in
from dicom_node.results.study_result import DISCLAIMER
from dicom_node.series.convert import decimals
from dicom_node.series.stacks import Stack
from pipelines.findings import Findings, Segment

FURTHER_NUMBERS_FROM = 3  # after the first SEG's series number: past those of the reports


def build_seg(
    findings: Findings,
    stack: Stack,
    edition: SeriesInfo,
    omit_empty_frames: bool,
    earlier: Sequence[hd.seg.Segmentation] = (),
) -> hd.seg.Segmentation:
    """`earlier` are this result's SEGs of other series. One label is one finding in them all."""
    tracked = {d.SegmentLabel: d.TrackingUID for seg in earlier for d in seg.SegmentSequence}
    series = edition.series("seg", findings.models)
    series["series_number"] += FURTHER_NUMBERS_FROM + len(earlier) if earlier else 0
    labels = np.zeros(stack.grid.shape, np.uint8)
    for number, segment in enumerate(findings.segments, 1):
        labels[segment.mask.box][segment.mask.voxels] = number
    sources = [stand_in(stack, frame) for frame in stack.frames]
    for index, source in enumerate(sources):
        source.SOPInstanceUID = f"1.{index}"  # a slice number, until the references are restored
    seg = hd.seg.Segmentation(
        source_images=sources,
        pixel_array=labels,
        segmentation_type="BINARY",
        segment_descriptions=[
            _describe(n, s, findings, tracked.get(s.label) or hd.UID())
            for n, s in enumerate(findings.segments, 1)
        ],
        sop_instance_uid=hd.UID(),
        instance_number=1,
        content_label="UNVERIFIED_AI",
        content_description=DISCLAIMER,
        omit_empty_frames=omit_empty_frames,
        **series,
    )
    if step := even_step_mm(stack):
        measures = seg.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
        measures.SpacingBetweenSlices = decimals([step])[0]
    seg.ContentCreatorName = None  # DCMTK expects it, if only empty
    _restore_references(seg, stack)
    return seg


def _describe(
    number: int, segment: Segment, findings: Findings, tracking_uid: str
) -> hd.seg.SegmentDescription:
    return hd.seg.SegmentDescription(
        segment_number=number,
        segment_label=segment.label,
        segmented_property_category=coded(segment.category),
        segmented_property_type=coded(segment.kind),
        algorithm_type="AUTOMATIC",
        algorithm_identification=hd.AlgorithmIdentificationSequence(
            name=" + ".join(model.name for model in findings.models)[:64],
            family=codes.DCM.ArtificialIntelligence,
            version=" + ".join(model.version for model in findings.models)[:64],
            source=NAME,
        ),
        tracking_uid=tracking_uid,
        tracking_id=segment.label,
        display_color=hd.color.CIELabColor.from_rgb(*segment.colour),
    )


def _restore_references(seg: hd.seg.Segmentation, stack: Stack) -> None:
    items = [
        g.DerivationImageSequence[0].SourceImageSequence[0]
        for g in seg.PerFrameFunctionalGroupsSequence
    ]
    # The segments' frames share their items, so look all slices up before changing any.
    frames = [stack.frames[int(item.ReferencedSOPInstanceUID.split(".")[1])] for item in items]
    for item, frame in zip(items, frames, strict=True):
        item.update(reference_to(frame))
        if frame.is_enhanced:
            item.ReferencedFrameNumber = frame.index + 1
    one_per_file = {frame.path: frame for frame in stack.frames}.values()
    seg.SourceImageSequence = [reference_to(frame) for frame in one_per_file]
    seg.ReferencedSeriesSequence[0].ReferencedInstanceSequence = [
        reference_to(f) for f in one_per_file
    ]
