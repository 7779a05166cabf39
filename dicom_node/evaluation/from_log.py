"""The log's studies. Only those with a truth or a reference outline are read in full."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from sqlalchemy import Text, cast, select
from sqlalchemy.orm import Session

from dicom_node.datasets.references import dice_against_references
from dicom_node.evaluation.observations import (
    Observation,
    PredictedLesion,
    SiteRecords,
    candidate_name,
)
from dicom_node.evaluation.signed_cases import signed_cases
from dicom_node.outcomes.in_log import logged_studies, outdated_outcomes, stored_outcomes
from dicom_node.results.assignment import LONG_AXIS, Assignment, Lane
from dicom_node.results.study_result import Acquisition, PipelineResult
from dicom_node.triage.detections import StudyPrediction, prediction_of, searched_in
from dicom_node.triage.lanes import assign
from pipelines.catalogue import TITLES, modality_of
from pipelines.errors import InputError
from pipelines.progress import Progress, tracked
from storage.database import in_batches
from storage.merges import merged_ids
from storage.spool import Spool
from storage.tables.cases import Case, CaseState
from storage.tables.core import PipelineOutcome, Run, RunState, Study, StudyStatus
from storage.tables.shadows import ShadowResult, ShadowStatus

Results = Mapping[str, PipelineResult]


def read_log(
    session: Session, spool: Spool, outcomes_only: bool, progress: Progress
) -> SiteRecords:
    records = SiteRecords(
        "the log", studies=logged_studies(session), merged_ids=merged_ids(session)
    )
    studies = {study.study_uid: study for study in records.studies}
    outcomes = stored_outcomes(session)
    outlined = {uid for uid in spool.study_uids("results") if spool.references(uid)}
    runs = _runs_to_read(session, records, outlined | outcomes.keys())
    for uids in tracked(list(in_batches(list(runs))), "reading the log", progress):
        run_ids = [run_id for uid in uids if (run_id := runs[uid])]
        details, shadows = _details(session, run_ids), _shadows(session, run_ids)
        cases = signed_cases(session, uids)
        for uid in filter(studies.__contains__, uids):  # another may have come meanwhile
            own, case, dice = _results(details[runs[uid]]), cases.get(uid), {}
            if uid in outlined and runs[uid]:
                try:
                    dice = dice_against_references(spool, session.get_one(Run, runs[uid]))
                except (InputError, OSError):
                    records.left_out["the Dice of studies whose outlines cannot be read"] += 1
            prediction = _prediction(own)
            known = (result.acquisition for result in own.values() if result.acquisition)
            observation = Observation(
                studies[uid],
                prediction,
                _lesions(own),
                _models(own),
                next(known, Acquisition()),
                outcomes.get(uid) or (case.verdicts if case and not outcomes_only else []),
                case,
                dice,
                {name: _candidate(each, prediction) for name, each in shadows[runs[uid]].items()},
            )
            records.observations.append(observation)
    why = "outcomes of studies whose patient ID has changed since; import them again"
    records.left_out[why] = outdated_outcomes(session)
    return records


def _runs_to_read(session: Session, records: SiteRecords, wanted: set[str]) -> dict[str, int]:
    """Each study's current run, or 0 if it failed. The other studies are counted in `records`."""
    published = select(Run.study_uid, Run.id, Run.misidentified, Run.rejection)
    published = published.filter_by(state=RunState.PUBLISHED)
    latest = {row.study_uid: row for row in session.execute(published.order_by(Run.version))}
    columns = select(Study.uid, Study.status, Study.is_prior, Case.state, Case.lane)
    query = columns.outerjoin(Case).where(Study.moved_to.is_(None))
    runs = {}
    for uid, status, is_prior, state, lane in session.execute(query.order_by(Study.last_received)):
        run = latest.get(uid)
        if status == StudyStatus.REJECTED or state == CaseState.REJECTED or (run and run.rejection):
            records.left_out["studies whose images were rejected"] += 1
        elif is_prior and uid not in wanted:
            records.left_out["priors without an outcome"] += 1
        elif status == StudyStatus.HELD or (run and run.misidentified):
            records.left_out["studies whose patient is in doubt"] += 1
        elif not run and status not in (StudyStatus.FAILED, StudyStatus.NOT_ASSESSED):
            records.left_out["studies that are not analysed yet"] += 1
        elif uid in wanted or state == CaseState.CLOSED:
            runs[uid] = run.id if run else 0
        else:
            records.unverified[lane or Lane.NOT_ASSESSED] += 1
    return dict(sorted(runs.items(), key=lambda pair: pair[1]))


def _details(session: Session, run_ids: Sequence[int]) -> Mapping[int, dict[str, str]]:
    """Each pipeline's result, as JSON. A case's assignment changes with flags and versions."""
    details = cast(PipelineOutcome.details, Text)  # pydantic reads text much faster
    columns = select(PipelineOutcome.run_id, PipelineOutcome.pipeline, details)
    texts: dict[int, dict[str, str]] = defaultdict(dict)
    for run_id, pipeline, text in session.execute(
        columns.where(PipelineOutcome.run_id.in_(run_ids))
    ):
        texts[run_id][pipeline] = text
    return texts


def _results(texts: Mapping[str, str]) -> Results:
    """Of one study: holding a whole batch's objects at once takes twice as long."""
    return {
        name: PipelineResult.model_validate_json(texts[name]) for name in TITLES if name in texts
    }


def _prediction(results: Results) -> StudyPrediction:
    modalities = {modality_of(name) for name, result in results.items() if result.is_assessed}
    return prediction_of(assign(results, modalities), searched_in(results))


def _lesions(results: Results) -> list[PredictedLesion]:
    return [
        PredictedLesion(
            lesion.label,
            lesion.kind,
            result.measurements.get(lesion.label, {}).get(LONG_AXIS),
            lesion.features,
        )
        for result in results.values()
        for lesion in result.concerns.lesions
    ]


def _models(results: Results) -> list[str]:
    """Without the cyst classifiers, which find nothing."""
    lesions = (lesion for result in results.values() for lesion in result.concerns.lesions)
    classifiers = {lesion.classification.model for lesion in lesions if lesion.classification}
    named = dict.fromkeys(model for result in results.values() for model in result.models)
    return [model for model in named if model not in classifiers]


def _shadows(session: Session, run_ids: Sequence[int]) -> Mapping[int, dict[str, ShadowResult]]:
    ended = select(ShadowResult).where(ShadowResult.status != ShadowStatus.RUNNING)
    shadows: dict[int, dict[str, ShadowResult]] = defaultdict(dict)
    for each in session.scalars(ended.where(ShadowResult.run_id.in_(run_ids))):
        shadows[each.run_id][candidate_name(f"{each.model} {each.version}", each.role)] = each
    return shadows


def _candidate(shadow: ShadowResult, in_use: StudyPrediction) -> StudyPrediction:
    """It ran the same pipelines on the same images, so it searched no more than those in use."""
    assignment = Assignment.model_validate(shadow.triage or {})
    fell_short = assignment.lane == Lane.NOT_ASSESSED != in_use.lane
    is_whole = shadow.status == ShadowStatus.ASSESSED and not fell_short
    return prediction_of(assignment, in_use.searched if is_whole else ())
