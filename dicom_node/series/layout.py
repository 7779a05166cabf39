"""Where the parts of a DICOM file lie, and whether it is within the limits.

pydicom builds an object for every element, and believes every length that a file states. This walk
comes first, in constant memory. It takes the same view as pydicom of files that break the rules.
"""

import io
import math
import struct
import zlib
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple

from pydicom import uid
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32

from dicom_node.series import limits

UNDEFINED_LENGTH = 0xFFFFFFFF
_SYNTAX, _PIXEL_DATA = 0x00020010, 0x7FE00010
_ITEM, _ITEM_END, _SEQUENCE_END = 0xFFFEE000, 0xFFFEE00D, 0xFFFEE0DD
_LONG_VRS = frozenset(vr.encode() for vr in EXPLICIT_VR_LENGTH_32)
_MAYBE_SEQUENCE = frozenset((None, b"SQ", b"UN"))


class Malformed(Exception):
    """The message is the complete reason for refusing the file."""


Value = tuple[int, bytes | None, bytes]  # the tag, the VR and the encoded value


class Extent(NamedTuple):
    offset: int
    length: int


@dataclass
class Layout:
    stream: BinaryIO  # the file, or what it inflates to
    size: int
    syntax: uid.UID = uid.ImplicitVRLittleEndian
    values: dict[int, Value] = field(default_factory=dict)
    pixels: Extent | None = None
    pixels_vr: bytes | None = None

    def fragments(self) -> Iterator[Extent]:
        """Of compressed pixel data, after the table of offsets."""
        assert self.pixels
        at = self.pixels.offset
        for count in range(limits.MAX_ELEMENTS):
            self.stream.seek(at)
            if len(head := self.stream.read(8)) < 8:
                raise Malformed("its compressed pixel data is truncated")
            group, number, length = struct.unpack("<HHL", head)
            if group << 16 | number == _SEQUENCE_END:
                return
            if group << 16 | number != _ITEM:
                raise Malformed("its compressed pixel data is corrupt: a fragment has no item tag")
            if count:
                yield Extent(at + 8, length)
            at += 8 + length
        raise Malformed(f"its pixel data is past the limit of {limits.MAX_ELEMENTS} fragments")


def scan_elements(file: BinaryIO, wanted: Container[int] = (), syntax: str | None = None) -> Layout:
    """Walk up to the pixel data, keeping the `wanted` values. `syntax` is the one it must have."""
    layout = Layout(file, file.seek(0, io.SEEK_END))
    file.seek(128)
    at = 132 if file.read(4) == b"DICM" else 0
    at = _ElementScanner(layout, wanted, "<").elements(at, layout.size, 0, only_group=2)
    if _SYNTAX in layout.values:
        layout.syntax = uid.UID(layout.values.pop(_SYNTAX)[2].decode("latin-1").strip("\0 "))
    elif not _looks_implicit(file, at):
        layout.syntax = uid.ExplicitVRLittleEndian
    if syntax not in (None, layout.syntax):
        raise Malformed("its header names another transfer syntax than it was sent in")
    if layout.syntax == uid.DeflatedExplicitVRLittleEndian:
        layout.stream, at = _inflated(file, at), 0
        layout.size = layout.stream.tell()
    order = ">" if layout.syntax == uid.ExplicitVRBigEndian else "<"
    _ElementScanner(layout, wanted, order).elements(at, layout.size, 0)
    return layout


def _inflated(file: BinaryIO, at: int) -> BinaryIO:
    inflater, inflated = zlib.decompressobj(-zlib.MAX_WBITS), io.BytesIO()
    file.seek(at)
    while not inflater.eof and (chunk := file.read(2**14)):  # which can grow a thousandfold
        inflated.write(inflater.decompress(chunk))
        if inflated.tell() > limits.MAX_INFLATED_BYTES:
            raise Malformed(f"it inflates past the limit of {limits.MAX_INFLATED_BYTES >> 20} MiB")
    return inflated


def _looks_implicit(file: BinaryIO, at: int) -> bool:
    file.seek(at + 4)
    vr = file.read(2)
    return not (vr.isalpha() and vr.isupper())


class _ElementScanner:
    def __init__(self, layout: Layout, wanted: Container[int], order: str) -> None:
        self._layout, self._wanted, self._count = layout, wanted, 0
        self._implicit_head = struct.Struct(f"{order}HHL").unpack_from
        self._explicit_head = struct.Struct(f"{order}HH2sHL").unpack
        self._item_tag, self._sequence_end_tag = (
            struct.pack(f"{order}HH", *divmod(tag, 2**16)) for tag in (_ITEM, _SEQUENCE_END)
        )

    def elements(
        self,
        at: int,
        end: int,
        depth: int,
        implicit: bool = False,
        only_group: int | None = None,
        item_end: float = math.inf,
    ) -> int:
        """Walk one data set, and return where it ends.

        `end` is that of the file, or of a value with a stated length. Nothing in such a value can
        reach past it, however garbled. An item's length gives way to those of its elements.
        """
        layout, file = self._layout, self._layout.stream
        seek, read, explicit_head = file.seek, file.read, self._explicit_head
        wanted = () if depth else self._wanted
        max_count, max_bytes = limits.MAX_ELEMENTS, limits.MAX_HEADER_BYTES
        implicit = implicit or _looks_implicit(file, at)
        while at + 8 <= end:
            if at >= item_end:
                return at
            seek(at)
            group, number, vr, length, long_length = explicit_head(head := read(12).ljust(12))
            tag = group << 16 | number
            if only_group and group != only_group:
                return at
            at += 8
            if tag == _ITEM_END:
                return at
            if implicit or not b"AA" <= vr <= b"ZZ":
                vr, length = None, self._implicit_head(head)[2]
            elif vr in _LONG_VRS:
                at, length = at + 4, long_length
            if tag == _PIXEL_DATA and not depth:
                layout.pixels, layout.pixels_vr = Extent(at, length), vr
                return at
            self._count += 1
            if self._count > max_count or at + length > max_bytes:
                self._check(end if end < layout.size else at + length % UNDEFINED_LENGTH)
            if length == UNDEFINED_LENGTH:
                seek(at)
                is_sequence = vr in (b"SQ", b"UN") or (vr is None and group % 2 == 0)
                if is_sequence or read(4) == self._item_tag:
                    at = self._items(at, end, depth + 1, implicit, vr in _MAYBE_SEQUENCE)
                else:
                    at = self._past_delimiter(at, end)
                continue
            if tag in wanted or (only_group and tag == _SYNTAX):
                if length > limits.MAX_LABEL_BYTES:
                    limit = f"the limit of {limits.MAX_LABEL_BYTES} bytes"
                    raise Malformed(f"its tag ({group:04X},{number:04X}) is past {limit}")
                seek(at)
                layout.values[tag] = tag, vr, read(length)
            elif vr in _MAYBE_SEQUENCE and length >= 8:
                seek(at)
                if vr == b"SQ" or read(4) == self._item_tag:
                    self._items(at, min(at + length, end), depth + 1, implicit, True)
            at += length
        return max(at, end)

    def _items(self, at: int, end: int, depth: int, implicit: bool, are_data_sets: bool) -> int:
        if depth > limits.MAX_NESTING:
            raise Malformed(f"its sequences nest past the limit of {limits.MAX_NESTING} levels")
        while at + 8 <= end:
            self._layout.stream.seek(at)
            group, number, length = self._implicit_head(self._layout.stream.read(8))
            at += 8
            if group << 16 | number == _SEQUENCE_END:
                return at
            self._count += 1
            self._check(at)
            if length == UNDEFINED_LENGTH:
                at = self.elements(at, end, depth, implicit)
            elif are_data_sets and length:
                at = self.elements(at, end, depth, implicit, item_end=at + length)
            else:
                at += length
        return max(at, end)

    def _past_delimiter(self, at: int, end: int) -> int:
        """Of bytes that have neither a length nor items."""
        while at + 8 <= end:
            self._check(at)
            self._layout.stream.seek(at)
            if (found := self._layout.stream.read(1027).find(self._sequence_end_tag)) >= 0:
                return at + found + 8
            at += 1024  # the reads overlap, as the tag may lie across two
        return end

    def _check(self, reach: int) -> None:
        if self._count > limits.MAX_ELEMENTS:
            raise Malformed(f"its header is past the limit of {limits.MAX_ELEMENTS} elements")
        if reach > limits.MAX_HEADER_BYTES:
            raise Malformed(
                f"its header is corrupt, or past the limit of {limits.MAX_HEADER_BYTES >> 20} MiB"
            )
