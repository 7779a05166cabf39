"""Whether a received study is filed as a prior, or is ordinary work for the readers."""

from datetime import datetime, timedelta

from sqlalchemy.orm import Session

from dicom_node.config.priors import Priors
from dicom_node.priors.history import MODALITY
from dicom_node.runtime.times import day_of
from storage import studies
from storage.identity import conflicting
from storage.status import UNSETTLED
from storage.tables.core import Study, log_event, now
from storage.tables.priors import Fetch, FetchState, retrievals

_STAYS = "it came again, and stays a prior; `rerun` would report on it"


def on_quiet(session: Session, settings: Priors, study: Study) -> None:
    """New or corrected images have stopped coming."""
    if study.is_prior:
        if _is_meant_as_work(session, settings, study, study.last_received):
            studies.promote(session, study, "it was sent as ordinary work")
        elif study.runs:
            log_event(session, study.uid, _STAYS)
    elif not study.runs and not retrievals(session, study.uid):
        study.is_prior = _is_archived(settings, study)
        if settings.file_older_than_days and day_of(study.study_date) is None:
            log_event(
                session, study.uid, "its StudyDate is missing or unreadable, so it is not filed"
            )
    studies.complete(session, study)


def will_be_analysed(session: Session, settings: Priors, study: Study) -> bool:
    """Whether `on_quiet` would queue it as ordinary work. A prior counts as not."""
    is_filed = not (study.runs or retrievals(session, study.uid)) and _is_archived(settings, study)
    is_held = conflicting(list(studies.identities_in(session, study.uid)))
    return not (study.is_prior or study.moved_to or is_filed or is_held)


def on_resend(session: Session, settings: Priors, study: Study, heard_at: datetime) -> None:
    """A prior's images have come again, unchanged."""
    if not study.is_prior or study.rejected or study.status in UNSETTLED:
        return
    if _is_meant_as_work(session, settings, study, heard_at):
        studies.promote(session, study, "it was sent as ordinary work")
        studies.complete(session, study)
    else:
        log_event(session, study.uid, _STAYS)


def on_fetched(session: Session, fetch: Fetch) -> None:
    """All of a study is on disk. If it is not yet quiet, `on_quiet` is still to come."""
    study = session.get(Study, fetch.wanted)
    if study is None or not study.is_prior or study.status in UNSETTLED:
        return
    if fetch.for_study_uid is None:
        studies.promote(session, study, "it was fetched by command")
    studies.complete(session, study)


def _is_archived(settings: Priors, study: Study) -> bool:
    day, max_days = day_of(study.study_date), settings.file_older_than_days
    return bool(day and max_days and (now().date() - day).days > max_days)


def _is_meant_as_work(session: Session, settings: Priors, study: Study, at: datetime) -> bool:
    """Whether images that came `at` this time make a prior ordinary work.

    A PACS's forwarding rule may echo a fetched study at any time, even with further series, and
    that does not count. If the fetch failed, only images during or soon after it are an echo.
    """
    echo = timedelta(minutes=settings.echo_minutes)
    fetches = retrievals(session, study.uid)
    done = [fetch for fetch in fetches if fetch.state == FetchState.DONE]
    if any(fetch.for_study_uid is None for fetch in done):
        return True
    if done and any(series.modality == MODALITY for series in study.series):  # else none came
        return False
    for fetch in fetches:
        # A command's next attempt comes within seconds, and a prior's perhaps after many hours.
        ended = fetch.tried if fetch.for_study_uid else fetch.finished
        if ended is None or at <= ended + (echo if fetch.for_study_uid else timedelta()):
            return False
    return not _is_archived(settings, study)
