"""Merging two patient IDs, so that each one's studies are priors of the other's, and undoing it."""

from collections.abc import Collection

from sqlalchemy import select
from sqlalchemy.orm import Session

from pipelines.errors import InputError
from storage.identity import Identity, is_placeholder
from storage.merges import MergedPatient, is_same
from storage.tables.core import IDENTITY_COLUMNS, Image, Study, log_event
from storage.tables.priors import PatientMerge, forget_searches, review_later


def merge(
    session: Session,
    old_id: str,
    kept_id: str,
    by: str,
    study_uids: Collection[str] = (),
    confirmed: bool = False,
) -> str:
    """`study_uids` say who is meant where several patients have one ID."""
    for patient_id in (old_id, kept_id):
        if is_placeholder(patient_id):
            raise InputError(f"the ID '{patient_id}' identifies nobody, so it cannot be merged")
    patient = MergedPatient(session, old_id)
    if kept_id in patient.ids:
        raise InputError(f"{old_id} and {kept_id} count as one patient already")
    for earlier in patient.merges:
        if earlier.old_id == old_id:
            raise InputError(
                f"{old_id} is merged into {earlier.kept_id}; merge that ID, or undo it first"
            )
    old, kept = (_identity(session, each, study_uids) for each in (old_id, kept_id))
    if (known := old or kept) is None:
        raise InputError(f"the log has no study of {old_id} or of {kept_id}")
    # One of them may have studies only in the PACS, or none yet.
    doubts = [f"the log has no study of {kept_id if old else old_id}"] if not (old and kept) else []
    old, kept = old or known._replace(patient_id=old_id), kept or known._replace(patient_id=kept_id)
    if not is_same(old._replace(patient_id=kept_id, issuer=kept.issuer), kept):
        doubts.append(f"the name or date of birth differs between {old} and {kept}")
    if doubts and not confirmed:
        raise InputError(f"{doubts[0]}; if they are one patient, add --confirm")
    session.add(PatientMerge(old_id=old_id, kept_id=kept_id, old=list(old), kept=list(kept)))
    return _review(session, old_id, f"patient ID {old_id} was merged into {kept_id} by {by}")


def undo(session: Session, old_id: str, kept_id: str, by: str) -> str:
    """Reports that quote a size from the other's study are made again without it."""
    for each in MergedPatient(session, old_id).merges:
        if {each.old_id, each.kept_id} == {old_id, kept_id}:
            what = f"the merge of patient ID {each.old_id} into {each.kept_id}"
            message = _review(session, old_id, f"{what} was undone by {by}")
            session.delete(each)
            return message
    raise InputError(f"{old_id} is not merged into {kept_id}; `pancreas-node merge` lists merges")


def _identity(session: Session, patient_id: str, study_uids: Collection[str]) -> Identity | None:
    """The fullest that the images with this ID have."""
    images = (
        select(Image.study_uid, *IDENTITY_COLUMNS).join(Study).where(Study.patient_id == patient_id)
    )
    rows = session.execute(images.where(Image.patient_id == patient_id).distinct()).all()
    rows = [row for row in rows if row.study_uid in study_uids] or rows
    found = {Identity(*identity): uid for uid, *identity in sorted(map(tuple, rows))}
    fullest = max(found, key=lambda identity: sum(map(bool, identity)), default=None)
    if fullest and not all(is_same(fullest, identity) for identity in found):
        listed = "; ".join(f"{identity} in study {uid}" for identity, uid in found.items())
        raise InputError(f"several patients have the ID {patient_id}; pick with --study: {listed}")
    return fullest


def _review(session: Session, patient_id: str, message: str) -> str:
    ids = MergedPatient(session, patient_id).ids
    for each in ids:
        review_later(session, each)
    for uid in session.scalars(select(Study.uid).where(Study.patient_id.in_(ids))).all():
        forget_searches(session, uid)
        log_event(session, uid, message)
    return message
