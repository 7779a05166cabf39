"""Images that the PACS has moved to another study. An instance belongs where it was last sent."""

from collections import defaultdict

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from storage import ris_messages, studies
from storage.database import in_batches
from storage.spool import Spool
from storage.status import refresh_status, withdraw
from storage.tables.core import Event, Image, Study, StudyStatus
from storage.tables.priors import review_later


def follow(
    session: Session, spool: Spool, study_uid: str, arrivals: list[studies.Arrival]
) -> set[str]:
    """Set aside the older copy of each image that two studies have.

    Returns the studies that lost some of their images, and still have others.
    """
    left: dict[tuple[str, str], list[str]] = defaultdict(list)
    by_uid = {arrival.uid: arrival for arrival in arrivals}
    for uids in in_batches(list(by_uid)):
        for other in session.scalars(
            select(Image).where(Image.uid.in_(uids), Image.study_uid != study_uid)
        ):
            arrival = by_uid[other.uid]
            # Two sites' anonymisers may hand out the same UID.
            if other.sender == arrival.sender or other.series_uid == arrival.series_uid:
                # Studies are logged in any order, so the other's file may be newer than its row.
                is_newer = arrival.file.st_mtime_ns >= _modified_ns(spool, other)
                move = (other.study_uid, study_uid) if is_newer else (study_uid, other.study_uid)
                left[move].append(other.uid)
    for (source_uid, target_uid), uids in left.items():
        source, target = session.get_one(Study, source_uid), session.get_one(Study, target_uid)
        if spool.images(source_uid).keys() & uids:
            spool.set_aside(source_uid, uids)
        studies.record_changes(session, source_uid, [], uids)
        message = f"{len(uids)} image(s) moved from study {source_uid} to study {target_uid}"
        session.add_all(
            Event(study_uid=uid, is_error=False, message=message)
            for uid in (source_uid, target_uid)
        )
        if not source.images:
            _hand_over(session, source, target)
    return {uid for uid, _ in left if session.get_one(Study, uid).images}


def _modified_ns(spool: Spool, image: Image) -> int:
    try:
        return spool.image_path(image.study_uid, image.uid).stat().st_mtime_ns
    except FileNotFoundError:
        return image.modified_ns


def _hand_over(session: Session, source: Study, target: Study) -> None:
    """The target gets a new version, whose case takes over from the source's."""
    session.execute(update(Study).filter_by(moved_to=source.uid).values(moved_to=target.uid))
    source.moved_to, source.status = target.uid, StudyStatus.MOVED
    for run in source.published:
        run.misidentified = True
        withdraw(session, run)
    ris_messages.withdraw(session, source, "its images were moved to another study")
    if source.published and not source.is_prior:
        if target.is_prior:
            studies.promote(session, target, "the images of an ordinary study were moved to it")
        # Neither may count as unchanged again: not the source either, if its images come back.
        for run in (source.published[-1], *target.published[-1:]):
            run.source_hash = ""
    refresh_status(source)
    review_later(session, source.patient_id)
