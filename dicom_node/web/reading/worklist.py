"""The worklist. Its columns are the fields of `CaseRow`, drawn by `worklist_rows.html`."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from pydantic import ConfigDict, Field

from dicom_node.cases.worklist import WAITING, CaseRow, worklist
from dicom_node.results.assignment import Lane
from dicom_node.web.core.auth import READERS, AuthenticatedRequest, allow
from dicom_node.web.core.lookup import Page, Paging
from dicom_node.web.core.pages import page
from storage.tables.cases import CaseState

LISTS = {
    "mine": ("Mine to read", WAITING),
    "arbitration": ("Disagreements", (CaseState.ARBITRATION,)),
    "waiting": ("All waiting", WAITING),
    "read": ("Read by me", tuple(CaseState)),
    "closed": ("Closed", (CaseState.CLOSED,)),
    "routine": ("Routine", (CaseState.ROUTINE,)),
    "all": ("All", tuple(CaseState)),
}


router = APIRouter(tags=["reading"])


class CaseSearch(Paging):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)

    show: Literal["mine", "arbitration", "waiting", "read", "closed", "routine", "all"] = "mine"
    lane: Lane | Literal[""] = ""
    search: str = Field(default="", description="Parts of a name, patient ID or accession.")


Search = Annotated[CaseSearch, Query()]
Searching = Annotated[AuthenticatedRequest, allow(READERS, "search cases")]
Polling = Annotated[AuthenticatedRequest, allow(READERS, "refresh worklist", unattended=True)]


@router.get("/api/v1/cases")
def search_cases(auth: Searching, search: Search) -> Page[CaseRow]:
    """Waiting cases come urgent first, then oldest first; any others, newest first."""
    with auth.database.read() as session:
        rows = worklist(
            session,
            auth.reader if search.show == "mine" else None,
            LISTS[search.show][1],
            search.lane,
            search.search,
            search.limit + 1,
            search.offset,
            read_by=auth.reader if search.show == "read" else None,
        )
    return Page.of(rows, search)


@router.get("/worklist", include_in_schema=False)
def worklist_page(auth: Searching, search: Search) -> Response:
    titles = {name: title for name, (title, _) in LISTS.items()}
    if not auth.reader.senior:
        del titles["arbitration"]
    values = {"found": search_cases(auth, search), "lists": titles, "lanes": list(Lane)}
    return page(auth.request, "worklist.html", search=search, **values)


@router.get("/worklist/rows", include_in_schema=False)
def worklist_rows(auth: Polling, search: Search) -> Response:
    return page(auth.request, "worklist_rows.html", search=search, found=search_cases(auth, search))
