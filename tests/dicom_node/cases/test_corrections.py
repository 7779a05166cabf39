"""A signature stays with what was read, and a correction from the PACS always counts."""

import re
from datetime import timedelta

import pytest
from sqlalchemy import update

from dicom_node.admin import study_actions
from dicom_node.cases import views
from dicom_node.cases.worklist import worklist
from dicom_node.triage.machine import Refused
from dicom_node.web.reading import other_studies
from pipelines.errors import InputError
from storage import outbox, queries
from storage.tables.accounts import User
from storage.tables.core import Run, Study, now
from tests.support import site as web
from tests.support.cases import (
    ANN,
    BOB,
    SOLID,
    Site,
    no_key_images,  # noqa: F401
    solid,
)
from tests.support.clinic import Clinic, scan_of
from tests.support.destinations import deliveries, let_time_pass, status
from tests.support.images import series
from tests.support.reading import sr_text

pytestmark = pytest.mark.usefixtures("no_key_images")
ANOTHER = {"PatientID": "P2", "PatientName": "Test^Two"}


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path / "site", tags={"StudyDate": "20240101"})


@pytest.fixture
def signed(site):
    site.analyse(pdac=[solid()])
    site.read(ANN, "agree"), site.read(BOB, "agree")
    return site


def test_a_signature_does_not_follow_the_images_to_another_patient(signed):
    signed.correct(**ANOTHER)
    assert signed.ask(outbox.peers_with_work) == []
    with pytest.raises(Refused, match="patient has been corrected"):
        signed.read(ANN, "no lesion", "correction")
    first = len(deliveries(signed))
    case = signed.analyse(pdac=[solid()]).view().listed
    assert (case.patient_id, case.state, case.urgent, case.readings_used) == ("P2", "open", True, 0)
    assert signed.files("verified") == {}
    assert {delivery.state for delivery in deliveries(signed)[:first]} == {"cancelled"}


def test_what_went_out_under_the_wrong_patient_is_named(signed):
    let_time_pass(signed, state="sent", sent=now())
    signed.correct(**ANOTHER).analyse(pdac=[solid()]).analyse(pdac=[solid()])
    (error,) = signed.ask(queries.errors, queries.Filters())
    assert error["message"].startswith("version 1 went to pacs under a patient")


def test_a_correction_that_is_undone_costs_no_signature(signed):
    signed.correct(**ANOTHER).correct(PatientID="P1", PatientName="Test^One")
    assert signed.analyse(pdac=[solid()]).view().listed.state == "closed"
    assert {delivery.state for delivery in deliveries(signed)} == {"pending"}


def test_the_first_patients_prior_leaves_the_comparison(tmp_path):
    clinic = Clinic(tmp_path).send(scan_of("1.1", "20200101", 15, kind="solid"))
    clinic.send(scan_of("1.2", "20201231", 20, kind="solid"))
    for reader in (ANN, BOB):
        clinic.read("1.2", reader, "agree", label=SOLID)
    assert clinic.study("1.2").case.assignment["subjects"][0]["growth"]["prior_size_mm"] == 15
    moved = clinic.send(scan_of("1.2", "20201231", 20, kind="solid", **ANOTHER)).study("1.2")
    assert (moved.case.state, moved.case.assignment["subjects"][0]["growth"]) == ("open", None)


def test_a_prior_that_proves_to_be_anothers_leaves_a_case_that_is_being_read(tmp_path):
    clinic = Clinic(tmp_path).send(scan_of("1.1", "20200101", 15, kind="solid"))
    clinic.send(scan_of("1.2", "20201231", 20, kind="solid")).read("1.2", ANN, "agree", label=SOLID)
    case = clinic.send(scan_of("1.1", "20200101", 15, kind="solid", **ANOTHER)).study("1.2").case
    assert (case.readings_used, case.assignment["subjects"][0]["growth"]) == (1, None)


def test_a_signature_does_not_pass_to_other_images(signed):
    signed.correct(signed.images[3:4], RescaleIntercept=-5)
    assert signed.analyse(pdac=[solid()]).view().listed.state == "open"


@pytest.mark.parametrize("is_hash_known", [True, False])
def test_a_corrected_date_makes_a_new_version_and_keeps_the_signature(signed, is_hash_known):
    if not is_hash_known:  # as in an older log
        with signed.database.write() as session:
            session.execute(update(Run).values(header_hash="", images_hash=""))
        signed.receive(series([0], SeriesInstanceUID="1.2.3.9"))
        assert signed.analyse(pdac=[solid()]).view().listed.version == 1
    case = signed.correct(StudyDate="20240102").analyse(pdac=[solid()]).view().listed
    assert (case.version, case.state, case.study_date) == (2, "closed", "20240102")
    assert {report.StudyDate for report in signed.objects().values()} == {"20240102"}


@pytest.mark.parametrize("tags", [{"PatientAge": "045Y"}, {"ContrastBolusAgent": "Iohexol"}])
def test_whatever_the_analysis_reads_makes_a_new_version(site, tags):
    assert site.analyse().correct(**tags).analyse().view().listed.version == 2


def test_a_study_whose_images_are_moved_hands_its_case_over(site):
    site.analyse(pdac=[solid()]).read(ANN, "agree")
    site.correct(StudyInstanceUID="1.2.4")
    assert status(site) == ("moved", "its images are now in study 1.2.4")
    assert not site.spool.images("1.2.3") and site.ask(outbox.peers_with_work) == []
    with pytest.raises(Refused, match=r"moved to study 1\.2\.4"):
        site.read(BOB, "agree")
    with pytest.raises(InputError, match="rerun that one"):
        site.act(study_actions.rerun)
    site.uid = "1.2.4"
    site.analyse()  # which does not find the tumour again
    waiting = [(case.study_uid, case.lane, case.urgent) for case in site.ask(worklist)]
    assert waiting == [("1.2.4", "withdrawn", True)]
    assert [reading.counts for reading in site.ask(views.case_view, "1.2.3").readings] == [False]
    others = site.ask(
        lambda s: other_studies.other_studies(site.settings, s, s.get_one(Study, "1.2.4"))
    )
    assert (others.studies, others.left_out) == ([], 0)


def test_a_series_that_is_moved_leaves_its_first_study(site):
    further = series(range(3), SeriesInstanceUID="1.2.3.9")
    site.receive(further)
    site.analyse().correct(further, StudyInstanceUID="1.2.4")
    assert site.study(lambda study: (study.images, study.status)) == (12, "queued")
    assert len(list(site.spool.root.glob("set-aside/1.2.3-*/*.dcm"))) == 3


def test_another_senders_image_with_the_same_uid_moves_nothing(site):
    same = {"SOPInstanceUID": site.images[0].SOPInstanceUID}
    site.receive(series([0], StudyInstanceUID="1.5", SeriesInstanceUID="1.5.1", **same), "OTHER")
    assert site.study(lambda study: study.images) == 12


@pytest.mark.parametrize("heights", [[-2], range(24, 60, 2)])
def test_late_images_do_not_change_the_studys_date(site, heights):
    site.analyse().receive(series(heights, 20, StudyDate="20240102"))
    assert site.analyse().view().listed.study_date == "20240101"
    if len(heights) == 1:
        assert {report.StudyDate for report in site.objects().values()} == {"20240101"}


@pytest.mark.slow
def test_whoever_resets_a_password_cannot_sign_unnoticed(tmp_path):
    with web.Site(tmp_path / "data") as site, site.browser("administrator") as administrator:
        node = site.add_case("1.2.3", pdac=[solid()])
        ids = [site.add_user(name, "radiologist").id for name in ("one", "two")]
        with site.database.write() as session:
            session.get_one(User, ids[1]).reset_by = "somebody"
            session.get_one(User, ids[1]).reset_at = now() - timedelta(days=31)
        (code,) = re.findall(
            r"code=([\w-]+)", administrator.submit_and_follow(f"/users/{ids[0]}/reset").text
        )
        with site.browser() as browser:
            chosen = {"code": code, "password": web.PASSWORD, "again": web.PASSWORD}
            assert browser.post("/login", data=chosen).is_redirect
        said = {"version": 1, "role": "reading", "verdicts": {SOLID: {"diagnosis": "agree"}}}
        for name in ("one", "two"):
            with site.program(name) as program:
                program.post("/api/v1/cases/1.2.3/readings", json=said).raise_for_status()
                readings = program.get("/api/v1/cases/1.2.3").json()["readings"]
        assert [reading["reset_by"] for reading in readings] == ["administrator", None]
        report = sr_text(node.objects()["verified-1-sr.dcm"])
        assert "one signed after administrator had reset the password" in report
        assert "two signed after" not in report
        assert "after a password reset by administrator" in administrator.get("/studies/1.2.3").text
        with site.browser("one") as owner:
            assert "password was reset by administrator" in owner.get("/worklist").text
            assert 'href="/cases/1.2.3"' in owner.get("/account").text
