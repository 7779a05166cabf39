"""The node keeps its results in Deflated Explicit VR Little Endian (PS3.5 section A.5).

A SEG is nearly all zeros. Only the transfer syntax is changed and the data set is never parsed, so
inflating a file gives back the bytes that were written. Earlier releases kept them uncompressed.
"""

import math
import zlib
from collections.abc import Iterable
from io import SEEK_END, SEEK_SET, BufferedReader, BytesIO, RawIOBase
from pathlib import Path
from typing import Any, BinaryIO

from pydicom.dataset import FileMetaDataset
from pydicom.filebase import DicomIO
from pydicom.filereader import read_dataset, read_preamble
from pydicom.filewriter import write_file_meta_info
from pydicom.uid import UID, DeflatedExplicitVRLittleEndian, ExplicitVRLittleEndian

from dicom_node.results.study_result import SavedObject

CHUNK_BYTES = 2**18
_PACKED_BYTES = 2**11  # inflated at a time; zeros grow some hundredfold
_RAW = -zlib.MAX_WBITS  # DICOM's stream has no zlib header


def compress(folder: Path, objects: Iterable[SavedObject]) -> None:
    """In place, so only for files that the log does not list yet."""
    for path in (folder / saved.file for saved in objects):
        packed, deflater = BytesIO(), zlib.compressobj(zlib.Z_BEST_SPEED, wbits=_RAW)
        with path.open("rb") as file:
            if _copy_header(file, packed, DeflatedExplicitVRLittleEndian) != ExplicitVRLittleEndian:
                continue
            while chunk := file.read(CHUNK_BYTES):
                packed.write(deflater.compress(chunk))
        packed.write(deflater.flush())
        packed.write(b"\0" * (packed.tell() % 2))
        path.write_bytes(packed.getbuffer())


def open_uncompressed(path: Path) -> BinaryIO:
    """It is inflated as it is read, since a long scan's SEG grows to hundreds of megabytes."""
    header = BytesIO()
    with path.open("rb") as file:
        if _copy_header(file, header, ExplicitVRLittleEndian) != DeflatedExplicitVRLittleEndian:
            return path.open("rb")
        return BufferedReader(_InflatingFile(path, header.getvalue(), file.read()))


class _InflatingFile(RawIOBase):
    """It holds one inflated chunk, so going back beyond that means starting again."""

    def __init__(self, path: Path, header: bytes, packed: bytes) -> None:
        self.name, self._header, self._packed = str(path), header, BytesIO(packed)
        self._position = 0
        self._rewind()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = SEEK_SET) -> int:
        if whence == SEEK_END:
            self._inflate_to(math.inf)
        self._position = offset + (0, self._position, self._chunk_end)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        self._inflate_to(self._position)
        start = self._position - (self._chunk_end - len(self._chunk))
        part = self._chunk[start : start + len(buffer)]
        buffer[: len(part)] = part
        self._position += len(part)
        return len(part)

    def _rewind(self) -> None:
        self._packed.seek(0)
        self._inflater = zlib.decompressobj(_RAW)
        self._chunk, self._chunk_end = self._header, len(self._header)

    def _inflate_to(self, position: float) -> None:
        if position < self._chunk_end - len(self._chunk):
            self._rewind()
        while position >= self._chunk_end and not self._inflater.eof:
            if not (packed := self._packed.read(_PACKED_BYTES)):
                raise zlib.error(f"{Path(self.name).name} is truncated")
            self._chunk = self._inflater.decompress(packed)
            self._chunk_end += len(self._chunk)


def _copy_header(source: BinaryIO, target: BinaryIO, syntax: UID) -> UID:
    """With this transfer syntax in it. Returns the source's, which then stands at its data set."""
    preamble = read_preamble(source, force=False) or b""
    meta = FileMetaDataset(
        read_dataset(source, False, True, stop_when=lambda tag, _vr, _length: tag.group != 2)
    )
    before, meta.TransferSyntaxUID = meta.TransferSyntaxUID, syntax
    target.write(preamble + b"DICM")
    write_file_meta_info(DicomIO(target), meta)
    return before
