"""Tables as people save them: CSV with any usual separator and decimal mark, or xlsx."""

import csv
import io
import math
import re
import warnings
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime
from functools import cache, cached_property, lru_cache
from itertools import islice
from pathlib import Path
from typing import TypeVar

import charset_normalizer
import openpyxl
from openpyxl.utils import get_column_letter

from pipelines.errors import InputError, as_input_error

T = TypeVar("T")
Value = str | float  # a float only where a workbook holds a number
Line = tuple[int, list[Value]]  # with the row's number in a spreadsheet

MAX_MB, MAX_UNPACKED_MB, MAX_CELLS, MAX_COLUMNS = 50, 250, 5_000_000, 16_384
MAX_TITLE_ROWS = 50
_BLANKS = {"", "-", "–", "—", "na", "n/a", "#n/a", "nan", "null"}
_NUMBER = re.compile(r"[+-]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][+-]?[0-9]+)?")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}([.,])[0-9]{3}")
_ROUNDED = re.compile(r"[0-9]([.,][0-9]+)?E\+[0-9]+", re.IGNORECASE)
_TIME = re.compile(r"[ T,]+[0-9]{1,2}:[0-9]{2}.*")
# Of a date whose parts have spaces between them. Those with the year first or a named month:
_PLAIN_DATES = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%Y %b %d")
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, TypeError, SyntaxError)


@lru_cache(maxsize=4096)  # a column's name and a choice's spellings are folded for every row
def folded(text: str) -> str:
    """What is left to compare of a name or a choice: `Reader-1` and `reader 1` are the same."""
    return re.sub(r"[\W_]+", "", text.casefold())


def folded_id(text: str) -> str:
    """Separators stay, since 1-11 is not 11-1. A spreadsheet drops leading zeros."""
    words = re.sub(r"[\W_]+", " ", text.casefold()).strip()
    return words.lstrip("0") or words[:1]


def _dates(text: str) -> dict[bool, date]:
    """What the text may mean, by whether the day comes before the month in this table."""
    text = re.sub(r"^([0-9]{4})([0-9]{2})([0-9]{2})$", r"\1 \2 \3", _TIME.sub("", text[:80]))
    words = " ".join(re.findall(r"[0-9]+|[^\W0-9_]+", text))
    meanings = {}
    for day_first, order in ((True, "%d %m"), (False, "%m %d")):
        for form in (*_PLAIN_DATES, f"{order} %Y", f"{order} %y"):
            with suppress(ValueError):
                meanings[day_first] = datetime.strptime(words, form).date()
                break
    return meanings


@dataclass(frozen=True)
class TableRow:
    """`row["age"]` is a cell, which is empty if the table has no such column."""

    table: "Table" = field(repr=False)
    number: int
    values: Sequence[Value]

    def __getitem__(self, column: str) -> "Cell":
        index = self.table.index(column)
        return Cell(self, column, index)


@dataclass(frozen=True)
class Cell:
    row: TableRow
    column: str
    index: int | None

    @property
    def _value(self) -> Value:
        values = self.row.values
        return "" if self.index is None or self.index >= len(values) else values[self.index]

    def fault(self, why: str) -> InputError:
        """To raise. It names the file and the cell."""
        letter = "row " if self.index is None else get_column_letter(self.index + 1)
        place = f"{letter}{self.row.number}, column {self.column}"
        return InputError(f"{self.row.table.path}: {place}: {why}")

    def text(self) -> str:
        """Empty for an empty cell, a dash, NA and the like."""
        value = self._value
        text = value if isinstance(value, str) else repr(value).removesuffix(".0")
        return "" if text.casefold() in _BLANKS else text

    def identifier(self) -> str:
        """The text of an ID, which is refused if a spreadsheet has taken it for a number."""
        if _ROUNDED.fullmatch(text := self.text()):
            raise self.fault("a spreadsheet has rounded this ID; import the column as text")
        return re.sub(r"^([0-9]+)\.0$", r"\1", text)

    def day(self, day_first: bool | None = None) -> date | None:
        """None for an empty cell. Without `day_first`, the column must show how to read 1/2/24."""
        if not (text := self.text()):
            return None
        table = self.row.table
        if not (meanings := table.dates(text)):
            raise self.fault(f"{text[:40]!r} is not a date, such as 2024-12-31")
        orders = table.date_orders(self.column) if day_first is None else {day_first}
        if len(orders) == 1:
            meanings = {order: day for order, day in meanings.items() if order in orders}
        if len(days := sorted(set(meanings.values()))) == 1:
            return days[0]
        why = f"may mean {days[0]} or {days[1]}" if days else "has its day and month swapped"
        raise self.fault(f"{text!r} {why}; write dates as 2024-12-31, or give --dates their order")

    def number(self, minimum: float = -math.inf, maximum: float = math.inf) -> float | None:
        """None for an empty cell."""
        if not (text := self.text().replace("−", "-")):
            return None
        if not _NUMBER.fullmatch(text) or not math.isfinite(value := float(text.replace(",", "."))):
            raise self.fault(f"{text[:40]!r} is not a plain number, such as 12.5")
        mark = _MAYBE_THOUSANDS.fullmatch(text) if isinstance(self._value, str) else None
        if mark and self.row.table.decimal_marks != {mark[1]}:
            raise self.fault(
                f"{text!r} may mean {text.replace(mark[1], '')} or about {value:.1f}; "
                "use one decimal mark throughout, and no separator for thousands"
            )
        if not minimum <= value <= maximum:
            bound = f"under {minimum:g}" if value < minimum else f"over {maximum:g}"
            raise self.fault(f"{text} cannot be right: it is {bound}")
        return value

    def choice(self, choices: Mapping[T, Collection[str]]) -> T | None:
        """The key whose spellings hold the cell's text; a key that is text spells itself too.

        None for an empty cell.
        """
        if not (text := self.text()):
            return None
        names = []
        for key, others in choices.items():
            spellings = [str(key), *others] if isinstance(key, str) else list(others)
            if folded(text) in map(folded, spellings):
                return key
            names.append(spellings[0])
        raise self.fault(f"{text[:40]!r} is not one of {', '.join(names)}")


class Table:
    """The rows under the header, without the empty ones. `"age" in table` asks for a column."""

    def __init__(
        self, path: Path, lines: list[Line], names: Mapping[str, str], separator: str
    ) -> None:
        self.path, self._separator = path, separator
        (_, header), *body = lines
        self.dates = cache(_dates)
        self._date_orders: dict[str, set[bool]] = {}
        self._indexes: dict[str, list[int]] = {}
        self.columns: dict[str, Value] = {}  # by their folded names, as the header spells them
        for index, name in enumerate(_names(header, names)):
            self.columns[name] = header[index]
            self._indexes.setdefault(name, []).append(index)
        # Tables that were pasted one under another repeat their header.
        self.rows = [TableRow(self, number, values) for number, values in body if values != header]
        for row in self.rows:
            if separator and any(row.values[len(header) :]):
                raise InputError(
                    f"{path}: row {row.number} has more cells than the header; "
                    f"put quotes around a value that holds {separator!r}"
                )

    def __contains__(self, column: str) -> bool:
        return self.index(column) is not None

    def index(self, column: str) -> int | None:
        if len(indexes := self._indexes.get(folded(column), [])) > 1:
            letters = (get_column_letter(index + 1) for index in indexes[:2])
            raise InputError(
                f"{self.path}: columns {' and '.join(letters)} are both {column}; rename one"
            )
        return indexes[0] if indexes else None

    def other_columns(self, known: Iterable[str]) -> list[str]:
        """As the header spells them."""
        ignored = {"", *map(folded, known)}
        return [str(spelled) for name, spelled in self.columns.items() if name not in ignored]

    def date_orders(self, column: str) -> set[bool]:
        """Whether the day is first, by the dates that can be read in one way only, as 31/1/24."""
        if column not in self._date_orders:
            each = (self.dates(row[column].text()) for row in self.rows)
            self._date_orders[column] = {order for one in each if len(one) == 1 for order in one}
        return self._date_orders[column]

    @cached_property
    def decimal_marks(self) -> set[str]:
        """By the numbers that can be read in one way only, such as 0,5."""
        texts = (value for row in self.rows for value in row.values if isinstance(value, str))
        plain = (t for t in texts if _NUMBER.fullmatch(t) and not _MAYBE_THOUSANDS.fullmatch(t))
        marks = {mark for text in plain for mark in ".," if mark in text}
        return marks or ({"."} if self._separator == "," else set())


def read_table(
    path: Path,
    required: Collection[str],
    other_names: Mapping[str, Collection[str]] | None = None,
    one_of: Collection[str] = (),
    may_be_empty: bool = False,
) -> Table:
    """The header is the first row that has the required columns and any `one_of` those.

    A column may go by its other names.
    """
    either = [" or ".join(one_of)] if one_of else []
    names = {
        folded(o): folded(name) for name, others in (other_names or {}).items() for o in others
    }
    if not path.is_file():
        raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}")
    if path.stat().st_size > MAX_MB * 2**20:
        raise InputError(f"{path} is over the limit of {MAX_MB} MB for a table")
    data = path.read_bytes()
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{path} is an old .xls or has a password; save it as plain xlsx or CSV")
    is_workbook = data.startswith(b"PK\x03\x04")
    found: dict[str, Table] = {}
    lacking = [*required, *either]
    with (
        as_input_error(f"{path} cannot be read as CSV or xlsx", csv.Error, OSError, *_DAMAGE),
        warnings.catch_warnings(action="ignore"),  # of workbook features that are not read
    ):
        for name, rows in _sheets(path, data) if is_workbook else _splits(path, data):
            lines = _filled(path, rows)
            for line in islice(lines, MAX_TITLE_ROWS + 1):
                present = set(_names(line[1], names))
                absent = [column for column in required if folded(column) not in present]
                absent += [] if present.intersection(map(folded, one_of)) else either
                lacking = min(lacking, absent, key=len)
                if not absent:
                    found[name] = Table(path, [line, *lines], names, "" if is_workbook else name)
                    break
            if found and not is_workbook:
                break
    found = {name: table for name, table in found.items() if table.rows} or found
    if len(found) > 1:
        raise InputError(f"{path} has such a table on the sheets {', '.join(found)}; keep one")
    if not found:
        needed = ", ".join([*required, *either])
        raise InputError(
            f"{path} has no column {', '.join(lacking)}; its header must name {needed}"
        )
    if not ((table := found.popitem()[1]).rows or may_be_empty):
        raise InputError(f"{path} has no rows under its header")
    return table


def _names(header: Iterable[Value], names: Mapping[str, str]) -> list[str]:
    return [names.get(name, name) for name in (folded(str(value)) for value in header)]


def _filled(path: Path, rows: Iterable[Sequence[object]]) -> Iterator[Line]:
    cells = 0
    for number, row in enumerate(rows, 1):
        cells += len(row) or 1
        if cells > MAX_CELLS or len(row) > MAX_COLUMNS:
            raise InputError(
                f"{path} is over the limit of {MAX_CELLS:,} cells or {MAX_COLUMNS:,} columns"
            )
        values = [_value(cell) for cell in row]
        if any(value != "" for value in values):
            yield number, values


def _value(cell: object) -> Value:
    if isinstance(cell, float):
        return cell
    text = "" if cell is None else str(cell).replace("\N{NO-BREAK SPACE}", " ").strip()
    # An apostrophe keeps a spreadsheet from taking what follows for a formula.
    return text[1:] if text.startswith(("'=", "'+", "'-", "'@")) else text


def _splits(path: Path, data: bytes) -> Iterator[tuple[str, Iterable[Sequence[object]]]]:
    """The text, split by each separator in turn."""
    text = charset_normalizer.from_bytes(
        data, threshold=10, cp_isolation=["utf_8", "utf_16", "cp1252"], preemptive_behaviour=False
    ).best()
    if text is None:
        raise InputError(f"{path} is neither text nor xlsx; save it as CSV in UTF-8")
    for separator in ",;\t|":
        yield separator, _records(path, str(text), separator)


def _records(path: Path, text: str, separator: str) -> Iterator[list[str]]:
    # The added line ends up within a cell if a quote is left open, which would swallow rows.
    file = io.StringIO(f"{text}\n\0", newline="")
    for number, row in enumerate(csv.reader(file, delimiter=separator, skipinitialspace=True), 1):
        if row == ["\0"]:
            return
        if number > 1 and row and row[-1].endswith("\n\0"):
            raise InputError(f"{path}: row {number} opens a quote that is never closed")
        yield row


def _sheets(path: Path, data: bytes) -> Iterator[tuple[str, Iterable[Sequence[object]]]]:
    members = zipfile.ZipFile(io.BytesIO(data)).infolist()
    if sum(member.file_size for member in members) > MAX_UNPACKED_MB * 2**20:
        raise InputError(f"{path} unpacks to over the limit of {MAX_UNPACKED_MB} MB")
    for sheet in openpyxl.load_workbook(
        io.BytesIO(data), read_only=True, data_only=True
    ).worksheets:
        if sheet.sheet_state == "visible":
            sheet.reset_dimensions()  # some programs misstate them
            yield sheet.title, sheet.iter_rows(values_only=True)
