"""Whether an image that comes again is a correction of the stored one."""

from pathlib import Path

import numpy as np
from pydicom import uid
from pydicom.tag import Tag

from dicom_node.series.digests import attributes_of, private_values_of
from dicom_node.series.files import BadImage, NotASlice, read_dataset, text
from dicom_node.series.frames import Frame, frames_of
from dicom_node.series.pixels import FrameReader, UndecodableFrame, rescaled
from dicom_node.series.validation import validate_file
from pipelines.geometry.volume import Array

LOSSY_NOISE = 20.0  # root mean square, in rescaled units
_IMAGE_TYPE = int(Tag("ImageType"))


def is_correction(stored: Path, resent: Path) -> bool:
    """Raises `BadImage` if the resent image is unusable and the stored one is not."""
    new = read_dataset(resent, header_only=True)
    new_private = private_values_of(new)
    try:
        validate_file(stored)
        old = read_dataset(stored, header_only=True)
        old_private = private_values_of(old)
        old_frames = frames_of(stored, old)
    except NotASlice:  # such as a dose report, whose pixels nothing reads
        return attributes_of(old) != attributes_of(new) or _is_slice(resent)
    except BadImage:
        return True
    new_frames = frames_of(resent, new)
    before, after = attributes_of(old), attributes_of(new)
    # Archives add and strip private attributes, so only a changed value counts.
    shared, allowed = old_private.keys() & new_private.keys(), 0.0
    # An archive that has compressed its copy with loss, and calls it derived, corrected nothing.
    if _is_lossy(new_frames[0]) and not _is_lossy(old_frames[0]):
        shared, allowed = set(), LOSSY_NOISE
        before[_IMAGE_TYPE] = after[_IMAGE_TYPE] = ""
    same = before == after and all(old_private[tag] == new_private[tag] for tag in shared)
    old_pixels, new_pixels = FrameReader(), FrameReader()
    for index, frame in enumerate(new_frames):
        values = _values(new_pixels, frame)
        try:
            if same:  # the other frames are still decoded, so that a damaged one is refused
                difference = values - _values(old_pixels, old_frames[index])
                same = np.sqrt(np.mean(difference**2)) <= allowed
        except UndecodableFrame:
            same = False
    return not same


def _values(reader: FrameReader, frame: Frame) -> Array:
    return rescaled(frame, reader.read(frame.path, frame.index))


def _is_lossy(frame: Frame) -> bool:
    """The other "lossy" syntaxes can hold lossless data too; there the header must say so."""
    always = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
    return (
        frame.header.file_meta.TransferSyntaxUID in always
        or text(frame.header, "LossyImageCompression") == "01"
    )


def _is_slice(path: Path) -> bool:
    try:
        return bool(frames_of(path, read_dataset(path, header_only=True)))
    except BadImage:
        return False
