"""A volume as a series of DICOM files, so that NIfTI and the demo take the same path as DICOM."""

from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.valuerep import format_number_as_ds

from dicom_node import NAME
from pipelines.geometry.volume import Array, Volume


def decimals(numbers: Array | list[float]) -> list[str]:
    return [format_number_as_ds(round(float(number), 8)) for number in numbers]


def derived_uid(*sources: str) -> str:
    """The same UID for the same sources."""
    return uid.generate_uid(entropy_srcs=[NAME, "|".join(sources)])


def write_ct_series(
    volume: Volume, folder: Path, seed: str, patient: str, description: str, **tags: Any
) -> list[Path]:
    """Values are rounded to whole HU. The UIDs follow from `seed`, unless `tags` give them."""
    return _write_series(volume, folder, seed, patient, description, _CT | tags)


def write_t2_series(
    volume: Volume, folder: Path, seed: str, patient: str, description: str
) -> list[Path]:
    """Values are scaled to 12 bits. The timing is unknown, so the description must say T2."""
    values = volume.read((slice(None),) * 3).clip(0)
    scaled = Volume.of(values * (4095 / (values.max() or 1)), volume.grid)
    return _write_series(scaled, folder, seed, patient, description, _MR)


def _write_series(
    volume: Volume, folder: Path, seed: str, patient: str, description: str, own: dict[str, Any]
) -> list[Path]:
    grid = volume.grid
    step, row_mm, column_mm = grid.spacing_mm
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for index, origin in enumerate(grid.origins):
        image = Dataset()
        image.file_meta = FileMetaDataset()
        image.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        tags: dict[Any, Any] = {
            **dict.fromkeys(_UNKNOWN),
            "SpecificCharacterSet": "ISO_IR 192",
            "SOPInstanceUID": derived_uid(seed, str(index)),
            "StudyInstanceUID": derived_uid(seed, "study"),
            "SeriesInstanceUID": derived_uid(seed, "series"),
            "FrameOfReferenceUID": derived_uid(seed, "frame"),
            "PatientName": f"{patient}^",
            "PatientID": patient,
            "BodyPartExamined": "ABDOMEN",
            "StudyDescription": description,
            "SeriesDescription": description,
            "SeriesNumber": 1,
            "InstanceNumber": index + 1,
            "ImagePositionPatient": decimals(origin),
            "ImageOrientationPatient": decimals(
                [*grid.column_step / column_mm, *grid.row_step / row_mm]
            ),
            "PixelSpacing": decimals([row_mm, column_mm]),
            "SliceThickness": decimals([step])[0],
            **own,
        }
        image.update(tags)
        pixels = np.clip(np.rint(volume.read_slice(index).astype(np.float32)), -32768, 32767)
        image.set_pixel_data(
            pixels.astype(np.int16), "MONOCHROME2", 16, generate_instance_uid=False
        )
        paths.append(folder / f"{index + 1:04}.dcm")
        image.save_as(paths[-1], enforce_file_format=True)
    return paths


_UNKNOWN = (
    "PatientBirthDate",
    "PatientSex",
    "StudyDate",
    "StudyTime",
    "StudyID",
    "AccessionNumber",
    "ReferringPhysicianName",
    "PatientPosition",
    "PositionReferenceIndicator",
    "Manufacturer",
    "AcquisitionNumber",
)
_CT = {
    "SOPClassUID": uid.CTImageStorage,
    "Modality": "CT",
    "ImageType": ["DERIVED", "SECONDARY", "AXIAL"],
    "KVP": None,
    "RescaleIntercept": 0,
    "RescaleSlope": 1,
    "WindowCenter": 40,
    "WindowWidth": 400,
}
_MR = {
    "SOPClassUID": uid.MRImageStorage,
    "Modality": "MR",
    "ImageType": ["DERIVED", "SECONDARY", "OTHER"],
    "ScanningSequence": "SE",
    "SequenceVariant": "NONE",
    **dict.fromkeys(
        ("ScanOptions", "MRAcquisitionType", "RepetitionTime", "EchoTime", "EchoTrainLength")
    ),
}
