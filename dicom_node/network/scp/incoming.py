"""An image on its way in, of which only a little is ever in memory."""

import struct
from collections.abc import Callable
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, NamedTuple

from pynetdicom import PYNETDICOM_IMPLEMENTATION_UID, PYNETDICOM_IMPLEMENTATION_VERSION

from dicom_node.series import limits
from dicom_node.series.files import IMAGE_CLASSES, BadImage
from storage.spool import Spool

HELD_BYTES = 2**20  # an ordinary slice is checked in memory, and written in one go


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
    """The disk is below its watermark."""


class IncomingInstance:
    """What is no CT or MR image, and all that comes after a fault, is counted and dropped."""

    def __init__(
        self, envelope: InstanceMetadata, spool: Spool, check_room: Callable[[], None]
    ) -> None:
        self.envelope, self._spool, self._check_room = envelope, spool, check_room
        self.size = 0
        self._held = BytesIO()
        self._held.write(_file_header(envelope))
        self._path: Path | None = None
        self._fault: Exception | None = None

    def write(self, piece: bytes | memoryview) -> None:
        self.size += len(piece)
        if self._fault or self.envelope.class_uid not in IMAGE_CLASSES:
            return
        try:
            if self.size > limits.MAX_IMAGE_BYTES:
                raise BadImage(f"it is past the limit of {limits.MAX_IMAGE_BYTES >> 20} MiB")
            self._held.write(piece)
            if self._held.tell() > HELD_BYTES:
                self.staged()
        except (BadImage, DiskLow, OSError) as fault:
            self._fault = fault.with_traceback(None)
            self.discard()

    def read(self) -> BinaryIO:
        """The whole file, once it has come. Raises what went wrong on the way."""
        if self._fault:
            raise self._fault
        return self.staged().open("rb") if self._path else BytesIO(self._held.getvalue())

    def staged(self) -> Path:
        """Write out what is held."""
        held, self._held = self._held.getvalue(), BytesIO()
        if held:
            self._check_room()
        if self._path is None:
            self._path = self._spool.stage([held])
        elif held:
            with self._path.open("ab") as file:
                file.write(held)
        return self._path

    def let_go(self) -> None:
        """The staged file has its place in the spool."""
        self._path = None

    def discard(self) -> None:
        path, self._path, self._held = self._path, None, BytesIO()
        if path:
            with suppress(OSError):  # the next start clears it
                path.unlink()


def _file_header(envelope: InstanceMetadata) -> bytes:
    """It names the sender, so that the spool alone says where results go."""
    elements = [struct.pack("<HH2s2xL2s", 2, 0x0001, b"OB", 2, b"\0\1")]
    for number, vr, value in (
        (0x0002, b"UI", envelope.class_uid),
        (0x0003, b"UI", envelope.instance_uid),
        (0x0010, b"UI", envelope.syntax),
        (0x0012, b"UI", PYNETDICOM_IMPLEMENTATION_UID),
        (0x0013, b"SH", PYNETDICOM_IMPLEMENTATION_VERSION),
        (0x0017, b"AE", envelope.sender),
        (0x0018, b"AE", envelope.called),
    ):
        encoded = value[:64].encode("ascii", "replace")
        encoded += (b"\0" if vr == b"UI" else b" ") * (len(encoded) % 2)
        elements.append(struct.pack("<HH2sH", 2, number, vr, len(encoded)) + encoded)
    meta = b"".join(elements)
    return struct.pack("<128x4sHH2sHL", b"DICM", 2, 0x0000, b"UL", 4, len(meta)) + meta
