"""`v_findings`, the searches for findings, and their export."""

import io
import json
from datetime import date, datetime

import openpyxl
import pytest
from alembic.migration import MigrationContext
from alembic.operations import Operations
from alembic.script import ScriptDirectory
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import text, update
from typer.testing import CliRunner

from dicom_node.admin.log_search import LogSearch
from dicom_node.cases.rejection import reject
from dicom_node.cli import app
from dicom_node.config.settings import Settings
from dicom_node.triage.machine import ReadingRole
from dicom_node.triage.verdicts import Reader
from dicom_node.web.console import lists
from storage import queries
from storage.tables.cases import Case, Reading
from storage.tables.core import Study
from tests.support import cases
from tests.support.paths import ROOT
from tests.support.site import Site

ANN, BOB, SUE = Reader("Ann"), Reader("Bob"), Reader("Sue", senior=True)


def sized(words, mm):
    return cases.verdict(words, measurements={"long_axis_mm": mm})


def view(database, columns="*"):
    with database.read() as session:
        query = text(f"SELECT {columns} FROM v_findings ORDER BY study_uid, label")
        return [tuple(row) for row in session.execute(query)]


def migrated_again(database):
    """The view, as the migration fills it from the cases and readings."""
    scripts = ScriptDirectory(str(ROOT / "storage/migrations")).walk_revisions()
    (script,) = (script for script in scripts if script.path.endswith("_findings.py"))
    with database.write() as session:
        session.execute(text("DROP VIEW v_findings"))
        session.execute(text("DROP TABLE findings"))
        with Operations.context(MigrationContext.configure(session.connection())):
            script.module.upgrade()
    return view(database)


@pytest.mark.slow
@cases.undrawn()
def test_a_row_follows_its_case_and_has_verdicts_only_once_that_is_closed(tmp_path, database_url):
    site = cases.Site(tmp_path, database_url=database_url)

    def rows():
        assert view(site.database) == migrated_again(site.database)
        return view(site.database, "ai_diagnosis, ai_size_mm, final_diagnosis, final_size_mm")

    site.analyse(pdac=[cases.solid()], duct_mm=6)
    unsigned = [("dilated duct", 6, None, None), ("solid tumour", 15, None, None)]
    assert rows() == unsigned
    site.read(ANN, {cases.SOLID: sized("SPN", 20), cases.DUCT: "no lesion"})
    assert rows() == unsigned
    assert site.read(BOB, "agree") == "arbitration"
    assert rows() == unsigned
    decided = {cases.SOLID: sized("neuroendocrine", 18), cases.DUCT: "no lesion"}
    site.read(SUE, decided, ReadingRole.ARBITRATION)
    dismissed = ("dilated duct", 6, "no lesion", None)
    assert rows() == [dismissed, ("solid tumour", 15, "neuroendocrine", 18)]

    site.analyse(pdac=[cases.solid()], long_axis_mm=21)  # other findings reopen the case
    assert rows() == [("solid tumour", 21, None, None)]
    assert [site.read(r, sized("solid tumour", mm)) for r, mm in ((ANN, 22), (BOB, 24))][
        1
    ] == "closed"
    assert rows() == [("solid tumour", 21, "solid tumour", 24)]
    with site.database.write() as session:
        session.execute(update(Reading).values(legacy=True))
    (signed,) = site.view().conclusion.findings
    assert (
        migrated_again(site.database)[0][-2] == signed.corrected.measurements["long_axis_mm"] == 23
    )
    site.database.engine.dispose()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """1: a signed IPMN. 2: a solid lesion, read once. 3: a dismissed one. 4: none. 5: rejected."""
    with Site(tmp_path_factory.mktemp("site") / "data") as site, cases.undrawn():

        def add(uid, day, **found):
            return site.add_case(uid, {"StudyDate": day, "PatientID": f"000{uid}"}, **found)

        first = add("1", "20260228", pcn=[cases.cyst("non-mucinous")])
        second = add("2", "20260301", pdac=[cases.solid()])
        third = add("3", "20260331", pdac=[cases.solid()])
        add("4", "20260315")
        fifth = add("5", "", pdac=[cases.solid()])
        site.add_study("6", study_date="2026.03.02")
        site.add_study("7", study_date="19000101")  # a placeholder, so in no period
        first.read(ANN, "IPMN, precancerous")
        first.read(SUE, "IPMN, precancerous", ReadingRole.ARBITRATION)
        for reader in (ANN, BOB):
            third.read(reader, "no lesion")
        second.read(ANN, "SPN")
        with site.database.write() as session:
            reject(session, fifth.settings, session.get_one(Case, "5"))
        site.config = first.config
        yield site


@pytest.mark.parametrize("few", [5000, 0])
def test_studies_and_findings_are_found_by_date_lane_and_finding(site, monkeypatch, few):
    monkeypatch.setattr(queries, "FEW_RESULTS", few)
    program = site.program("administrator")

    def found(**query):
        answers = (program.get(f"/api/v1/{name}", params=query) for name in ("studies", "findings"))
        return ["".join(sorted(row["study_uid"] for row in a.json()["rows"])) for a in answers]

    assert found() == ["1234567", "123"]
    assert found(finding="any") == ["12", "12"]
    assert (
        found(finding="Cyst") == found(finding="ipmn") == found(lane="Non Mucinous") == ["1", "1"]
    )
    assert found(finding="solid") == ["2", "2"]
    assert found(finding="dismissed") == ["3", "3"]
    assert found(finding="SPN") == found(finding="SCN") == ["", ""]  # unsigned, and overruled
    assert found(lane="no_lesion") == ["4", ""]
    assert found(lane="rejected") == ["5", ""]
    assert found(examined_since="2026-03-01", examined_until="20260331") == ["2346", "23"]
    assert found(examined_until="2026-03-01") == ["12", "12"]
    assert found(examined_since="2026-03-01", finding="any", lane="solid") == ["2", "2"]


def test_a_sender_is_found_by_its_peers_name_in_any_letter_case():
    peers = [{"name": "Main", "ae_title": "CT1"}, {"name": "ct1", "ae_title": "CT2"}]
    known = Settings(peers=[peer | {"host": "127.0.0.1", "port": 104} for peer in peers])
    typed = ("Main", "MAIN", "ct1", "CT1", "GONE")
    senders = [LogSearch(sender=each).filters(known, None).sender for each in typed]
    assert senders == ["CT1", "CT1", "CT2", "CT1", "GONE"]


def test_the_list_of_findings_is_the_view(site):
    with site.database.read() as session:
        listed = queries.findings(session, queries.Filters())[::-1]
        viewed = session.execute(text("SELECT * FROM v_findings ORDER BY 1")).mappings().all()
    assert [row | {"received": 0} for row in listed] == [{**row, "received": 0} for row in viewed]
    assert list(viewed[0]) == list(lists.FindingRow.model_fields) == list(listed[0])
    assert view(site.database) == migrated_again(site.database)
    shown = site.browser("administrator").get("/findings").text
    assert "IPMN, precancerous, 15 mm" in shown and "solid tumour, 15 mm" in shown


def test_a_workbook_keeps_an_ids_zeros_and_has_real_dates(site, tmp_path):
    def log(*options):
        arguments = ["log", "--config", str(site.config), "--finding", "cyst", *map(str, options)]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    served = site.browser("administrator").get("/findings.xlsx?finding=cyst").content
    log("--lesions", "--xlsx", tmp_path / "a.xlsx")
    log("--examined-until", "2026-02-28", "--xlsx", tmp_path / "b.xlsx")
    for book in (io.BytesIO(served), tmp_path / "a.xlsx", tmp_path / "b.xlsx"):
        row = dict(zip(*openpyxl.load_workbook(book).worksheets[0].values, strict=True))
        assert (row["patient_id"], row["study_date"]) == ("0001", datetime(2026, 2, 28))
        assert isinstance(row["received"], datetime) and row["lane"] == "non-mucinous"
    assert [row["ai_size_mm"] for row in json.loads(log("--lesions", "--json"))] == [15]
    assert "IPMN" in log("--lesions")


def test_an_export_past_its_limit_is_refused_with_the_search_kept(site, monkeypatch):
    monkeypatch.setitem(lists.MAX_EXPORTED, "xlsx", 1)
    answer = site.browser("administrator").get("/studies.xlsx?patient=test")
    assert answer.status_code == 400
    assert "up to 1 rows" in answer.text and 'value="test"' in answer.text


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.dates(date(2025, 12, 20), date(2026, 1, 10)), min_size=3, max_size=3), st.data())
def test_a_study_is_in_a_period_exactly_if_its_date_is_however_that_is_spelt(site, days, data):
    day, first, last = days
    spelling = data.draw(st.sampled_from(["%Y%m%d", "%Y.%m.%d", "%Y-%m-%d", "%Y%m", ""]))
    period = queries.Filters(study_uid="6", examined_since=first, examined_until=last)
    with site.database.read() as session:  # which rolls the change back
        session.execute(update(Study).values(study_date=day.strftime(spelling)))
        assert bool(queries.studies(session, period)) == ("%d" in spelling and first <= day <= last)
