"""Reading a DICOM SEG, whoever wrote it, as points in the patient."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.pixels.utils import iter_pixels

from dicom_node import NAME
from dicom_node.series.files import LABEL_MAP_SEG, as_bad_image, read_validated, text
from pipelines.geometry.volume import Array


@dataclass(frozen=True, eq=False)
class SegSegment:
    label: str
    is_automatic: bool
    algorithm: str
    tracking_uid: str
    points: Array  # the centres of its voxels


@dataclass(frozen=True, eq=False)
class SegFile:
    path: Path
    series_uid: str  # of the images that it was drawn on
    segments: list[SegSegment]
    voxel_sides_mm: Sequence[float]  # within a frame
    origins: Array  # of its frames
    is_by_a_node: bool
    made: str  # its content's date and time


def is_own_result(header: Dataset) -> bool:
    """The node's unverified segmentations must not become ground truth."""
    return text(header, "Manufacturer") == NAME


def read_seg_file(path: Path) -> SegFile:
    """For one of the node's own, or one whose header `read_dataset` has taken."""
    seg = read_validated(path, header_only=False)
    with as_bad_image("its segments"):
        # In a label map, 0 describes the background.
        described = {int(s.SegmentNumber): s for s in seg.SegmentSequence if s.SegmentNumber}
        series_uid = str(seg.ReferencedSeriesSequence[0].SeriesInstanceUID)
    parts = {number: [np.zeros((0, 3))] for number in described}
    origins, sides = [], []
    with as_bad_image("its frames"):
        for groups, pixels in zip(
            seg.PerFrameFunctionalGroupsSequence, seg_frames(seg), strict=True
        ):
            origin, steps = _placement(seg, groups)
            origins.append(origin)
            sides = np.linalg.norm(steps, axis=1).tolist()
            for number, marked in _marked(seg, groups, pixels):
                parts[number].append(origin + np.argwhere(marked) @ steps)
        segments = [_segment(item, np.concatenate(parts[n])) for n, item in described.items()]
    made = text(seg, "ContentDate") + text(seg, "ContentTime")
    places = np.array(origins).reshape(-1, 3)
    return SegFile(path, series_uid, segments, sides, places, is_own_result(seg), made)


def _segment(item: Dataset, points: Array) -> SegSegment:
    return SegSegment(
        label=text(item, "SegmentLabel"),
        is_automatic=text(item, "SegmentAlgorithmType").upper() == "AUTOMATIC",
        algorithm=text(item, "SegmentAlgorithmName"),
        tracking_uid=text(item, "TrackingUID"),
        points=points,
    )


def _placement(seg: Dataset, groups: Dataset) -> tuple[Array, Array]:
    """A frame's origin, and its steps from row to row and from column to column."""
    shared = seg.SharedFunctionalGroupsSequence[0]
    place, plane, measures = (
        (groups.get(keyword) or shared.get(keyword))[0]
        for keyword in (
            "PlanePositionSequence",
            "PlaneOrientationSequence",
            "PixelMeasuresSequence",
        )
    )
    directions = np.array(plane.ImageOrientationPatient, float).reshape(2, 3)[::-1]
    steps = directions * np.array(measures.PixelSpacing, float)[:, None]
    return np.array(place.ImagePositionPatient, float), steps


def _marked(seg: Dataset, groups: Dataset, pixels: Array) -> Iterator[tuple[int, Array]]:
    if seg.SOPClassUID == LABEL_MAP_SEG:
        for number in np.unique(pixels[pixels > 0]).tolist():
            yield number, pixels == number
    elif pixels.any():
        half = seg.MaximumFractionalValue / 2 if seg.SegmentationType == "FRACTIONAL" else 0
        yield segment_of(seg, groups), pixels > half


def seg_frames(seg: Dataset) -> Iterator[Array]:
    """One by one: unpacked at once, the SEG of a long series would take a gigabyte."""
    if seg.BitsAllocated != 1 or seg.file_meta.TransferSyntaxUID.is_compressed:
        yield from iter_pixels(seg)
        return
    # pydicom misreads a frame of single bits that begins within a byte.
    packed, size = np.frombuffer(seg.PixelData, np.uint8), seg.Rows * seg.Columns
    for number in range(int(seg.NumberOfFrames)):
        byte, bit = divmod(number * size, 8)
        bits = np.unpackbits(packed[byte : byte + (bit + size + 7) // 8], bitorder="little")
        yield bits[bit : bit + size].reshape(seg.Rows, seg.Columns)


def segment_of(seg: Dataset, frame_groups: Dataset) -> int:
    """A SEG with one segment may name it once, for all frames."""
    groups = frame_groups
    if "SegmentIdentificationSequence" not in groups:
        groups = seg.SharedFunctionalGroupsSequence[0]
    return int(groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber)
