"""Validating an image and reading its identifiers, without parsing its whole header or pixels."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from pydicom import Dataset, uid
from pydicom.datadict import keyword_for_tag
from pydicom.dataelem import RawDataElement
from pydicom.pixels.utils import as_pixel_options, get_expected_length, get_nr_frames
from pydicom.tag import Tag

from dicom_node.series import limits
from dicom_node.series.files import IMAGE_CLASSES, BadImage, as_bad_image, identity_of, text
from dicom_node.series.layout import UNDEFINED_LENGTH, Extent, Layout, Value, scan_elements
from storage.identity import Identity
from storage.spool import is_uid

_LABELS = (
    *("SendingApplicationEntityTitle", "SOPClassUID", "StudyInstanceUID", "SeriesInstanceUID"),
    *("AccessionNumber", "StudyDate", "StudyDescription"),
    *("SeriesNumber", "SeriesDescription", "Modality"),
)
_OTHERS = (
    *("SOPInstanceUID", "SpecificCharacterSet"),
    *("PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate"),
    *("Rows", "Columns", "NumberOfFrames", "SamplesPerPixel", "PhotometricInterpretation"),
    *("PlanarConfiguration", "BitsAllocated", "BitsStored", "PixelRepresentation"),
)
_WANTED = frozenset(int(Tag(keyword)) for keyword in (*_LABELS, *_OTHERS))
_INSTANCE_UID = int(Tag("SOPInstanceUID"))
_END_OF_FRAME = b"\xff\xd9"  # in every flavour of JPEG; some decoders make do without it


@dataclass(frozen=True)
class Description:
    """What an image has in common with the rest of its series."""

    labels: Mapping[str, str]
    identity: Identity
    frames: int
    pixel_bytes: int
    pixel_options: Mapping[str, Any]


@dataclass(frozen=True)
class ValidatedInstance:
    instance_uid: str
    description: Description
    layout: Layout


@dataclass(frozen=True)
class PixelPlace:
    """Where the pixels lie in one version of a file, and how pydicom is to read them."""

    version: tuple[object, ...]
    syntax: uid.UID
    offset: int
    options: Mapping[str, Any]
    frame_extents: tuple[list[int], list[int]] | None  # if each frame is one fragment

    @staticmethod
    def of(file: BinaryIO, validated: ValidatedInstance) -> "PixelPlace":
        layout, description, extents = validated.layout, validated.description, None
        assert layout.pixels
        if layout.syntax.is_encapsulated:
            fragments = list(islice(layout.fragments(), description.frames + 1))
            if len(fragments) == description.frames:  # else pydicom seeks each frame
                offsets = [fragment.offset - fragments[0].offset for fragment in fragments]
                extents = offsets, [length for _, length in fragments]
        vr = (layout.pixels_vr or b"OW").decode("latin-1")
        options = {**description.pixel_options, "pixel_keyword": "PixelData", "pixel_vr": vr}
        return PixelPlace(version_of(file), layout.syntax, layout.pixels.offset, options, extents)


def version_of(file: BinaryIO) -> tuple[object, ...]:
    """Changes when a correction replaces the file."""
    status = os.fstat(file.fileno())
    return file.name, status.st_ino, status.st_size, status.st_mtime_ns


class DamagedImage(BadImage):
    """Enough of it can be read to say which study it claims to be of."""

    def __init__(self, message: str, study_uid: str | None = None) -> None:
        super().__init__(message)
        self.study_uid = study_uid


def validate_file(path: Path) -> ValidatedInstance:
    with path.open("rb") as file:
        return validate_stream(file)


def validate_stream(file: BinaryIO, syntax: str | None = None) -> ValidatedInstance:
    """Raise `BadImage` unless it is within the limits, with usable UIDs and all its pixel data."""
    with as_bad_image("it cannot be parsed as DICOM"):
        layout = scan_elements(file, _WANTED, syntax)
    try:
        with as_bad_image("its pixel data is corrupt or not described"):
            return _checked(layout)
    except BadImage as error:
        study_uid = _uid_in(layout.values.get(Tag("StudyInstanceUID")))
        raise DamagedImage(str(error), study_uid if is_uid(study_uid) else None) from error


def read_study_and_instance(path: Path) -> tuple[str, str]:
    """The two UIDs of an object of any class."""
    tags = Tag("StudyInstanceUID"), Tag("SOPInstanceUID")
    with as_bad_image("it cannot be parsed as DICOM"), path.open("rb") as file:
        values = scan_elements(file, frozenset(map(int, tags))).values
    study_uid, instance_uid = (_uid_in(values.get(tag)) for tag in tags)
    if not (is_uid(study_uid) and is_uid(instance_uid)):
        raise BadImage("its StudyInstanceUID or SOPInstanceUID is not a valid UID")
    return study_uid, instance_uid


def _checked(layout: Layout) -> ValidatedInstance:
    if layout.pixels is None:
        raise BadImage("it has no pixel data: it is truncated or corrupt")
    if layout.size > limits.MAX_IMAGE_BYTES + limits.MAX_LABEL_BYTES:  # the latter for its meta
        raise BadImage(f"it is past the limit of {limits.MAX_IMAGE_BYTES >> 20} MiB")
    instance_uid = _uid_in(layout.values.pop(_INSTANCE_UID, None))
    described = _describe(tuple(layout.values.values()), layout.syntax != uid.ExplicitVRBigEndian)
    if not is_uid(instance_uid):
        raise BadImage(f"SOPInstanceUID is not a valid UID: {instance_uid[:80]!r}")
    if layout.syntax.is_encapsulated:
        if (ended := sum(_frame_ends(layout))) < described.frames:
            raise BadImage(
                f"its compressed pixel data is truncated: {ended} of {described.frames} frames "
                "are whole"
            )
    elif layout.pixels.length == UNDEFINED_LENGTH:
        raise BadImage("its pixel data is compressed, but its transfer syntax says otherwise")
    elif (have := min(layout.pixels.length, layout.size - layout.pixels.offset)) < (
        need := described.pixel_bytes
    ):
        raise BadImage(f"its pixel data is truncated: {have} of {need} bytes")
    return ValidatedInstance(instance_uid, described, layout)


def _uid_in(value: Value | None) -> str:
    if value is None:
        return ""
    tag, vr, encoded = value
    if vr in (None, b"UI") and is_uid(plain := encoded.decode("latin-1").rstrip("\0")):
        return plain
    return text(_header_of([value], True), keyword_for_tag(tag))


def _header_of(values: Iterable[Value], is_little_endian: bool) -> Dataset:
    header = Dataset()
    for tag, vr, encoded in values:
        name = vr.decode("latin-1") if vr else None
        header[tag] = RawDataElement(
            Tag(tag), name, len(encoded), encoded, 0, not vr, is_little_endian
        )
    return header


@lru_cache(maxsize=256)  # pydicom takes longer over these tags than the disk over the image
def _describe(values: tuple[Value, ...], is_little_endian: bool) -> Description:
    header = _header_of(values, is_little_endian)
    labels = {keyword: text(header, keyword) for keyword in _LABELS}
    if (kind := labels["SOPClassUID"]) not in IMAGE_CLASSES:
        raise BadImage(f"SOPClassUID is not that of a CT or MR image: {kind[:80]!r}")
    for keyword in ("StudyInstanceUID", "SeriesInstanceUID"):
        if not is_uid(labels[keyword]):
            raise BadImage(f"{keyword} is not a valid UID: {labels[keyword][:80]!r}")
    frames = int(get_nr_frames(header, warn=False))
    rows, columns = int(header.Rows), int(header.Columns)
    if not (
        0 < min(rows, columns) <= max(rows, columns) <= limits.MAX_PIXELS_ACROSS
        and 0 < frames <= limits.MAX_FRAMES
    ):
        raise BadImage(
            f"{frames} frames of {rows} x {columns} are outside the limits "
            f"({limits.MAX_FRAMES} frames, {limits.MAX_PIXELS_ACROSS} pixels across)"
        )
    if header.SamplesPerPixel not in (1, 3, 4) or header.BitsAllocated not in (1, 8, 16, 32, 64):
        raise BadImage("its SamplesPerPixel or BitsAllocated is not one that DICOM has")
    pixel_bytes = get_expected_length(header)
    return Description(labels, identity_of(header), frames, pixel_bytes, as_pixel_options(header))


def _frame_ends(layout: Layout) -> Iterator[bool]:
    """For each fragment, whether a frame ends in it."""
    before = b""
    for fragment in layout.fragments():
        layout.stream.seek(fragment.offset + max(fragment.length - 8, 0))
        tail = layout.stream.read(min(fragment.length, 8))
        yield (
            layout.syntax == uid.RLELossless
            or _END_OF_FRAME in tail
            or _ends_earlier(layout.stream, fragment, before)
        )
        before = tail[-1:]


def _ends_earlier(file: BinaryIO, fragment: Extent, before: bytes) -> bool:
    """Some encoders pad a frame at length, and the marker may lie across two fragments."""
    file.seek(fragment.offset)
    left = fragment.length
    while chunk := file.read(min(left, 2**20)):
        if _END_OF_FRAME in before + chunk:
            return True
        before, left = chunk[-1:], left - len(chunk)
    return False
