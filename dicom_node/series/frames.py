"""Slices with their geometry, the same from classic and from enhanced images."""

from __future__ import annotations

from collections import ChainMap
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np
from pydicom import DataElement, Dataset
from pydicom.datadict import dictionary_has_tag, dictionary_VR
from pydicom.pixels.utils import get_nr_frames
from pydicom.tag import BaseTag, Tag

from dicom_node.series.files import BadImage, NotASlice, as_bad_image, text, texts, texts_in
from dicom_node.series.validation import PixelPlace
from pipelines.geometry.volume import Array

# What an enhanced image calls the classic attribute.
_ENHANCED_NAMES = {
    Tag("ImageType"): Tag("FrameType"),
    Tag("AcquisitionNumber"): Tag("FrameAcquisitionNumber"),
    Tag("EchoTime"): Tag("EffectiveEchoTime"),
    Tag("TemporalPositionIdentifier"): Tag("TemporalPositionIndex"),
}


@cache
def _looked_up(name: str | int) -> tuple[BaseTag, BaseTag, bool]:
    """The tag, what an enhanced image has in its place, and whether it holds decimals."""
    tag = Tag(name)
    is_decimal = dictionary_has_tag(tag) and dictionary_VR(tag) == "DS"
    return tag, _ENHANCED_NAMES.get(tag, tag), is_decimal


@dataclass(frozen=True, eq=False)
class Tags:
    """One frame's attributes: its own functional groups, the shared ones, then the header."""

    header: Dataset
    groups: ChainMap[int, DataElement]

    def get(self, name: str | int) -> list[str]:
        """Decimals get points, even if they were written with commas or stored as one text."""
        tag, enhanced_tag, is_decimal = _looked_up(name)
        values = self._as_stored(tag, enhanced_tag)
        if is_decimal:
            return [part.strip().replace(",", ".") for v in values for part in v.split("\\")]
        return values

    def _as_stored(self, tag: BaseTag, enhanced_tag: BaseTag) -> list[str]:
        for candidate in (enhanced_tag, tag) if self.groups else ():
            if candidate in self.groups:
                return texts(self.groups[candidate].value)
        return list(texts_in(self.header, tag))

    def numbers(self, keyword: str, count: int) -> Array | None:
        values = self.get(keyword)
        if not values:
            return None
        with as_bad_image(f"{keyword} is not numeric"):
            numbers = np.array(values, dtype=float)
        if numbers.shape != (count,) or not (np.abs(numbers) < 1e9).all():
            raise BadImage(
                f"{keyword} should be {count} finite number(s), not {'/'.join(values)[:80]}"
            )
        return numbers

    def number(self, keyword: str) -> float | None:
        """An optional number. One that cannot be parsed counts as absent."""
        try:
            numbers = self.numbers(keyword, 1)
        except BadImage:
            return None
        return None if numbers is None else float(numbers[0])


@dataclass(frozen=True, eq=False)
class Frame:
    path: Path
    index: int  # within its file, from 0
    tags: Tags
    position: Array
    orientation: Array
    spacing: Array  # between rows, then between columns
    slope: float
    intercept: float
    place: PixelPlace | None = None  # known once its file has been validated

    @property
    def header(self) -> Dataset:
        return self.tags.header

    @property
    def is_enhanced(self) -> bool:
        return "PerFrameFunctionalGroupsSequence" in self.header

    @cached_property
    def rounded_geometry(self) -> list[float]:
        """As it goes into stored hashes. Adding zero turns -0.0 into 0.0."""
        numbers = np.concatenate([self.position, self.orientation, self.spacing]).round(4) + 0.0
        return list(numbers.tolist())

    @property
    def normal(self) -> Array:
        return np.cross(self.orientation[:3], self.orientation[3:])


def _flatten(groups: Dataset) -> dict[int, DataElement]:
    return {
        element.tag: element
        for macro in groups
        if macro.VR == "SQ" and not macro.is_private
        for item in macro.value[:1]
        for element in item
    }


def frames_of(path: Path, header: Dataset, place: PixelPlace | None = None) -> list[Frame]:
    """Raise `BadImage` if the image cannot be placed in the patient."""
    with as_bad_image("its functional groups are corrupt"):
        shared = _flatten((header.get("SharedFunctionalGroupsSequence") or [Dataset()])[0])
        own = [
            _flatten(item) for item in header.get("PerFrameFunctionalGroupsSequence") or [Dataset()]
        ]
        count = int(get_nr_frames(header, warn=False))
    if len(own) != count:
        raise BadImage(f"it has {count} frames but describes {len(own)}")
    if text(header, "SamplesPerPixel") not in ("", "1"):
        raise NotASlice("it is a colour picture")
    return [
        _frame(path, index, Tags(header, ChainMap(groups, shared)), place)
        for index, groups in enumerate(own)
    ]


def _frame(path: Path, index: int, tags: Tags, place: PixelPlace | None) -> Frame:
    geometry = []
    for keyword, count in (
        ("ImagePositionPatient", 3),
        ("ImageOrientationPatient", 6),
        ("PixelSpacing", 2),
    ):
        numbers = tags.numbers(keyword, count)
        if numbers is None:
            raise NotASlice(f"it has no {keyword}, so it cannot be placed in the patient")
        geometry.append(numbers)
    position, orientation, spacing = geometry
    axes = orientation.reshape(2, 3)
    if np.abs(axes @ axes.T - np.eye(2)).max() > 0.02:
        raise BadImage("ImageOrientationPatient is not two perpendicular unit vectors")
    if spacing.min() < 0.01:
        raise BadImage(f"PixelSpacing is {spacing.min():g} mm")
    slope, intercept = tags.numbers("RescaleSlope", 1), tags.numbers("RescaleIntercept", 1)
    return Frame(
        path,
        index,
        tags,
        position,
        orientation,
        spacing,
        1.0 if slope is None else float(slope[0]),
        0.0 if intercept is None else float(intercept[0]),
        place,
    )
