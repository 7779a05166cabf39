"""One stack's slices: as acquired, from the spool, and reformatted, from a temporary file."""

import os
import shutil
import tempfile
import threading
import weakref
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from dicom_node.series.files import BadImage, text
from dicom_node.series.pixels import FrameReader
from dicom_node.series.stacks import Stack
from dicom_node.web.viewer.planes import AXES, Reorientation, reformat_grid
from dicom_node.web.viewer.series_tags import phase_by_tags
from pipelines.errors import InputError
from pipelines.geometry.volume import Array, Grid

BLANK = 0xFFFF  # the level of a pixel for which there is no image
MAX_DECODED = 8
MIN_FREE_GB = 1.0
_BAND_BYTES = 8 * 2**20


class Levels(NamedTuple):
    """Values in 16 bits: each is `low + step * level`."""

    pixels: Array
    low: float
    step: float

    @staticmethod
    def of(values: Array) -> "Levels":
        """NaN becomes `BLANK`."""
        blank = np.isnan(values)
        if blank.all():
            return Levels(np.full(values.shape, BLANK, "<u2"), 0, 1)
        low = float(np.nanmin(values))
        step = (float(np.nanmax(values)) - low) / (BLANK - 1) or 1.0
        levels = np.rint((values - low) / step)
        levels[blank] = BLANK
        return Levels(levels.astype("<u2", order="C"), low, step)


class Source(NamedTuple):
    """What is kept of a frame; a thousand whole headers would take far more memory."""

    path: Path
    frame: int
    slope: float
    intercept: float
    number: str  # by which the PACS knows it
    instance_number: str


@dataclass(frozen=True, eq=False)
class StackPixels:
    series_uid: str
    series_number: str
    part: str
    phase: str  # by its tags
    modality: str
    frame_of_reference: str
    thickness_mm: float | None
    plane: str  # as acquired
    upright: Reorientation
    sources: list[Source]  # in the order of the acquired view
    views: dict[str, Grid]  # the acquired one first
    _reader: FrameReader = field(default_factory=FrameReader)

    @staticmethod
    def of(stack: Stack) -> "StackPixels":
        upright, header = Reorientation.of(stack.grid, stack.plane), stack.first.header
        views = {stack.plane: upright.grid(stack.grid)}
        for plane in AXES:
            if plane != stack.plane:
                views[plane] = reformat_grid(views[stack.plane], stack.plane, plane)
        sources = [
            Source(
                frame.path,
                frame.index,
                frame.slope,
                frame.intercept,
                str(frame.index + 1) if frame.is_enhanced else text(frame.header, "InstanceNumber"),
                text(frame.header, "InstanceNumber"),
            )
            for frame in stack.frames[:: upright.slice_sign]
        ]
        return StackPixels(
            stack.series_uid,
            text(header, "SeriesNumber"),
            stack.part,
            phase_by_tags(stack),
            stack.modality,
            text(header, "FrameOfReferenceUID"),
            stack.first.tags.number("SliceThickness"),
            stack.plane,
            upright,
            sources,
            views,
        )

    @property
    def grid(self) -> Grid:
        return self.views[self.plane]

    def values(self, plane: str, index: int, scratch: Path) -> Array:
        """NaN where nothing was scanned. A reformat keeps a temporary file in `scratch`."""
        if plane == self.plane:
            return self.acquired(index)
        view, (right, down, onward) = self.views[plane], AXES[plane]
        _, source_down, source_onward = AXES[self.plane]
        # Whole rows are read fastest, so a plane along the columns takes a transposed copy.
        with _DECODED_LOCK:  # else requests that come together would each make a copy
            decoded = _decoded(self, scratch, not onward @ source_down)
        if down @ source_onward:
            return _reformat(decoded, view, np.stack([right, down, onward]), index)
        return _reformat(decoded, _transposed(view), np.stack([down, right, onward]), index).T

    def acquired(self, index: int) -> Array:
        source = self.sources[index]
        stored = self._reader.read(source.path, source.frame)
        pixels = self.upright.pixels(stored).astype(np.float32)
        return np.asarray(pixels * np.float32(source.slope) + np.float32(source.intercept))


def _transposed(grid: Grid) -> Grid:
    return Grid(grid.origins, grid.column_step, grid.row_step, grid.columns, grid.rows)


class _DecodedStack:
    """A stack decoded once into a file, from which a few rows of every slice can be read."""

    def __init__(self, stack: StackPixels, scratch: Path, transposed: bool) -> None:
        self.stack, self._scratch, self._lock = stack, scratch, threading.Lock()
        self.grid = _transposed(stack.grid) if transposed else stack.grid
        self._transposed = transposed
        self._scales: Array | None = None
        self._file = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115  (it lasts as long as this)
        weakref.finalize(self, self._file.close)

    def _fill(self) -> Array:
        shape = self.grid.shape
        if shutil.disk_usage(self._scratch).free < 2 * np.prod(shape) + MIN_FREE_GB * 1e9:
            raise InputError("the node's disk is too full to reformat this series")
        scales = np.empty((shape[0], 2), np.float32)
        self._file.seek(0)
        for index in range(shape[0]):
            try:
                values = self.stack.acquired(index)
                levels = Levels.of(values.T if self._transposed else values)
            except BadImage:
                levels = Levels(np.zeros(shape[1:], "<u2"), np.nan, 1)
            self._file.write(levels.pixels.data)
            scales[index] = levels.low, levels.step
        self._file.flush()
        return scales

    def lines(self, starts: Array, step: Array, length: int) -> Array:
        """A line of values in each slice, from its (row, column) in `starts`."""
        with self._lock:
            if self._scales is None:
                self._scales = self._fill()
        width = self.grid.columns
        deviation = np.abs([*(step - (0, 1)) * length, *starts[:, 1], length - width])
        levels = (
            self._rows(starts[:, 0])
            if deviation.max() < 0.01
            else self._oblique(starts, step, length)
        )
        return np.asarray(self._scales[:, :1] + self._scales[:, 1:] * levels)

    def _bands(self, indices: Array, tops: Array, band: int) -> Array:
        _, height, width = self.grid.shape
        offsets = (2 * width * (indices * height + tops)).tolist()
        read = b"".join(os.pread(self._file.fileno(), 2 * band * width, at) for at in offsets)
        return np.frombuffer(read, "<u2").reshape(-1, band, width)

    def _rows(self, rows: Array) -> Array:
        """Where each line runs along the rows, as in nearly all CT. Several times quicker."""
        count, height, _ = self.grid.shape
        tops = rows.astype(int).clip(0, height - 2)
        fraction = np.where(_outside(rows, height), np.nan, (rows - tops).clip(0, 1))
        bands = self._bands(np.arange(count), tops, 2).astype(np.float32)
        return np.asarray(bands[:, 0] + np.float32(fraction[:, None]) * (bands[:, 1] - bands[:, 0]))

    def _oblique(self, starts: Array, step: Array, length: int) -> Array:
        count, height, width = self.grid.shape
        rows, columns = (starts[:, [n]] + step[n] * np.arange(length) for n in (0, 1))
        outside = _outside(rows, height) | _outside(columns, width)
        rows, columns = rows.clip(0, height - 1), columns.clip(0, width - 1)
        tops = rows.min(axis=1).astype(int)
        band = min(int((rows.max(axis=1) - tops).max()) + 2, height)
        tops = np.minimum(tops, height - band)
        lines = np.empty(rows.shape, np.float32)
        at_once = max(1, _BAND_BYTES // (2 * band * width))
        for first in range(0, count, at_once):
            some = np.arange(first, min(first + at_once, count))
            bands = self._bands(some, tops[some], band).reshape(-1, width)
            positions = (rows[some] + ((some - first) * band - tops[some])[:, None], columns[some])
            lines[some] = ndimage.map_coordinates(bands, positions, np.float32, 1, "nearest")
        lines[outside] = np.nan
        return lines


def _outside(positions: Array, count: int) -> Array:
    return np.asarray(np.abs(positions - (count - 1) / 2) > count / 2)


_decoded = lru_cache(maxsize=MAX_DECODED)(_DecodedStack)
_DECODED_LOCK = threading.Lock()


def _reformat(decoded: _DecodedStack, view: Grid, axes: Array, index: int) -> Array:
    """The plane meets each slice in a line. Those lines are then spaced as the slices are."""
    grid = decoded.grid
    right, down, onward = axes
    in_slice, across = np.stack([grid.row_step, grid.column_step]), np.stack([right, onward]).T
    to_index = across @ np.linalg.inv(in_slice @ across)
    first, step = (view.origins[index] - grid.origins) @ to_index, view.column_step @ to_index
    lines = decoded.lines(first, step, view.columns)

    # Down the view is onward through the slices.
    starts_mm = (grid.origins + first @ in_slice - view.origins[index]) @ down
    wanted_mm = np.arange(view.rows)[:, None] * view.spacing_mm[1]
    if abs(slope_mm := step @ in_slice @ down) * view.columns > 0.01:
        wanted_mm = wanted_mm - slope_mm * np.arange(view.columns)
    position = np.interp(wanted_mm, starts_mm, np.arange(len(lines)))
    before = np.minimum(position.astype(int), len(lines) - 2)
    fraction = (position - before).astype(np.float32)
    reach_mm = grid.spacing_mm[0] / 2
    blank = (wanted_mm < starts_mm[0] - reach_mm) | (wanted_mm > starts_mm[-1] + reach_mm)
    for gap in grid.gaps:  # missing slices stay blank, and are not interpolated
        top_mm, bottom_mm = starts_mm[gap.after_slice : gap.after_slice + 2]
        blank |= (wanted_mm > top_mm + reach_mm) & (wanted_mm < bottom_mm - reach_mm)
    # Whole rows are gathered much faster than single values.
    at = (before[:, 0],) if before.shape[1] == 1 else (before, np.arange(view.columns))
    above, below = lines[at], lines[1:][at]
    return np.where(blank, np.float32(np.nan), above + fraction * (below - above))
