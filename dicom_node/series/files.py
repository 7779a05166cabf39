"""Reading one image file, and knowing that it is whole."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pydicom
from pydicom import Dataset, uid
from pydicom.encaps import generate_frames
from pydicom.multival import MultiValue
from pydicom.pixels.utils import get_expected_length, get_nr_frames

from pipelines.errors import InputError
from storage.identity import Identity
from storage.spool import is_uid

IMAGE_CLASSES: dict[str, str] = {
    uid.CTImageStorage: "CT",
    uid.EnhancedCTImageStorage: "CT",
    uid.LegacyConvertedEnhancedCTImageStorage: "CT",
    uid.MRImageStorage: "MR",
    uid.EnhancedMRImageStorage: "MR",
    uid.LegacyConvertedEnhancedMRImageStorage: "MR",
}
LOSSLESS_SYNTAXES = (
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.RLELossless,
    uid.JPEGLosslessSV1,
    uid.JPEGLossless,
    uid.JPEGLSLossless,
    uid.JPEG2000Lossless,
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
)
LOSSY_SYNTAXES = (
    uid.JPEG2000,
    uid.HTJ2K,
    uid.JPEGLSNearLossless,
    uid.JPEGExtended12Bit,
    uid.JPEGBaseline8Bit,
)
MOST_PIXELS_ACROSS = 4096
MOST_FRAMES = 50_000


class BadImage(InputError):
    """One image cannot be used. The others are unaffected."""


class NotASlice(BadImage):
    """The image is intact, but is a picture such as a dose report."""


@contextmanager
def blaming_the_image(what: str) -> Iterator[None]:
    """pydicom parses lazily, and damaged bytes make it raise almost any exception."""
    try:
        yield
    except (BadImage, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno is not None:
            raise  # the disk's fault
        raise BadImage(f"{what}: {' '.join(str(error).split())[:200]}") from error


def texts(value: object) -> list[str]:
    """A tag's values as printable text, without the empty ones."""
    items = value if isinstance(value, MultiValue | list | tuple) else [value]
    decoded = (
        i.decode("latin-1") if isinstance(i, bytes) else str(i) for i in items if i is not None
    )
    printable = ("".join(c if c.isprintable() else " " for c in item).strip() for item in decoded)
    return [item for item in printable if item]


def text(dataset: Dataset, keyword: str) -> str:
    """An optional tag. One that cannot be parsed counts as absent."""
    try:
        with blaming_the_image(keyword):
            return "\\".join(texts(dataset.get(keyword)))
    except BadImage:
        return ""


def identity_of(dataset: Dataset) -> Identity:
    keywords = ("PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate")
    return Identity(*(text(dataset, keyword) for keyword in keywords))


def read_dataset(path: Path, header_only: bool = False) -> Dataset:
    with blaming_the_image("it cannot be parsed as DICOM"):
        dataset = pydicom.dcmread(path, force=True, stop_before_pixels=header_only)
        if "TransferSyntaxUID" not in dataset.file_meta:
            implicit, _ = dataset.original_encoding
            dataset.file_meta.TransferSyntaxUID = LOSSLESS_SYNTAXES[1 if implicit else 0]
    return dataset


def check_whole(dataset: Dataset) -> None:
    """Raise `BadImage` unless it has usable UIDs and all its pixel data. Decodes nothing."""
    if "PixelData" not in dataset:
        raise BadImage("it has no pixel data: it is truncated or corrupt")
    if (kind := text(dataset, "SOPClassUID")) not in IMAGE_CLASSES:
        raise BadImage(f"SOPClassUID is not that of a CT or MR image: {kind[:80]!r}")
    for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID"):
        if not is_uid(value := text(dataset, keyword)):
            raise BadImage(f"{keyword} is not a valid UID: {value[:80]!r}")
    with blaming_the_image("its pixel data is corrupt or not described"):
        frames = int(get_nr_frames(dataset, warn=False))
        rows, columns = int(dataset.Rows), int(dataset.Columns)
        if not (
            0 < min(rows, columns) <= max(rows, columns) <= MOST_PIXELS_ACROSS
            and 0 < frames <= MOST_FRAMES
        ):
            raise BadImage(
                f"{frames} frames of {rows} x {columns} are outside the limits "
                f"({MOST_FRAMES} frames, {MOST_PIXELS_ACROSS} pixels across)"
            )
        syntax = dataset.file_meta.TransferSyntaxUID
        if not syntax.is_encapsulated:
            have, need = len(dataset.PixelData or b""), get_expected_length(dataset)
            if have < need:
                raise BadImage(f"its pixel data is truncated: {have} of {need} bytes")
            return
        # Every JPEG flavour ends a frame with this marker; some decoders make do without it.
        ended = [
            syntax == uid.RLELossless or b"\xff\xd9" in frame
            for frame in generate_frames(dataset.PixelData, number_of_frames=frames)
        ]
        if sum(ended) < frames:
            raise BadImage(
                f"its compressed pixel data is truncated: {sum(ended)} of {frames} frames are whole"
            )
