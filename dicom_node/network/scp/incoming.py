"""An instance that is being received. At most about a megabyte of it is in memory."""

import struct
from collections.abc import Callable
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, NamedTuple

from pydicom.uid import KeyObjectSelectionDocumentStorage
from pynetdicom import PYNETDICOM_IMPLEMENTATION_UID, PYNETDICOM_IMPLEMENTATION_VERSION

from dicom_node.series import limits
from dicom_node.series.files import IMAGE_CLASSES, SEG_CLASSES, BadImage
from storage.spool import Spool, append

BUFFER_BYTES = 2**20  # an ordinary slice is written in one go, and checked in memory
_BUFFERED_CLASSES = frozenset((*IMAGE_CLASSES, *SEG_CLASSES, KeyObjectSelectionDocumentStorage))


class InstanceMetadata(NamedTuple):
    sender: str
    called: str
    class_uid: str
    instance_uid: str
    syntax: str


class StoreResponse(NamedTuple):
    code: int
    comment: str = ""


class DiskLow(Exception):
    """The disk has less free than node.min_free_gb."""


class IncomingInstance:
    """Classes that the node never reads, and all bytes after an error, are counted and dropped."""

    def __init__(
        self, metadata: InstanceMetadata, spool: Spool, check_disk: Callable[[], None]
    ) -> None:
        self.metadata, self._spool, self._check_disk = metadata, spool, check_disk
        self.size, self.is_stored = 0, False
        self._buffer = BytesIO()
        self._buffer.write(_file_header(metadata))
        self._path: Path | None = None
        self._error: Exception | None = None
        self._has_spilled = False
        if metadata.class_uid in IMAGE_CLASSES:
            with suppress(OSError):  # `staged` tries again
                self._path = spool.stage([])  # while the sender is still reading its own file

    def write(self, chunk: bytes | memoryview) -> None:
        self.size += len(chunk)
        if self._error or self.metadata.class_uid not in _BUFFERED_CLASSES:
            return
        try:
            if self.size > limits.MAX_IMAGE_BYTES:
                raise BadImage(f"it is past the limit of {limits.MAX_IMAGE_BYTES >> 20} MiB")
            self._buffer.write(chunk)
            if self._buffer.tell() > BUFFER_BYTES:
                self.staged()
        except (BadImage, DiskLow, OSError) as error:
            self._error = error.with_traceback(None)
            self.discard()

    def read(self) -> BinaryIO:
        """The complete file. Raises any error that came up while it was received."""
        if self._error:
            raise self._error
        if self._has_spilled:
            return self.staged().open("rb")
        whole = BytesIO(self._buffer.getvalue())
        if self._path:
            self.staged()  # the disk writes it while it is checked
        return whole

    def staged(self) -> Path:
        """Flush the buffer to a staged file."""
        buffered, self._buffer = self._buffer.getvalue(), BytesIO()
        if buffered:
            self._check_disk()
        self._has_spilled = True
        if self._path is None:
            self._path = self._spool.stage([buffered])
        elif buffered:
            append(self._path, buffered)
        return self._path

    def mark_stored(self) -> None:
        """The staged file has moved into the spool, so `discard` must leave it."""
        self._path, self.is_stored = None, True

    def discard(self) -> None:
        path, self._path, self._buffer = self._path, None, BytesIO()
        if path:
            with suppress(OSError):  # the next start clears it
                path.unlink()


def _file_header(metadata: InstanceMetadata) -> bytes:
    """It names the sender, so that the spool alone says where results go."""
    elements = [struct.pack("<HH2s2xL2s", 2, 0x0001, b"OB", 2, b"\0\1")]
    for number, vr, value in (
        (0x0002, b"UI", metadata.class_uid),
        (0x0003, b"UI", metadata.instance_uid),
        (0x0010, b"UI", metadata.syntax),
        (0x0012, b"UI", PYNETDICOM_IMPLEMENTATION_UID),
        (0x0013, b"SH", PYNETDICOM_IMPLEMENTATION_VERSION),
        (0x0017, b"AE", metadata.sender),
        (0x0018, b"AE", metadata.called),
    ):
        encoded = value[:64].encode("ascii", "replace")
        encoded += (b"\0" if vr == b"UI" else b" ") * (len(encoded) % 2)
        elements.append(struct.pack("<HH2sH", 2, number, vr, len(encoded)) + encoded)
    meta = b"".join(elements)
    return struct.pack("<128x4sHH2sHL", b"DICM", 2, 0x0000, b"UL", 4, len(meta)) + meta
