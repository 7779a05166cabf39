"""The worklist, a case's facts and its verdicts, by the pages and the API."""

import html
import json
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from pydantic import ValidationError
from sqlalchemy import select

from dicom_node.config.web import Web
from dicom_node.results.summary import Summary
from dicom_node.web.reading.cards import cards_named
from dicom_node.web.reading.case_file import viewer_link
from dicom_node.web.reading.worklist import LISTS
from pipelines.clinical.lesion_history import Growth
from pipelines.findings import NotAssessed
from pipelines.models.folder import BUNDLED, peek_card, write_card
from storage.tables.core import Decision, Image, PipelineOutcome
from tests.support.cases import (
    ANN,
    BOB,
    CYST,
    DOUBLE_DUCT,
    DUCT,
    INDETERMINATE,
    SOLID,
    cyst,
    indeterminate,
    no_key_images,  # noqa: F401
    solid,
    verdict,
)
from tests.support.reading import sr_text
from tests.support.site import Site

pytestmark = pytest.mark.usefixtures("no_key_images")


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path / "data") as running:
        yield running


def sign(site, name, uid, diagnosis, label=SOLID, role="reading", version=1, comment="", **more):
    body = {"version": version, "role": role, "comment": comment}
    body["verdicts"] = {label: {"diagnosis": diagnosis} | more}
    return site.program(name).post(f"/api/v1/cases/{uid}/readings", json=body)


def test_the_worklist_has_what_is_mine_with_the_urgent_first(site, monkeypatch):
    site.add_case("1", {"PatientName": "Müller^Jörg"}, pcn=[cyst("non-mucinous")])
    site.add_case("2", {"AccessionNumber": "A77"}, pdac=[solid()])
    site.add_case("3", {"PatientName": "MÜLLER^IDA"})

    def listed(name, **asked):
        rows = site.program(name).get("/api/v1/cases", params=asked).json()["rows"]
        page = site.browser(name).get("/worklist", params=asked).text
        assert re.findall(r'href="/cases/(\d)"', page) == [row["study_uid"] for row in rows]
        return "".join(row["study_uid"] for row in rows)

    assert (listed("radiologist"), listed("senior", limit=1, offset=1)) == ("21", "1")
    assert listed("senior", lane="solid") == listed("senior", search="a77") == "2"
    for few in (900, 1):
        monkeypatch.setattr("dicom_node.cases.worklist.FEW_MATCHES", few)
        assert listed("senior", show="all", search="muller") == "31"
    assert listed("senior", show="routine") == "3"

    answer = sign(site, "radiologist", "1", "no lesion", CYST).json()
    assert answer == {"state": "arbitration", "outcome": None, "next_study_uid": "2"}
    assert (listed("radiologist"), listed("radiologist", show="read")) == ("2", "1")
    assert (listed("senior"), listed("senior", show="arbitration")) == ("21", "1")
    assert "disagreement" in site.browser("senior").get("/worklist/rows").text


def test_an_indeterminate_lesion_and_an_obstructed_duct_are_urgent_and_explained(site):
    site.add_case("1", pcn=[cyst("non-mucinous")])
    site.add_case("2", pdac=[indeterminate()], score=0.62)
    site.add_case("3", duct_mm=6, bile_mm=12, obstruction=DOUBLE_DUCT)
    program, browser = site.program("radiologist"), site.browser("radiologist")
    rows = program.get("/api/v1/cases").json()["rows"]
    assert [row["lane"] for row in rows] == ["indeterminate", "obstructed duct", "non-mucinous"]
    page = browser.get("/worklist", params={"lane": "obstructed duct"}).text
    assert re.findall(r'href="/cases/(\d)"', page) == ["3"]

    lesion, duct = (browser.get(f"/cases/{uid}").text for uid in "23")
    assert "Case score: 0.62" in lesion and "whether the lesion is solid or cystic" in lesion
    assert DOUBLE_DUCT in duct and "Case score" not in duct
    calibres = re.findall(r'data-measurement="(\w+)" data-node="(\d+)"', duct)
    assert calibres == [("calibre_mm", "6"), ("bile_duct_calibre_mm", "12")]
    assert ['value="obstructed duct"' in page for page in (lesion, duct)] == [False, True]
    assert program.get("/api/v1/cases/2").json()["assignment"]["score"] == 0.62
    for uid, label in (("2", INDETERMINATE), ("3", DUCT)):
        answers = [sign(site, n, uid, "agree", label).json() for n in ("radiologist", "senior")]
        assert [answer["outcome"] for answer in answers] == [None, "specialist review"]


def test_the_case_page_has_the_summary_of_result_json_until_it_is_signed(site):
    unvalidated = [cyst("non-mucinous", False), cyst("malignant", False, label="Cystic lesion 2")]
    studies = {
        "1": {"pdac": [solid()], "duct_mm": 6, "bile_mm": 12, "obstruction": DOUBLE_DUCT},
        "2": {"pcn": unvalidated, "pdac": NotAssessed("it is cut off")},
        "3": {},
    }
    nodes = {uid: site.add_case(uid, **found) for uid, found in studies.items()}
    program, browser = site.program("radiologist"), site.browser("radiologist")
    program.post("/api/v1/cases/3/flag", json={"version": 1, "comment": "Tail"}).raise_for_status()
    for uid, node in nodes.items():
        saved = json.loads(node.files()["summary-sr.dcm"].with_name("result.json").read_bytes())
        assert program.get(f"/api/v1/cases/{uid}").json()["summary"] == saved["summary"]
        summary, page = Summary(**saved["summary"]), browser.get(f"/cases/{uid}").text
        shown = [*summary.impression, *summary.findings, *summary.limits]
        assert summary.impression and all(str(each) in html.unescape(page) for each in shown)

    for reader in (ANN, BOB):
        nodes["1"].read(
            reader, {SOLID: verdict("agree", measurements={"long_axis_mm": 41}), DUCT: "no lesion"}
        )
    signed = sr_text(nodes["1"].objects()["verified-1-sr.dcm"])
    impression = Summary(**program.get("/api/v1/cases/1").json()["summary"]).impression
    page = html.unescape(browser.get("/cases/1").text)
    lines = [line for statement in impression for line in str(statement).splitlines()]
    assert lines[0].startswith("41 mm") and all(line in page and line in signed for line in lines)


def test_nothing_tells_a_second_reader_what_the_first_said(site):
    """Whatever the first said, the second is answered with the same words."""
    site.add_user("second", "senior", "administrator")
    pages = ["/cases/{}", "/worklist?show=all", "/studies/{}", "/audit?user=radiologist", "/errors"]
    pages += [
        "/cases/{}/status",
        "/trends",
        "/api/v1/cases/{}",
        "/api/v1/cases?show=all",
        "/api/v1/studies/{}",
    ]
    pages += ["/api/v1/trends", "/worklist?show=arbitration", "/worklist?show=closed"]
    browser = site.browser("second")
    site.add_case("1", pdac=[solid()])

    def seen():
        told = [browser.get(page.format(1)).raise_for_status().text for page in pages]
        told += re.findall("^pancreas_(?:cases|studies).*", browser.get("/metrics").text, re.M)
        told.append(sign(site, "second", "1", "SCN", role="arbitration").text)
        told[3] = set(re.sub(r"\d", "", told[3]).splitlines())  # it lists each request, with times
        told[1] = re.sub(r"\d+ s\b", "", told[1])
        return told

    sign(site, "radiologist", "1", "agree").raise_for_status()
    after_agreeing = seen()
    corrected = {"comment": "my hunch", "measurements": {"long_axis_mm": 77}}
    sign(site, "radiologist", "1", "SPN", role="correction", **corrected).raise_for_status()
    assert seen() == after_agreeing
    assert browser.get("/api/v1/cases/1").json()["readings"] == []

    assert "my hunch" in site.browser("radiologist").get("/cases/1").text
    sign(site, "second", "1", "no lesion").raise_for_status()
    readings = browser.get("/api/v1/cases/1").json()["readings"]
    assert [(r["verdicts"][SOLID]["diagnosis"], r["counts"]) for r in readings] == [
        ("solid tumour", False),
        ("SPN", True),
        ("no lesion", True),
    ]
    assert "Long axis 77 mm" in browser.get("/cases/1").text


def test_a_draft_is_its_readers_alone_and_an_older_one_does_not_replace_it(site):
    site.add_case("1", pdac=[solid()])
    own, other = site.browser("radiologist"), site.browser("senior")
    for number, comment in ((2, "later"), (1, "earlier")):
        draft = {"number": number, "comment": comment}
        own.post("/cases/1/draft", json=draft, headers={"X-CSRF-Token": own.csrf()})
    drafts = [each.get("/cases/1/status").json()["draft"] for each in (own, other)]
    assert drafts == [{"number": 2, "comment": "later"}, None]
    sign(site, "radiologist", "1", "agree").raise_for_status()
    assert own.get("/cases/1/status").json()["draft"] is None


def test_of_readers_who_sign_at_once_two_count_and_one_report_is_signed(site):
    node = site.add_case("1", pdac=[solid()])
    names = [site.add_user(f"reader{n}", "senior").name for n in range(5)]
    with ThreadPoolExecutor(5) as pool:
        answers = list(pool.map(lambda name: sign(site, name, "1", "agree"), names))
    assert sorted(answer.status_code for answer in answers) == [201, 201, 400, 400, 400]
    assert len(node.view().readings) == 2 and len(node.files("verified")) == 1


def test_a_bad_or_outdated_reading_is_refused_with_its_cause(site):
    node = site.add_case("1", pdac=[solid()])
    for more, cause in (
        ({"diagnosis": "IPMN"}, "needs a grade"),
        ({"diagnosis": "guess"}, "diagnosis"),
        ({"diagnosis": "agree", "measurements": {"long_axis_mm": 900}}, "between 0 and 500"),
        ({"diagnosis": "agree", "measurements": {"long_axis_mm": "nan"}}, "between 0 and 500"),
        ({"diagnosis": "agree", "version": 10**30}, "no version"),
        ({"diagnosis": "agree", "comment": "x" * 4001}, "the limit is 4000"),
    ):
        answer = sign(site, "senior", "1", **more)
        assert answer.is_client_error and cause in answer.json()["detail"]
    node.analyse(pdac=[solid()], long_axis_mm=30)
    assert "findings have changed" in sign(site, "senior", "1", "agree").text
    assert sign(site, "senior", "9", "agree").status_code == 404
    assert node.view().listed.readings_used == 0


def test_earlier_studies_are_those_of_the_same_patient_and_no_other(site):
    patient = {"PatientID": "7", "IssuerOfPatientID": "NORTH", "PatientBirthDate": "19500101"}
    site.add_case("1", patient | {"StudyDate": "20260101"})
    site.add_case(
        "2", patient | {"StudyDate": "20250101", "PatientName": "TEST ONE"}, pdac=[solid()]
    )
    site.add_case("3", {"PatientID": ""})
    known = {"patient_id": "7", "issuer": "NORTH", "patient_name": "Test^One", "birth_date": ""}
    for uid, differs in enumerate(
        [
            {},
            {"issuer": "SOUTH"},
            {"issuer": ""},
            {"patient_name": "Test^Two"},
            {"birth_date": "19600101"},
            {"sender": "ANOTHER_SITE"},
            {"patient_name": ""},
            {"patient_id": "", "issuer": ""},
        ],
        10,
    ):
        fields = known | {"sender": "ORTHANC"} | differs
        site.add_study(str(uid), patient_id=fields["patient_id"], study_date="20270101")
        with site.database.write() as session:
            file = {"uid": "1", "series_uid": "1", "size": 1, "modified_ns": 1}
            session.add(Image(study_uid=str(uid), **file, **fields))

    program = site.program("radiologist")
    earlier = program.get("/api/v1/cases/1").json()["earlier"]
    shown = [(s["study_uid"], s["is_later"], s["long_axes_mm"]) for s in earlier["studies"]]
    assert (shown, earlier["left_out"]) == ([("10", True, {}), ("2", False, {SOLID: 15})], 6)
    assert "solid lesion 1, 15 mm" in site.browser("radiologist").get("/cases/1").text
    assert program.get("/api/v1/cases/3").json()["earlier"] == {"studies": [], "left_out": 0}


def test_a_cysts_growth_is_shown_with_its_margin_and_the_earlier_size(site):
    sizes = {"prior_size_mm": 15, "size_mm": 20, "margin_mm": 2.2}
    lesion = cyst(None)
    lesion.growth = Growth(prior_study_uid="2", prior_date="2025-03-01", days=365, **sizes)
    site.add_case("1", pcn=[lesion])
    page = site.browser("radiologist").get("/cases/1").text
    assert "5.0 ± 2.2 mm a year, from 15 mm on 2025-03-01 to 20 mm" in page


def test_a_card_is_that_of_the_version_that_made_the_result_or_is_said_to_be_gone(site):
    site.add_case("1", pdac=[solid()])
    folder, card = site.settings.data_dir / "models" / "finder", peek_card(BUNDLED / "pdac")
    folder.mkdir(parents=True)
    for version, is_shown in (("1", True), ("2", False)):
        write_card(folder, card.model_copy(update={"name": "finder", "version": version}))
        page = site.browser("radiologist").get("/cases/1").text
        assert (card.licence in page, "its card is gone" in page) == (is_shown, not is_shown)
    shutil.rmtree(folder)
    assert cards_named(site.settings.data_dir, [str(card.id)]) == {str(card.id): card}


def test_a_series_is_named_by_its_phase_unless_it_has_several_stacks(site):
    site.add_case("1")
    named = [(None, phase) for phase in ("unenhanced", "arterial", "delayed")]
    for stack, phase in (*named, ("a second stack", "")):
        with site.database.write() as session:
            first, second = session.scalars(select(Decision)).all()
            outcome = session.scalars(select(PipelineOutcome)).first()
            further = {
                "series_uid": "other",
                "further_phases": {first.series_uid: phase or "portal"},
            }
            outcome.details = outcome.details | further
            second.stack = stack or second.stack
        (series,) = site.program("senior").get("/api/v1/cases/1").json()["series"]
        assert series["phase"] == phase


def test_every_list_and_search_works_on_postgresql(tmp_path, request):
    url, control = request.getfixturevalue("postgres")
    control("start")
    with Site(tmp_path / "data", url) as site:
        site.add_case("1", {"PatientName": "Müller^Jörg", "AccessionNumber": "A7"}, pdac=[solid()])
        for name in ("radiologist", "senior"):
            sign(site, name, "1", "agree").raise_for_status()
        browser = site.browser(site.add_user("both", "senior", "administrator").name)
        search = "patient=JORG+mull&accession=a7&pipeline=pdac&sender=orthanc&since=2020-01-01"
        for path in ("/worklist?show=closed&search=muller+a7", f"/studies?{search}", "/studies/1"):
            assert "Müller, Jörg" in browser.get(path).text
        assert "sign reading" in browser.get(f"/audit.csv?{search}").text
        assert "(n = 1)" in browser.get("/trends").text
        assert browser.get("/api/v1/cases?search=%25%5C&show=all").json()["rows"] == []
        pages = [f"/worklist?show={name}" for name in LISTS]
        for path in (*pages, "/cases/1", "/console", "/metrics", f"/errors?{search}"):
            browser.get(path).raise_for_status()


def test_the_viewers_link_escapes_its_values_and_needs_them_all():
    def link(template, patient_id):
        case = SimpleNamespace(study_uid="1.2", accession="", patient_id=patient_id)
        return viewer_link(Web(viewer_url=template).viewer_url, case)

    template = "https://pacs.test/{patient_id}?s={study_uid}"
    assert link(template, "a/b&c=#{study_uid}山") == (
        "https://pacs.test/a%2Fb%26c%3D%23%7Bstudy_uid%7D%E5%B1%B1?s=1.2"
    )
    assert link("viewer:open?s={study_uid}", "") == "viewer:open?s=1.2"
    assert link(template, "") is link(template, "..") is link("v://?a={accession}", "7") is None


@pytest.mark.parametrize(
    "template",
    [
        "https://pacs.test/",
        "https://pacs.test/?s={uid}",
        "https://pacs.test{patient_id}/",
        "https:{patient_id}",
        "{patient_id}",
        "JavaScript:open({study_uid})",
    ],
)
def test_a_viewers_link_that_is_unsafe_or_names_no_study_is_refused(template):
    with pytest.raises(ValidationError, match="must"):
        Web(viewer_url=template)


def test_the_web_process_imports_no_torch():
    code = "import dicom_node.web.app, dicom_node.reports.signed, sys; print(*sys.modules)"
    assert "torch" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()
