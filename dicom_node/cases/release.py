"""Applying the release policy again, after the settings or a study's senders have changed."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from dicom_node.cases.recall import recall
from dicom_node.cases.state import announce_case, progress_of
from dicom_node.config.settings import Settings
from dicom_node.delivery import release_policy
from dicom_node.delivery.recipients import recipients
from storage import outbox
from storage.status import deliveries_of
from storage.tables.cases import Case, CaseState
from storage.tables.core import Delivery, DeliveryState, ResultObject, Run, Study


def review(settings: Settings, session: Session, study: Study) -> None:
    case = session.get(Case, study.uid)
    if case is None:
        release_policy.apply(settings, study, CaseState.ROUTINE, None)
    else:
        release_policy.apply(settings, study, case.state, progress_of(case).conclusion)
    recall(settings, session, study)


def address_to_new_peers(settings: Settings, session: Session, study: Study) -> None:
    """Address the current results to the destinations of whoever has sent the study since."""
    run = next(reversed(study.published), None)
    if run is None or run.misidentified or run.rejection or not (run.objects and run.outcomes):
        return
    served = {delivery.peer for delivery in deliveries_of(run)}
    new = [peer for peer in recipients(settings, session, study.uid) if peer not in served]
    if not new:
        return
    for result in run.objects:
        result.deliveries += [Delivery(peer=peer) for peer in new]
    session.flush()
    if run.files_removed:
        for delivery in deliveries_of(run):
            if delivery.peer in new:
                outbox.give_up(session, delivery, "retention has removed it; rerun the study")
    review(settings, session, study)
    if case := session.get(Case, study.uid):
        announce_case(session, settings, case)


def follow_settings(settings: Settings, session: Session) -> None:
    """At a start or reload. Withheld results stay so, or one setting could send years of them."""
    waiting_peers = [peer.name for peer in settings.peers if peer.wait_for_reading]
    freed = (
        select(Run.study_uid)
        .join(ResultObject)
        .join(Delivery)
        .where(
            Delivery.state == DeliveryState.AWAITING_READING, Delivery.peer.not_in(waiting_peers)
        )
    )
    for study in session.scalars(select(Study).where(Study.uid.in_(freed))).all():
        review(settings, session, study)
