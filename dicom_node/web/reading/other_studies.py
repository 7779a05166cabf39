"""A patient's other studies, as the case page lists them, and each lesion's sizes over time."""

from collections import defaultdict

from pydantic import BaseModel, Field
from sqlalchemy.orm import Session

from dicom_node.cases.state import assignment_of
from dicom_node.config.settings import Settings
from dicom_node.priors.dates import days_between
from dicom_node.priors.history import history_of, lesions_of, signed_verdict
from dicom_node.priors.patients import find_other_studies
from dicom_node.results.assignment import LONG_AXIS
from dicom_node.runtime.times import Moment, day_of
from dicom_node.web.console.plots import Plot
from pipelines.clinical.lesion_history import History
from pipelines.lesions.growth.compare import compare
from storage.tables.cases import Case
from storage.tables.core import Study

MAX_STUDIES = 50


class MatchedLesion(BaseModel):
    label: str = Field(description="In the earlier study.")
    long_axis_mm: float = Field(description="The readers', if they corrected it.")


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
    version: int = Field(description="Of its newest results; 0 if it has none.")
    images_removed: Moment | None = Field(description="By retention.")
    matches: dict[str, MatchedLesion] = Field(description="Of this case's lesions, the sure ones.")


class OtherStudies(BaseModel):
    studies: list[OtherStudy] = Field(description="The newest first.")
    left_out: int = Field(description="Studies with this ID that may be another patient's.")
    plots: list[Plot] = Field(default=[], exclude=True)


def other_studies(settings: Settings, session: Session, study: Study) -> OtherStudies:
    same, declined, elsewhere = find_other_studies(settings, session, study)
    matches = _matches(settings, session, study) if same else {}
    shown = [
        _other_study(other, session.get(Case, other.uid), study, matches.get(other.uid, {}))
        for other in same[:MAX_STUDIES]
    ]
    plots = _size_plots(session.get_one(Case, study.uid), shown)
    return OtherStudies(studies=shown, left_out=len(declined) + elsewhere, plots=plots)


def _matches(
    settings: Settings, session: Session, study: Study
) -> dict[str, dict[str, MatchedLesion]]:
    """By study, then by label. A result keeps only the comparison that says most."""
    history = history_of(settings, session, study)
    matches: dict[str, dict[str, MatchedLesion]] = defaultdict(dict)
    for kind, lesions in lesions_of(study).items():
        sightings = {lesion.label: lesion.sighting for lesion in lesions if lesion.sighting}
        for prior in history.priors.get(kind, ()):
            growths = compare([*sightings.values()], History(history.day, {kind: [prior]}), kind)
            for label, growth in zip(sightings, growths, strict=True):
                if growth and growth.prior_label and growth.prior_size_mm is not None:
                    matches[prior.uid][label] = MatchedLesion(
                        label=growth.prior_label, long_axis_mm=growth.prior_size_mm
                    )
    return matches


def _size_plots(case: Case, others: list[OtherStudy]) -> list[Plot]:
    plots = []
    for subject in assignment_of(case).subjects:
        label, signed = subject.label, signed_verdict(case, subject.label)
        measured = subject.measurements | (signed.measurements if signed else {})
        sizes = [
            (o.study_date, o.matches[label].long_axis_mm) for o in others if label in o.matches
        ]
        if sizes and LONG_AXIS in measured:
            sizes.append((case.study.study_date, measured[LONG_AXIS]))
            dated = sorted((day, mm) for written, mm in sizes if (day := day_of(written)))
            plot = Plot(
                title=label,
                unit="long axis, mm",
                labels=[str(day) for day, _ in dated],
                series={label: [mm for _, mm in dated]},
                days=[day.toordinal() for day, _ in dated],
            )
            plots.append(plot)
    return plots


def _other_study(
    other: Study, case: Case | None, study: Study, matches: dict[str, MatchedLesion]
) -> OtherStudy:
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
        version=max((run.version or 0 for run in other.published), default=0),
        images_removed=other.images_removed,
        matches=matches,
    )
