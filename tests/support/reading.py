"""Reading results back, without the code that wrote them."""

import json

import numpy as np
import pydicom
import SimpleITK as sitk

from tests.support.peers import call

KEYS = {
    "118565006": "volume_ml",
    "410668003": "length_mm",
    "112031": "attenuation_hu",
    "103339001": "long_axis_mm",
    "81827009": "calibre_mm",
}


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
    frames = seg.pixel_array.reshape(-1, seg.Rows, seg.Columns)
    for groups, pixels in zip(seg.PerFrameFunctionalGroupsSequence, frames, strict=True):
        origin = np.array(groups.PlanePositionSequence[0].ImagePositionPatient, float)
        (segment,) = (
            groups.get("SegmentIdentificationSequence") or shared.SegmentIdentificationSequence
        )
        number = segment.ReferencedSegmentNumber
        points[number].append(origin + np.argwhere(pixels) @ steps)
    return {s.SegmentLabel: np.concatenate(points[s.SegmentNumber]) for s in seg.SegmentSequence}


def dcmqi_points(path, folder):
    """From one file for each segment, as dcmqi cannot merge those of a fractional SEG."""
    folder.mkdir()
    call("segimage2itkimage", "--inputDICOM", path, "--outputDirectory", folder, "-t", "nrrd")
    points, described = {}, json.loads((folder / "meta.json").read_text())
    for number, (segment,) in enumerate(described["segmentAttributes"], 1):
        volume = sitk.ReadImage(folder / f"{number}.nrrd")
        steps = np.reshape(volume.GetDirection(), (3, 3)) * volume.GetSpacing()
        voxels = np.argwhere(sitk.GetArrayFromImage(volume))[:, ::-1]
        points[segment["SegmentLabel"]] = voxels @ steps.T + volume.GetOrigin()
    return points


def dcmqi_numbers(path, output):
    call("tid1500reader", "--inputDICOM", path, "--outputMetadata", output)
    return {
        group["TrackingIdentifier"]: {
            KEYS[item["quantity"]["CodeValue"]]: float(item["value"])
            for item in group["measurementItems"]
        }
        for group in json.loads(output.read_text())["Measurements"]
        if group.get("measurementItems")
    }


def sr_text(report):
    return "\n".join(
        element.value for element in report.iterall() if element.keyword == "TextValue"
    )


def sr_groups(report):
    """The items of each measurement group, by its tracking identifier."""
    (measurements,) = (i for i in report.ContentSequence if _name(i) == "Imaging Measurements")
    return {
        next(i.TextValue for i in group.ContentSequence if _name(i) == "Tracking Identifier"): list(
            group.ContentSequence
        )
        for group in measurements.ContentSequence
    }


def sr_values(report):
    """The numbers and coded answers of each group, by their names."""
    return {
        label: {
            _name(item): float(item.MeasuredValueSequence[0].NumericValue)
            if item.ValueType == "NUM"
            else item.ConceptCodeSequence[0].CodeMeaning
            for item in items
            if item.ValueType in ("NUM", "CODE")
        }
        for label, items in sr_groups(report).items()
    }


def _name(item):
    return item.ConceptNameCodeSequence[0].CodeMeaning


def assert_one_value_for_each_quantity(folder):
    """In `result.json`, the measurement SR and the summary SR. The study has one modality."""
    result = json.loads((folder / "result.json").read_text())
    coded = sr_values(pydicom.dcmread(folder / "measurements-sr.dcm"))
    lines = sr_text(pydicom.dcmread(folder / "summary-sr.dcm")).splitlines()
    for entry in result["pipelines"].values():
        lesions = [lesion["label"] for lesion in entry["concerns"]["lesions"]]
        for label, values in entry["measurements"].items():
            line = next((line for line in lines if line.startswith(f"{label}: ")), "")
            for key, value in values.items():
                term = entry["terms"][key]
                number = f"{value:.{term['decimals']}f}"
                assert coded[label][term["concept"][2]] == value
                if label in lesions and term["symbol"] != "deg":
                    assert f"{term['title']} {number} {term['symbol']}".lower() in line.lower()
                elif key == "calibre_mm" or (label, key) == ("Pancreas", "volume_ml"):
                    assert line.startswith(f"{label}: {number} {term['symbol']}")
