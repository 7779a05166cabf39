"""The log's three lists, a page at a time, for the console and the API alike."""

import io
from collections.abc import Callable, Sequence
from functools import partial
from typing import Generic, TypeVar

from fastapi import HTTPException, Response
from pydantic import BaseModel, Field
from sqlalchemy.orm import Session

from dicom_node.accounts import users
from dicom_node.admin.log_search import LogSearch
from dicom_node.reports.spreadsheet import write_csv
from dicom_node.web.core.auth import AuthenticatedRequest
from storage import queries
from storage.queries import Filters, Row
from storage.tables.core import Study

Lister = Callable[[Session, Filters], list[Row]]
Item = TypeVar("Item")

MAX_EXPORTED = 250_000


class Paged(LogSearch):
    limit: int = Field(default=50, ge=1, le=1000)
    offset: int = Field(default=0, ge=0, lt=2**31)


class AuditSearch(Paged):
    user: str = ""

    @property
    def lister(self) -> Lister:
        return partial(queries.audit, user_name=users.plain_name(self.user))


class Page(BaseModel, Generic[Item]):
    rows: list[Item]
    next_offset: int | None = Field(description="Null on the last page.")


def find(visit: AuthenticatedRequest, lister: Lister, search: Paged) -> Page[Row]:
    with visit.database.read() as session:
        rows = lister(session, search.filters(visit.settings, search.limit + 1, search.offset))
    more = len(rows) > search.limit
    return Page(
        rows=rows[: search.limit], next_offset=search.offset + search.limit if more else None
    )


def export(
    visit: AuthenticatedRequest,
    lister: Lister,
    search: LogSearch,
    columns: Sequence[str],
    name: str,
) -> Response:
    """Every match, whatever the page."""
    with visit.database.read() as session:
        rows = lister(session, search.filters(visit.settings, MAX_EXPORTED + 1))
    if len(rows) > MAX_EXPORTED:
        raise HTTPException(400, f"an export has up to {MAX_EXPORTED:,} rows; narrow the dates")
    text = io.StringIO()
    write_csv(text, columns, ([row[column] for column in columns] for row in rows))
    return Response(
        text.getvalue().encode("utf-8-sig"),  # without the mark, Excel guesses another encoding
        media_type="text/csv",
        headers={"Content-Disposition": f'attachment; filename="{name}.csv"'},
    )


def study_called(session: Session, study_uid: str) -> Study:
    if (study := session.get(Study, study_uid)) is None:
        raise HTTPException(404, "the log has no such study")
    return study
