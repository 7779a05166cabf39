"""The xlsx writer, read back."""

import tempfile
from datetime import UTC, date, datetime
from io import BytesIO

import openpyxl
import pytest

from dicom_node.reports import spreadsheet
from dicom_node.reports.spreadsheet import write_xlsx
from pipelines.errors import InputError


def test_text_stays_text_in_a_workbook_and_other_values_keep_their_types():
    at = datetime(2026, 3, 4, 5, 6, tzinfo=UTC)
    row = ["=1+1", "0\x0107\uffff", "00012345", "#N/A", -3.5, None, True, date(2026, 3, 4), at]
    write_xlsx(file := BytesIO(), list("abcdefghi"), iter([row]), frozen_columns=3)
    sheet = openpyxl.load_workbook(file).worksheets[0]
    assert [cell.value for cell in sheet[2]] == [
        *("=1+1", "0 07 ", "00012345", "#N/A", -3.5, None, True),
        *(datetime(2026, 3, 4), at.astimezone().replace(tzinfo=None)),
    ]
    assert [cell.data_type for cell in sheet[2][:4]] == ["s"] * 4
    assert sheet.freeze_panes == "D2"


def test_too_many_rows_are_refused_and_leave_no_copy_behind(monkeypatch, tmp_path):
    monkeypatch.setattr(spreadsheet, "MAX_XLSX_ROWS", 2)
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    with pytest.raises(InputError, match="up to 2 rows"):
        write_xlsx(BytesIO(), ["patient"], [["a"], ["b"], ["c"]])
    assert not list(scratch.iterdir())
