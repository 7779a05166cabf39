"""Who a study's images say that the patient is."""

from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from storage.schema import Image


class Identity(NamedTuple):
    patient_id: str
    issuer: str
    patient_name: str
    birth_date: str

    def __str__(self) -> str:
        return " / ".join(field for field in self if field) or "(no identity)"

    def plain(self) -> "Identity":
        """Systems differ in a name's case and separators, and in its further scripts."""
        groups = [" ".join(g.replace("^", " ").split()) for g in self.patient_name.split("=")]
        return self._replace(patient_name=next(filter(None, groups), "").casefold())


def conflicting(identities: list[Identity]) -> bool:
    """Two values for one field are a conflict; a field left empty is not."""
    return any(
        len(set(values) - {""}) > 1 for values in zip(*map(Identity.plain, identities), strict=True)
    )


def identities_in(session: Session, study_uid: str) -> dict[Identity, list[str]]:
    """Each identity with the UIDs of its images, in a fixed order."""
    columns = (Image.patient_id, Image.issuer, Image.patient_name, Image.birth_date)
    found: dict[Identity, list[str]] = {}
    for uid, *fields in session.execute(select(Image.uid, *columns).filter_by(study_uid=study_uid)):
        found.setdefault(Identity(*fields), []).append(uid)
    return dict(sorted(found.items()))
