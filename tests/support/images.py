"""Building DICOM input, right and wrong."""

from copy import deepcopy

import numpy as np
import pydicom
from pydicom import Dataset, FileMetaDataset, uid

from dicom_node.series.convert import decimals
from dicom_node.series.stacks import build_stacks
from dicom_node.series.study import read_study

ROWS, COLUMNS = 13, 11  # neither, nor their product, is a multiple of 8


def image(z, number=1, pixels=None, **tags):
    """A small CT slice whose values tell its height. A tag given as None is left out."""
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    if pixels is None:
        pixels = (np.arange(ROWS * COLUMNS).reshape(ROWS, COLUMNS) + round(z * 4) - 70).astype(
            np.int16
        )
    dataset.set_pixel_data(pixels, "MONOCHROME2", 16)
    values = {
        "SOPClassUID": uid.CTImageStorage,
        "Modality": "CT",
        "StudyInstanceUID": "1.2.3",
        "SeriesInstanceUID": "1.2.3.4",
        "FrameOfReferenceUID": "1.2.3.5",
        "PatientID": "P1",
        "PatientName": "Test^One",
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "InstanceNumber": number,
        "ImagePositionPatient": decimals([-7, 4, z]),
        "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
        "PixelSpacing": [0.8, 1.3],
        "SliceThickness": 2,
        "RescaleSlope": 1,
        "RescaleIntercept": 0,
    }
    dataset.update(
        {keyword: value for keyword, value in (values | tags).items() if value is not None}
    )
    return dataset


def series(heights, first=1, **tags):
    return [image(z, number, **tags) for number, z in enumerate(heights, first)]


def save(datasets, folder):
    folder.mkdir(parents=True, exist_ok=True)
    start = len(list(folder.iterdir()))
    paths = [folder / f"{index:04}.dcm" for index in range(start, start + len(datasets))]
    for dataset, path in zip(datasets, paths, strict=True):
        dataset.save_as(path, enforce_file_format=True)
    return paths


def edited(paths, folder, **tags):
    datasets = [pydicom.dcmread(path) for path in paths]
    for dataset in datasets:
        dataset.update(tags)
    return save(datasets, folder)


def stacks_of(datasets, folder):
    study = read_study(save(datasets, folder))
    assert not study.unusable
    return build_stacks(study.frames)


def _item(source, *keywords, **values):
    item = Dataset()
    item.update(
        {keyword: source[keyword].value for keyword in keywords if keyword in source} | values
    )
    return [item]


def enhanced(datasets):
    """The slices, in the order given, as one Enhanced CT image."""
    whole = deepcopy(datasets[0])
    whole.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    whole.SOPClassUID = uid.EnhancedCTImageStorage
    del whole.PixelData
    whole.set_pixel_data(np.stack([dataset.pixel_array for dataset in datasets]), "MONOCHROME2", 16)
    whole.SharedFunctionalGroupsSequence = _item(
        whole, PixelMeasuresSequence=_item(whole, "PixelSpacing", "SliceThickness")
    )
    whole.PerFrameFunctionalGroupsSequence = [
        _item(
            dataset,
            PlanePositionSequence=_item(dataset, "ImagePositionPatient"),
            PlaneOrientationSequence=_item(dataset, "ImageOrientationPatient"),
            PixelValueTransformationSequence=_item(dataset, "RescaleSlope", "RescaleIntercept"),
            FrameContentSequence=_item(
                dataset, FrameAcquisitionNumber=dataset.get("AcquisitionNumber") or 1
            ),
        )[0]
        for dataset in datasets
    ]
    for keyword in (
        "ImagePositionPatient",
        "ImageOrientationPatient",
        "PixelSpacing",
        "SliceThickness",
        "RescaleSlope",
        "RescaleIntercept",
    ):
        whole.pop(keyword, None)
    return whole


def garbled(dataset):
    """Compressed, and whole in its structure, but not decodable."""
    dataset.compress(uid.JPEGLSLossless, generate_instance_uid=False)
    dataset.PixelData = pydicom.encaps.encapsulate([b"\xff\xd8" + b"\x13" * 60 + b"\xff\xd9"])
    return dataset
