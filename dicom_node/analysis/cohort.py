"""A cohort's cysts as one table, to which a site adds its pathology."""

import logging
from collections.abc import Sequence
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from dicom_node.analysis.study_analysis import analyse
from dicom_node.config.settings import Settings
from dicom_node.reports.spreadsheet import write_csv
from dicom_node.series import nifti_input
from dicom_node.series.files import read_dataset, text
from pipelines.errors import InputError, in_brief
from pipelines.pcn.feature_list import FEATURES

logger = logging.getLogger(__name__)

COLUMNS = ("patient", "study_uid", "lesion", "age", "sex", *FEATURES, "diagnosis", "grade")
Row = list[str | float | None]
Source = Path | tuple[str, list[Path]]  # a NIfTI file, or a study's UID and its files


class MeasuredStudy(NamedTuple):
    rows: list[Row]  # one for each cyst
    remarks: list[str]  # what the user should know; without rows, the reason
    failed: bool = False


def for_cysts_alone(settings: Settings) -> Settings:
    """Whether or not the node itself is set to look for them."""
    rules = {
        name: rule.model_copy(update={"enabled": name in ("ct", "pcn")})
        for name, rule in settings.routing
    }
    return settings.model_copy(update={"routing": settings.routing.model_copy(update=rules)})


def rows_of(source: Source, settings: Settings) -> MeasuredStudy:
    try:
        with TemporaryDirectory() as scratch:
            if isinstance(source, Path):
                (source,) = nifti_input.as_study(source, Path(scratch)).items()
            return _analysed(*source, Path(scratch, "results"), settings)
    except (InputError, OSError) as error:
        return MeasuredStudy([], [f"failed: {in_brief(error)}"], failed=True)
    except Exception as error:  # one study must not cost the others
        logger.exception("a study of the cohort failed")
        return MeasuredStudy(
            [], [f"failed: {type(error).__name__}: {in_brief(error)}"], failed=True
        )


def _analysed(study_uid: str, files: list[Path], out: Path, settings: Settings) -> MeasuredStudy:
    result = analyse(study_uid, files, out, settings)
    entry = result.pipelines["pcn"]
    if entry.status != "assessed":
        why = f"{entry.status.replace('_', ' ')}: {entry.reason}"
        return MeasuredStudy([], [why], failed=entry.status == "failed")
    if not (cysts := [lesion for lesion in entry.concerns.lesions if lesion.kind == "cystic"]):
        return MeasuredStudy([], [entry.summary])
    usable = next(path for path in files if str(path) not in result.unusable_images)
    patient = text(read_dataset(usable, header_only=True), "PatientID")
    rows: list[Row] = [
        [
            *(patient, study_uid, lesion.label, lesion.features["age_years"]),
            {1.0: "F", 0.0: "M", None: None}[lesion.features["sex_female"]],
            *(lesion.features[key] for key in FEATURES),
            *(None, None),
        ]
        for lesion in cysts
    ]
    remarks = [*entry.concerns.doubts, *([] if patient else ["it has no PatientID"])]
    if missing := entry.concerns.missing_phases:
        remarks.append(f"missing phases: {', '.join(missing)}")
    return MeasuredStudy(rows, remarks)


def as_csv(rows: Sequence[Row]) -> bytes:
    write_csv(table := StringIO(), COLUMNS, rows)
    return table.getvalue().encode("utf-8-sig")  # by which a spreadsheet knows the encoding
