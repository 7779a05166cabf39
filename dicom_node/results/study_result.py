"""What an analysis hands back. Saved as `result.json`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel

import storage
from dicom_node import NAME, __version__
from dicom_node.results.assignment import Assignment, Subject, Term, on_mr
from dicom_node.results.summary import DISCLAIMER, KeyImage, Point, Summary
from pipelines.catalogue import TITLES
from pipelines.clinical.concerns import Concerns, Lesion

if TYPE_CHECKING:
    from storage.tables import core

ObjectKind = Literal["seg", "sr", "key_image", "pdf"]
AnalysisStatus = Literal["assessed", "not_assessed", "failed"]
FILE_NAME = "result.json"
VERIFIED = storage.VERIFIED
# What `SavedObject.pipeline` holds beside VERIFIED. Stored results may name a pipeline there.
ANATOMY, FINDINGS, MEASUREMENTS, SUMMARY = "anatomy", "findings", "measurements", "summary"


class StackDecision(BaseModel):
    pipeline: str
    series_uid: str
    stack: str
    chosen: bool
    reason: str


class Acquisition(BaseModel):
    """How a stack was scanned, by which results are grouped. What is not known is empty."""

    scanner: str = ""  # its manufacturer and model
    phase: str = ""  # of contrast on CT, as the node judged it
    slice_thickness_mm: float | None = None


class PipelineResult(BaseModel):
    status: AnalysisStatus
    reason: str | None = None
    series_uid: str | None = None
    acquisition: Acquisition | None = None  # None if no stack suited, and in older results
    further_phases: dict[str, str] = {}  # of the other series that it used, by their UIDs
    models: list[str] = []
    summary: str = ""
    measurements: dict[str, dict[str, float]] = {}
    terms: dict[str, Term] = {}  # for each key of a measurement
    assessments: dict[str, dict[str, str]] = {}
    notes: list[str] = []  # the limits, then the remarks
    limits: list[str] = []
    remarks: list[str] = []
    key_images: dict[str, KeyImage] = {}  # by label
    contact_points: dict[str, dict[str, Point]] = {}  # of each angle, keyed as `measurements`
    gland_centre: Point | None = None  # by which two studies are shown at the same place
    concerns: Concerns = Concerns()

    @property
    def is_assessed(self) -> bool:
        return self.status == "assessed"

    def lesion_of(self, subject: Subject) -> Lesion | None:
        """Its label here is that of its segment, which the subject's may differ from."""
        lesions = self.concerns.lesions
        return next((e for e in lesions if subject.label in (e.label, on_mr(e.label))), None)


def versions_of(models: Iterable[str]) -> frozenset[str]:
    """A version is a digest of the model, so a copy under another name is the same model."""
    return frozenset(model.rpartition(" ")[2] for model in models)


def results_of(run: "core.Run") -> dict[str, PipelineResult]:
    """From the log, in the order that they ran."""
    details = {outcome.pipeline: outcome.details for outcome in run.outcomes}
    return {
        name: PipelineResult.model_validate(details[name]) for name in TITLES if name in details
    }


class SavedObject(BaseModel):
    pipeline: str
    kind: ObjectKind
    file: str
    class_uid: str
    series_uid: str
    instance_uid: str

    @classmethod
    def of(cls, dataset: Any, pipeline: str, kind: ObjectKind, file: str) -> "SavedObject":
        return cls(
            pipeline=pipeline,
            kind=kind,
            file=file,
            class_uid=dataset.SOPClassUID,
            series_uid=dataset.SeriesInstanceUID,
            instance_uid=dataset.SOPInstanceUID,
        )


class StudyResult(BaseModel):
    software: str = f"{NAME} {__version__}"
    disclaimer: str = DISCLAIMER
    study_uid: str
    version: int = 1
    source_hash: str = ""
    header_hash: str = ""
    images_hash: str = ""
    resume_hash: str = ""  # of the files, models and settings, by which `run` reuses the result
    summary: Summary = Summary()
    pipelines: dict[str, PipelineResult] = {}
    triage: Assignment = Assignment()
    decisions: list[StackDecision] = []
    unusable_images: dict[str, str] = {}
    objects: list[SavedObject] = []
    timings: dict[str, float] = {}

    @property
    def status(self) -> AnalysisStatus:
        """Failed if any pipeline did, and else assessed if any was."""
        statuses = {entry.status for entry in self.pipelines.values()}
        if "failed" in statuses:
            return "failed"
        return "assessed" if "assessed" in statuses else "not_assessed"
