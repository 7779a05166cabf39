"""A structure that is outlined on several scans of a study, and still counts once."""

from dataclasses import dataclass, replace

from pipelines.findings import Findings, Segment
from pipelines.geometry.volume import Grid, Mask


@dataclass(frozen=True)
class SegmentInViews(Segment):
    """It is measured on `mask`, which may lie on any of the scans."""

    elsewhere: tuple[Mask, ...] = ()


def segments_on(grid: Grid, findings: Findings, is_main: bool) -> list[Segment]:
    """Each with its outline on this grid as its mask. Plain segments are the main scan's."""
    segments: list[Segment] = []
    for segment in findings.segments:
        if isinstance(segment, SegmentInViews):
            masks = (segment.mask, *segment.elsewhere)
            segments += [replace(segment, mask=mask) for mask in masks if mask.grid is grid]
        elif is_main:
            segments.append(segment)
    return segments
