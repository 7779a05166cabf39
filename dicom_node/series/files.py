"""Reading one image file and its tags."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import pydicom
from pydicom import Dataset, uid
from pydicom.datadict import dictionary_has_tag, dictionary_VR
from pydicom.dataelem import RawDataElement
from pydicom.multival import MultiValue
from pydicom.tag import BaseTag, Tag
from pydicom.valuerep import STR_VR

from dicom_node.series.layout import Malformed, scan_elements
from pipelines.errors import InputError
from storage.identity import Identity

IMAGE_CLASSES: dict[str, str] = {
    uid.CTImageStorage: "CT",
    uid.EnhancedCTImageStorage: "CT",
    uid.LegacyConvertedEnhancedCTImageStorage: "CT",
    uid.MRImageStorage: "MR",
    uid.EnhancedMRImageStorage: "MR",
    uid.LegacyConvertedEnhancedMRImageStorage: "MR",
}
LABEL_MAP_SEG = "1.2.840.10008.5.1.4.1.1.66.7"
SEG_CLASSES = (uid.SegmentationStorage, LABEL_MAP_SEG)
LOSSLESS_SYNTAXES = (
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.RLELossless,
    uid.JPEGLosslessSV1,
    uid.JPEGLossless,
    uid.JPEGLSLossless,
    uid.JPEG2000Lossless,
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
)
LOSSY_SYNTAXES = (
    uid.JPEG2000,
    uid.HTJ2K,
    uid.JPEGLSNearLossless,
    uid.JPEGExtended12Bit,
    uid.JPEGBaseline8Bit,
)

# The images of a series share most values, and pydicom takes long to parse each.
_parsed: dict[tuple[object, ...], tuple[str, ...]] = {}
_MAX_PARSED, _MAX_PARSED_BYTES = 4096, 256
_PLAIN_VRS = frozenset((*(vr.value for vr in STR_VR), "US"))
_tag_of = cache(Tag)


class BadImage(InputError):
    """One image cannot be used. The others are unaffected."""


class NotASlice(BadImage):
    """The image is intact, but is a picture such as a dose report."""


@contextmanager
def as_bad_image(what: str) -> Iterator[None]:
    """pydicom parses lazily, and damaged bytes make it raise almost any exception."""
    try:
        yield
    except (BadImage, MemoryError):
        raise
    except Malformed as error:
        raise BadImage(str(error)) from error
    except BaseException as error:
        # A panic in the RLE decoder, which is in Rust, is no `Exception` and cannot be imported.
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        if isinstance(error, OSError) and error.errno is not None:
            raise  # the disk's fault
        raise BadImage(f"{what}: {' '.join(str(error).split())[:200]}") from error


def texts(value: object) -> list[str]:
    """A tag's values as printable text, without the empty ones."""
    items = value if isinstance(value, MultiValue | list | tuple) else [value]
    decoded = (
        i.decode("latin-1") if isinstance(i, bytes) else str(i) for i in items if i is not None
    )
    printable = ("".join(c if c.isprintable() else " " for c in item).strip() for item in decoded)
    return [item for item in printable if item]


def texts_in(dataset: Dataset, tag: BaseTag) -> tuple[str, ...]:
    """An optional tag's values. One that cannot be parsed counts as absent."""
    if (raw := dataset.get_item(tag, keep_deferred=True)) is None:
        return ()
    key = _parsing_key(dataset, raw) if isinstance(raw, RawDataElement) else None
    if key and (known := _parsed.get(key)) is not None:
        return known
    values: tuple[str, ...] = ()
    with suppress(BadImage), as_bad_image("it cannot be parsed"):
        values = tuple(texts(dataset[tag].value))
    if key:
        if len(_parsed) >= _MAX_PARSED:
            _parsed.clear()
        _parsed[key] = values
    return values


def _parsing_key(dataset: Dataset, raw: RawDataElement) -> tuple[object, ...] | None:
    """All that decides how it is parsed, or None if other tags may have a say."""
    character_set = dataset.original_character_set
    vr = raw.VR or (dictionary_VR(raw.tag) if dictionary_has_tag(raw.tag) else None)
    if vr not in _PLAIN_VRS:
        return None
    if not character_set or raw.value is None or len(raw.value) > _MAX_PARSED_BYTES:
        return None
    return int(raw.tag), raw.VR, raw.value, raw.is_little_endian, str(character_set)


def text(dataset: Dataset, keyword: str) -> str:
    """An optional tag. One that cannot be parsed counts as absent."""
    return "\\".join(texts_in(dataset, _tag_of(keyword)))


def identity_of(dataset: Dataset) -> Identity:
    keywords = ("PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate")
    return Identity(*(text(dataset, keyword) for keyword in keywords))


def read_dataset(path: Path, header_only: bool = False) -> Dataset:
    """Raise `BadImage` if its header is past the limits."""
    with as_bad_image("it cannot be parsed as DICOM"), path.open("rb") as file:
        scan_elements(file)
    return read_validated(path, header_only)


def read_validated(path: Path, header_only: bool) -> Dataset:
    """For a file that is known to be within the limits."""
    with as_bad_image("it cannot be parsed as DICOM"):
        dataset = pydicom.dcmread(path, force=True, stop_before_pixels=header_only)
        if "TransferSyntaxUID" not in dataset.file_meta:
            implicit, _ = dataset.original_encoding
            dataset.file_meta.TransferSyntaxUID = LOSSLESS_SYNTAXES[1 if implicit else 0]
    return dataset
