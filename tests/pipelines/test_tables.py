import csv
import io
from datetime import date

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipelines import tables
from pipelines.errors import InputError
from pipelines.tables import read_table

CLEAN = "patient,age,size_mm,sex\nMüller,61,12.5,F\nB7,48,,M\nC,70,1.234,F\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
EXPECTED = [("Müller", 61, 12.5, "F"), ("B7", 48, None, "M"), ("C", 70, 1.234, "F")]


def read(path):
    return [
        (
            row["patient"].text(),
            row["age"].number(0, 120),
            row["size_mm"].number(),
            row["sex"].choice({"F": ["female"], "M": ["male"]}),
        )
        for row in read_table(path, ["patient", "age"], {"sex": ["gender"]}).rows
    ]


def workbook(path, *sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        SEMICOLONS.replace("\n", "\r\n").encode("cp1252"),
        CLEAN.replace("\n", "\r").encode(),
        f"sep=;\nCysts, 2024;;;\n;;;\n{SEMICOLONS}\n\n;;;\n".encode(),
        CLEAN.replace("size_mm,sex", " Size (mm) ,GENDER").replace(",F", ", female ").encode(),
        CLEAN.replace("48,,", "48,N/A,").replace("B7", "patient,age,size_mm,sex\nB7").encode(),
        CLEAN.replace("12.5", '"12,5"').replace("1.234", '"1,234"').rstrip().encode(),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, data):
    (tmp_path / "t.csv").write_bytes(data)
    assert read(tmp_path / "t.csv") == EXPECTED


def test_a_workbook_is_read_from_the_one_sheet_that_has_the_table(tmp_path):
    rows = [["Cohort"], [], ["Patient", "Age", "size mm", "sex"], *EXPECTED]
    assert read(workbook(tmp_path / "t.xlsx", [["notes"]], rows)) == EXPECTED
    with pytest.raises(InputError, match="on the sheets Sheet1, Sheet2"):
        read(workbook(tmp_path / "t.xlsx", rows, rows))
    with pytest.raises(InputError, match="C7, column size_mm: '2024-05-12"):
        read(workbook(tmp_path / "t.xlsx", [*rows, ["D", 50, date(2024, 5, 12)]]))
    (tmp_path / "t.xlsx").write_bytes((tmp_path / "t.xlsx").read_bytes()[:900])
    with pytest.raises(InputError, match="cannot be read as CSV or xlsx"):
        read(tmp_path / "t.xlsx")


def test_a_no_break_space_is_a_space(tmp_path):
    (tmp_path / "t.csv").write_text("patient,age\nB\N{NO-BREAK SPACE}7,48\n", encoding="utf-8")
    assert read(tmp_path / "t.csv")[0][0] == "B 7"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\n" + CLEAN.replace("48", "old"), "t.csv: B5, column age: 'old' is not a plain"),
        (CLEAN.replace("48", "1948"), "B3, column age: 1948 cannot be right: it is over 120"),
        (CLEAN.replace("48", "1e999"), "B3, column age: '1e999' is not a plain number"),
        (CLEAN.replace(",M", ",2"), "D3, column sex: '2' is not one of F, M"),
        (SEMICOLONS.replace("1,234", "1.234"), "C4, column size_mm: '1.234' may mean 1234 or"),
        (SEMICOLONS.replace("12,5", "12"), "C4, column size_mm: '1,234' may mean"),
        (CLEAN.replace("12.5", "12,5"), "row 2 has more cells than the header"),
        (CLEAN.replace("B7", '"B7'), "row 3 opens a quote"),
        (CLEAN.replace("age", "years"), "has no column age; its header must name patient, age"),
        (CLEAN.replace("size_mm", "Age"), "columns B and C are both age"),
        ("patient,age\n", "no rows under its header"),
        ("", "has no column patient, age"),
    ],
)
def test_what_cannot_be_read_in_one_way_is_refused_by_its_place(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=message):
        read(tmp_path / "t.csv")


@pytest.mark.parametrize("limit", ["MAX_MB", "MAX_UNPACKED_MB", "MAX_CELLS", "MAX_COLUMNS"])
def test_a_table_over_a_limit_is_refused(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(tables, limit, 0)
    with pytest.raises(InputError, match="over the limit"):
        read(workbook(tmp_path / "t.xlsx", [["patient", "age"], ["A", 3]]))


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), max_size=5),
    st.sampled_from(",;\t"),
    st.sampled_from(".,"),
)
def test_numbers_come_back_exactly(tmp_path_factory, numbers, separator, mark):
    numbers, text = [0.5, *numbers], io.StringIO()
    rows = [["id", "x"], *(["a", repr(number).replace(".", mark)] for number in numbers)]
    csv.writer(text, delimiter=separator).writerows(rows)
    path = tmp_path_factory.getbasetemp() / "numbers.csv"
    path.write_text(text.getvalue())
    assert [row["x"].number() for row in read_table(path, ["id", "x"]).rows] == numbers
