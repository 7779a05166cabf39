"""Decoding frames into rescaled values, and fingerprinting what they show."""

import hashlib
import math
import os
import tempfile
import threading
import weakref
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import IO, Any, BinaryIO, NamedTuple

import numpy as np
from pydicom.encaps import get_frame
from pydicom.pixels.decoders.base import get_decoder

from dicom_node.series.decompression import decompressed
from dicom_node.series.files import BadImage, as_bad_image, identity_of, text
from dicom_node.series.frames import Frame
from dicom_node.series.stacks import Stack
from dicom_node.series.validation import PixelPlace, validate_stream, version_of
from pipelines.geometry.volume import Array, Volume

CACHE_BYTES, MAX_SPILLED_BYTES = 400 * 2**20, 2 * 2**30
_IDENTIFYING = (
    "PatientSex",
    "AccessionNumber",
    "SeriesInstanceUID",
    "SOPInstanceUID",
    "FrameOfReferenceUID",
    "Rows",
    "Columns",
)


class UndecodableFrame(BadImage):
    """The file is complete, but this frame's pixels cannot be read."""


class FrameReader:
    """Reads one frame's bytes from its file, however many frames that has. Threads may share it."""

    def __init__(self) -> None:
        self._last: tuple[PixelPlace, bytes | None] | None = None  # with what its file inflates to
        self._lock = threading.Lock()

    def read(self, path: Path, index: int, known: PixelPlace | None = None) -> Array:
        """`known` spares it validating the file, unless that has changed since."""
        try:
            with (
                as_bad_image("its pixel data is corrupt and cannot be decoded"),
                path.open("rb") as file,
            ):
                place, inflated = self._place_in(file, known)
                stream = BytesIO(inflated) if inflated else file
                stream.seek(place.offset)
                if not place.syntax.is_encapsulated:
                    decoder = get_decoder(place.syntax)
                    return decoder.as_array(stream, index=index, **place.options)[0]
                encoded = get_frame(
                    stream,
                    index,
                    number_of_frames=place.options["number_of_frames"],
                    extended_offsets=place.frame_extents,
                )
                return decompressed(encoded, place.syntax, dict(place.options))
        except BadImage as error:
            raise UndecodableFrame(str(error)) from error

    def _place_in(
        self, file: BinaryIO, known: PixelPlace | None
    ) -> tuple[PixelPlace, bytes | None]:
        version = version_of(file)
        if known and known.version == version and not known.syntax.is_deflated:
            return known, None
        with self._lock:  # so that threads do not each inflate the same file
            if self._last is None or self._last[0].version != version:
                validated = validate_stream(file)
                stream = validated.layout.stream
                inflated = stream.getvalue() if isinstance(stream, BytesIO) else None
                self._last = PixelPlace.of(file, validated), inflated
            return self._last


def rescaled(frame: Frame, stored: Array) -> Array:
    values = stored.astype(np.float32)
    if frame.slope != 1:
        values *= np.float32(frame.slope)
    values += np.float32(frame.intercept)
    return values


class Digests(NamedTuple):
    """Both go into stored hashes, and neither changes with the compression."""

    fingerprint: str  # of the patient, the geometry and the values
    checksum: int  # of the values alone


class Decoder:
    """Decodes each frame once. What it keeps past `CACHE_BYTES` goes to a file without a name."""

    def __init__(self) -> None:
        self._reader = FrameReader()
        self._cached: dict[Frame, Array] = {}
        self._spilled: dict[Frame, tuple[int, np.dtype[Any], tuple[int, ...]]] = {}
        self._digests: dict[Frame, Digests] = {}
        self._bytes, self._keeping = 0, threading.Lock()

    def values(self, frame: Frame) -> Array:
        return rescaled(frame, self._stored(frame))

    def _stored(self, frame: Frame) -> Array:
        if frame in self._cached:
            return self._cached[frame]
        if frame in self._spilled:
            offset, dtype, shape = self._spilled[frame]
            spilled = os.pread(self._spill.fileno(), math.prod(shape) * dtype.itemsize, offset)
            return np.frombuffer(spilled, dtype).reshape(shape)
        stored = self._reader.read(frame.path, frame.index, frame.place)
        with self._keeping:
            self._keep(frame, stored)
        return stored

    def _keep(self, frame: Frame, stored: Array) -> None:
        if self._bytes + stored.nbytes <= CACHE_BYTES:
            self._cached[frame], self._bytes = stored, self._bytes + stored.nbytes
        elif frame.header.file_meta.TransferSyntaxUID.is_compressed:
            with suppress(OSError):  # with no room there, it is decoded again
                offset, data = self._spill.tell(), stored.tobytes()
                if offset < MAX_SPILLED_BYTES and self._spill.write(data) == len(data):
                    self._spilled[frame] = offset, stored.dtype, stored.shape

    @cached_property
    def _spill(self) -> IO[bytes]:
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def volume(self, stack: Stack) -> Volume:
        return Volume(stack.grid, lambda index: self.values(stack.frames[index]))

    def digests(self, frame: Frame) -> Digests:
        if frame not in self._digests:
            values = np.ascontiguousarray(self.values(frame)).data
            names = [text(frame.header, keyword) for keyword in _IDENTIFYING]
            who = identity_of(frame.header).plain()
            sha = hashlib.sha256(repr((*who, *names, frame.index, frame.rounded_geometry)).encode())
            sha.update(values)
            self._digests[frame] = Digests(sha.hexdigest(), zlib.crc32(values))
        return self._digests[frame]

    def decode_all(self, frames: Sequence[Frame], threads: int) -> dict[Frame, str]:
        """Work out their values and digests now. Returns why each that failed did so."""

        def fault_of(frame: Frame) -> str | None:
            try:
                self.digests(frame)
            except UndecodableFrame as error:
                return str(error)
            return None

        with ThreadPoolExecutor(threads, "decode") as pool:
            faults = zip(frames, pool.map(fault_of, frames), strict=True)
            return {frame: fault for frame, fault in faults if fault is not None}
