"""Decoding a frame of lossless JPEG (ITU-T T.81, annex H), and noticing that it is damaged.

Decoders make up the pixels of a scan that ends early, and decode on past a hole. But each pixel
has only one code, so the decoded pixels say how long a sound scan would be.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache

import imagecodecs
import numpy as np
from libjpeg.utils import decode as decode_leniently

from pipelines.geometry.volume import Array

_START_OF_FRAME, _HUFFMAN_TABLES, _START_OF_SCAN, _RESTART_INTERVAL = 0xC3, 0xC4, 0xDA, 0xDD
_END_OF_IMAGE = b"\xff\xd9"
_MARKER = re.compile(rb"\xff[^\x00\xff]")
_END_OF_SCAN = re.compile(rb"\xff[^\x00]")  # a marker, or the bytes that may fill up before one
_SLACK_BYTES = 1  # encoders differ in how they end a scan

# From the pixels to the left, above, and above to the left.
_PREDICTORS: dict[int, Callable[[Array, Array, Array], Array]] = {
    1: lambda a, b, c: a,
    2: lambda a, b, c: b,
    3: lambda a, b, c: c,
    4: lambda a, b, c: a + b - c,
    5: lambda a, b, c: a + ((b.astype(np.int32) - c) >> 1),
    6: lambda a, b, c: b + ((a.astype(np.int32) - c) >> 1),
    7: lambda a, b, c: (a.astype(np.int32) + b) >> 1,
}


def decode(encoded: bytes) -> Array:
    """libjpeg-turbo is faster and notices more damage, but is strict about a frame's header."""
    segments = list(_segments(encoded))
    start = segments[-1][2]
    try:
        pixels = imagecodecs.jpeg8_decode(encoded)
    except imagecodecs.Jpeg8Error:
        try:
            imagecodecs.jpeg8_decode(encoded[:start] + _END_OF_IMAGE)
        except imagecodecs.Jpeg8Error:
            return np.asarray(decode_leniently(encoded))
        raise  # the header is sound, so the pixels are damaged
    header = {marker: body for marker, body, _ in segments}
    has_restarts = any(header.get(_RESTART_INTERVAL, b""))
    if _START_OF_FRAME in header and pixels.ndim == 2 and not has_restarts:
        tables = b"".join(body for marker, body, _ in segments if marker == _HUFFMAN_TABLES)
        needed = _scan_bytes(pixels, header[_START_OF_FRAME][0], tables, header[_START_OF_SCAN])
        end = _END_OF_SCAN.search(encoded, start)
        scan = encoded[start : end.start() if end else None].replace(b"\xff\0", b"\xff")
        if len(scan) < needed - _SLACK_BYTES or scan[needed + _SLACK_BYTES :].strip(b"\0"):
            raise ValueError(f"its JPEG scan has {len(scan)} bytes, but its pixels take {needed}")
    return pixels


def _segments(encoded: bytes) -> Iterator[tuple[int, bytes, int]]:
    """Each one's marker, its body and where it ends, up to the header of the first scan."""
    end = 2
    while found := _MARKER.search(encoded, end):
        marker, at = found[0][1], found.end()
        end = at + int.from_bytes(encoded[at : at + 2])
        yield marker, encoded[at + 2 : end], end
        if marker == _START_OF_SCAN:
            return
    raise ValueError("its JPEG has no scan")


def _scan_bytes(pixels: Array, precision: int, tables: bytes, scan_header: bytes) -> int:
    _, _, selector, predictor, _, point_transform = scan_header
    values = pixels.astype(np.uint16, copy=False) >> point_transform
    predicted = np.empty_like(values)
    predicted[0, 0] = 1 << (precision - point_transform - 1)
    predicted[0, 1:], predicted[1:, 0] = values[0, :-1], values[:-1, 0]
    predicted[1:, 1:] = _PREDICTORS[predictor](values[1:, :-1], values[:-1, 1:], values[:-1, :-1])
    bits = _bits_by_difference(tables, selector >> 4).take(values - predicted)
    return (int(bits.sum(dtype=np.uint32)) + 7) // 8


def _bits_by_difference(tables: bytes, number: int) -> Array:
    """A difference, modulo 2**16, is the code of its number of bits, followed by those bits."""
    bits, at = np.zeros(256, np.uint8), 0
    while at + 17 < len(tables):
        lengths = np.repeat(np.arange(1, 17), list(tables[at + 1 : at + 17]))
        if tables[at] == number:
            bits[list(tables[at + 17 : at + 17 + len(lengths)])] = lengths
        at += 17 + len(lengths)
    bits[:16] += np.arange(16, dtype=np.uint8)  # only one difference has 16, so none follow
    return bits.take(_bit_lengths())


@cache
def _bit_lengths() -> Array:
    signed = np.arange(2**16, dtype=np.uint16).view(np.int16)
    return np.frexp(signed.astype(np.float32))[1].astype(np.intp)
