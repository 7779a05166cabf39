"""Hashes of images' attributes and pixels, which stay the same when an archive resends them."""

import hashlib
from collections.abc import Collection, Iterable
from contextlib import suppress

from pydicom import Dataset
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.multival import MultiValue
from pydicom.tag import Tag

from dicom_node.series.files import BadImage, as_bad_image, text, texts
from dicom_node.series.frames import Frame
from dicom_node.series.pixels import Decoder
from storage.identity import Identity

# Routing rules can read any attribute, so all count but those that archives rewrite as they store.
_REWRITTEN = frozenset(
    int(Tag(keyword))
    for keyword in (
        # How it is encoded and shown. The pixels are compared by their values.
        *("SpecificCharacterSet", "BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation"),
        *("PlanarConfiguration", "SmallestImagePixelValue", "LargestImagePixelValue"),
        *("LossyImageCompression", "LossyImageCompressionRatio", "LossyImageCompressionMethod"),
        *("DerivationDescription", "DerivationCodeSequence", "SourceImageSequence"),
        *("WindowCenter", "WindowWidth", "WindowCenterWidthExplanation", "IconImageSequence"),
        # Where it is kept, and who has handled it.
        *("StationName", "RetrieveAETitle", "RetrieveURL", "InstanceAvailability"),
        *("StorageMediaFileSetID", "StorageMediaFileSetUID", "InstanceCoercionDateTime"),
        *("OriginalAttributesSequence", "ContributingEquipmentSequence"),
        # How far the study has come.
        *("ModalitiesInStudy", "NumberOfStudyRelatedSeries", "NumberOfStudyRelatedInstances"),
        *("NumberOfSeriesRelatedInstances", "StudyStatusID", "NameOfPhysiciansReadingStudy"),
    )
)
_FIRST_OVERLAY_GROUP = 0x6000  # from there on: overlays, pixel data, digital signatures, padding
_OF_THE_STUDY = ("PatientSex", "PatientAge", "AccessionNumber", "StudyDate", "StudyDescription")

_Parsed = dict[tuple[object, ...], str]


def attributes_of(header: Dataset, parsed: _Parsed | None = None) -> dict[int, str]:
    """The public ones that have a value. `parsed` spares a series from parsing one twice."""
    parsed = {} if parsed is None else parsed
    character_set, found = text(header, "SpecificCharacterSet"), {}
    # As plain integers, because pydicom's tags are slow to compare.
    for tag, raw in sorted((int(tag), raw) for tag, raw in header.items()):
        group, element = divmod(tag, 2**16)
        if group % 2 or not element or group >= _FIRST_OVERLAY_GROUP or tag in _REWRITTEN:
            continue
        if isinstance(raw, RawDataElement):
            key = (tag, raw.VR, raw.value, raw.is_little_endian, character_set)
            if key not in parsed:
                parsed[key] = _value_in(header, tag, parsed)
            value = parsed[key]
        else:
            value = _value_in(header, tag, parsed)
        if value:
            found[tag] = value
    return found


def _value_in(header: Dataset, tag: int, parsed: _Parsed) -> str:
    with suppress(BadImage), as_bad_image("it cannot be parsed"):
        return _normalised(header[tag], parsed)
    return repr(header.get_item(tag, keep_deferred=True).value)


def _normalised(element: DataElement, parsed: _Parsed) -> str:
    if element.VR == "SQ":
        items = [attributes_of(item, parsed) for item in element.value]
        return repr(items) if any(items) else ""
    values = element.value if isinstance(element.value, MultiValue | list) else [element.value]
    if values and all(isinstance(value, int | float) for value in values):
        return repr([round(float(value), 4) + 0.0 for value in values])
    words = "\\".join(texts(element.value))
    if element.VR == "PN":
        return Identity("", "", words, "").plain().patient_name
    return Identity("", "", "", words).plain().birth_date if element.VR == "DA" else words


def private_values_of(header: Dataset) -> dict[int, bytes]:
    """As they are encoded, since their VRs may be lost. Call it before any of them is parsed."""
    elements = (header.get_item(tag, keep_deferred=True) for tag in list(header.keys()))
    return {
        int(raw.tag): raw.value.rstrip(b"\0 ")
        for raw in elements
        if isinstance(raw, RawDataElement) and raw.tag.is_private and raw.tag.element and raw.value
    }


def header_hash(analysed: Collection[Frame], cited: Iterable[Dataset]) -> str:
    """Of the analysed images' attributes, and of the study as the `cited` headers name it."""
    parsed: _Parsed = {}
    headers = {frame.path: frame.header for frame in analysed}.values()
    labels = {repr([text(header, keyword) for keyword in _OF_THE_STUDY]) for header in cited}
    return _hash([*(repr(attributes_of(header, parsed)) for header in headers), *labels])


def images_hash(analysed: Collection[Frame], decoder: Decoder) -> str:
    """Of what a reader sees: which images, where, and their values. No label changes it."""

    def shown(frame: Frame) -> str:
        values = decoder.digests(frame).checksum
        return repr(
            (text(frame.header, "SOPInstanceUID"), frame.index, frame.rounded_geometry, values)
        )

    return _hash(map(shown, analysed))


def _hash(parts: Iterable[str]) -> str:
    return hashlib.sha256(repr(sorted(parts)).encode()).hexdigest()
