"""Tables that a spreadsheet shows as they are: CSV and xlsx."""

import csv
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from tempfile import TemporaryFile
from typing import IO, TextIO

from pipelines.errors import InputError

MAX_XLSX_ROWS = 1_048_575  # a sheet's, less the header
_NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def write_csv(file: TextIO, columns: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    def inert(cell: object) -> object:  # a spreadsheet would run it as a formula
        is_formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
        return f"'{cell}" if is_formula else cell

    # Quoted throughout, since some spreadsheets also split at a semicolon.
    writer = csv.writer(file, quoting=csv.QUOTE_ALL, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows(map(inert, row) for row in rows)


def write_xlsx(
    file: IO[bytes],
    columns: Sequence[str],
    rows: Iterable[Iterable[object]],
    frozen_columns: int = 0,
) -> None:
    """One sheet, written row by row. Text stays text; numbers and dates keep their types."""
    from openpyxl import Workbook  # slow to import, and most callers want CSV
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.utils import get_column_letter

    def cell_of(value: object) -> object:
        if isinstance(value, datetime) and value.tzinfo:  # the format knows no time zones
            return value.astimezone().replace(tzinfo=None)
        if not isinstance(value, str):
            return value
        if not value:
            return None
        cell = WriteOnlyCell(sheet, _NOT_IN_XML.sub(" ", value))
        # Never a formula, and an ID keeps its zeros when the cell is edited.
        cell.data_type, cell.number_format = "s", "@"
        return cell

    book = Workbook(write_only=True)
    sheet = book.create_sheet()
    sheet.freeze_panes = f"{get_column_letter(frozen_columns + 1)}2"
    for number, name in enumerate(columns, 1):  # a date in too narrow a column shows as ####
        sheet.column_dimensions[get_column_letter(number)].width = max(20, len(name) + 2)
    try:
        sheet.append(list(map(cell_of, columns)))
        for number, row in enumerate(rows, 1):
            if number > MAX_XLSX_ROWS:
                raise InputError(f"an xlsx sheet holds up to {MAX_XLSX_ROWS:,} rows; use CSV")
            sheet.append(list(map(cell_of, row)))
    except BaseException:
        with suppress(Exception), TemporaryFile() as discarded:
            book.save(discarded)  # only this removes the library's temporary copy of the rows
        raise
    book.save(file)
