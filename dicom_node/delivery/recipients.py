"""Who gets a study's results."""

from sqlalchemy.orm import Session

from dicom_node.config.settings import Settings
from dicom_node.results.study_result import SavedObject
from storage.studies import further_senders_of, past_recipients, senders_of
from storage.tables.core import Delivery, ResultObject, Study


def recipients(settings: Settings, session: Session, study_uid: str) -> list[str]:
    earlier = past_recipients(session.get_one(Study, study_uid))
    reachable = {peer.name for peer in settings.peers if peer.takes_results}
    senders = senders_of(session, study_uid) | further_senders_of(session, study_uid)
    return sorted({*settings.destinations(senders), *earlier & reachable})


def addressed(
    settings: Settings, session: Session, study_uid: str, objects: list[SavedObject]
) -> list[ResultObject]:
    """The objects as rows of the log, each with its deliveries."""
    peers = recipients(settings, session, study_uid)
    return [
        ResultObject(**saved.model_dump(), deliveries=[Delivery(peer=peer) for peer in peers])
        for saved in objects
    ]
