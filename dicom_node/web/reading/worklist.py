"""The lists of cases, for the page and the API alike."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from dicom_node.cases import views
from dicom_node.results.assignment import Lane
from dicom_node.triage.verdicts import Reader
from dicom_node.web.console.lists import Page
from dicom_node.web.console.overview import Moment
from dicom_node.web.core.auth import SENIORS, AuthenticatedRequest
from storage.tables.cases import CaseState

LISTS = {
    "mine": ("Mine to read", views.WAITING),
    "arbitration": ("Disagreements", (CaseState.ARBITRATION,)),
    "waiting": ("All waiting", views.WAITING),
    "read": ("Read by me", tuple(CaseState)),
    "closed": ("Closed", (CaseState.CLOSED,)),
    "routine": ("Routine", (CaseState.ROUTINE,)),
    "all": ("All", tuple(CaseState)),
}


class CaseSearch(BaseModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)

    show: Literal["mine", "arbitration", "waiting", "read", "closed", "routine", "all"] = "mine"
    lane: Lane | Literal[""] = ""
    search: str = Field(default="", description="Parts of a name, patient ID or accession.")
    limit: int = Field(default=50, ge=1, le=1000)
    offset: int = Field(default=0, ge=0, lt=2**31)


class CaseRow(BaseModel):
    study_uid: str
    state: CaseState
    lane: Lane
    urgent: bool
    opened: Moment
    closed: Moment | None
    outcome: str | None
    version: int
    readings_needed: int
    readings_used: int
    patient_id: str
    patient_name: str
    accession: str
    study_date: str
    description: str


def reader_of(visit: AuthenticatedRequest) -> Reader:
    return Reader(visit.user.name, visit.has(SENIORS))


def find_cases(visit: AuthenticatedRequest, asked: CaseSearch) -> Page[CaseRow]:
    reader = reader_of(visit)
    with visit.database.read() as session:
        rows = views.worklist(
            session,
            reader if asked.show == "mine" else None,
            LISTS[asked.show][1],
            asked.lane,
            asked.search,
            asked.limit + 1,
            asked.offset,
            read_by=reader if asked.show == "read" else None,
        )
    return Page(
        rows=[CaseRow(**row._asdict()) for row in rows[: asked.limit]],
        next_offset=asked.offset + asked.limit if len(rows) > asked.limit else None,
    )
