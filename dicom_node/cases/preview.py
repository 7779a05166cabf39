"""The report that one reading gives by itself. It rests on no other reading, so it stays blind."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

from sqlalchemy.orm import Session

from dicom_node.cases.places import located
from dicom_node.cases.signing import with_full_names
from dicom_node.config.settings import Settings
from dicom_node.results.assignment import Assignment, Lane
from dicom_node.results.study_result import results_of
from dicom_node.results.summary import Summary
from dicom_node.summary.study import summarise
from dicom_node.triage.conclusion import Conclusion, conclude
from dicom_node.triage.lanes import GLAND, unmarked
from dicom_node.triage.machine import IMAGES_REJECTED, Refused
from dicom_node.triage.verdicts import Diagnosis, Reader, Verdict, checked
from storage.spool import Spool
from storage.tables.cases import Case, CaseState


@dataclass(frozen=True)
class Preview:
    verdicts: dict[str, Verdict]  # as they would be stored
    conclusion: Conclusion
    summary: Summary

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.summary.model_dump_json().encode()).hexdigest()


def preview(
    session: Session, settings: Settings, case: Case, reader: Reader, given: Mapping[str, Verdict]
) -> Preview:
    if case.state == CaseState.REJECTED:
        raise Refused(IMAGES_REJECTED)
    assignment = Assignment.model_validate(case.assignment)
    if case.state == CaseState.ROUTINE:
        assignment = unmarked(Lane.FLAGGED, assignment.not_assessed)
    if assignment.lane == Lane.FLAGGED and any(verdict.place for verdict in given.values()):
        given = {GLAND: Verdict(diagnosis=Diagnosis.NO_LESION), **given}
    verdicts, spool = checked(assignment.subjects, given), Spool(settings.data_dir)
    # A place that was recorded stays valid once retention has removed its image.
    stored = (v for reading in case.current_readings for v in reading.verdicts.values())
    known = [Verdict.model_validate(verdict).place for verdict in stored]
    for label, verdict in verdicts.items():
        if verdict.place and verdict.place not in known:
            place = located(session, spool, case.study_uid, label, verdict.place)
            verdicts[label] = verdict.model_copy(update={"place": place})
    conclusion = conclude(assignment.subjects, verdicts, {reader.name: verdicts})
    conclusion = with_full_names(session, conclusion)
    summary = summarise(results_of(case.study.published[-1]), assignment, conclusion)
    return Preview(verdicts, conclusion, summary)
