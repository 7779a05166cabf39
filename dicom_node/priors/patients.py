"""A patient's other studies. An ID does not identify a patient, since hospitals may share it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from dicom_node.config.settings import Settings
from dicom_node.priors.groups import PeerGroups
from storage.identity import Identity, is_placeholder, mismatch
from storage.merges import MergedPatient
from storage.tables.core import IDENTITY_COLUMNS, Image, Study

MAX_STUDIES = 200  # an ID with more is a phantom's, or one that stands for "unknown"


class PatientStudies(NamedTuple):
    """Studies with one patient ID or one merged with it, the newest first."""

    same: list[Study]
    declined: dict[Study, str]  # of the same group of peers, each with the reason
    elsewhere: int  # of other groups


class PatientIndex:
    """The senders and identities of all studies that have the patient ID of `studies`."""

    def __init__(
        self, settings: Settings, session: Session, studies: Sequence[Study], only: str = ""
    ) -> None:
        """With the UID of `only` one other study, the images of the rest are not read."""
        self._groups, patient_id = PeerGroups(settings), studies[0].patient_id
        self.patient = MergedPatient(session, patient_id)
        query = select(Study).filter_by(moved_to=None, rejected=False).limit(MAX_STUDIES)
        query = query.where(Study.patient_id.in_(self.patient.ids))
        query = query.order_by(Study.study_date.desc(), Study.first_received.desc())
        listed = [] if is_placeholder(patient_id) else session.scalars(query).all()
        self.studies = [study for study in listed if only in ("", study.uid)]
        self._identities: dict[str, list[Identity]] = defaultdict(list)
        self._senders: dict[str, set[str]] = defaultdict(set)
        images = select(Image.study_uid, Image.sender, *IDENTITY_COLUMNS).distinct()
        uids = {study.uid for study in (*studies, *self.studies)}
        for uid, sender, *identity in session.execute(images.where(Image.study_uid.in_(uids))):
            self._identities[uid] += self.patient.current([Identity(*identity)])
            self._senders[uid].add(sender)

    def is_of_its_group(self, study: Study, ae_title: str) -> bool:
        return self._groups.connects(self._senders[study.uid], {ae_title})

    def other_studies(self, study: Study) -> PatientStudies:
        others = [other for other in self.studies if other.uid != study.uid]
        reasons = {
            other: mismatch(self._identities[study.uid], self._identities[other.uid])
            for other in others
            if self._groups.connects(self._senders[study.uid], self._senders[other.uid])
        }
        return PatientStudies(
            [other for other, reason in reasons.items() if reason is None],
            {other: reason for other, reason in reasons.items() if reason},
            len(others) - len(reasons),
        )


def find_other_studies(settings: Settings, session: Session, study: Study) -> PatientStudies:
    return PatientIndex(settings, session, [study]).other_studies(study)


def find_other_study(settings: Settings, session: Session, study: Study, uid: str) -> Study | None:
    """The one with this UID, if `find_other_studies` takes it for the same patient's."""
    same = PatientIndex(settings, session, [study], only=uid).other_studies(study).same
    return next((other for other in same if other.uid == uid), None)
