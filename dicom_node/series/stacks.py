"""Splitting series into stacks: parallel slices of one acquisition, each position once."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from dicom_node.series.files import IMAGE_CLASSES, text
from dicom_node.series.frames import Frame
from pipelines.volume import Array, Grid

SAME_POSITION_MM = 0.05
LONGEST_SCAN_MM = 3000
WIDEST_SCAN_MM = 1200

# Frames that differ in one of these never share a stack.
_ALWAYS_APART = (
    "SeriesInstanceUID",
    "SOPClassUID",
    "FrameOfReferenceUID",
    "Rows",
    "Columns",
    "ImageType",
    "EchoNumbers",
    "EchoTime",
    "DiffusionBValue",
    "ConvolutionKernel",
)
# These split a stack only where the parts overlap: some scanners count them up slice by slice.
_APART_IF_OVERLAPPING = ("StackID", "TemporalPositionIdentifier", "AcquisitionNumber")


@dataclass(frozen=True, eq=False)
class Stack:
    frames: list[Frame]  # in order along the slice normal
    part: str = ""  # which of its series' stacks this is, if there are several

    @property
    def first(self) -> Frame:
        return self.frames[0]

    @property
    def series_uid(self) -> str:
        return text(self.first.header, "SeriesInstanceUID")

    @property
    def modality(self) -> str:
        return {str(uid): name for uid, name in IMAGE_CLASSES.items()}[
            text(self.first.header, "SOPClassUID")
        ]

    @property
    def plane(self) -> str:
        return ("sagittal", "coronal", "axial")[int(np.abs(self.first.normal).argmax())]

    @cached_property
    def grid(self) -> Grid:
        first = self.first
        return Grid(
            np.stack([frame.position for frame in self.frames]),
            row_step=first.orientation[3:] * first.spacing[0],
            column_step=first.orientation[:3] * first.spacing[1],
            rows=int(first.header.Rows),
            columns=int(first.header.Columns),
        )

    @property
    def defect(self) -> str | None:
        """Why this is no volume, or None if it is one."""
        if len(self.frames) < 2 or min(self.grid.shape) < 2:
            return "a single slice is not a volume"
        low, high = self.grid.bounds
        if (high - low > (WIDEST_SCAN_MM, WIDEST_SCAN_MM, LONGEST_SCAN_MM)).any():
            size = " x ".join(f"{side:.0f}" for side in high - low)
            return f"it spans {size} mm, more than any scanner covers"
        return None

    def __str__(self) -> str:
        number, description = (
            text(self.first.header, k) for k in ("SeriesNumber", "SeriesDescription")
        )
        words = ["series", number or self.series_uid, description and f'"{description}"', self.part]
        return f"{' '.join(filter(None, words))} ({self.modality}, {len(self.frames)} slices)"


def build_stacks(frames: Iterable[Frame]) -> list[Stack]:
    """Every frame ends in exactly one stack, whatever order they come in."""
    by_series: dict[str, list[list[Frame]]] = defaultdict(list)
    for alike in _split_by(sorted(frames, key=_acquisition_order), _ALWAYS_APART):
        for parallel in _split_by_geometry(alike):
            normal = parallel[0].normal
            for chain in _split_passes(parallel, normal):
                chain.sort(key=lambda frame: frame.position @ normal)
                by_series[text(chain[0].header, "SeriesInstanceUID")].append(chain)
    return [
        Stack(chain, f"stack {number} of {len(chains)}" if len(chains) > 1 else "")
        for _, chains in sorted(by_series.items())
        for number, chain in enumerate(chains, 1)
    ]


def _acquisition_order(frame: Frame) -> tuple[float, list[str], list[str], int]:
    tags = frame.tags
    return (
        tags.number("InstanceNumber") or 0,
        tags.get("AcquisitionTime"),
        tags.get("SOPInstanceUID"),
        frame.index,
    )


def _split_by(frames: list[Frame], keywords: tuple[str, ...]) -> list[list[Frame]]:
    groups = defaultdict(list)
    for frame in frames:
        groups[tuple(tuple(frame.tags.get(keyword)) for keyword in keywords)].append(frame)
    return list(groups.values())


def _split_by_geometry(frames: list[Frame]) -> list[list[Frame]]:
    """By orientation and pixel size, allowing for rounding."""
    geometry = np.array([[*frame.orientation, *np.log(frame.spacing)] for frame in frames])
    groups, left = [], np.arange(len(frames))
    while len(left):
        same = (np.abs(geometry[left] - geometry[left[0]]) < 1e-3).all(axis=1)
        groups.append([frames[index] for index in left[same]])
        left = left[~same]
    return groups


def _offsets(frames: list[Frame], normal: Array) -> Array:
    return np.array([frame.position @ normal for frame in frames])


def _split_passes(frames: list[Frame], normal: Array) -> list[list[Frame]]:
    """Separate passes over the same anatomy; put slabs that continue each other together."""
    steps = np.diff(np.sort(_offsets(frames, normal)))
    thickness = frames[0].tags.number("SliceThickness")
    if not len(steps) or (
        thickness and np.ptp(steps) < 0.1 * steps.min() and steps.min() > 0.9 * thickness
    ):
        return [frames]  # the slices tile the volume, even if they were acquired interleaved
    slabs = [
        slab
        for acquisition in _split_by(frames, _APART_IF_OVERLAPPING)
        for sweep in _sweeps(acquisition, normal)
        for slab in _without_repeats(sweep, normal)
    ]
    chains: list[tuple[list[Frame], list[tuple[float, float]]]] = []
    for slab in slabs:
        offsets = _offsets(slab, normal)
        span = (offsets.min() - SAME_POSITION_MM / 2, offsets.max() + SAME_POSITION_MM / 2)
        for members, spans in reversed(chains):
            place = bisect.bisect(spans, span)
            if all(
                span[0] > high or span[1] < low
                for low, high in spans[max(place - 1, 0) : place + 1]
            ):
                members += slab
                spans.insert(place, span)
                break
        else:
            chains.append((slab, [span]))
    return [members for members, _ in chains]


def _sweeps(frames: list[Frame], normal: Array) -> list[list[Frame]]:
    """Passes that no tag tells apart, from where the table turned or jumped back."""
    offsets = _offsets(frames, normal)
    starts, direction = [0], 0.0
    for index, step in enumerate(np.diff(offsets), 1):
        if abs(step) <= SAME_POSITION_MM or step * direction < 0:
            starts.append(index)
            step = 0.0
        direction = step
    cuts = list(pairwise([*starts, len(frames)]))
    travelled = sum(np.ptp(offsets[start:stop]) for start, stop in cuts)
    if len(frames) < 5 * len(cuts) or travelled < 1.1 * np.ptp(offsets):
        return [frames]  # the numbering says nothing, or there was one pass
    return [frames[start:stop] for start, stop in cuts]


def _without_repeats(frames: list[Frame], normal: Array) -> list[list[Frame]]:
    """The first frame at each position, then the second, and so on."""
    offsets = _offsets(frames, normal)
    order = np.argsort(offsets, kind="stable")
    layers = defaultdict(list)
    for same in np.split(order, np.flatnonzero(np.diff(offsets[order]) > SAME_POSITION_MM) + 1):
        for layer, index in enumerate(sorted(same)):
            layers[layer].append(frames[index])
    return list(layers.values())
