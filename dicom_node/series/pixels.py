"""Decoding frames into rescaled values, and fingerprinting what they show."""

import hashlib
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

import numpy as np
from pydicom import uid
from pydicom.pixels.utils import pixel_array

from dicom_node.series.files import (
    BadImage,
    blaming_the_image,
    check_whole,
    identity_of,
    read_dataset,
    text,
)
from dicom_node.series.frames import Frame, frames_of
from dicom_node.series.stacks import Stack
from pipelines.volume import Array, Volume

CACHE_BYTES = 400 * 2**20


class UndecodableFrame(BadImage):
    def __init__(self, frame: Frame, cause: BadImage) -> None:
        super().__init__(str(cause))
        self.frame = frame


class Decoder:
    """Keeps recently decoded frames, up to a fixed amount of memory."""

    def __init__(self) -> None:
        self._dataset = lru_cache(maxsize=1)(read_dataset)
        self._stored: dict[Frame, Array] = {}
        self._bytes = 0

    def values(self, frame: Frame) -> Array:
        if frame not in self._stored:
            self._stored[frame] = self._decode(frame)
            self._bytes += self._stored[frame].nbytes
            while self._bytes > CACHE_BYTES:
                self._bytes -= self._stored.pop(next(iter(self._stored))).nbytes
        values = self._stored[frame].astype(np.float32)
        return np.asarray(values * np.float32(frame.slope) + np.float32(frame.intercept))

    def _decode(self, frame: Frame) -> Array:
        try:
            dataset = self._dataset(frame.path)
            with blaming_the_image("its pixel data is corrupt and cannot be decoded"):
                # CharLS is several times faster than libjpeg, and notices damage.
                jpeg_ls = dataset.file_meta.TransferSyntaxUID in uid.JPEGLSTransferSyntaxes
                plugin = "pyjpegls" if jpeg_ls else ""
                return pixel_array(dataset, index=frame.index, decoding_plugin=plugin)
        except BadImage as error:
            raise UndecodableFrame(frame, error) from error

    def volume(self, stack: Stack) -> Volume:
        return Volume(stack.grid, lambda index: self.values(stack.frames[index]))

    def fingerprint(self, frames: Iterable[Frame]) -> str:
        """Changes with the patient, the geometry or the values, but not with the compression."""
        digest = hashlib.sha256()
        for frame in frames:
            names = [text(frame.header, keyword) for keyword in _IDENTIFYING]
            place = (
                np.concatenate([frame.position, frame.orientation, frame.spacing]).round(4) + 0.0
            )
            digest.update(repr((*identity_of(frame.header), *names, frame.index)).encode())
            digest.update(place.tobytes())
            digest.update(self.values(frame).tobytes())
        return digest.hexdigest()


_IDENTIFYING = (
    "PatientSex",
    "AccessionNumber",
    "SeriesInstanceUID",
    "SOPInstanceUID",
    "FrameOfReferenceUID",
)


def _file_fingerprint(path: Path) -> str:
    dataset = read_dataset(path)
    check_whole(dataset)
    try:
        frames = frames_of(path, dataset)
    except BadImage:  # not a slice, such as a dose report: only whose it is matters
        return repr(identity_of(dataset))
    return Decoder().fingerprint(frames)


def is_correction(stored: Path, resent: Path) -> bool:
    """Whether a resent image should replace the stored one. Raises if it is undecodable."""
    try:
        new = _file_fingerprint(resent)
    except UndecodableFrame as error:
        raise BadImage(str(error)) from error
    try:
        return _file_fingerprint(stored) != new
    except BadImage:
        return True
