"""The log's rows as a workbook, in which IDs are text and dates are dates."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import IO, Any

from dicom_node.reports.spreadsheet import write_xlsx
from dicom_node.runtime.times import day_of
from storage.queries import Row


def write_workbook(file: IO[bytes], columns: Sequence[str], rows: Iterable[Row]) -> None:
    write_xlsx(file, columns, ([_cell(name, row[name]) for name in columns] for row in rows))


def _cell(column: str, value: Any) -> object:
    if column in ("at", "received"):
        return datetime.fromisoformat(value)
    if column == "study_date":
        return day_of(value) or value  # a tag that is no date stays as it came
    return value
