"""Clean stand-ins for the source's headers.

highdicom refuses much that real headers hold: absent attributes, loose dates, orientations that
differ by rounding, several stacks in one enhanced image. It is given tidy headers instead,
and the real identity and references are put back afterwards.
"""

from collections import Counter
from typing import Any

import highdicom as hd
import numpy as np
from pydicom import Dataset, FileMetaDataset, uid

from dicom_node.reports.series_info import ALWAYS_COPIED
from dicom_node.series.convert import decimals, derived_uid
from dicom_node.series.files import text
from dicom_node.series.frames import Frame
from dicom_node.series.stacks import Stack
from storage.spool import is_uid


def stand_in(stack: Stack, frame: Frame) -> Dataset:
    """The frame as a classic image, under its file's instance UID."""
    first = stack.first
    frame_of_reference = text(first.header, "FrameOfReferenceUID")
    image = Dataset()
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    tags: dict[Any, Any] = {
        **dict.fromkeys(ALWAYS_COPIED),
        **{
            k: text(frame.header, k)
            for k in ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID")
        },
        "SOPClassUID": uid.CTImageStorage if stack.modality == "CT" else uid.MRImageStorage,
        "Modality": stack.modality,
        "FrameOfReferenceUID": frame_of_reference
        if is_uid(frame_of_reference)
        else derived_uid(stack.series_uid),
        "Rows": first.header.Rows,
        "Columns": first.header.Columns,
        "ImagePositionPatient": decimals(frame.position),
        "ImageOrientationPatient": decimals(first.orientation),
        "PixelSpacing": decimals(first.spacing),
    }
    image.update(tags)
    step = stack.grid.spacing_mm[0] if len(stack.frames) > 1 else 1.0
    image.SliceThickness = decimals([max(first.tags.number("SliceThickness") or step, 0.01)])[0]
    if text(first.header, "LossyImageCompression") == "01":
        image.LossyImageCompression = "01"
    return image


def stack_stand_in(stack: Stack) -> Dataset:
    """The stack as one enhanced image, whose frames are its slices."""
    image, shared = stand_in(stack, stack.frames[0]), Dataset()
    is_ct = stack.modality == "CT"
    image.SOPClassUID = uid.EnhancedCTImageStorage if is_ct else uid.EnhancedMRImageStorage
    shared.PixelMeasuresSequence = hd.PixelMeasuresSequence(
        image.PixelSpacing, image.SliceThickness
    )
    shared.PlaneOrientationSequence = hd.PlaneOrientationSequence(
        "PATIENT", image.ImageOrientationPatient
    )
    image.SharedFunctionalGroupsSequence = [shared]
    image.PerFrameFunctionalGroupsSequence = [
        item(PlanePositionSequence=[item(ImagePositionPatient=decimals(frame.position))])
        for frame in stack.frames
    ]
    image.NumberOfFrames = len(stack.frames)
    return image


def even_step_mm(stack: Stack) -> float | None:
    """The step of the even lattice that all slices lie on, gaps allowed, if there is one."""
    offsets = stack.grid.offsets_mm - stack.grid.offsets_mm[0]
    places = np.concatenate([[0], np.cumsum(np.round(np.diff(offsets) / stack.grid.spacing_mm[0]))])
    step = offsets[-1] / places[-1]
    return float(step) if np.abs(offsets - places * step).max() < 0.1 * step else None


def study_header(stack: Stack) -> Dataset:
    """One to copy the patient and study from. The first may be a late image with another date."""
    dates = [text(frame.header, "StudyDate") for frame in stack.frames]
    return stack.frames[dates.index(Counter(dates).most_common(1)[0][0])].header


def reference_to(frame: Frame) -> Dataset:
    return item(
        ReferencedSOPClassUID=frame.header.SOPClassUID,
        ReferencedSOPInstanceUID=frame.header.SOPInstanceUID,
    )


def item(**attributes: object) -> Dataset:
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset
