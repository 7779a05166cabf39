"""Splitting series into stacks: parallel slices of one acquisition, each position once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dicom_node.series.files import IMAGE_CLASSES, text
from dicom_node.series.frames import Frame
from dicom_node.series.passes import split_by, split_passes
from pipelines.geometry.volume import Grid

LONGEST_SCAN_MM = 3000
WIDEST_SCAN_MM = 1200

# Frames that differ in the first three values of one of these never share a stack.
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
)


@dataclass(frozen=True, eq=False)
class Stack:
    frames: list[Frame]  # in order along the slice normal
    part: str = ""  # which of its series' stacks this is, if there are several

    @property
    def first(self) -> Frame:
        return self.frames[0]

    @property
    def middle(self) -> Frame:
        return self.frames[len(self.frames) // 2]

    @property
    def series_uid(self) -> str:
        return text(self.first.header, "SeriesInstanceUID")

    @property
    def modality(self) -> str:
        return IMAGE_CLASSES[text(self.first.header, "SOPClassUID")]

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
    for alike in split_by(sorted(frames, key=_acquisition_order), _ALWAYS_APART, values=3):
        for parallel in _split_by_geometry(alike):
            by_series[text(parallel[0].header, "SeriesInstanceUID")] += split_passes(parallel)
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


def _split_by_geometry(frames: list[Frame]) -> list[list[Frame]]:
    """By orientation and pixel size, allowing for rounding."""
    from scipy.spatial import KDTree  # slow to load, and the receiver splits nothing

    geometry = np.array([[*frame.orientation, *np.log(frame.spacing)] for frame in frames])
    tree, groups, is_left = KDTree(geometry), [], np.ones(len(frames), bool)
    for first, place in enumerate(geometry):
        if is_left[first]:
            near = np.array(tree.query_ball_point(place, 1e-3, p=np.inf, return_sorted=True))
            same = near[is_left[near] & (np.abs(geometry[near] - place) < 1e-3).all(axis=1)]
            groups.append([frames[index] for index in same])
            is_left[same] = False
    return groups
