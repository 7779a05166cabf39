"""The lists of studies, errors and audit entries, each as a page, a CSV export and JSON."""

import io
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Response
from pydantic import BaseModel
from sqlalchemy.orm import Session

from dicom_node.accounts.users import plain_name
from dicom_node.admin.log_search import LogSearch
from dicom_node.reports.spreadsheet import write_csv
from dicom_node.runtime.times import Moment
from dicom_node.web.core.auth import ADMINISTRATORS, AuthenticatedRequest, allow
from dicom_node.web.core.lookup import Page, Paging
from dicom_node.web.core.pages import page
from pipelines.errors import InputError
from storage import queries
from storage.queries import Filters, Row
from storage.tables.core import StudyStatus

router = APIRouter(tags=["console"])

MAX_EXPORTED = 250_000


class PagedSearch(Paging, LogSearch):
    pass


class AuditSearch(PagedSearch):
    user: str = ""


class StudyRow(BaseModel):
    study_uid: str
    status: StudyStatus
    images: int
    patient_id: str
    patient_name: str
    accession: str
    study_date: str
    description: str
    sender: str
    received: Moment
    version: int | None
    reason: str


class ErrorRow(BaseModel):
    at: Moment
    study_uid: str | None
    message: str


class AuditRow(BaseModel):
    at: Moment
    user_name: str
    address: str
    action: str
    outcome: str
    study_uid: str | None
    detail: str


def _add_list(
    name: str,
    row_type: type[BaseModel],
    search_type: type[PagedSearch],
    query_for: Callable[[Any], Callable[[Session, Filters], list[Row]]],
) -> None:
    """The page is the template `NAME.html`, and the CSV has the fields of `row_type`."""
    Search: Any = Annotated[search_type, Query()]
    Searching = Annotated[AuthenticatedRequest, allow(ADMINISTRATORS, f"search {name}")]
    Exporting = Annotated[AuthenticatedRequest, allow(ADMINISTRATORS, f"export {name}")]

    def rows_of(auth: AuthenticatedRequest, search: Search, limit: int, offset: int) -> list[Row]:
        with auth.database.read() as session:
            return query_for(search)(session, search.filters(auth.settings, limit, offset))

    @router.get(f"/api/v1/{name}", name=f"search_{name}", response_model=Page[row_type])  # type: ignore[valid-type]
    def find(auth: Searching, search: Search) -> Any:
        """The newest first."""
        return Page.of(rows_of(auth, search, search.limit + 1, search.offset), search)

    @router.get(f"/{name}", include_in_schema=False)
    def show(auth: Searching, search: Search) -> Response:
        try:
            found, status, error = find(auth, search), 200, ""
        except InputError as refusal:
            found, status, error = Page.of([], search), 400, str(refusal)
        values = {"statuses": list(StudyStatus), "peers": auth.settings.peers, "error": error}
        return page(auth.request, f"{name}.html", status, search=search, found=found, **values)

    @router.get(f"/{name}.csv", include_in_schema=False)
    def export(auth: Exporting, search: Search) -> Response:
        rows = rows_of(auth, search, MAX_EXPORTED + 1, 0)  # every match, not only one page
        if len(rows) > MAX_EXPORTED:
            raise HTTPException(400, f"an export has up to {MAX_EXPORTED:,} rows; narrow the dates")
        text, columns = io.StringIO(), list(row_type.model_fields)
        write_csv(text, columns, ([row[column] for column in columns] for row in rows))
        return Response(
            text.getvalue().encode("utf-8-sig"),  # without the BOM, Excel guesses another encoding
            media_type="text/csv",
            headers={"Content-Disposition": f'attachment; filename="{name}.csv"'},
        )


_add_list("studies", StudyRow, PagedSearch, lambda _: queries.studies)
_add_list("errors", ErrorRow, PagedSearch, lambda _: queries.errors)
_add_list(
    "audit", AuditRow, AuditSearch, lambda s: partial(queries.audit, user_name=plain_name(s.user))
)
