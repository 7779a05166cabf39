"""A cohort's cysts as one table, to which a site adds its pathology."""

from typing import NamedTuple

from dicom_node.cohort.inputs import StudyInput
from dicom_node.cohort.tables import Row, identifiers
from dicom_node.config.settings import Settings
from dicom_node.results.study_result import StudyResult
from pipelines.pcn.feature_list import FEATURES

COLUMNS = ("patient", "study_uid", "lesion", "age", "sex", *FEATURES, "diagnosis", "grade")


class MeasuredStudy(NamedTuple):
    rows: list[Row]  # one for each cyst
    remarks: list[str]  # what the user should know; without rows, the reason


def for_cysts_alone(settings: Settings) -> Settings:
    """Whether or not the node itself is set to look for them."""
    rules = {
        name: rule.model_copy(update={"enabled": name in ("ct", "pcn")})
        for name, rule in settings.routing
    }
    return settings.model_copy(update={"routing": settings.routing.model_copy(update=rules)})


def measured(study: StudyInput, result: StudyResult) -> MeasuredStudy:
    entry = result.pipelines["pcn"]
    if entry.status != "assessed":
        return MeasuredStudy([], [f"{entry.status.replace('_', ' ')}: {entry.reason}"])
    if not (cysts := [lesion for lesion in entry.concerns.lesions if lesion.kind == "cystic"]):
        return MeasuredStudy([], [entry.summary])
    patient = identifiers(study, result)["patient_id"]
    rows: list[Row] = [
        {
            "patient": patient,
            "study_uid": study.study_uid,
            "lesion": lesion.label,
            "age": lesion.features["age_years"],
            "sex": {1.0: "F", 0.0: "M", None: None}[lesion.features["sex_female"]],
            **lesion.features,
        }
        for lesion in cysts
    ]
    remarks = [*entry.concerns.doubts, *([] if patient else ["it has no PatientID"])]
    if missing := entry.concerns.missing_phases:
        remarks.append(f"missing phases: {', '.join(missing)}")
    return MeasuredStudy(rows, remarks)
