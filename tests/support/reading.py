"""Reading results back, without the code that wrote them."""

import json

import numpy as np
import SimpleITK as sitk

from tests.support.peers import call

KEYS = {"118565006": "volume_ml", "410668003": "length_mm", "112031": "attenuation_hu"}


def as_set(points):
    return {tuple(point) for point in (np.asarray(points) + 1e-4).round(1).tolist()}


def seg_points(seg):
    """The patient coordinates of each segment's voxels, from the frames' own geometry."""
    shared = seg.SharedFunctionalGroupsSequence[0]
    along_row, along_column = np.reshape(
        shared.PlaneOrientationSequence[0].ImageOrientationPatient, (2, 3)
    )
    row_mm, column_mm = map(float, shared.PixelMeasuresSequence[0].PixelSpacing)
    steps = np.array([along_column * row_mm, along_row * column_mm], float)
    points = {segment.SegmentNumber: [] for segment in seg.SegmentSequence}
    for groups, pixels in zip(seg.PerFrameFunctionalGroupsSequence, seg.pixel_array, strict=True):
        origin = np.array(groups.PlanePositionSequence[0].ImagePositionPatient, float)
        number = groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber
        points[number].append(origin + np.argwhere(pixels) @ steps)
    return {s.SegmentLabel: np.concatenate(points[s.SegmentNumber]) for s in seg.SegmentSequence}


def dcmqi_points(path, folder):
    folder.mkdir()
    call(
        "segimage2itkimage",
        "--inputDICOM",
        path,
        "--outputDirectory",
        folder,
        "-t",
        "nrrd",
        "--mergeSegments",
    )
    volume = sitk.ReadImage(folder / "1.nrrd")
    labels = sitk.GetArrayFromImage(volume)
    steps = np.reshape(volume.GetDirection(), (3, 3)) * volume.GetSpacing()
    return {
        segment["SegmentLabel"]: np.argwhere(labels == segment["labelID"])[:, ::-1] @ steps.T
        + volume.GetOrigin()
        for segment in json.loads((folder / "meta.json").read_text())["segmentAttributes"][0]
    }


def dcmqi_numbers(path, output):
    call("tid1500reader", "--inputDICOM", path, "--outputMetadata", output)
    return {
        group["TrackingIdentifier"]: {
            KEYS[item["quantity"]["CodeValue"]]: float(item["value"])
            for item in group["measurementItems"]
        }
        for group in json.loads(output.read_text())["Measurements"]
    }


def sr_text(report):
    return "\n".join(
        element.value for element in report.iterall() if element.keyword == "TextValue"
    )
