"""The lists of studies, findings, errors and audit entries: as pages, CSV, xlsx and JSON."""

import io
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field
from sqlalchemy import select
from sqlalchemy.orm import Session

from dicom_node.accounts.users import plain_name
from dicom_node.admin.log_export import write_workbook
from dicom_node.admin.log_search import FINDINGS, LogSearch
from dicom_node.admin.remedies import REMEDIES
from dicom_node.reports.spreadsheet import write_csv
from dicom_node.results.assignment import Lane
from dicom_node.runtime.times import Moment
from dicom_node.web.core.auth import ADMINISTRATORS, AuthenticatedRequest, allow
from dicom_node.web.core.forms import if_refused
from dicom_node.web.core.lookup import Page, Paging
from dicom_node.web.core.pages import page
from pipelines.errors import InputError
from storage import queries
from storage.error_kinds import ErrorKind
from storage.queries import Filters, Row
from storage.tables.core import Study, StudyStatus

router = APIRouter(tags=["console"])

MAX_EXPORTED = {"csv": 250_000, "xlsx": 25_000}  # a workbook is slow to write
XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
GROUPS_PER_KIND = 5
_CHOICES: dict[str, object] = {
    "statuses": list(StudyStatus),
    "lanes": list(Lane),
    "findings": list(FINDINGS),
    "kinds": {kind: remedy.title for kind, remedy in REMEDIES.items()},
    "remedies": REMEDIES,
}


class PagedSearch(Paging, LogSearch):
    pass


class ErrorSearch(PagedSearch):
    kind: ErrorKind | Literal[""] = ""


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
    lane: str | None = Field(description="Of its case; null if it has none.")


class FindingRow(BaseModel):
    study_uid: str
    patient_id: str
    patient_name: str
    accession: str
    study_date: str
    received: Moment
    lane: str
    state: str
    label: str
    kind: str
    ai_diagnosis: str | None = Field(description="Null if only readers found it.")
    ai_grade: str | None
    ai_size_mm: float | None = Field(description="The long axis, or a duct's calibre.")
    class_validated: bool | None = Field(description="Null unless a classifier named the cyst.")
    final_diagnosis: str | None = Field(description="As signed; null until the case is closed.")
    final_grade: str | None
    final_size_mm: float | None
    outcome: str | None = Field(description="Of the whole case.")


class ErrorRow(BaseModel):
    at: Moment
    study_uid: str | None
    message: str
    kind: str


class AuditRow(BaseModel):
    at: Moment
    user_name: str
    address: str
    action: str
    outcome: str
    study_uid: str | None
    detail: str


def _errors_shown(auth: AuthenticatedRequest, search: ErrorSearch) -> dict[str, Any]:
    """The errors of the kind that was asked for, or else each kind's newest groups of repeats."""
    filters = search.filters(auth.settings, search.limit + 1, search.offset)
    with auth.database.read() as session:
        if search.kind:
            found = Page.of(queries.errors(session, filters, search.kind), search)
        else:
            groups = queries.error_groups(session, filters, GROUPS_PER_KIND)
            found = Page(rows=groups, next_offset=None)
        named = select(Study).where(Study.uid.in_({row["study_uid"] for row in found.rows}))
        return {"found": found, "studies": {study.uid: study for study in session.scalars(named)}}


def _add_list(
    name: str,
    row_type: type[BaseModel],
    search_type: type[PagedSearch],
    query_for: Callable[[Any], Callable[[Session, Filters], list[Row]]],
    template: str,
    shown: Callable[[AuthenticatedRequest, Any], dict[str, Any]] | None = None,
) -> None:
    """An export has the fields of `row_type`. `shown` is for a page that differs from the API."""
    Search: Any = Annotated[search_type, Query()]
    Searching = Annotated[AuthenticatedRequest, allow(ADMINISTRATORS, f"search {name}")]
    Exporting = Annotated[AuthenticatedRequest, allow(ADMINISTRATORS, f"export {name}")]
    columns = list(row_type.model_fields)

    def rows_of(auth: AuthenticatedRequest, search: Search, limit: int, offset: int) -> list[Row]:
        with auth.database.read() as session:
            return query_for(search)(session, search.filters(auth.settings, limit, offset))

    def list_page(auth: AuthenticatedRequest, search: Search, **found: object) -> Response:
        values = {"name": name, "search": search, "peers": auth.settings.peers, "found": None}
        return page(auth.request, template, **_CHOICES | values | found)

    def exported(auth: AuthenticatedRequest, search: Search, suffix: str) -> list[Row]:
        """Every match, not only one page."""
        if_refused(auth.request, lambda: list_page(auth, search))
        rows = rows_of(auth, search, (most := MAX_EXPORTED[suffix]) + 1, 0)
        if len(rows) > most:
            raise InputError(
                f"an export as {suffix} has up to {most:,} rows; "
                f"narrow the dates, or use `pancreas-node log --{suffix}`"
            )
        return rows

    def download(content: bytes, suffix: str, media_type: str) -> Response:
        disposition = f'attachment; filename="{name}.{suffix}"'
        return Response(content, 200, {"Content-Disposition": disposition}, media_type)

    @router.get(f"/api/v1/{name}", name=f"search_{name}", response_model=Page[row_type])  # type: ignore[valid-type]
    def find(auth: Searching, search: Search) -> Any:
        """The newest first."""
        return Page.of(rows_of(auth, search, search.limit + 1, search.offset), search)

    @router.get(f"/{name}", include_in_schema=False)
    def show(auth: Searching, search: Search) -> Response:
        if_refused(auth.request, lambda: list_page(auth, search))
        found = shown(auth, search) if shown else {"found": find(auth, search)}
        return list_page(auth, search, **found)

    @router.get(f"/{name}.csv", include_in_schema=False)
    def export_csv(auth: Exporting, search: Search) -> Response:
        rows, text = exported(auth, search, "csv"), io.StringIO()
        write_csv(text, columns, ([row[column] for column in columns] for row in rows))
        # Without the BOM, Excel guesses another encoding.
        return download(text.getvalue().encode("utf-8-sig"), "csv", "text/csv")

    @router.get(f"/{name}.xlsx", include_in_schema=False)
    def export_xlsx(auth: Exporting, search: Search) -> Response:
        write_workbook(book := io.BytesIO(), columns, exported(auth, search, "xlsx"))
        return download(book.getvalue(), "xlsx", XLSX)


_add_list("studies", StudyRow, PagedSearch, lambda _: queries.studies, "studies.html")
_add_list("findings", FindingRow, PagedSearch, lambda _: queries.findings, "findings_list.html")
_add_list(
    "errors",
    ErrorRow,
    ErrorSearch,
    lambda search: partial(queries.errors, kind=search.kind),
    "errors.html",
    _errors_shown,
)
_add_list(
    "audit",
    AuditRow,
    AuditSearch,
    lambda search: partial(queries.audit, user_name=plain_name(search.user)),
    "audit.html",
)
