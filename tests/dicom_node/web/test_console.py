"""What the console shows, and that text from outside stays text."""

import csv
import io
import re
from datetime import UTC, datetime, timedelta
from html.parser import HTMLParser
from typing import Annotated

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import inspect, text
from sqlalchemy.exc import DBAPIError

from dicom_node.results.assignment import Assignment, Subject
from dicom_node.web.console.plots import Plot
from dicom_node.web.core.auth import READERS, AuthenticatedRequest, allow
from storage import queries
from storage.tables.cases import Case, Reading
from storage.tables.core import Event, Run, now
from tests.support.paths import ROOT
from tests.support.site import Site

AWKWARD = [
    "<script>alert(1)</script>",
    '"><img src=x onerror=alert(1)>',
    "=cmd|' /C calc'!A0",
    "O'Brien",
    "山田^太郎",
    "x'; DROP TABLE studies;--",
    "{{7*7}}",
    "a\r\nSet-Cookie:b=c",
    "100%_",
]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site") / "data") as running:
        yield running


@pytest.fixture
def empty_site(tmp_path):
    with Site(tmp_path) as running:
        yield running


class Parsed(HTMLParser):
    def __init__(self, answer):
        super().__init__()
        assert answer.is_success, answer.text
        self.shape, self.text, self.values = [], "", []
        self.feed(answer.text)

    def handle_starttag(self, tag, attributes):
        self.shape.append((tag, [name for name, _ in attributes]))
        self.values += [value for _, value in attributes]

    def handle_data(self, data):
        self.text += data


def add_everywhere(site, uid, name):
    fields = ("patient_name", "patient_id", "accession", "description", "sender", "reason")
    site.add_study(uid, name, **dict.fromkeys(fields, name))
    with site.database.write() as session:
        session.add(Event(at=datetime(2026, 1, 1), study_uid=uid, is_error=True, message=name))


def add_case(site, uid, verdicts, readers=2, state="open", **columns):
    """One solid lesion, read by `reader0`, `reader1` and so on."""
    subjects = [Subject(label="Solid lesion 1", kind="solid")]
    assignment = Assignment(lane="solid", readers=readers, subjects=subjects)
    site.add_study(uid)
    case = Case(
        study_uid=uid, version=1, since_version=1, findings_hash="", lane="solid", **columns
    )
    case.assignment, case.state, case.urgent = assignment.model_dump(mode="json"), state, True
    case.readings_needed, case.readings_used = readers, len(verdicts)
    case.readings_saved = 2 - readers
    for n, diagnosis in enumerate(verdicts):
        who = {"reader": f"reader{n}", "reader_key": f"reader{n}", "senior": False}
        said = {"verdicts": {"Solid lesion 1": {"diagnosis": diagnosis}}, "comment": "my hunch"}
        case.readings.append(Reading(number=n + 1, version=1, role="reading", **who, **said))
    with site.database.write() as session:
        session.add(case)


@pytest.mark.parametrize("name", AWKWARD)
def test_a_name_stays_text_in_pages_queries_headers_and_csv(site, name):
    number = AWKWARD.index(name)
    uid, tame_uid, tame = f"1.{number}", f"2.{number}", f"tame{number}"
    add_everywhere(site, uid, name)
    add_everywhere(site, tame_uid, tame)
    browser = site.browser("administrator")

    for path in ("/studies", "/errors", "/studies/{}"):
        shown = Parsed(browser.get(path.format(uid), params={"patient": name}))
        plain = Parsed(browser.get(path.format(tame_uid), params={"patient": tame}))
        assert shown.shape == plain.shape
        assert name in shown.text
    assert name in Parsed(browser.get("/studies", params={"accession": name})).values
    assert f"accession: {name}" in Parsed(browser.get("/audit")).text

    for field in ("patient", "accession", "sender"):
        (row,) = browser.get("/api/v1/studies", params={field: name}).json()["rows"]
        assert (row["study_uid"], row["patient_name"]) == (uid, name)

    export = browser.get("/studies.csv", params={"patient": name})
    assert export.headers["content-disposition"] == 'attachment; filename="studies.csv"'
    (row,) = csv.DictReader(io.StringIO(export.content.decode("utf-8-sig"), newline=""))
    assert row["patient_name"] == (f"'{name}" if name[0] == "=" else name)

    away = site.browser().get("/studies", params={"patient": name})
    assert re.fullmatch(r"/login\?next=[\w%.+~-]+", away.headers["location"], re.ASCII)
    assert "set-cookie" not in away.headers
    assert name not in site.browser().get("/metrics").text


def reading_room(site, uid, words):
    """The pages of a flagged and read case that has these words in its tags and comments."""
    fields = (
        "PatientName",
        "PatientID",
        "AccessionNumber",
        "StudyDescription",
        "SeriesDescription",
    )
    site.add_case(uid, dict.fromkeys(fields, f"{words} n{uid}"))
    browser, program = site.browser("senior"), site.program("senior")
    said = {"version": 1, "comment": words}
    program.post(f"/api/v1/cases/{uid}/flag", json=said).raise_for_status()
    said |= {"role": "reading", "verdicts": {"Pancreas": {"diagnosis": "SCN"}}}
    program.post(f"/api/v1/cases/{uid}/readings", json=said).raise_for_status()
    asked = {"show": "all", "search": f"n{uid} {words}"}
    (row,) = program.get("/api/v1/cases", params=asked).json()["rows"]
    assert row["accession"] == f"{words} n{uid}".replace("\r\n", "  ")
    paths = ("/worklist", "/worklist/rows", f"/cases/{uid}")
    return [Parsed(browser.get(path, params=asked)) for path in paths]


@pytest.fixture(scope="module")
def tame_reading_room(site):
    return reading_room(site, "6", "plain")


@pytest.mark.filterwarnings("ignore::UserWarning")  # pydicom's, that such tags are too long
@pytest.mark.parametrize("name", AWKWARD)
def test_a_name_stays_text_in_the_reading_room(site, tame_reading_room, name):
    pages = reading_room(site, f"5.{AWKWARD.index(name)}", name)
    for shown, plain in zip(pages, tame_reading_room, strict=True):
        assert shown.shape == plain.shape
        assert name.replace("\r\n", "  ") in shown.text


def test_each_filter_narrows_the_search_and_pages_miss_nothing(empty_site, monkeypatch):
    def noon(day):
        return datetime(2026, 3, day, 12).astimezone(UTC).replace(tzinfo=None)

    site, program = empty_site, empty_site.program("administrator")
    site.add_study("1", patient_name="MÜLLER^JÖRG", patient_id="ab1", last_received=noon(1))
    site.add_study("2", patient_name="Müller^Ida", accession="A7", last_received=noon(2))
    site.add_study("3", pipeline="pdac", sender="CT", status="failed", last_received=noon(2))

    def found(**query):
        rows = program.get("/api/v1/studies", params=query).json()["rows"]
        return "".join(row["study_uid"] for row in rows)

    assert found() == found(patient="", status="") == "321"
    assert found(patient="müller") == found(sender="pacs") == found(status="Sent") == "21"
    assert found(patient="jörg, Müller") == found(patient=" AB1") == found(until="20260301") == "1"
    assert found(accession="a7") == found(since="2026-03-02", status="sent") == "2"
    assert found(patient="muller jorg") == found(patient="MU\u0308LLER JÖR") == "1"
    assert found(patient="%") == found(patient="_") == found(patient="^^") == ""
    for few in (5000, 0):
        monkeypatch.setattr(queries, "FEW_RESULTS", few)
        assert [found(pipeline=name) for name in ("pdac", "subregion", "pcn")] == ["3", "21", ""]
    assert [found(limit=1, offset=n) for n in range(4)] == ["3", "2", "1", ""]
    ends = [program.get(f"/api/v1/studies?limit={n}").json()["next_offset"] for n in (2, 3)]
    assert ends == [2, None]
    assert len(site.browser("administrator").get("/studies.csv?limit=1").text.splitlines()) == 4


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("since=03/04/2026", "YYYY-MM-DD"),
        ("until=9999-12-31", "YYYY-MM-DD"),
        ("since=2026-03-02&until=2026-03-01", "before the first day"),
        ("status=lost", "it takes receiving"),
        ("pateint=x", "pateint"),
        ("limit=100000", "limit"),
        (f"offset={10**30}", "offset"),
        ("patient=" + "a+" * 500, "up to 12 words"),
        ("patient=%00", "null character"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_search_names_its_cause(site, query, message):
    for path in ("/studies", "/api/v1/studies"):
        answer = site.browser("administrator").get(f"{path}?{query}")
        assert answer.is_client_error and message in answer.text


def test_an_action_is_in_the_timeline_and_one_that_fails_is_audited_as_such(site):
    site.add_study("3.1")
    browser = site.browser("administrator")
    browser.submit("/studies/3.1/rerun")
    assert "has no current results" in browser.submit("/studies/3.1/resend").text
    told = Parsed(browser.get("/studies/3.1")).text
    assert "Queued for a rerun by administrator" in told and "Waiting for analysis" in told
    entries = browser.get("/api/v1/audit?study=3.1&user=Administrator").json()["rows"]
    assert [(entry["action"], entry["outcome"]) for entry in entries] == [
        ("view study", "done"),
        ("resend", "failed"),
        ("rerun", "done"),
    ]


def test_nothing_is_shown_if_the_audit_trail_cannot_be_written(empty_site):
    empty_site.add_study("1", patient_name="Quill")
    with empty_site.database.write() as session:
        session.execute(text("DROP TABLE audit"))
    answer = empty_site.browser("administrator").get("/studies/1")
    assert answer.status_code == 503 and "Quill" not in answer.text


def test_a_request_that_repeats_is_audited_once_for_each_user_and_study(empty_site):
    @empty_site.app.get("/slices/{study_uid}")
    def slices(auth: Annotated[AuthenticatedRequest, allow(READERS, "view images", repeats=True)]):
        return auth.user.name

    for name, uid in [("senior", 1), ("senior", 2), ("radiologist", 1)] * 2:
        assert empty_site.browser(name).get(f"/slices/{uid}").json() == name
    assert len(empty_site.audit()) == 3
    assert empty_site.browser("administrator").get("/slices/1").status_code == 403


def test_each_search_is_audited_even_by_way_of_the_worklists_refreshing(empty_site):
    browser = empty_site.browser("senior")
    for words in ("one", "one", "two"):
        browser.get("/worklist/rows", params={"search": words}).raise_for_status()
    assert [entry["detail"] for entry in empty_site.audit()] == ["search: two", "search: one"]


def test_verdicts_show_in_the_timeline_and_the_views_only_once_the_case_is_closed(site):
    add_case(site, "4.1", ["SPN"])
    add_case(site, "4.2", ["SPN", "SCN"], state="arbitration")
    add_case(site, "4.3", ["SPN", "SPN"], state="closed", closed=now())
    browser = site.browser(site.add_user("both", "senior", "administrator").name)
    for uid in ("4.1", "4.2", "4.3"):
        told = browser.get(f"/studies/{uid}").text
        assert "Triaged: solid" in told
        with site.database.read() as session:
            views = inspect(session.connection()).get_view_names()
            query = "SELECT * FROM {} WHERE study_uid = :uid"
            rows = str([session.execute(text(query.format(v)), {"uid": uid}).all() for v in views])
        for shown in (told, rows):
            assert bool(re.search(r"\bSPN\b", shown)) == ("my hunch" in shown) == (uid == "4.3")


def test_the_views_are_documented_and_cannot_be_written_to(site):
    documented = (ROOT / "docs/administrator/api.md").read_text()
    schema = inspect(site.database.engine)
    assert set(re.findall(r"^\| `(v_\w+)`", documented, re.M)) == set(schema.get_view_names())
    for view in schema.get_view_names():
        columns = ", ".join(column["name"] for column in schema.get_columns(view))
        assert re.search(rf"^\| `{view}` .*\| {columns} \|$", documented, re.M), columns
        with pytest.raises(DBAPIError, match="view"), site.database.write() as session:
            session.execute(text(f"DELETE FROM {view}"))


def test_the_plots_and_metrics_hold_the_logs_figures(empty_site):
    site, today = empty_site, now()
    for n, (model, agreed) in enumerate([("a", True), ("a", True), ("a", False), ("b", True)]):
        columns = {"closed": today, "ai_model": model, "ai_agreed": agreed}
        add_case(site, f"{n}", ["SPN"], readers=1 + (n == 0), state="closed", **columns)
        with site.database.write() as session:
            run = session.get_one(Run, n + 1)
            run.queued = run.finished - timedelta(seconds=10 * (n + 1))
    site.add_study("old", last_received=today - timedelta(days=40), status="failed")
    add_case(site, "open", [])

    browser = site.browser("administrator")
    for days, studies in ((30, 5), (91, 6)):
        plots = browser.get(f"/api/v1/trends?days={days}").json()
        series = {name: values for plot in plots for name, values in plot["series"].items()}
        assert sum(series["studies"]) == studies
        assert {name: values[-1] for name, values in series.items()} == pytest.approx(
            {
                "studies": 5,
                "median": 15,  # of 0, 0, 10, 20, 30 and 40
                "90th percentile": 40,
                "made": 4,
                "saved against double reading": 3,
                "a (n = 3)": 66.7,
                "b (n = 1)": 100,
            },
            abs=0.1,
        )
    assert browser.get("/trends").text.count("<svg") == 4

    families = text_string_to_metric_families(site.browser().get("/metrics").text)
    metrics = {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}
    assert metrics["pancreas_studies", "sent"] == 5
    assert metrics["pancreas_studies", "failed"] == metrics["pancreas_cases_waiting", "open"] == 1
    assert metrics["pancreas_web_request_seconds_count", "/api/v1/trends"] == 2


@given(st.lists(st.none() | st.floats(-1e6, 1e9), min_size=1, max_size=120))
def test_a_plot_keeps_every_mark_within_a_few_round_ticks(values):
    plot = Plot(title="", unit="", labels=[""] * len(values), series={"a": values})
    assert 0 in plot.y_ticks() and 2 <= len(plot.y_ticks()) <= 8 and len(plot.x_ticks()) <= 6
    for mark in plot.marks("a"):
        assert plot.LEFT < mark.x < plot.RIGHT and plot.TOP <= mark.y <= plot.BOTTOM
