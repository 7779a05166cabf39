"""A cohort's studies, from the tables that `run` wrote and the outcomes imported beside them."""

from collections import defaultdict
from pathlib import Path

from dicom_node.evaluation.observations import (
    Observation,
    PredictedLesion,
    SiteRecords,
    StudyPrediction,
)
from dicom_node.evaluation.questions import CYST, KINDS, LESION, SOLID
from dicom_node.outcomes.diagnoses import surest
from dicom_node.outcomes.in_cohort import cohort_studies, saved_outcomes
from dicom_node.outcomes.matching import StudyIndex
from dicom_node.results.assignment import LONG_AXIS, Lane
from dicom_node.results.cohort_columns import LESION_FEATURES, LESIONS_FILE
from dicom_node.results.study_result import Acquisition
from pipelines.tables import TableRow, read_table

_LANES: dict[Lane, list[str]] = {lane: [] for lane in Lane}
_KINDS: dict[str, list[str]] = {kind: [] for kind in sorted(KINDS[LESION])}
_LESION_LANES = {*list(Lane)[: list(Lane).index(Lane.DUCT)]} - {Lane.OBSTRUCTED}


def read_cohort_tables(folder: Path) -> SiteRecords:
    studies = cohort_studies(folder)
    outcomes, lesions = saved_outcomes(folder, StudyIndex(studies)), _lesion_rows(folder)
    records = SiteRecords(f"the cohort in {folder}", studies=list(studies))
    for study, row in studies.items():
        lane = row["lane"].choice(_LANES) or Lane.NOT_ASSESSED
        if study not in outcomes:
            records.unverified[lane] += 1
            continue
        found = list(map(_lesion, lesions[study.study_uid, study.source]))
        if not found and lane in _LESION_LANES:
            raise row["lane"].fault(f"{LESIONS_FILE} has no lesion of this study; `run` again")
        acquisition = Acquisition(
            scanner=row["scanner"].text(),
            phase=row["phase"].text(),
            slice_thickness_mm=row["slice_thickness_mm"].number(),
        )
        models = [model.strip() for model in row["models"].text().split(";") if model.strip()]
        prediction = _prediction(row, lane, found)
        records.observations.append(
            Observation(study, prediction, found, models, acquisition, surest(outcomes[study]))
        )
    return records


def _prediction(row: TableRow, lane: Lane, found: list[PredictedLesion]) -> StudyPrediction:
    score, searched = row["score"].number(0, 1), set()
    if lane == Lane.NO_LESION or (lane != Lane.NOT_ASSESSED and not row["reason"].text()):
        # Only the search for solid lesions gives a score, and there is none on MR.
        searched = {LESION, CYST} if score is None else {LESION, CYST, SOLID}
    return StudyPrediction(lane, score, {lesion.kind for lesion in found}, searched)


def _lesion_rows(folder: Path) -> dict[tuple[str, str], list[TableRow]]:
    rows = defaultdict(list)
    columns = ["study_uid", "source", "lesion", "kind"]
    for row in read_table(folder / LESIONS_FILE, columns, may_be_empty=True).rows:
        rows[row["study_uid"].text(), row["source"].text()].append(row)
    return rows


def _lesion(row: TableRow) -> PredictedLesion:
    kind = row["kind"].choice(_KINDS) or "indeterminate"
    features = {key: row[key].number() for key in LESION_FEATURES} if kind == "cystic" else {}
    return PredictedLesion(row["lesion"].text(), kind, row[LONG_AXIS].number(), features)
