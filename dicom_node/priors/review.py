"""Once one of a patient's studies has changed: what to fetch, to analyse, and to report anew.

A review never waits. Each fetch and analysis that it depends on asks for a new one when it ends.
"""

from collections.abc import Collection
from datetime import timedelta
from itertools import product

from sqlalchemy import select
from sqlalchemy.orm import Session

from dicom_node.config.settings import Settings
from dicom_node.priors.dates import is_comparable
from dicom_node.priors.history import (
    MODALITY,
    Histories,
    has_all_images,
    lesions_of,
    signed_verdict,
)
from dicom_node.priors.patients import MAX_STUDIES, PatientIndex
from dicom_node.triage.verdicts import Diagnosis
from pipelines.clinical.concerns import Lesion
from pipelines.clinical.lesion_history import History
from pipelines.lesions.growth.compare import compare
from storage import studies
from storage.error_kinds import ErrorKind
from storage.merges import MergedPatient
from storage.status import IN_PROGRESS
from storage.tables.cases import Case
from storage.tables.core import Event, RunState, Study, StudyStatus, log_event, now
from storage.tables.priors import Fetch, FetchKind, FetchState, is_partial

# A revision sends a new version and triggers another review, so it could loop. Reruns count too.
MAX_REVISIONS_A_DAY = 10


def review(settings: Settings, session: Session, patient_id: str) -> None:
    query = select(Study).where(Study.patient_id.in_(MergedPatient(session, patient_id).ids))
    query = query.order_by(Study.last_received.desc())
    all_studies = session.scalars(query.limit(MAX_STUDIES)).all()
    with_lesions = [
        study
        for study in all_studies
        if not (study.is_prior or study.moved_to or study.status == StudyStatus.HELD)
        and any(lesions_of(study).values())
    ]
    if not with_lesions:
        return
    index = PatientIndex(settings, session, with_lesions)
    recent = [study for study in with_lesions if _is_recent(settings, study)]
    for study in recent:
        _queue_searches(settings, session, index, study)
    # Priors that come together make one new version. A PACS that has failed is not waited for.
    first_attempts = select(Fetch.id).filter_by(state=FetchState.PENDING, message="")
    if session.scalar(first_attempts.where(Fetch.for_study_uid.in_([s.uid for s in recent]))):
        return
    if any(study.status in IN_PROGRESS for study in all_studies):
        return
    usable = {study.uid for study in index.studies if _is_usable(session, study)}
    for study in recent:
        _analyse_priors(settings, session, index, study, usable)
    if not any(study.status in IN_PROGRESS for study in all_studies):
        histories = Histories(settings, session, index)
        for study in with_lesions:
            if study in recent or _reports_a_prior_size(study):
                _revise(settings, session, study, histories.of(study))


def log_once(
    session: Session, study_uid: str, *messages: str, error: ErrorKind | None = None
) -> None:
    logged = select(Event.message).filter_by(study_uid=study_uid).where(Event.message.in_(messages))
    known = set(session.scalars(logged))
    for message in messages:
        if message not in known:
            log_event(session, study_uid, message, error)


def _is_recent(settings: Settings, study: Study) -> bool:
    """Only these get new priors, so that migrating an archive reopens no case of years ago."""
    age = now() - study.last_received
    return not study.images_removed and age < timedelta(days=settings.priors.revise_days)


def _reports_a_prior_size(study: Study) -> bool:
    lesions = (lesion for each in lesions_of(study).values() for lesion in each)
    return any(lesion.growth and lesion.growth.prior_size_mm for lesion in lesions)


def _queue_searches(
    settings: Settings, session: Session, index: PatientIndex, study: Study
) -> None:
    for peer, patient_id in product(settings.peers, sorted(index.patient.ids)):
        if peer.retrieve and index.is_of_its_group(study, peer.ae_title):
            search = {
                "peer": peer.name,
                "kind": FetchKind.PATIENT,
                "wanted": patient_id,
                "for_study_uid": study.uid,
            }
            if not session.scalar(select(Fetch.id).filter_by(**search)):
                session.add(Fetch(**search))


def _is_usable(session: Session, study: Study) -> bool:
    """As a prior. One that shows no pancreas does not count towards priors.most_studies."""
    return (
        any(series.modality == MODALITY for series in study.series)
        and not is_partial(session, study)
        and (bool(lesions_of(study)) or _is_waiting(study))
    )


def _analyse_priors(
    settings: Settings, session: Session, index: PatientIndex, study: Study, usable: Collection[str]
) -> None:
    same, declined, _ = index.other_studies(study)
    if declined:
        reasons = (f"study {s.uid} is not compared with it: {why}" for s, why in declined.items())
        log_once(session, study.uid, *reasons)
    useful = [
        other
        for other in same
        if other.uid in usable
        and is_comparable(settings.priors, other.study_date, study.study_date)
    ]
    for other in useful[: settings.priors.most_studies]:
        if _is_waiting(other):
            studies.queue(other)


def _is_waiting(study: Study) -> bool:
    return study.status == StudyStatus.PRIOR and not (
        studies.own_runs(study) or study.images_removed
    )


def _revise(settings: Settings, session: Session, study: Study, history: History) -> None:
    case = session.get(Case, study.uid)
    changed = [
        (kind, lesion)
        for kind, lesions in lesions_of(study).items()
        for lesion in _changed(lesions, history, kind)
        if not (signed := signed_verdict(case, lesion.label))
        or signed.diagnosis != Diagnosis.NO_LESION
    ]
    is_wrong = any(_is_prior_size_wrong(study, kind, lesion, history) for kind, lesion in changed)
    if not (is_wrong or (changed and _is_recent(settings, study))):
        return
    can_run = has_all_images(settings, study) and study.runs[-1].state != RunState.FAILED
    today = sum(run.forced and run.queued > now() - timedelta(days=1) for run in study.runs)
    if can_run and today < MAX_REVISIONS_A_DAY:
        studies.queue(study, forced=True)
        message = "queued again: the comparison with earlier studies has changed"
        log_event(session, study.uid, message)
    else:
        message = (
            f"the comparison with earlier studies in version {len(study.published)} is out of "
            "date; resend the study if its images are gone, then use `pancreas-node rerun`"
        )
        log_once(session, study.uid, message, error=ErrorKind.COMPARISON_FAILED)


def _changed(lesions: list[Lesion], history: History, kind: str) -> list[Lesion]:
    sighted = [lesion for lesion in lesions if lesion.sighting]
    growths = compare([lesion.sighting for lesion in lesions if lesion.sighting], history, kind)
    return [
        lesion
        for lesion, growth in zip(sighted, growths, strict=True)
        if (growth and growth.source) != (lesion.growth and lesion.growth.source)
    ]


def _is_prior_size_wrong(study: Study, kind: str, lesion: Lesion, history: History) -> bool:
    """Whether the prior whose size the report quotes has since changed, or is no prior any more."""
    if lesion.growth is None or lesion.growth.prior_size_mm is None:
        return False
    used = [p for p in history.priors.get(kind, ()) if p.uid == lesion.growth.prior_study_uid]
    return lesion in _changed(lesions_of(study)[kind], History(history.day, {kind: used}), kind)
