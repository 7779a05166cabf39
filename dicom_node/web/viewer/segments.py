"""The segments that went to the PACS, read back from their SEG and cut along any view."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pydicom
from highdicom.color import CIELabColor
from scipy import ndimage
from skimage.measure import find_contours

from dicom_node.results.compression import open_uncompressed
from dicom_node.series.segs import segment_of
from dicom_node.web.viewer.slices import StackPixels
from pipelines.geometry.components import middle_voxel
from pipelines.geometry.volume import Array, Grid, Mask

_PIXEL_DATA_HEADER_BYTES = 12  # in explicit VR, as the node writes its SEGs


@dataclass(frozen=True, eq=False)
class ViewerSegment:
    label: str
    colour: str
    stack: StackPixels  # that it was drawn on
    mask: Mask

    @cached_property
    def centre(self) -> Array:
        return self.mask.grid.points(middle_voxel(self.mask))

    def contours(self, view: Grid, index: int) -> list[Array]:
        """Closed lines of (column, row), along the edges of the voxels."""
        own = self._box_grid
        low, high = own.bounds[0] - max(own.spacing_mm), own.bounds[1] + max(own.spacing_mm)
        corners = np.array(list(itertools.product(*zip(low, high, strict=True))))
        steps = np.stack([view.row_step, view.column_step, view.normal])
        local = (corners - view.origins[index]) @ np.linalg.inv(steps)
        start = np.maximum(np.floor(local.min(axis=0)[:2]), 0)
        stop = np.minimum(np.ceil(local.max(axis=0)[:2]) + 1, view.shape[1:])
        if local[:, 2].min() > 0 or local[:, 2].max() < 0 or (start >= stop).any():
            return []
        pixels = np.indices((stop - start).astype(int)).transpose(1, 2, 0) + start
        indices = own.indices(view.origins[index] + pixels @ steps[:2]).transpose(2, 0, 1)
        voxels = self.mask.voxels.view(np.uint8)
        fraction = ndimage.map_coordinates(voxels, indices, np.float32, 1, "grid-constant")
        return [(line + start - 1)[:, ::-1] for line in find_contours(np.pad(fraction, 1), 0.5)]

    @cached_property
    def _box_grid(self) -> Grid:
        return self.mask.grid.crop(self.mask.box)


def read_segments(
    seg_path: Path, stacks_of: Callable[[str], list[StackPixels]]
) -> list[ViewerSegment]:
    """Frame by frame: unpacked at once, the SEG of a long series would take a gigabyte."""
    sections_of: dict[tuple[StackPixels, int], list[tuple[Array, Array]]] = defaultdict(list)
    with open_uncompressed(seg_path) as file:
        seg = pydicom.dcmread(file, stop_before_pixels=True)
        positions = {
            (source.path.stem, source.frame): (stack, index)
            for stack in stacks_of(str(seg.ReferencedSeriesSequence[0].SeriesInstanceUID))
            for index, source in enumerate(stack.sources)
        }
        for number, stored in _filled_frames(file, seg):
            groups = seg.PerFrameFunctionalGroupsSequence[number]
            image = groups.DerivationImageSequence[0].SourceImageSequence[0]
            key = image.ReferencedSOPInstanceUID, int(image.get("ReferencedFrameNumber", 1)) - 1
            if key in positions:
                stack, index = positions[key]
                section = stack.upright.pixels(stored)
                if section.shape == stack.grid.shape[1:]:  # unless the image was corrected since
                    (box,) = ndimage.find_objects(section)
                    corner = np.array([index, box[0].start, box[1].start])
                    sections_of[stack, segment_of(seg, groups)].append(
                        (corner, section[box].copy())
                    )
    segments = []
    for (stack, number), sections in sections_of.items():
        segment = seg.SegmentSequence[number - 1]
        rgb = CIELabColor.from_dicom_value(segment.RecommendedDisplayCIELabValue).to_rgb(clip=True)
        colour = "#" + bytes(rgb).hex()
        mask = _mask(stack.grid, sections)
        segments.append(ViewerSegment(str(segment.SegmentLabel), colour, stack, mask))
    return segments


def _filled_frames(file: BinaryIO, seg: pydicom.Dataset) -> Iterator[tuple[int, Array]]:
    """The file stands at its pixel data. A frame of single bits may begin within a byte."""
    first, size = file.tell() + _PIXEL_DATA_HEADER_BYTES, seg.Rows * seg.Columns * seg.BitsAllocated
    for number in range(seg.NumberOfFrames):
        byte, bit = divmod(number * size, 8)
        file.seek(first + byte)
        packed = np.frombuffer(file.read((bit + size + 7) // 8), np.uint8)
        if packed.any():
            # An 8-bit pixel is 0 or 255, so any one of its bits will do.
            frame = np.unpackbits(packed, bitorder="little")[bit : bit + size : seg.BitsAllocated]
            if frame.any():
                yield number, frame.reshape(seg.Rows, seg.Columns)


def _mask(grid: Grid, sections: list[tuple[Array, Array]]) -> Mask:
    # With an empty slice on each side, whose position shows how far the outermost one reaches.
    start = np.maximum(np.min([corner for corner, _ in sections], axis=0) - (1, 0, 0), 0)
    ends = [corner + (2, *section.shape) for corner, section in sections]
    stop = np.minimum(np.max(ends, axis=0), grid.shape)
    voxels = np.zeros(stop - start, bool)
    for corner, section in sections:
        index, row, column = corner - start
        voxels[index, row : row + len(section), column : column + section.shape[1]] = section
    slices, rows, columns = (slice(int(a), int(b)) for a, b in zip(start, stop, strict=True))
    return Mask(grid, (slices, rows, columns), voxels)
