"""Segments as one SEG on the source's grid."""

from collections.abc import Collection, Sequence
from typing import Any

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.sr.codedict import codes

from dicom_node import NAME
from dicom_node.reports.series_info import coded
from dicom_node.reports.source import even_step_mm, reference_to, stand_in
from dicom_node.results.summary import DISCLAIMER
from dicom_node.series.convert import decimals
from dicom_node.series.segs import segment_of
from dicom_node.series.stacks import Stack
from pipelines.findings import ModelId, Segment


def build_seg(
    segments: Sequence[Segment],
    stack: Stack,
    models: Sequence[ModelId],
    tracking_uids: dict[tuple[str, str], str],
    omit_empty_frames: bool,
    series: dict[str, Any],
) -> hd.seg.Segmentation:
    """`tracking_uids` are by modality and label: one label is one finding in all its SEGs."""
    # Where a frame of single bits does not end on a byte, OHIF draws stripes. A byte to
    # a pixel is safe there, but eight times the size, so empty frames are then left out.
    is_packable = stack.grid.rows * stack.grid.columns % 8 == 0
    labels = np.zeros(stack.grid.shape, np.uint8)
    for number, segment in enumerate(segments, 1):
        labels[segment.mask.box][segment.mask.voxels] = number
    sources = [stand_in(stack, frame) for frame in stack.frames]
    for index, source in enumerate(sources):
        source.SOPInstanceUID = f"1.{index}"  # a slice number, until the references are restored
    seg = hd.seg.Segmentation(
        source_images=sources,
        pixel_array=labels,
        segmentation_type="BINARY" if is_packable else "FRACTIONAL",
        fractional_type="OCCUPANCY",
        segment_descriptions=[
            _describe(n, s, models, tracking_uids.setdefault((stack.modality, s.label), hd.UID()))
            for n, s in enumerate(segments, 1)
        ],
        sop_instance_uid=hd.UID(),
        instance_number=1,
        content_label="UNVERIFIED_AI",
        content_description=DISCLAIMER,
        omit_empty_frames=omit_empty_frames or not is_packable,
        **series,
    )
    if step := even_step_mm(stack):
        measures = seg.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
        measures.SpacingBetweenSlices = decimals([step])[0]
    seg.ContentCreatorName = None  # DCMTK expects it, if only empty
    _restore_references(seg, stack)
    return seg


def _describe(
    number: int, segment: Segment, models: Sequence[ModelId], tracking_uid: str
) -> hd.seg.SegmentDescription:
    return hd.seg.SegmentDescription(
        segment_number=number,
        segment_label=segment.label,
        segmented_property_category=coded(segment.category),
        segmented_property_type=coded(segment.kind),
        algorithm_type="AUTOMATIC",
        algorithm_identification=hd.AlgorithmIdentificationSequence(
            name=" + ".join(model.name for model in models)[:64],
            family=codes.DCM.ArtificialIntelligence,
            version=" + ".join(model.version for model in models)[:64],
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


def leave_out(seg: Dataset, tracking_uids: Collection[str]) -> None:
    """Remove these segments from a SEG that `build_seg` wrote, and number the rest from 1."""
    kept = [each for each in seg.SegmentSequence if each.TrackingUID not in tracking_uids]
    if len(kept) == len(seg.SegmentSequence):
        return  # also for a lone segment, whose frames share one identification
    numbers = {each.SegmentNumber: number for number, each in enumerate(kept, 1)}
    size, frames, pixels = seg.Rows * seg.Columns * seg.BitsAllocated // 8, [], []
    for index, groups in enumerate(seg.PerFrameFunctionalGroupsSequence):
        if number := numbers.get(segment_of(seg, groups)):
            groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber = number
            content = groups.FrameContentSequence[0]
            content.DimensionIndexValues = [number, *content.DimensionIndexValues[1:]]
            frames.append(groups)
            pixels.append(seg.PixelData[index * size : (index + 1) * size])
    for each in kept:
        each.SegmentNumber = numbers[each.SegmentNumber]
    seg.SegmentSequence, seg.PerFrameFunctionalGroupsSequence = kept, frames
    seg.NumberOfFrames, seg.PixelData = len(frames), b"".join(pixels)
