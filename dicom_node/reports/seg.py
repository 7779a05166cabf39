"""Segments as one SEG on the source's grid."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.sr.codedict import codes

from dicom_node import NAME
from dicom_node.reports.series_info import coded
from dicom_node.reports.source import even_step_mm, reference_to, stack_stand_in
from dicom_node.results.summary import DISCLAIMER
from dicom_node.series.convert import decimals
from dicom_node.series.segs import segment_of
from dicom_node.series.stacks import Stack
from pipelines.findings import ModelId, Segment
from pipelines.geometry.volume import Array


class _Segmentation(hd.seg.Segmentation):
    def _build_luts(self) -> None:
        """highdicom would index the frames in a database, for reading them back."""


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
    # highdicom would copy and check every pixel of every frame, though most frames are empty.
    # It lays the frames out from a miniature, which has one pixel for each segment in a slice.
    miniature = np.zeros((len(labels), 1, len(segments)), np.uint8)
    for number, segment in enumerate(segments, 1):
        is_in_slice = (labels[segment.mask.box] == number).any(axis=(1, 2))
        miniature[segment.mask.box[0], 0, number - 1] = number * is_in_slice
    source = stack_stand_in(stack)
    source.Rows, source.Columns = miniature.shape[1:]
    seg = _Segmentation(
        source_images=[source],
        pixel_array=miniature,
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
    items = [
        groups.DerivationImageSequence[0].SourceImageSequence[0]
        for groups in seg.PerFrameFunctionalGroupsSequence
    ]
    slices = [int(item.ReferencedFrameNumber) - 1 for item in items]
    _fill_frames(seg, slices, labels, miniature)
    # The segments' frames share one item for each slice.
    _restore_references(seg, stack, dict(zip(slices, items, strict=True)))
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


def _fill_frames(seg: Dataset, slices: Sequence[int], labels: Array, miniature: Array) -> None:
    """`slices` has the index of each frame's slice."""
    seg.Rows, seg.Columns = labels.shape[1:]
    empty, frames = bytes(seg.Rows * seg.Columns * seg.BitsAllocated // 8), []
    for index, groups in zip(slices, seg.PerFrameFunctionalGroupsSequence, strict=True):
        number = segment_of(seg, groups)
        if not miniature[index, 0, number - 1]:
            frames.append(empty)
        elif seg.BitsAllocated == 1:
            frames.append(np.packbits(labels[index] == number, bitorder="little").tobytes())
        else:
            frames.append(
                ((labels[index] == number) * np.uint8(seg.MaximumFractionalValue)).tobytes()
            )
    seg.PixelData = b"".join(frames)


def _restore_references(seg: Dataset, stack: Stack, items: Mapping[int, Dataset]) -> None:
    """`items` cite the stand-in's frames, and are by the index of the slice."""
    one_per_file = {frame.path: frame for frame in stack.frames}
    references = {path: reference_to(frame) for path, frame in one_per_file.items()}
    for index, item in items.items():
        frame = stack.frames[index]
        item.update(references[frame.path])
        if frame.is_enhanced:
            item.ReferencedFrameNumber = frame.index + 1
        else:
            del item.ReferencedFrameNumber
    seg.SourceImageSequence = list(references.values())
    seg.ReferencedSeriesSequence[0].ReferencedInstanceSequence = list(references.values())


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
