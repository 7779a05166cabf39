"""Looking things up for a route: one page of a list, or one study."""

from typing import Generic, Self, TypeVar

from fastapi import HTTPException
from pydantic import BaseModel, Field
from sqlalchemy.orm import Session

from storage.tables.core import Study

Item = TypeVar("Item")


class Paging(BaseModel):
    limit: int = Field(default=50, ge=1, le=1000)
    offset: int = Field(default=0, ge=0, lt=2**31)


class Page(BaseModel, Generic[Item]):
    rows: list[Item]
    next_offset: int | None = Field(description="Null on the last page.")

    @classmethod
    def of(cls, rows: list[Item], paging: Paging) -> Self:
        """Query one row more than the limit: it shows whether there is a next page."""
        next_offset = paging.offset + paging.limit if len(rows) > paging.limit else None
        return cls(rows=rows[: paging.limit], next_offset=next_offset)


def study_or_404(session: Session, study_uid: str) -> Study:
    if (study := session.get(Study, study_uid)) is None:
        raise HTTPException(404, "the log has no such study")
    return study
