"""Decoding frames into rescaled values, and fingerprinting what they show."""

import hashlib
import math
import os
import tempfile
import weakref
from contextlib import suppress
from functools import cached_property
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import IO, Any, BinaryIO

import numpy as np
from openjpeg.utils import get_parameters
from pydicom import uid
from pydicom.encaps import encapsulate, get_frame
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.utils import _get_jpg_parameters

from dicom_node.series.files import BadImage, as_bad_image, identity_of, text
from dicom_node.series.frames import Frame
from dicom_node.series.layout import Layout
from dicom_node.series.stacks import Stack
from dicom_node.series.validation import validate_stream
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
        self._last: tuple[object, Layout, dict[str, Any]] | None = None

    def read(self, path: Path, index: int) -> Array:
        try:
            with (
                as_bad_image("its pixel data is corrupt and cannot be decoded"),
                path.open("rb") as file,
            ):
                layout, options = self._layout_of(file)
                assert layout.pixels
                inflated = layout.stream
                stream = BytesIO(inflated.getvalue()) if isinstance(inflated, BytesIO) else file
                stream.seek(layout.pixels.offset)
                if layout.syntax.is_encapsulated:
                    return _decompressed(stream, layout.syntax, index, options)
                return get_decoder(layout.syntax).as_array(stream, index=index, **options)[0]
        except BadImage as error:
            raise UndecodableFrame(str(error)) from error

    def _layout_of(self, file: BinaryIO) -> tuple[Layout, dict[str, Any]]:
        status = os.fstat(file.fileno())
        version = (file.name, status.st_ino, status.st_size, status.st_mtime_ns)
        if (last := self._last) is None or last[0] != version:
            validated = validate_stream(file)
            layout, description = validated.layout, validated.description
            options = dict(description.pixel_options)
            options["pixel_keyword"] = "PixelData"
            options["pixel_vr"] = (layout.pixels_vr or b"OW").decode("latin-1")
            if layout.syntax.is_encapsulated:
                fragments = list(islice(layout.fragments(), description.frames + 1))
                if len(fragments) == description.frames:  # else pydicom seeks each frame
                    offsets = [fragment.offset - fragments[0].offset for fragment in fragments]
                    options["extended_offsets"] = offsets, [length for _, length in fragments]
            last = self._last = version, layout, options
        return last[1:]


def _decompressed(stream: BinaryIO, syntax: uid.UID, index: int, options: dict[str, Any]) -> Array:
    options = dict(options)
    count, offsets = options["number_of_frames"], options.pop("extended_offsets", None)
    encoded = get_frame(stream, index, number_of_frames=count, extended_offsets=offsets)
    # A decoder makes room for the size that the compressed frame itself claims.
    if syntax in uid.JPEG2000TransferSyntaxes:
        claim = get_parameters(encoded)
        claimed = int(claim["rows"]) * int(claim["columns"]) * int(claim["samples_per_pixel"])
    else:
        jpeg = _get_jpg_parameters(encoded)
        claimed = math.prod(jpeg.get(side, 1) for side in ("height", "width", "components"))
    if claimed > options["rows"] * options["columns"] * options["samples_per_pixel"]:
        raise BadImage("its compressed frame claims more pixels than its header describes")
    # CharLS is several times faster than libjpeg, and notices damage.
    plugin = "pyjpegls" if syntax in uid.JPEGLSTransferSyntaxes else ""
    options["number_of_frames"] = 1
    return get_decoder(syntax).as_array(
        encapsulate([encoded]), index=0, decoding_plugin=plugin, **options
    )[0]


def rescaled(frame: Frame, stored: Array) -> Array:
    values = stored.astype(np.float32)
    values *= np.float32(frame.slope)
    values += np.float32(frame.intercept)
    return values


class Decoder:
    """Decodes each frame once. What it keeps past `CACHE_BYTES` goes to a file without a name."""

    def __init__(self) -> None:
        self._reader = FrameReader()
        self._cached: dict[Frame, Array] = {}
        self._spilled: dict[Frame, tuple[int, np.dtype[Any], tuple[int, ...]]] = {}
        self._bytes = 0

    def values(self, frame: Frame) -> Array:
        return rescaled(frame, self._stored(frame))

    def _stored(self, frame: Frame) -> Array:
        if frame in self._cached:
            return self._cached[frame]
        if frame in self._spilled:
            offset, dtype, shape = self._spilled[frame]
            spilled = os.pread(self._spill.fileno(), math.prod(shape) * dtype.itemsize, offset)
            return np.frombuffer(spilled, dtype).reshape(shape)
        stored = self._reader.read(frame.path, frame.index)
        if self._bytes + stored.nbytes <= CACHE_BYTES:
            self._cached[frame], self._bytes = stored, self._bytes + stored.nbytes
        elif frame.header.file_meta.TransferSyntaxUID.is_compressed:
            with suppress(OSError):  # with no room there, it is decoded again
                offset, data = self._spill.tell(), stored.tobytes()
                if offset < MAX_SPILLED_BYTES and self._spill.write(data) == len(data):
                    self._spilled[frame] = offset, stored.dtype, stored.shape
        return stored

    @cached_property
    def _spill(self) -> IO[bytes]:
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def volume(self, stack: Stack) -> Volume:
        return Volume(stack.grid, lambda index: self.values(stack.frames[index]))

    def fingerprint(self, frame: Frame) -> str:
        """Changes with the patient, the geometry or the values, but not with the compression."""
        names = [text(frame.header, keyword) for keyword in _IDENTIFYING]
        label = (*identity_of(frame.header).plain(), *names, frame.index, frame.rounded_geometry)
        return hashlib.sha256(repr(label).encode() + self.values(frame).tobytes()).hexdigest()
