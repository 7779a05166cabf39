"""The node keeps its results in Deflated Explicit VR Little Endian (PS3.5 section A.5).

A SEG is nearly all zeros. Only the transfer syntax is changed and the data set is never parsed, so
inflating a file gives back the bytes that were written. Earlier releases kept them uncompressed.
"""

import zlib
from collections.abc import Iterable
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from pydicom.dataset import FileMetaDataset
from pydicom.filebase import DicomIO
from pydicom.filereader import read_dataset, read_preamble
from pydicom.filewriter import write_file_meta_info
from pydicom.uid import UID, DeflatedExplicitVRLittleEndian, ExplicitVRLittleEndian

from dicom_node.results.study_result import SavedObject

CHUNK_BYTES = 2**18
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
    plain, inflater = BytesIO(), zlib.decompressobj(_RAW)
    with path.open("rb") as file:
        if _copy_header(file, plain, ExplicitVRLittleEndian) != DeflatedExplicitVRLittleEndian:
            return path.open("rb")
        while chunk := file.read(CHUNK_BYTES >> 6):  # zeros grow some hundredfold
            plain.write(inflater.decompress(chunk))
    if not inflater.eof:
        raise zlib.error(f"{path.name} is truncated")
    plain.seek(0)
    return plain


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
