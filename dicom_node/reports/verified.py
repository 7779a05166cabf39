"""The signed report of a closed case. It needs the reports that were read, and no model."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from datetime import UTC, datetime
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

import highdicom as hd
import pydicom
from highdicom import sr
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from dicom_node.reports.rejection import rejection_image
from dicom_node.reports.series_info import coded, series_name, series_number
from dicom_node.reports.sr import EVALUATIONS
from dicom_node.results.study_result import VERIFIED, ObjectKind, SavedObject
from dicom_node.triage.conclusion import Conclusion, Finding, Outcome
from dicom_node.triage.verdicts import CYSTIC, Diagnosis
from dicom_node.triage.wording import corrections_in_words, finding_in_words, outcome_in_words
from pipelines.clinical.codes import PANCREAS, private

PLACE = 9  # among the series numbers, after every pipeline
NOTICE = "Read and signed. The node that proposed it is for research use, not a medical device."


class Signature(NamedTuple):
    name: str
    at: datetime  # UTC
    comment: str
    remarks: Sequence[str] = ()  # the node's, on the account that signed


@dataclass(frozen=True)
class SignOff:
    conclusion: Conclusion
    not_assessed: list[str]
    signatures: list[Signature]
    arbitrated: bool
    organisation: str
    version: int  # of the results
    number: int  # among the study's signed reports
    predecessors: list[SavedObject]

    @property
    def signed_by(self) -> str:
        names = " and ".join(s.name.replace("^", " ") for s in self.signatures)
        return f"Signed by {names}{', as senior, after a disagreement' * self.arbitrated}."


def write(sign_off: SignOff, sources: Sequence[Path], out: Path) -> list[SavedObject]:
    """The verified SR, and a key image if a finding was rejected."""
    read: list[Dataset] = [pydicom.dcmread(path) for path in sources]
    objects: dict[ObjectKind, Dataset] = {"sr": _report(sign_off, read)}
    conclusion = sign_off.conclusion
    if conclusion.rejected:
        lines = [*map(finding_in_words, conclusion.findings), outcome_in_words(conclusion)]
        objects["key_image"] = rejection_image(read[0], lines, NOTICE)
    saved = []
    for kind, dataset in objects.items():
        rejects = kind == "key_image" or len(conclusion.rejected) == len(conclusion.findings)
        title = "Pancreas finding REJECTED" if rejects else "Pancreas signed report"
        corrects = f", no. {sign_off.number}" * (sign_off.number > 1)
        dataset.SeriesInstanceUID = hd.UID()
        dataset.SeriesNumber = series_number(sign_off.version, PLACE, kind)
        dataset.SeriesDescription = (
            f"{series_name(title, sign_off.version, conclusion.is_urgent)} (verified{corrects})"
        )
        dataset.InstanceNumber = sign_off.number
        file = f"{VERIFIED}-{sign_off.number}-{'sr' if kind == 'sr' else 'key'}.dcm"
        encoded = BytesIO()  # pydicom would hide the errno of a full disk
        dataset.save_as(encoded, enforce_file_format=True)
        (out / file).write_bytes(encoded.getbuffer())
        saved.append(SavedObject.of(dataset, VERIFIED, kind, file))
    return saved


def _report(sign_off: SignOff, read: list[Dataset]) -> Dataset:
    """A copy of the first report that was read, so that the PACS files it with the same patient."""
    report = deepcopy(read[0])
    report.decode()
    groups = [group for source in read for group in _groups(source)]
    measurements = _container(
        codes.DCM.ImagingMeasurements, [_group(f, groups) for f in sign_off.conclusion.findings]
    )
    lines = _lines(sign_off)
    comments = _container(
        EVALUATIONS, [sr.TextContentItem(codes.DCM.Comment, line, "CONTAINS") for line in lines]
    )
    replaced = (codes.DCM.ImagingMeasurements, EVALUATIONS)
    kept = [item for item in report.ContentSequence if not any(_is(item, c) for c in replaced)]
    report.ContentSequence = [*kept, measurements, comments]
    if not "".join([*lines, sign_off.organisation]).isascii():
        report.SpecificCharacterSet = "ISO_IR 192"

    moment = datetime.now()
    report.SOPInstanceUID = hd.UID()
    for kind in ("Content", "InstanceCreation", "Series"):
        report.update(
            _item(**{f"{kind}Date": f"{moment:%Y%m%d}", f"{kind}Time": f"{moment:%H%M%S}"})
        )
    report.VerificationFlag, report.PreliminaryFlag = "VERIFIED", "FINAL"
    report.VerifyingObserverSequence = [
        _item(
            VerifyingObserverName=s.name if "^" in s.name else f"{s.name}^"[:64],
            VerifyingOrganization=sign_off.organisation,
            VerificationDateTime=f"{s.at.replace(tzinfo=UTC):%Y%m%d%H%M%S%z}",
            VerifyingObserverIdentificationCodeSequence=[],
        )
        for s in sign_off.signatures
    ]
    series = {o.series_uid: [(o.class_uid, o.instance_uid)] for o in sign_off.predecessors}
    report.PredecessorDocumentsSequence = _references(report, series)
    report.CurrentRequestedProcedureEvidenceSequence = _references(report, _evidence(read))
    report.pop("ContributingEquipmentSequence", None)  # it calls the content unverified
    return report


def _lines(sign_off: SignOff) -> list[str]:
    conclusion, unseen = sign_off.conclusion, ", ".join(sign_off.not_assessed)
    models = ", ".join(dict.fromkeys(filter(None, (f.proposed.model for f in conclusion.findings))))
    return [
        outcome_in_words(conclusion),
        *map(finding_in_words, conclusion.findings),
        *(line for finding in conclusion.findings for line in corrections_in_words(finding)),
        *([f"Not assessed by the node, so not excluded: {unseen}."] if unseen else []),
        *(f"{s.name}: {s.comment}".replace("\n", "\r\n") for s in sign_off.signatures if s.comment),
        sign_off.signed_by,
        *(remark for signature in sign_off.signatures for remark in signature.remarks),
        "It replaces what the earlier reports say of these findings.",
        *([f"Proposed by: {models}."] if models else []),
        NOTICE,
    ]


def _group(finding: Finding, earlier: list[Dataset]) -> Dataset:
    """A confirmed finding keeps its tracking UID and outline, and its type unless overruled."""
    subject, confirmed = finding.corrected, finding.outcome != Outcome.NO_LESION
    answers = [(private("Verdict"), finding.verdict.diagnosis.value)]
    if finding.verdict.grade:
        answers.append((private("Grade"), finding.verdict.grade))
    numbers = []
    if confirmed:
        answers.append((private("Outcome"), finding.outcome.value))
        answers += [(private(c.title[:64], c.key), c.status) for c in subject.criteria]
        numbers = [
            sr.Measurement(
                Code(*term.concept),
                subject.measurements[key],
                Code(*term.unit),
                derivation=Code(*term.derivation) if term.derivation else None,
            )
            for key, term in subject.terms.items()
        ]
    before = next((g for g in earlier if _label(g) == subject.label), None)
    items = list(before.ContentSequence) if before and subject.kind != "unmarked" else []
    uid = next((i.UID for i in items if _is(i, codes.DCM.TrackingUniqueIdentifier)), hd.UID())
    outline = (codes.DCM.ReferencedSegment, codes.DCM.SourceSeriesForSegmentation)
    carried = [i for i in items if confirmed and any(_is(i, code) for code in outline)]
    kind = [i for i in items if _is(i, codes.DCM.Finding) and _is_of_the_proposed_kind(finding)]
    group: Dataset = sr.MeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(uid, subject.label),
        finding_type=coded(PANCREAS),
        measurements=numbers or None,
        qualitative_evaluations=[
            sr.QualitativeEvaluation(coded(name), coded(private(value))) for name, value in answers
        ],
    )[0]
    label, tracking, gland, *rest = group.ContentSequence
    content = [label, tracking, *(kind or [gland]), *carried, *rest]
    merged = _container(codes.DCM.MeasurementGroup, content)
    merged.ContentTemplateSequence = (
        before if before and carried else group
    ).ContentTemplateSequence
    return merged


def _is_of_the_proposed_kind(finding: Finding) -> bool:
    """What the readers call a solid tumour must not be coded as a cyst above their names."""
    diagnosis, kind = finding.verdict.diagnosis, finding.proposed.kind
    fits = {
        "solid": diagnosis not in (*CYSTIC, Diagnosis.NO_LESION),
        "indeterminate": diagnosis == Diagnosis.INDETERMINATE,
        "duct": diagnosis != Diagnosis.NO_LESION,
    }
    return fits.get(kind, diagnosis in CYSTIC)


def _container(name: Code, items: list[Dataset]) -> Dataset:
    """highdicom's own takes no items that were read from a file."""
    return _item(
        RelationshipType="CONTAINS",
        ValueType="CONTAINER",
        ConceptNameCodeSequence=[sr.CodedConcept.from_code(name)],
        ContinuityOfContent="SEPARATE",
        ContentSequence=items,
    )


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


def _evidence(reports: list[Dataset]) -> dict[str, list[tuple[str, str]]]:
    found: dict[str, list[tuple[str, str]]] = {}
    for report in reports:
        for series in report.CurrentRequestedProcedureEvidenceSequence[0].ReferencedSeriesSequence:
            found.setdefault(series.SeriesInstanceUID, []).extend(
                (i.ReferencedSOPClassUID, i.ReferencedSOPInstanceUID)
                for i in series.ReferencedSOPSequence
            )
    return found


def _references(report: Dataset, series: dict[str, list[tuple[str, str]]]) -> list[Dataset]:
    """From the class and instance UIDs in each series of the report's study."""
    items = [
        _item(
            SeriesInstanceUID=series_uid,
            ReferencedSOPSequence=[
                _item(ReferencedSOPClassUID=kind, ReferencedSOPInstanceUID=instance)
                for kind, instance in dict.fromkeys(instances)
            ],
        )
        for series_uid, instances in series.items()
    ]
    return [_item(StudyInstanceUID=report.StudyInstanceUID, ReferencedSeriesSequence=items)]


def _item(**attributes: object) -> Dataset:
    item = Dataset()
    for keyword, value in attributes.items():
        setattr(item, keyword, value)
    return item
