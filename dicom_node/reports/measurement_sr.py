"""The measurements as a TID 1500 report.

OHIF reads the first coordinates of every group, and shows nothing if one has none. So each has a
point or a line. None is a planar region, which would stop 3D Slicer from loading the SEGs.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import highdicom as hd
import numpy as np
from highdicom import sr
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from dicom_node import NAME
from dicom_node.reports.content import Located, ReportContent
from dicom_node.reports.series_info import MEASUREMENT_SR, SeriesInfo, coded
from dicom_node.reports.source import stand_in
from dicom_node.reports.summary_sr import References, new_sr
from dicom_node.series.convert import derived_uid
from dicom_node.series.files import text
from dicom_node.series.stacks import Stack
from pipelines.clinical.codes import PANCREAS, PRIVATE_SCHEME, private
from pipelines.findings import Measurement
from pipelines.geometry.volume import Array

PROCEDURES = {
    "CT": Code("25045-6", "LN", "CT unspecified body region"),
    "MR": Code("25056-3", "LN", "MRI unspecified body region"),
}
CENTRE = Code("111010", "DCM", "Center")
STATUS = Code("STATUS", PRIVATE_SCHEME, "Assessment status")
NOT_ASSESSED = Code("NOT_ASSESSED", PRIVATE_SCHEME, "Not assessed")


def build_measurement_sr(
    content: ReportContent,
    segs: Sequence[tuple[Stack, Dataset]],
    evidence: References,
    info: SeriesInfo,
) -> Dataset:
    stack = content.stacks[0]
    middle_file = stack.middle.path
    frame = next(frame for frame in stack.frames if frame.path == middle_file)
    library_image = stand_in(stack, frame)
    library_image.SOPClassUID = frame.header.SOPClassUID
    # OHIF opens at the first group.
    structures = sorted(content.structures, key=lambda located: not located.structure.is_lesion)
    groups = [
        *(_group(located, segs) for located in structures),
        *(group for located in structures for group in _line_groups(located)),
    ]
    device = sr.DeviceObserverIdentifyingAttributes(uid=derived_uid("device"), name=NAME)
    (report,) = sr.MeasurementReport(
        observation_context=sr.ObservationContext(
            observer_device_context=sr.ObserverContext(codes.DCM.Device, device)
        ),
        procedure_reported=list(dict.fromkeys(PROCEDURES[s.modality] for s in content.stacks)),
        imaging_measurements=groups or [_not_assessed_group()],
        # With nothing to draw, a title under which OHIF shows the text.
        title=codes.DCM.ImagingMeasurementReport if groups else codes.DCM.OncologyMeasurementReport,
        # Older OHIF needs an image library. One entry will do; all images are in the evidence.
        referenced_images=[library_image],
    )
    _separate(report)
    return new_sr(report, list(report.ContentSequence), evidence, MEASUREMENT_SR, info)


def evidence_for(
    content: ReportContent, segs: Sequence[tuple[Stack, Dataset]]
) -> dict[str, list[tuple[str, str]]]:
    """All images of the stacks that were used, and the SEGs."""
    headers = {frame.path: frame.header for stack in content.stacks for frame in stack.frames}
    evidence: dict[str, list[tuple[str, str]]] = {}
    for each in (*headers.values(), *(seg for _, seg in segs)):
        cited = evidence.setdefault(text(each, "SeriesInstanceUID"), [])
        cited.append((each.SOPClassUID, text(each, "SOPInstanceUID")))
    return evidence


def _separate(item: Dataset) -> None:
    """In a continuous container, `dsr2html` prints the values without their names."""
    if item.ValueType == "CONTAINER":
        item.ContinuityOfContent = "SEPARATE"
        for child in item.get("ContentSequence", []):
            _separate(child)


def _group(
    located: Located, segs: Sequence[tuple[Stack, Dataset]]
) -> sr.MeasurementsAndQualitativeEvaluations:
    structure = located.structure
    described: dict[str, Any] = {
        "finding_type": coded(structure.kind),
        "algorithm_id": _algorithm(located),
        "measurements": [_number(measured) for measured in structure.measurements] or None,
        "qualitative_evaluations": [
            sr.QualitativeEvaluation(coded(private(a.title, a.key)), coded(private(a.value)))
            for a in structure.assessments
        ]
        or None,
    }
    group: Any = sr.MeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(hd.UID(), located.label), **described
    )
    for stack, seg in segs:
        for segment in seg.SegmentSequence:
            if stack is located.stack and segment.SegmentLabel == structure.label:
                group = sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
                    sr.TrackingIdentifier(segment.TrackingUID, located.label),
                    referenced_segment=sr.ReferencedSegment(
                        seg.SOPClassUID,
                        seg.SOPInstanceUID,
                        segment.SegmentNumber,
                        source_series=sr.SourceSeriesForSegmentation(stack.series_uid),
                    ),
                    **described,
                )
    return _with_point(group, located.stack, located.voxel)


def _algorithm(located: Located) -> sr.AlgorithmIdentification:
    """For a group: OHIF 3.11 fails on one beneath a number."""
    return sr.AlgorithmIdentification(
        name=" + ".join(model.name for model in located.models),
        version=" + ".join(model.version for model in located.models),
    )


def _number(
    measured: Measurement, where: sr.CoordinatesForMeasurement | None = None
) -> sr.Measurement:
    quantity = measured.quantity
    return sr.Measurement(
        name=coded(quantity.concept),
        value=measured.value,
        unit=coded(quantity.unit),
        derivation=coded(quantity.derivation) if quantity.derivation else None,
        referenced_coordinates=[where] if where else None,
    )


def _line_groups(located: Located) -> Iterator[sr.MeasurementsAndQualitativeEvaluations]:
    """OHIF draws one line for each group, so each axis is repeated in a group of its own."""
    for measured in located.structure.measurements:
        if line := measured.line:
            image = _image(located.stack, line.slice_index)
            where = sr.CoordinatesForMeasurement("POLYLINE", _in_image(line.ends), image)
            yield sr.MeasurementsAndQualitativeEvaluations(
                sr.TrackingIdentifier(
                    hd.UID(), f"{located.label}, {measured.quantity.title.lower()}"
                ),
                finding_type=coded(located.structure.kind),
                algorithm_id=_algorithm(located),
                measurements=[_number(measured, where)],
            )


def _with_point(
    group: sr.MeasurementsAndQualitativeEvaluations, stack: Stack, voxel: Array
) -> sr.MeasurementsAndQualitativeEvaluations:
    point = sr.ScoordContentItem(
        CENTRE, "POINT", _in_image(voxel[None, 1:]), relationship_type="CONTAINS"
    )
    point.ContentSequence = sr.ContentSequence([_image(stack, voxel[0])])
    group[0].ContentSequence.append(point)
    return group


def _image(stack: Stack, index: int) -> sr.SourceImageForRegion:
    frame = stack.frames[index]
    frames = [frame.index + 1] if frame.is_enhanced else None
    return sr.SourceImageForRegion(frame.header.SOPClassUID, frame.header.SOPInstanceUID, frames)


def _in_image(rows_and_columns: Array) -> Array:
    """Column then row, from the first pixel's corner."""
    return np.asarray(rows_and_columns[:, ::-1] + 0.5)


def _not_assessed_group() -> sr.MeasurementsAndQualitativeEvaluations:
    return sr.MeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(hd.UID(), PANCREAS.meaning),
        finding_type=coded(PANCREAS),
        qualitative_evaluations=[sr.QualitativeEvaluation(STATUS, NOT_ASSESSED)],
    )
