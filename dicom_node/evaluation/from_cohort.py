"""A cohort's studies, from the tables that `run` wrote and the outcomes imported beside them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from dicom_node.evaluation.observations import Observation, PredictedLesion, SiteRecords
from dicom_node.outcomes.in_cohort import cohort_studies, models_in, saved_outcomes
from dicom_node.results.assignment import LONG_AXIS, Lane
from dicom_node.results.cohort_columns import FOUND, LESION_FEATURES, LESIONS_FILE, NO, YES
from dicom_node.results.study_result import Acquisition
from dicom_node.triage.detections import DETECTIONS, KINDS, LESION, StudyPrediction
from pipelines.tables import TableRow, read_table

_LANES: dict[Lane, list[str]] = {lane: [] for lane in Lane}
_KINDS: dict[str, list[str]] = {kind: [] for kind in sorted(KINDS[LESION])}
_ANSWERS = {True: [YES], False: [NO]}


def read_cohort_tables(folder: Path, day_first: bool | None) -> SiteRecords:
    studies = cohort_studies(folder, day_first, required=["lane", "score", "models", *FOUND])
    (outcomes, unmatched), lesions = saved_outcomes(folder, studies), _lesion_rows(folder)
    records = SiteRecords(f"the cohort in {folder}", studies=list(studies))
    records.left_out["outcomes of studies that are no longer in the cohort, or changed"] = unmatched
    for study, row in studies.items():
        if not (lane := row["lane"].choice(_LANES)):
            raise row["lane"].fault("it is empty; remove a row that `run` did not write")
        if study not in outcomes:
            records.unverified[lane] += 1
            continue
        found = list(map(_lesion, lesions[study.study_uid]))
        acquisition = Acquisition(
            scanner=row["scanner"].text(),
            phase=row["phase"].text(),
            slice_thickness_mm=row["slice_thickness_mm"].number(),
        )
        prediction = _prediction(row, lane, found)
        records.observations.append(
            Observation(study, prediction, found, models_in(row), acquisition, outcomes[study])
        )
    records.cautions += _shared_names(records.observations)
    return records


def _prediction(row: TableRow, lane: Lane, found: list[PredictedLesion]) -> StudyPrediction:
    kinds, searched = {lesion.kind for lesion in found}, set()
    for question, column in zip(DETECTIONS, FOUND, strict=True):
        said = row[column].choice(_ANSWERS)
        if bool(said) == KINDS[question].isdisjoint(kinds):
            raise row[column].fault(f"it disagrees with {LESIONS_FILE}; `run` again")
        if said is not None:
            searched.add(question)
    return StudyPrediction(lane, row["score"].number(0, 1), kinds, searched)


def _shared_names(observations: Sequence[Observation]) -> list[str]:
    """Such as `a/ct.nii` and `b/ct.nii`, which may be of one patient or of two."""
    names = Counter(
        each.study.patient_id
        for each in observations
        if each.study.is_named_by_file and not any(truth.patient_id for truth in each.truths)
    )
    return [
        f"{count:,} files are named {name}, so they count as one patient. If they are not, import "
        "their outcomes again with a column patient_id."
        for name, count in names.most_common(1)
        if count > 1
    ]


def _lesion_rows(folder: Path) -> dict[str, list[TableRow]]:
    rows = defaultdict(list)
    columns = ["study_uid", "lesion", "kind", LONG_AXIS, *LESION_FEATURES]
    for row in read_table(folder / LESIONS_FILE, columns, may_be_empty=True).rows:
        rows[row["study_uid"].text()].append(row)
    return rows


def _lesion(row: TableRow) -> PredictedLesion:
    if not (kind := row["kind"].choice(_KINDS)):
        raise row["kind"].fault("it is empty; `run` again")
    features = {key: row[key].number() for key in LESION_FEATURES} if kind == "cystic" else {}
    return PredictedLesion(row["lesion"].text(), kind, row[LONG_AXIS].number(), features)
