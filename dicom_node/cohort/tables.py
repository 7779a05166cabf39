"""A cohort's results as two tables: one row for each study, and one for each lesion."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from io import TextIOWrapper
from pathlib import Path
from typing import BinaryIO

from pydicom import Dataset

from dicom_node.cohort.analysis import CohortAnalysis
from dicom_node.cohort.inputs import NiftiInput, StudyInput
from dicom_node.reports.spreadsheet import write_csv, write_xlsx
from dicom_node.results import cohort_columns as columns
from dicom_node.results.study_result import Acquisition, PipelineResult, StudyResult
from dicom_node.runtime.times import day_of
from dicom_node.series.files import BadImage, read_dataset, text
from dicom_node.series.nifti_input import patient_of
from dicom_node.triage.detections import DETECTIONS, prediction_of, searched_in
from dicom_node.triage.lanes import SEEKERS
from pipelines.clinical.concerns import Classification

Row = Mapping[str, object]  # a column that it lacks is empty


def write_tables(cohort: CohortAnalysis, out: Path) -> None:
    """Each also as xlsx, since a spreadsheet drops the zeros of an ID that it reads from CSV."""
    out.mkdir(parents=True, exist_ok=True)
    for name, header, rows_of in (
        (columns.STUDIES_FILE, columns.STUDY_COLUMNS, study_rows),
        (columns.LESIONS_FILE, columns.LESION_COLUMNS, lesion_rows),
    ):
        for path in (out / name, (out / name).with_suffix(".xlsx")):
            rows = (row for study, result in cohort.results() for row in rows_of(study, result))
            draft = path.with_name(f".{path.name}")  # a part must not pass for the whole cohort
            with draft.open("wb") as file:
                write_table(file, path.suffix, header, rows)
            draft.replace(path)


def write_table(file: BinaryIO, suffix: str, header: Sequence[str], rows: Iterable[Row]) -> None:
    cells = ([row.get(column) for column in header] for row in rows)
    if suffix == ".xlsx":
        write_xlsx(file, header, cells, frozen_columns=3)
    else:
        # By the byte-order mark a spreadsheet knows the encoding. A file's name may have none.
        with TextIOWrapper(file, "utf-8-sig", errors="replace", newline="") as as_text:
            write_csv(as_text, header, cells)


def study_rows(study: StudyInput, result: StudyResult) -> Iterator[Row]:
    entries = result.pipelines.values()
    found = map(prediction_of(result.triage, searched_in(result.pipelines)).says, DETECTIONS)
    yield {
        "study_uid": study.study_uid,
        "source": str(study.source),
        "status": result.status,
        "lane": result.triage.lane.value,
        "urgent": _yes_or_no(result.triage.urgent),
        "score": result.triage.score,
        **{
            column: _measured(entries, label, key)
            for column, (label, key) in columns.STUDY_MEASUREMENTS.items()
        },
        "models": "; ".join(dict.fromkeys(model for entry in entries for model in entry.models)),
        "reason": reason_of(result),
        **dict(zip(columns.FOUND, map(_yes_or_no, found), strict=True)),
        **identifiers(study, result),
        **_acquisition(result).model_dump(),
    }


def lesion_rows(study: StudyInput, result: StudyResult) -> Iterator[Row]:
    """The worst first. A dilated duct is no lesion, and is in the study's row."""
    for subject in result.triage.subjects:
        entry = result.pipelines[subject.pipeline]
        if lesion := entry.lesion_of(subject):
            yield {
                **lesion.features,
                **subject.measurements,
                **entry.assessments.get(lesion.label, {}),
                **(_class_cells(lesion.classification) if lesion.classification else {}),
                "study_uid": study.study_uid,
                "source": str(study.source),
                "lesion": subject.label,
                "kind": lesion.kind,
            }


def identifiers(study: StudyInput, result: StudyResult) -> dict[str, object]:
    if isinstance(study, NiftiInput):
        return {"patient_id": patient_of(study.source)}
    header = Dataset()
    usable = (path for path in study.files if str(path) not in result.unusable_images)
    with suppress(BadImage, OSError):
        header = read_dataset(next(usable, study.files[0]), header_only=True)
    return {
        "patient_id": text(header, "PatientID"),
        "accession": text(header, "AccessionNumber"),
        "study_date": day_of(text(header, "StudyDate")),
    }


def reason_of(result: StudyResult) -> str:
    """Why anything was not assessed. That the pipeline for MR takes no CT is not worth saying."""
    entries, unseen = result.pipelines, result.triage.not_assessed
    lacking = [name for name, (_, sought) in SEEKERS.items() if sought in unseen]
    worth_saying = [
        entry.reason
        for name, entry in entries.items()
        if entry.status == "failed" or entry.acquisition or name in lacking
    ]
    if not any(worth_saying) and result.status != "assessed":
        worth_saying = [entry.reason for entry in entries.values()]
    reasons = []
    for reason in filter(None, worth_saying):
        names = [name for name, entry in entries.items() if entry.reason == reason]
        reasons.append(reason if names == list(entries) else f"{', '.join(names)}: {reason}")
    if not reasons:  # a search that found nothing may not have covered the gland
        concerns = (entry.concerns for entry in entries.values())
        reasons = [doubt for each in concerns if not each.lesions for doubt in each.doubts]
    reasons += [f"{name}: it is switched off" for name in lacking if name not in entries]
    return "; ".join(dict.fromkeys(reasons))


def _measured(entries: Iterable[PipelineResult], label: str, key: str) -> float | None:
    values = (entry.measurements.get(label, {}).get(key) for entry in entries)
    return next((value for value in values if value is not None), None)


def _acquisition(result: StudyResult) -> Acquisition:
    """Of the stack in which lesions were sought, where the pipelines took different ones."""
    entries = result.pipelines
    names = sorted(entries, key=lambda name: (not entries[name].is_assessed, name not in SEEKERS))
    return next(filter(None, (entries[name].acquisition for name in names)), Acquisition())


def _class_cells(classification: Classification) -> Row:
    return {
        "cyst_class": classification.cyst_class,
        "cyst_diagnosis": classification.diagnosis,
        **{columns.PROBABILITIES[a.positive]: a.probability for a in classification.answers},
        "class_validated": _yes_or_no(classification.validated),
    }


def _yes_or_no(answer: bool | None) -> str | None:
    return {True: columns.YES, False: columns.NO, None: None}[answer]
