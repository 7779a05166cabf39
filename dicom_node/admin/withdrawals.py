"""Rejecting a study's images by command, and undoing its rejections."""

from collections.abc import Collection

from sqlalchemy import select
from sqlalchemy.orm import Session

from dicom_node.admin.study_actions import logged
from dicom_node.cases.rejection import follow_notes
from dicom_node.config.settings import Settings
from pipelines.errors import InputError
from storage.rejection_notes import RejectionNote, RejectionReason
from storage.spool import Spool
from storage.tables.core import Image, Study, StudyStatus


def withdraw(
    settings: Settings,
    session: Session,
    study: Study,
    reason: RejectionReason,
    series: Collection[str],
    by: str,
) -> str:
    """Reject the images of these series, given by UID or number, or else all, as a note would."""
    if study.moved_to:
        raise InputError(f"{study.reason}; withdraw that one")
    spool = Spool(settings.data_dir)
    in_use = select(Image.uid, Image.series_uid).filter_by(study_uid=study.uid)
    images = {uid: series_uid for uid, series_uid in session.execute(in_use)}
    for note in spool.rejection_notes(study.uid).values():
        # What was rejected for its quality alone can be rejected again, for a graver reason.
        if note.reason == RejectionReason.QUALITY and reason != RejectionReason.QUALITY:
            images = {**note.instances, **images}
    if series:
        wanted = {_series_uid(study, name, images.values()) for name in series}
        images = {uid: series_uid for uid, series_uid in images.items() if series_uid in wanted}
    else:
        images = dict.fromkeys(spool.images(study.uid), "") | images  # some may be unlogged yet
    if not images:
        raise InputError("all the study's images were rejected already")
    spool.keep_note(study.uid, RejectionNote(reason, None, images))
    follow_notes(settings, session, study)
    return logged(session, study, f"{len(images)} image(s) withdrawn by {by}")


def _series_uid(study: Study, name: str, uids: Collection[str]) -> str:
    found = [name] if name in uids else [s.uid for s in study.series if s.number == name]
    if len(found) != 1:
        listed = ", ".join(f"{each.number} ({each.uid})" for each in study.series) or "none"
        raise InputError(f"the study has {len(found)} series '{name}'; its series are {listed}")
    return found[0]


def reinstate(settings: Settings, session: Session, study: Study, by: str) -> str:
    """Forget the study's rejection notes. What comes back is analysed as a new version."""
    spool = Spool(settings.data_dir)
    if not spool.note_names(study.uid):
        raise InputError("no rejection note names this study, so there is nothing to undo")
    hidden = spool.rejected(study.uid) & spool.images(study.uid, with_rejected=True).keys()
    spool.remove_notes(study.uid)
    follow_notes(settings, session, study)
    if not hidden or study.moved_to:
        return logged(session, study, f"rejections undone by {by}; send the images again")
    study.status, study.reason = StudyStatus.RECEIVING, ""  # so the node scans its folder again
    return logged(session, study, f"rejections undone by {by}; {len(hidden)} image(s) come back")
