"""Measurements, or the reason why there are none, as a TID 1500 report."""

from collections.abc import Sequence

import highdicom as hd
import numpy as np
from highdicom import sr
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from dicom_node import NAME
from dicom_node.reports.series_info import SeriesInfo, coded
from dicom_node.reports.source import stand_in
from dicom_node.results.study_result import DISCLAIMER
from dicom_node.series.convert import derived_uid
from dicom_node.series.stacks import Stack
from pipelines.clinical.codes import PANCREAS, PRIVATE_SCHEME, private
from pipelines.findings import Findings, Measurement, NotAssessed, Segment, Structure
from pipelines.geometry.volume import Grid, Line

PROCEDURES = {
    "CT": Code("25045-6", "LN", "CT unspecified body region"),
    "MR": Code("25056-3", "LN", "MRI unspecified body region"),
}
EVALUATIONS = Code("C0034375", "UMLS", "Qualitative Evaluations")
STATUS = Code("STATUS", PRIVATE_SCHEME, "Assessment status")
NOT_ASSESSED = Code("NOT_ASSESSED", PRIVATE_SCHEME, "Not assessed")

Source = tuple[Stack, hd.seg.Segmentation | None]


def build_sr(
    outcome: Findings | NotAssessed,
    stack: Stack,
    seg: hd.seg.Segmentation | None,
    edition: SeriesInfo,
    others: Sequence[Source] = (),
) -> Dataset:
    """`others` are the further stacks that the findings rest on, each with its SEG, if any."""
    sources, images = [(stack, seg), *others], {}
    for each, _ in sources:
        for frame in each.frames:
            if frame.path not in images:
                images[frame.path] = stand_in(each, frame)
                images[frame.path].SOPClassUID = frame.header.SOPClassUID
    if isinstance(outcome, Findings):
        groups = [_group(structure, outcome, sources) for structure in outcome.structures]
        groups += _line_groups(outcome, sources)
        measured_on = f"Measured on {' and '.join(str(each) for each, _ in sources)}."
        comments = [*filter(None, [outcome.summary]), measured_on, *outcome.notes]
    else:
        groups = [_not_assessed_group()]
        comments = [outcome.statement]
    if outcome.models:
        comments.append(f"Models: {', '.join(map(str, outcome.models))}.")
    device = sr.DeviceObserverIdentifyingAttributes(uid=derived_uid("device"), name=NAME)
    report = sr.MeasurementReport(
        observation_context=sr.ObservationContext(
            observer_device_context=sr.ObserverContext(codes.DCM.Device, device)
        ),
        procedure_reported=PROCEDURES[stack.modality],
        imaging_measurements=groups,
        title=codes.DCM.ImagingMeasurementReport,
        # Older OHIF needs an image library. One entry will do; all images are in the evidence.
        referenced_images=[images[stack.middle.path]],
    )
    report[0].ContentSequence.append(_comments([DISCLAIMER, *edition.supersedes, *comments]))
    # Not the 3D class: there are no 3D coordinates here, and more archives take this one.
    return sr.ComprehensiveSR(
        evidence=[*images.values(), *(each for _, each in sources if each)],
        content=report[0],
        sop_instance_uid=hd.UID(),
        instance_number=1,
        is_complete=True,
        previous_versions=_predecessors(edition, stack) or None,
        coding_schemes=[
            hd.coding_schemes.CodingSchemeIdentificationItem(PRIVATE_SCHEME, name=NAME)
        ],
        **edition.series("sr", outcome.models),
    )


def _source_of(grid: Grid, sources: list[Source]) -> Source:
    return next((source for source in sources if source[0].grid is grid), sources[0])


def _group(
    structure: Structure, findings: Findings, sources: list[Source]
) -> (
    sr.MeasurementsAndQualitativeEvaluations | sr.VolumetricROIMeasurementsAndQualitativeEvaluations
):
    measurements = [_number(m, findings) for m in structure.measurements] or None
    evaluations = [
        sr.QualitativeEvaluation(coded(private(a.title, a.key)), coded(private(a.value)))
        for a in structure.assessments
    ] or None
    if not isinstance(structure, Segment):
        return sr.MeasurementsAndQualitativeEvaluations(
            sr.TrackingIdentifier(hd.UID(), structure.label),
            finding_type=coded(structure.kind),
            measurements=measurements,
            qualitative_evaluations=evaluations,
        )
    stack, seg = _source_of(structure.mask.grid, sources)
    assert seg is not None
    description = next(d for d in seg.SegmentSequence if d.SegmentLabel == structure.label)
    return sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(description.TrackingUID, structure.label),
        referenced_segment=sr.ReferencedSegment(
            seg.SOPClassUID,
            seg.SOPInstanceUID,
            description.SegmentNumber,
            source_series=sr.SourceSeriesForSegmentation(stack.series_uid),
        ),
        finding_type=coded(structure.kind),
        measurements=measurements,
        qualitative_evaluations=evaluations,
    )


def _number(
    measured: Measurement, findings: Findings, where: sr.CoordinatesForMeasurement | None = None
) -> sr.Measurement:
    quantity = measured.quantity
    return sr.Measurement(
        name=coded(quantity.concept),
        value=measured.value,
        unit=coded(quantity.unit),
        derivation=coded(quantity.derivation) if quantity.derivation else None,
        algorithm_id=sr.AlgorithmIdentification(
            name=" + ".join(model.name for model in findings.models),
            version=" + ".join(model.version for model in findings.models),
        ),
        referenced_coordinates=[where] if where else None,
    )


def _line_groups(
    findings: Findings, sources: list[Source]
) -> list[sr.MeasurementsAndQualitativeEvaluations]:
    """A volumetric group may hold no coordinates, and OHIF draws one line for each group."""
    return [
        sr.MeasurementsAndQualitativeEvaluations(
            sr.TrackingIdentifier(hd.UID(), f"{structure.label}, {m.quantity.title.lower()}"),
            finding_type=coded(structure.kind),
            measurements=[
                _number(m, findings, _drawn(m.line, _source_of(m.line.grid, sources)[0]))
            ],
        )
        for structure in findings.structures
        for m in structure.measurements
        if m.line
    ]


def _drawn(line: Line, stack: Stack) -> sr.CoordinatesForMeasurement:
    """Beneath its number: as a planar region, it would stop Slicer from loading the SEG."""
    frame = stack.frames[line.slice_index]
    image = sr.SourceImageForRegion(
        frame.header.SOPClassUID,
        frame.header.SOPInstanceUID,
        [frame.index + 1] if frame.is_enhanced else None,
    )
    # Column then row, from the first pixel's corner.
    return sr.CoordinatesForMeasurement("POLYLINE", np.asarray(line.ends[:, ::-1] + 0.5), image)


def _not_assessed_group() -> sr.MeasurementsAndQualitativeEvaluations:
    return sr.MeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(hd.UID(), PANCREAS.meaning),
        finding_type=coded(PANCREAS),
        qualitative_evaluations=[sr.QualitativeEvaluation(STATUS, NOT_ASSESSED)],
    )


def _comments(lines: list[str]) -> sr.ContainerContentItem:
    container = sr.ContainerContentItem(
        EVALUATIONS, is_content_continuous=False, relationship_type="CONTAINS"
    )
    container.ContentSequence = sr.ContentSequence(
        [
            # The report is in the source's character set, of which only ASCII is certain.
            sr.TextContentItem(
                codes.DCM.Comment, line.encode("ascii", "replace").decode(), "CONTAINS"
            )
            for line in lines
        ]
    )
    return container


def _predecessors(edition: SeriesInfo, stack: Stack) -> list[Dataset]:
    documents = []
    for earlier in edition.predecessors:
        document = Dataset()
        document.StudyInstanceUID = stack.first.header.StudyInstanceUID
        document.SeriesInstanceUID = earlier.series_uid
        document.SOPClassUID, document.SOPInstanceUID = earlier.class_uid, earlier.instance_uid
        documents.append(document)
    return documents
