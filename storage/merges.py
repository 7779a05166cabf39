"""Patient IDs that an administrator has declared to be one patient's. No image or report changes.

Hospitals may share an ID, so a merge joins two identities, and nobody else who has those IDs.
"""

from collections.abc import Iterable

from sqlalchemy import select
from sqlalchemy.orm import Session

from storage.identity import Identity, mismatch
from storage.tables.core import Study
from storage.tables.priors import PatientMerge


class MergedPatient:
    """A patient ID, and all that are joined to it by one merge or a chain of them."""

    def __init__(self, session: Session, patient_id: str) -> None:
        self.ids, self.merges = {patient_id}, list[PatientMerge]()
        while True:
            joined = PatientMerge.old_id.in_(self.ids) | PatientMerge.kept_id.in_(self.ids)
            merges = list(session.scalars(select(PatientMerge).where(joined)))
            if len(merges) == len(self.merges):
                break
            self.merges = merges
            self.ids |= {each for merge in merges for each in (merge.old_id, merge.kept_id)}

    def current(self, identities: Iterable[Identity]) -> list[Identity]:
        """Each as it would read if the PACS had rewritten its images."""
        return [self._current(identity) for identity in identities]

    def _current(self, identity: Identity) -> Identity:
        for merge in self.merges:
            if is_same(identity, Identity(*merge.old)):
                return self._current(Identity(*merge.kept))  # joined IDs are never merged again
        return identity


def merged_ids(session: Session) -> dict[str, set[str]]:
    """For each ID that a merge names, all of that patient's IDs."""
    patients: dict[str, set[str]] = {}
    for pair in session.execute(select(PatientMerge.old_id, PatientMerge.kept_id)):
        ids = {each for patient_id in pair for each in patients.get(patient_id, [patient_id])}
        patients |= dict.fromkeys(ids, ids)
    return patients


def is_same(one: Identity, other: Identity) -> bool:
    """An unknown patient's record has too little to match any other, but it matches itself."""
    return one.plain() == other.plain() or mismatch([one], [other]) is None


def forget_unused(session: Session, patient_id: str) -> None:
    """A merge holds names, so it leaves the log with the patient's last study."""
    patient = MergedPatient(session, patient_id)
    studies = select(Study.uid).where(Study.patient_id.in_(patient.ids))
    if patient.merges and not session.scalar(studies.limit(1)):
        for merge in patient.merges:
            session.delete(merge)
