"""Decoding frames into rescaled values, and fingerprinting what they show."""

import hashlib
from functools import lru_cache

import numpy as np
from pydicom import Dataset, uid
from pydicom.pixels.utils import pixel_array

from dicom_node.series.files import (
    BadImage,
    blaming_the_image,
    identity_of,
    read_dataset,
    text,
)
from dicom_node.series.frames import Frame
from dicom_node.series.stacks import Stack
from pipelines.volume import Array, Volume

CACHE_BYTES = 400 * 2**20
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
    """The file is whole, but this frame's pixels cannot be read."""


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
            raise UndecodableFrame(str(error)) from error

    def volume(self, stack: Stack) -> Volume:
        return Volume(stack.grid, lambda index: self.values(stack.frames[index]))

    def fingerprint(self, frame: Frame) -> str:
        """Changes with the patient, the geometry or the values, but not with the compression."""
        return hashlib.sha256(label_of(frame).encode() + self.values(frame).tobytes()).hexdigest()


def seg_frames(seg: Dataset) -> Array:
    """All at once: one by one, pydicom misreads frames of single bits that begin within a byte."""
    return pixel_array(seg).reshape(-1, seg.Rows, seg.Columns)


def segment_of(seg: Dataset, frame_groups: Dataset) -> int:
    """A SEG with one segment may name it once, for all frames."""
    groups = frame_groups
    if "SegmentIdentificationSequence" not in groups:
        groups = seg.SharedFunctionalGroupsSequence[0]
    return int(groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber)


def label_of(frame: Frame) -> str:
    """Whose slice this is, which one, and where."""
    names = [text(frame.header, keyword) for keyword in _IDENTIFYING]
    place = np.concatenate([frame.position, frame.orientation, frame.spacing]).round(4) + 0.0
    return repr((*identity_of(frame.header).plain(), *names, frame.index, place.tolist()))
