"""Claiming a run and publishing its results. Every step here may be repeated."""

from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from storage.error_kinds import ErrorKind
from storage.status import UNFINISHED, refresh_status, withdraw
from storage.tables.core import (
    Decision,
    PipelineOutcome,
    ResultObject,
    Run,
    RunState,
    log_event,
    now,
)
from storage.tables.priors import review_later


@dataclass(frozen=True)
class Claim:
    run_id: int
    attempt: int
    study_uid: str
    forced: bool
    version: int  # the number that the results get, if they are published


def any_queued(session: Session) -> bool:
    return bool(session.scalar(select(select(Run.id).filter_by(state=RunState.QUEUED).exists())))


def claim(session: Session, run_id: int) -> Claim | None:
    """Begin a new attempt, which outranks any earlier one. None if the run is over."""
    run = session.get_one(Run, run_id)
    if run.state not in UNFINISHED:
        return None
    run.state, run.started = RunState.RUNNING, now()
    run.attempt += 1
    refresh_status(run.study)
    return Claim(run.id, run.attempt, run.study_uid, run.forced, len(run.study.published) + 1)


def still_claimed(session: Session, claim: Claim) -> Run | None:
    """The compare-and-set: writers take turns, so this holds until the transaction ends."""
    run = session.get_one(Run, claim.run_id)
    return run if run.state == RunState.RUNNING and run.attempt == claim.attempt else None


def publish(
    session: Session,
    claim: Claim,
    source_hash: str,
    timings: dict[str, float],
    decisions: list[Decision],
    outcomes: list[PipelineOutcome],
    objects: list[ResultObject],
    header_hash: str = "",
    images_hash: str = "",
) -> bool:
    """Make these results the study's current version, unless they are late or nothing new."""
    run = still_claimed(session, claim)
    if run is None:
        return False
    earlier = run.study.published
    run.source_hash, run.timings, run.decisions = source_hash, timings, decisions
    run.header_hash, run.images_hash, run.finished = header_hash, images_hash, now()
    if failures := [f"{o.pipeline}: {o.reason}" for o in outcomes if o.status == "failed"]:
        if not _says_something_new(run, outcomes):  # a failure alone replaces no answer
            fail(session, claim, "; ".join(failures))
            return False
        for failure in failures:
            log_event(session, run.study_uid, failure, error=ErrorKind.ANALYSIS_FAILED)
    unchanged = (
        bool(earlier)
        and not run.forced
        and not (run.study.is_prior and not earlier[-1].outcomes)  # a purged study's findings
        and earlier[-1].source_hash == source_hash
        and earlier[-1].header_hash in ("", header_hash)
        and not (earlier[-1].misidentified or earlier[-1].rejection)
        and all(outcome.status != "failed" for outcome in earlier[-1].outcomes)
    )
    if unchanged:
        # Nothing is sent, but a silent pipeline may have a new reason.
        run.state = RunState.UNCHANGED
        run.outcomes = [outcome for outcome in outcomes if outcome.status == "not_assessed"]
    else:
        for old in earlier:
            withdraw(session, old)
        run.state, run.version = RunState.PUBLISHED, claim.version
        run.outcomes, run.objects = outcomes, objects
    session.flush()
    refresh_status(run.study)
    review_later(session, run.study.patient_id)
    return not unchanged


def _says_something_new(run: Run, outcomes: list[PipelineOutcome]) -> bool:
    """A pipeline that failed over its report may still have found a lesion."""
    answers = [
        outcome
        for outcome in outcomes
        if outcome.status == "assessed" or outcome.details.get("concerns", {}).get("lesions")
    ]
    if not run.study.published:
        return bool(answers) or any(outcome.status != "failed" for outcome in outcomes)
    last = run.study.published[-1]
    said = {outcome.pipeline: outcome.details for outcome in last.outcomes}
    is_void = last.misidentified or last.rejection or not last.source_hash
    is_corrected = is_void or last.header_hash != run.header_hash
    return any(is_corrected or said.get(answer.pipeline) != answer.details for answer in answers)


def fail(session: Session, claim: Claim, error: str) -> None:
    if run := still_claimed(session, claim):
        run.state, run.error, run.finished = RunState.FAILED, error, now()
        log_event(
            session, run.study_uid, f"analysis failed: {error}", error=ErrorKind.ANALYSIS_FAILED
        )
        refresh_status(run.study)
        review_later(session, run.study.patient_id)
