"""Resolving a study that is held because its images carry several patients' identities."""

import hashlib
from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from dicom_node.admin.study_actions import logged
from pipelines.errors import InputError
from storage.identity import Identity, conflicting
from storage.spool import Spool
from storage.studies import identities_in, record_changes
from storage.tables.core import Image, Study, StudyStatus


class HeldIdentity(NamedTuple):
    identity: Identity
    images: list[str]  # their UIDs
    series: list[str]  # the number and description of each that has one of them


def held_identities(session: Session, study: Study) -> list[HeldIdentity]:
    """In a fixed order, so that they can be chosen by number, from 1."""
    if study.status != StudyStatus.HELD:
        raise InputError(f"the study is {study.status}, not held")
    names = {row.uid: f"{row.number} {row.description}".strip() for row in study.series}
    images = session.execute(select(Image.uid, Image.series_uid).filter_by(study_uid=study.uid))
    series = {uid: names[series_uid] for uid, series_uid in images}
    return [
        HeldIdentity(identity, uids, sorted({series[uid] for uid in uids}))
        for identity, uids in identities_in(session, study.uid).items()
    ]


def digest_of(held: list[HeldIdentity]) -> str:
    """It changes if a late image renumbers the identities, or changes a count."""
    listed = [(each.identity, len(each.images)) for each in held]
    return hashlib.sha256(repr(listed).encode()).hexdigest()


def resolve(spool: Spool, session: Session, study: Study, keep: Collection[int], by: str) -> str:
    """Keep the identities with these numbers, and set the other images aside."""
    numbered = dict(enumerate(held_identities(session, study), 1))
    if not keep:
        raise InputError("choose the identity to keep", field="keep")
    if not set(keep) <= set(numbered):
        raise InputError(f"an identity has a number from 1 to {len(numbered)}", field="keep")
    if conflicting([numbered[number].identity for number in keep]):
        raise InputError("the identities to keep conflict with each other", field="keep")
    others = [uid for number, each in numbered.items() if number not in keep for uid in each.images]
    folder = spool.set_aside(study.uid, others)
    record_changes(session, study.uid, [], others)
    return logged(session, study, f"released by {by}; {len(others)} image(s) moved to {folder}")
