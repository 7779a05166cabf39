"""A data set as the bytes of its file, in Explicit VR Little Endian.

A SEG has thousands of small items, most of which repeat. pydicom encodes each anew, and walks it
again for every sequence that it lies in. Here pydicom encodes each distinct value once, and only
the headers of sequences and items (PS3.5 section 7.5) are put around them.
"""

import struct
from io import BytesIO

from pydicom import DataElement, Dataset
from pydicom.charset import convert_encodings, default_encoding
from pydicom.dataelem import RawDataElement
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import correct_ambiguous_vr_element, write_data_element, write_dataset
from pydicom.valuerep import AMBIGUOUS_VR

_ITEM, _SEQUENCE = struct.Struct("<HHL"), struct.Struct("<HH2s2xL")
_CHARACTER_SET = 0x00080005


def encode(dataset: Dataset) -> memoryview:
    """With the preamble and the file meta information."""
    declared = dataset.get("SpecificCharacterSet")
    character_set = convert_encodings(declared) if declared else default_encoding
    encoder, flat = _ItemEncoder(character_set), Dataset()
    for element in dataset:
        if element.VR == "SQ":
            items = encoder.items(element)
            flat[element.tag] = RawDataElement(element.tag, "SQ", len(items), items, 0, False, True)
        else:
            flat[element.tag] = correct_ambiguous_vr_element(element, dataset, True)
    flat.file_meta = dataset.file_meta
    # pydicom passes raw elements through only if they need no other encoding.
    flat.set_original_encoding(False, True, character_set)
    file = BytesIO()
    flat.save_as(file, enforce_file_format=True)
    return file.getbuffer()


class _ItemEncoder:
    """It knows items by their identity, so the data set must not change meanwhile."""

    def __init__(self, character_set: str | list[str]) -> None:
        self._character_set = character_set
        self._known: dict[object, bytes] = {}

    def items(self, sequence: DataElement) -> bytes:
        return b"".join([self._known.get(id(item)) or self._item(item) for item in sequence.value])

    def _item(self, item: Dataset) -> bytes:
        elements = [element for _, element in sorted(item.items(), key=lambda e: int(e[0]))]
        plain = [each for each in elements if isinstance(each, DataElement) and _is_plain(each)]
        if len(plain) == len(elements):
            body = b"".join(map(self._element, plain))
        else:
            write_dataset(buffer := _buffer(), item, self._character_set)
            body = buffer.getvalue()
        self._known[id(item)] = encoded = _ITEM.pack(0xFFFE, 0xE000, len(body)) + body
        return encoded

    def _element(self, element: DataElement) -> bytes:
        tag, value = int(element.tag), element.value
        if element.VR == "SQ":
            items = self.items(element)
            return _SEQUENCE.pack(*divmod(tag, 0x10000), b"SQ", len(items)) + items
        # Other values may be equal and still be written differently, as 1 and 1.0 are.
        key = (tag, element.VR, value) if isinstance(value, str) else id(element)
        if key not in self._known:
            write_data_element(buffer := _buffer(), element, self._character_set)
            self._known[key] = buffer.getvalue()
        return self._known[key]


def _is_plain(element: DataElement) -> bool:
    """Whether it is encoded alike in any item, and leaves its neighbours' encoding alone."""
    tag = int(element.tag)
    is_group_length = tag % 0x10000 == 0
    return not (element.VR in AMBIGUOUS_VR or tag == _CHARACTER_SET or is_group_length)


def _buffer() -> DicomBytesIO:
    buffer = DicomBytesIO()
    buffer.is_implicit_VR, buffer.is_little_endian = False, True
    return buffer
