"""The readers' verdicts as coded measurement groups, for programs that read the signed SR."""

import highdicom as hd
import numpy as np
from highdicom import sr
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from dicom_node import NAME
from dicom_node.reports.series_info import coded
from dicom_node.reports.summary_sr import container, person_name
from dicom_node.triage.conclusion import Conclusion, Finding
from dicom_node.triage.verdicts import CYSTIC, Diagnosis, Outcome, Place
from pipelines.clinical.codes import MASS, PANCREAS, private


def verdict_groups(conclusion: Conclusion, read: list[Dataset]) -> Dataset:
    """`read` are the TID 1500 reports that the readers were given."""
    earlier = [group for report in read for group in _groups(report)]
    return container(
        codes.DCM.ImagingMeasurements, [_group(f, earlier) for f in conclusion.findings]
    )


def tracking_uids(read: list[Dataset]) -> dict[str, str]:
    """By label."""
    return {
        _label(group): item.UID
        for report in read
        for group in _groups(report)
        for item in group.ContentSequence
        if _is(item, codes.DCM.TrackingUniqueIdentifier)
    }


def _group(finding: Finding, earlier: list[Dataset]) -> Dataset:
    """A confirmed finding keeps its tracking UID and segment, and its type unless overruled."""
    subject, confirmed = finding.corrected, finding.outcome != Outcome.NO_LESION
    answers = [(private("Verdict"), finding.verdict.diagnosis.value)]
    if finding.verdict.grade:
        answers.append((private("Grade"), finding.verdict.grade))
    numbers = []
    if confirmed:
        answers.append((private("Outcome"), finding.outcome.value))
        answers += [(private(c.title[:64], c.key), c.status) for c in subject.criteria]
        numbers = [_measurement(finding, key) for key in subject.terms]
    before = next((g for g in earlier if _label(g) == subject.label), None)
    items = list(before.ContentSequence) if before and subject.kind != "unmarked" else []
    uid = next((i.UID for i in items if _is(i, codes.DCM.TrackingUniqueIdentifier)), hd.UID())
    segment = (codes.DCM.ReferencedSegment, codes.DCM.SourceSeriesForSegmentation)
    carried = [i for i in items if confirmed and any(_is(i, code) for code in segment)]
    kind = [i for i in items if _is(i, codes.DCM.Finding) and _is_of_the_proposed_kind(finding)]
    group: Dataset = sr.MeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(uid, subject.label),
        finding_type=coded(MASS if subject.kind == "added" else PANCREAS),
        measurements=numbers or None,
        qualitative_evaluations=[
            sr.QualitativeEvaluation(coded(name), coded(private(value))) for name, value in answers
        ],
    )[0]
    label, tracking, gland, *rest = group.ContentSequence
    content = [label, tracking, *(kind or [gland]), *carried, *rest]
    content += [_point(finding.verdict.place)] if finding.verdict.place else []
    merged = container(codes.DCM.MeasurementGroup, content)
    merged.ContentTemplateSequence = (
        before if before and carried else group
    ).ContentTemplateSequence
    return merged


def _measurement(finding: Finding, key: str) -> sr.Measurement:
    """Its observers are the readers who gave the value, or the node if none changed it."""
    term = finding.corrected.terms[key]
    measurement = sr.Measurement(
        Code(*term.concept),
        finding.corrected.measurements[key],
        Code(*term.unit),
        derivation=Code(*term.derivation) if term.derivation else None,
    )
    context = "HAS OBS CONTEXT"
    observers: list[sr.ContentItem] = [
        sr.PnameContentItem(codes.DCM.PersonObserverName, person_name(name), context)
        for name in finding.measured_by(key)
    ]
    if key not in finding.verdict.measurements:
        observers = [sr.TextContentItem(codes.DCM.DeviceObserverName, NAME, context)]
    if observers:
        modifiers = measurement[0].get("ContentSequence", [])
        measurement[0].ContentSequence = sr.ContentSequence([*observers, *modifiers])
    return measurement


def _point(place: Place) -> Dataset:
    """From the first pixel's corner, as DICOM counts."""
    point = sr.ScoordContentItem(
        codes.DCM.Center, "POINT", np.array([place.pixel]) + 0.5, relationship_type="CONTAINS"
    )
    frames = [place.frame] if place.image and place.image.frame_number else None
    image = sr.SourceImageForRegion(place.class_uid, place.instance_uid, frames)
    point.ContentSequence = sr.ContentSequence([image])
    return point


def _is_of_the_proposed_kind(finding: Finding) -> bool:
    """What the readers call a solid tumour must not be coded as a cyst above their names."""
    diagnosis, kind = finding.verdict.diagnosis, finding.proposed.kind
    fits = {
        "solid": diagnosis not in (*CYSTIC, Diagnosis.NO_LESION),
        "indeterminate": diagnosis == Diagnosis.INDETERMINATE,
        "duct": diagnosis != Diagnosis.NO_LESION,
    }
    return fits.get(kind, diagnosis in CYSTIC)


def _is(item: Dataset, code: Code) -> bool:
    name = item.ConceptNameCodeSequence[0]
    return (name.get("CodeValue"), name.CodingSchemeDesignator) == tuple(code[:2])


def _groups(report: Dataset) -> list[Dataset]:
    containers = (i for i in report.ContentSequence if _is(i, codes.DCM.ImagingMeasurements))
    return [group for container in containers for group in container.ContentSequence]


def _label(group: Dataset) -> str:
    return str(
        next(i for i in group.ContentSequence if _is(i, codes.DCM.TrackingIdentifier)).TextValue
    )
