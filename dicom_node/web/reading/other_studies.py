"""A patient's other studies, as the case page lists them."""

from pydantic import BaseModel, Field
from sqlalchemy.orm import Session

from dicom_node.cases.record import assignment_of
from dicom_node.config.settings import Settings
from dicom_node.priors.dates import days_between
from dicom_node.priors.history import lesions_of
from dicom_node.priors.patients import find_other_studies
from dicom_node.results.assignment import LONG_AXIS
from storage.tables.cases import Case
from storage.tables.core import Study

MAX_STUDIES = 50


class OtherStudy(BaseModel):
    study_uid: str
    study_date: str
    description: str
    is_later: bool
    is_prior: bool = Field(description="It came only to be compared with, and has no case.")
    state: str | None = Field(description="Of its case; null if it has no results.")
    lane: str | None
    outcome: str | None
    long_axes_mm: dict[str, float] = Field(description="As the node measured them, by lesion.")


class OtherStudies(BaseModel):
    studies: list[OtherStudy] = Field(description="The newest first.")
    left_out: int = Field(description="Studies with this ID that may be another patient's.")


def other_studies(settings: Settings, session: Session, study: Study) -> OtherStudies:
    same, declined, elsewhere = find_other_studies(settings, session, study)
    shown = [_other_study(s, session.get(Case, s.uid), study) for s in same[:MAX_STUDIES]]
    return OtherStudies(studies=shown, left_out=len(declined) + elsewhere)


def _other_study(other: Study, case: Case | None, study: Study) -> OtherStudy:
    subjects = assignment_of(case).subjects if case else []
    sizes = {s.label: s.measurements[LONG_AXIS] for s in subjects if LONG_AXIS in s.measurements}
    if other.is_prior:
        lesions = (lesion for each in lesions_of(other).values() for lesion in each)
        sizes = {e.label: round(e.sighting.long_axis_mm) for e in lesions if e.sighting}
    return OtherStudy(
        study_uid=other.uid,
        study_date=other.study_date,
        description=other.description,
        is_later=(days_between(study.study_date, other.study_date) or 0) > 0,
        is_prior=other.is_prior,
        state=case.state if case else None,
        lane=case.lane if case else None,
        outcome=case.outcome if case else None,
        long_axes_mm=sizes,
    )
