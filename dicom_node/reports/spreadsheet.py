"""CSV that a spreadsheet shows as it is."""

import csv
from collections.abc import Iterable, Sequence
from typing import TextIO


def write_csv(file: TextIO, columns: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    def inert(cell: object) -> object:  # a spreadsheet would run it as a formula
        is_formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
        return f"'{cell}" if is_formula else cell

    # Quoted throughout, since some spreadsheets also split at a semicolon.
    writer = csv.writer(file, quoting=csv.QUOTE_ALL, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows(map(inert, row) for row in rows)
