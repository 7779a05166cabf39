"""What a reader may see of a case. Only `case_view` shows verdicts, and it blinds the readers."""

from dataclasses import dataclass

from pydantic import BaseModel, Field
from sqlalchemy import select
from sqlalchemy.orm import Session

from dicom_node.cases.state import assignment_of, case_of, progress_of, visible_readings
from dicom_node.cases.worklist import CaseRow, case_row
from dicom_node.results.assignment import Assignment
from dicom_node.runtime.times import Moment
from dicom_node.triage import machine
from dicom_node.triage.conclusion import Conclusion
from dicom_node.triage.machine import ReadingRole
from dicom_node.triage.verdicts import Reader, Verdict
from storage.tables.cases import Reading


class ReadingRow(BaseModel):
    reader: str
    role: ReadingRole
    at: Moment
    version: int
    counts: bool = Field(description="False once it was corrected, or the findings changed.")
    verdicts: dict[str, Verdict]
    comment: str
    reset_by: str | None = Field(description="Who had reset the reader's password shortly before.")


@dataclass(frozen=True)
class CaseView:
    listed: CaseRow
    assignment: Assignment
    flagged_by: str | None
    flag_comment: str | None
    readings: list[ReadingRow]
    conclusion: Conclusion | None
    role: ReadingRole | None  # what the viewer may record


def case_view(session: Session, study_uid: str, viewer: Reader | None = None) -> CaseView:
    """While the case awaits a first or second reading, only the viewer's own readings are in it.

    Give a `viewer` only if they are authenticated.
    """
    case = case_of(session, study_uid)
    progress = progress_of(case)
    latest = {reading.reader_key: reading for reading in case.current_readings}.values()
    stored = ReadingRow.model_fields.keys() - {"counts"}
    readings = [
        ReadingRow(counts=reading in latest, **{name: getattr(reading, name) for name in stored})
        for reading in visible_readings(case, viewer)
    ]
    return CaseView(
        case_row(session, study_uid),
        assignment_of(case),
        case.flagged_by,
        case.flag_comment,
        readings,
        progress.conclusion,
        machine.role_for(progress, viewer) if viewer else None,
    )


def signed_after_a_reset(session: Session, reader: Reader, limit: int = 100) -> list[Reading]:
    """The newest first, so that the account's owner can tell whether they are their own."""
    theirs = select(Reading).filter_by(reader_key=reader.key).where(Reading.reset_at.is_not(None))
    return list(session.scalars(theirs.order_by(Reading.id.desc()).limit(limit)))
