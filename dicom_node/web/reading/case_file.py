"""All that one reader may know of one case, for its page and the API alike."""

from contextlib import suppress
from urllib.parse import quote

from fastapi import HTTPException
from pydantic import Field

from dicom_node.cases.notices import case_notices
from dicom_node.cases.signing import with_full_names
from dicom_node.cases.views import ReadingRow, case_view
from dicom_node.cases.worklist import CaseRow
from dicom_node.config.web import VIEWER_FIELDS
from dicom_node.results.assignment import Assignment
from dicom_node.results.study_result import PipelineResult, results_of
from dicom_node.results.summary import Summary
from dicom_node.runtime.times import Moment
from dicom_node.series import patient
from dicom_node.series.files import BadImage, read_dataset
from dicom_node.summary.study import summarise
from dicom_node.triage import wording
from dicom_node.triage.conclusion import Conclusion
from dicom_node.triage.lanes import SEEKERS, assign
from dicom_node.triage.machine import ReadingRole
from dicom_node.web.core.auth import AuthenticatedRequest
from dicom_node.web.reading.cards import cards_named
from dicom_node.web.reading.other_studies import OtherStudies, other_studies
from dicom_node.web.viewer.series_list import SeriesRow, series_rows
from pipelines.models.folder import Card
from storage.spool import Spool
from storage.status import has_current_results
from storage.tables.cases import Case
from storage.tables.core import StudyStatus


class CaseFile(CaseRow):
    study_status: StudyStatus
    results_are_current: bool = Field(description="Whether they are of the images as they are now.")
    misidentified: bool = Field(description="The patient or study was corrected; none can sign.")
    images_removed: Moment | None = Field(description="By retention.")
    results_removed: Moment | None = Field(description="Their files; nothing can be signed then.")
    age_years: float | None
    sex: str | None
    assignment: Assignment
    role: ReadingRole | None = Field(description="What you may record; null if nothing.")
    flagged_by: str | None
    flag_comment: str | None
    readings: list[ReadingRow] = Field(description="Only your own while the case is open.")
    notices: list[str] = Field(description="What keeps the case or its report from going on.")
    conclusion: list[str]
    summary: Summary = Field(description="As the readers left it, once the case is closed.")
    series: list[SeriesRow]
    results: dict[str, PipelineResult]
    cards: dict[str, Card | None] = Field(description="Null if that version is gone.")
    earlier: OtherStudies
    viewer_url: str | None


def viewer_link(template: str | None, case: CaseRow) -> str | None:
    """None if the study lacks a value, since a viewer may then show any study."""
    for field in VIEWER_FIELDS:
        if template and f"{{{field}}}" in template:
            value = quote(getattr(case, field), safe="")
            # A path of dots leads upwards, however they are escaped.
            template = template.replace(f"{{{field}}}", value) if value.strip(".") else None
    return template


def in_words(conclusion: Conclusion | None) -> list[str]:
    if conclusion is None:
        return []
    lines = [wording.outcome_in_words(conclusion)]
    for finding in conclusion.findings:
        lines += [wording.finding_in_words(finding), *wording.corrections_in_words(finding)]
    return lines


def _summary(
    results: dict[str, PipelineResult], assignment: Assignment, conclusion: Conclusion | None
) -> Summary:
    """Until it is signed, as in `result.json`: by the node's own triage, before any flag."""
    if conclusion is None:
        missed = {kind for kind, sought in SEEKERS.values() if sought in assignment.not_assessed}
        assignment = assign(results, missed, assignment.trusts_unvalidated, for_pacs=True)
    return summarise(results, assignment, conclusion)


def _age_and_sex(spool: Spool, study_uid: str) -> tuple[float | None, str | None]:
    with suppress(StopIteration, OSError, BadImage):
        image = spool.image_path(study_uid, next(iter(spool.images(study_uid))))
        header = read_dataset(image, header_only=True)
        return patient.age_years(header), patient.sex(header)
    return None, None


def case_file(auth: AuthenticatedRequest, study_uid: str) -> CaseFile:
    settings = auth.settings
    with auth.database.read() as session:
        if (case := session.get(Case, study_uid)) is None:
            raise HTTPException(404, "the log has no results of such a study")
        view, study = case_view(session, study_uid, auth.reader), case.study
        run = next(run for run in study.published if run.version == case.version)
        results = results_of(run)
        series, earlier = series_rows(study, run, results), other_studies(settings, session, study)
        is_current = has_current_results(study)
        notices = case_notices(session, case, auth.reader)
        conclusion = view.conclusion and with_full_names(session, view.conclusion)
    age_years, sex = _age_and_sex(Spool(settings.data_dir), study_uid)
    models = [subject.model for subject in view.assignment.subjects if subject.model]
    models += [model for result in results.values() for model in result.models]
    return CaseFile(
        **dict(view.listed),
        study_status=StudyStatus(study.status),
        results_are_current=is_current,
        misidentified=run.misidentified,
        images_removed=study.images_removed,
        results_removed=run.files_removed,
        age_years=age_years,
        sex=sex,
        assignment=view.assignment,
        role=view.role,
        flagged_by=view.flagged_by,
        flag_comment=view.flag_comment,
        readings=view.readings,
        notices=notices,
        conclusion=in_words(conclusion),
        summary=_summary(results, view.assignment, conclusion),
        series=series,
        results=results,
        cards=cards_named(settings.data_dir, models),
        earlier=earlier,
        viewer_url=viewer_link(settings.web.viewer_url, view.listed),
    )
