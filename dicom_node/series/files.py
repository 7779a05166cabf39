"""Reading one image file and its tags."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pydicom
from pydicom import Dataset, uid
from pydicom.multival import MultiValue

from dicom_node.series.layout import Malformed, scan_elements
from pipelines.errors import InputError
from storage.identity import Identity

IMAGE_CLASSES: dict[str, str] = {
    uid.CTImageStorage: "CT",
    uid.EnhancedCTImageStorage: "CT",
    uid.LegacyConvertedEnhancedCTImageStorage: "CT",
    uid.MRImageStorage: "MR",
    uid.EnhancedMRImageStorage: "MR",
    uid.LegacyConvertedEnhancedMRImageStorage: "MR",
}
LABEL_MAP_SEG = "1.2.840.10008.5.1.4.1.1.66.7"
SEG_CLASSES = (uid.SegmentationStorage, LABEL_MAP_SEG)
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


class BadImage(InputError):
    """One image cannot be used. The others are unaffected."""


class NotASlice(BadImage):
    """The image is intact, but is a picture such as a dose report."""


@contextmanager
def as_bad_image(what: str) -> Iterator[None]:
    """pydicom parses lazily, and damaged bytes make it raise almost any exception."""
    try:
        yield
    except (BadImage, MemoryError):
        raise
    except Malformed as error:
        raise BadImage(str(error)) from error
    except BaseException as error:
        # A panic in the RLE decoder, which is in Rust, is no `Exception` and cannot be imported.
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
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
    with suppress(BadImage), as_bad_image(keyword):
        return "\\".join(texts(dataset.get(keyword)))
    return ""


def identity_of(dataset: Dataset) -> Identity:
    keywords = ("PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate")
    return Identity(*(text(dataset, keyword) for keyword in keywords))


def read_dataset(path: Path, header_only: bool = False) -> Dataset:
    """Raise `BadImage` if its header is past the limits."""
    with as_bad_image("it cannot be parsed as DICOM"), path.open("rb") as file:
        scan_elements(file)
    return read_validated(path, header_only)


def read_validated(path: Path, header_only: bool) -> Dataset:
    """For a file that is known to be within the limits."""
    with as_bad_image("it cannot be parsed as DICOM"):
        dataset = pydicom.dcmread(path, force=True, stop_before_pixels=header_only)
        if "TransferSyntaxUID" not in dataset.file_meta:
            implicit, _ = dataset.original_encoding
            dataset.file_meta.TransferSyntaxUID = LOSSLESS_SYNTAXES[1 if implicit else 0]
    return dataset
