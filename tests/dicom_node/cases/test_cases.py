"""Cases from analysis to the signed report, on real databases and with real readers of DICOM."""

import itertools
import json
import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

import pytest
from sqlalchemy import event
from typer.testing import CliRunner

from dicom_node.accounts import users
from dicom_node.admin import study_actions
from dicom_node.analysis import study_analysis
from dicom_node.cases.release import review
from dicom_node.cases.worklist import worklist
from dicom_node.cli import app
from dicom_node.delivery.sender import ResultSender
from dicom_node.triage.machine import ReadingRole, Refused
from dicom_node.triage.verdicts import Reader
from pipelines.errors import InputError
from pipelines.findings import NotAssessed
from storage import figures, outbox, queries, runs
from storage.database import Database
from storage.tables.cases import Case
from storage.tables.core import Study
from tests.support.cases import (
    ANN,
    BOB,
    CYST,
    DOUBLE_DUCT,
    INDETERMINATE,
    SOLID,
    SUE,
    UID,
    Site,
    blank_key_images,  # noqa: F401
    cyst,
    indeterminate,
    solid,
    verdict,
)
from tests.support.images import series
from tests.support.peers import call, dciodvfy_errors
from tests.support.reading import sr_text
from tests.support.signed import groups_of

pytestmark = pytest.mark.usefixtures("blank_key_images")
SIGNED, SUMMARY, MEASURED = "verified-1-sr.dcm", "summary-sr.dcm", "measurements-sr.dcm"


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path / "site")


def command(site, *arguments):
    given = ["cases", *arguments, "--config", str(site.config)]
    return CliRunner().invoke(app, given, catch_exceptions=False).stdout


def closed(site):
    """As the plots count them: the model, whether it was agreed with, readings used and saved."""
    return [case[1:] for case in site.ask(figures.closed_cases, datetime.min)]


def words(dataset):
    wanted = ("TextValue", "CodeMeaning", "SeriesDescription")
    return [str(element.value) for element in dataset.iterall() if element.keyword in wanted]


def predecessors(report):
    return {
        item.ReferencedSOPInstanceUID
        for one in report.PredecessorDocumentsSequence[0].ReferencedSeriesSequence
        for item in one.ReferencedSOPSequence
    }


@pytest.mark.parametrize("validated", [True, False])
def test_a_validated_or_trusted_class_is_reported_with_its_reasons(tmp_path, validated):
    site = Site(tmp_path / "s", triage={"trust_unvalidated": not validated})
    objects = site.analyse(pcn=[cyst("malignant", validated)]).objects()
    said = words(objects[SUMMARY])
    assert "Classed as malignant, likeliest IPMN" in " ".join(said)
    assert {"malignant", "IPMN"} <= set(words(objects[MEASURED]))
    assert "Weighed most: Wall (3 mm, towards mucinous). Missing: Age." in " ".join(said)
    assert ("NOT validated" in " ".join(said)) != validated
    assert all(d.SeriesDescription.startswith("AI! ") for d in objects.values())
    assert dciodvfy_errors(site.files()[SUMMARY]) == dciodvfy_errors(site.files()[MEASURED]) == []


def test_a_failed_pipeline_is_not_reported_as_no_lesion(site):
    said = sr_text(site.analyse(pdac=RuntimeError("boom")).objects()[SUMMARY])
    assert "so not excluded: solid lesions" in said and "found none" not in said
    assert "No pancreatic lesion" not in said and "boom" not in said
    assert site.view().listed.lane == "not assessed"


def test_a_lesion_whose_report_cannot_be_written_is_still_read(site, monkeypatch):
    write = study_analysis.write_report

    def failing(summary, content, *more):
        saved = write(summary, content, *more)
        assert not content.findings
        return saved

    monkeypatch.setattr(study_analysis, "write_report", failing)
    site.analyse(pcn=[cyst("precancerous")])
    assert not list(site.files()[SUMMARY].parent.glob("*seg*"))
    said = sr_text(site.objects()[SUMMARY])
    assert "15 mm cystic lesion" in said and "two radiologists" in said
    assert [site.read(reader, "agree") for reader in (ANN, BOB)] == ["open", "closed"]
    assert "IPMN, precancerous" in sr_text(site.objects()[SIGNED])


def test_a_lesion_with_no_report_at_all_is_listed_and_is_signed_after_a_rerun(site, monkeypatch):
    with monkeypatch.context() as broken:
        broken.setattr(study_analysis, "write_report", lambda *_: 1 / 0)
        site.analyse(pdac=[solid()])
    assert site.files() == {} and site.view().listed.urgent
    site.read(ANN, "agree")
    with pytest.raises(InputError, match="rerun"):
        site.read(BOB, "agree")
    site.analyse(pdac=[solid()])
    assert [site.read(reader, "agree") for reader in (BOB, SUE)][-1] == "closed"


@pytest.mark.parametrize("later", [NotAssessed("it is cut off"), RuntimeError("boom")])
def test_a_pipeline_that_falls_silent_withdraws_its_numbers_once(site, later):
    first = site.analyse(pdac=[solid()]).objects()
    site.receive(series([24], 13))
    second = site.analyse(pdac=later).objects()
    said = sr_text(second[SUMMARY])
    assert "replaces the earlier results" in said and "not excluded: solid lesions" in said
    assert "15 mm" not in said and "findings-seg.dcm" not in second
    assert predecessors(second[MEASURED]) == {first[f].SOPInstanceUID for f in (SUMMARY, MEASURED)}
    assert (site.view().listed.lane, site.view().listed.urgent) == ("withdrawn", True)
    site.receive(series([0], SeriesInstanceUID="1.2.3.9"))
    site.analyse(pdac=NotAssessed("another reason"))
    # A failure is no answer, so whatever follows it is new.
    assert site.view().listed.version == (2 if isinstance(later, NotAssessed) else 3)


def test_a_new_reason_for_not_assessing_is_logged_and_sends_nothing(site):
    site.analyse(pdac=NotAssessed("one reason"))
    site.receive(series([0], SeriesInstanceUID="1.2.3.9"))
    site.analyse(pdac=NotAssessed("another reason"))
    first, second = site.ask(queries.study_history, UID)["runs"]
    assert (second["state"], second["deliveries"]) == ("unchanged", [])
    assert [run["pipelines"]["pdac"]["reason"] for run in (first, second)] == [
        "one reason",
        "another reason",
    ]


def test_a_disputed_case_reaches_orthanc_signed_corrected_and_partly_rejected(tmp_path, orthanc):
    tags = {"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Müller^Jörg", "StudyID": "7"}
    site = Site(tmp_path / "s", [orthanc.as_peer()], tags, triage={"organisation": "Klinik Süd"})
    before = site.analyse(pcn=[cyst("precancerous")], pdac=[solid()]).objects()
    assert site.read(ANN, "agree", comment="Overruled words.") == "open"
    assert site.read(BOB, "no lesion") == "arbitration"
    assert site.objects("verified") == {}
    corrected = verdict(
        "agree", measurements={"long_axis_mm": 33}, criteria={"thick_wall": "present"}
    )
    decision, senior = {SOLID: "no lesion", CYST: corrected}, Reader("山田^花子", senior=True)
    assert site.read(senior, decision, ReadingRole.ARBITRATION, comment="Größer.\nEUS?") == "closed"

    ResultSender(site.settings, site.spool, site.database, review).send_due("pacs")
    assert site.study(lambda study: study.status) == "sent"
    *_, outline, report, picture = orthanc.results()
    assert len(orthanc.ask("/patients")) == len(orthanc.ask("/studies")) == 1
    assert report.PatientName == picture.PatientName == outline.PatientName == "Müller^Jörg"
    assert (report.VerificationFlag, report.PreliminaryFlag) == ("VERIFIED", "FINAL")
    (observer,) = report.VerifyingObserverSequence
    assert (observer.VerifyingObserverName, observer.VerifyingOrganization) == (
        "山田^花子",
        "Klinik Süd",
    )
    assert predecessors(report) == {before[file].SOPInstanceUID for file in (SUMMARY, MEASURED)}
    said = sr_text(report)
    for part in (
        "Outcome: endoscopic",
        "Solid lesion 1 (15 mm): REJECTED",
        "33 mm, not 15",
        "Größer",
    ):
        assert part in said
    assert "Overruled" not in said and "nverified" not in " ".join(words(report))
    assert "REJECTED" in picture.SeriesDescription and "REJECTED" not in outline.SeriesDescription

    for path in site.files("verified").values():
        assert dciodvfy_errors(path) == []
    assert call("dsrdump", site.files()[SIGNED]).stderr.count("E:") == 0
    kept = groups_of(report)[CYST]
    drawn = {s.SegmentLabel: s.TrackingUID for s in before["findings-seg.dcm"].SegmentSequence}
    assert kept["Tracking Unique Identifier"] == drawn[CYST] and kept["Long axis"] == 33
    assert kept["Cyst of 30 mm or more"] == kept["Thick or enhancing wall"] == "present"
    assert closed(site) == [("finder 1", False, 3, 0)]


def test_a_second_reader_can_learn_nothing_of_the_first_verdict(site):
    def all_that_shows():
        listed = [site.ask(worklist, who) for who in (None, BOB, SUE)]
        asked = [site.view(), site.view(BOB), site.view(SUE), closed(site)]
        printed = [command(site, "show", UID), command(site, "list", "--all", "--json")]
        return listed, asked, printed, site.ask(queries.study_history, UID)

    site.analyse(pcn=[cyst("malignant")]).read(ANN, "agree")
    first = all_that_shows()
    for said in ("no lesion", verdict("SPN", criteria={"jaundice": "present"})):
        site.read(ANN, said, ReadingRole.CORRECTION, comment="Telling words.")
        assert all_that_shows() == first
    assert [reading.counts for reading in site.view(ANN).readings] == [False, False, True]
    assert [len(site.ask(worklist, who)) for who in (Reader("ANN"), BOB)] == [0, 1]

    assert site.read(BOB, "agree") == "arbitration"
    assert [len(site.ask(worklist, who)) for who in (Reader("Cy"), SUE)] == [0, 1]
    assert len(site.view(SUE).readings) == 4
    with pytest.raises(Refused, match="awaits a senior's arbitration"):
        site.read(SUE, "agree")  # she began it as a blind second reading


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_readings_that_come_at_once_close_a_case_once(tmp_path, request, kind):
    url = None
    if kind == "postgresql":
        url, control = request.getfixturevalue("postgres")
        control("start")
    site = Site(tmp_path / "s", database_url=url).analyse(pcn=[cyst("malignant")])
    names = ["Ann", "ANN", "ann", "Bob", "BOB", "Cy"]
    together = threading.Barrier(len(names))

    def submit(name):
        together.wait()
        try:
            return site.read(Reader(name), "agree")
        except Refused:
            return "refused"

    with ThreadPoolExecutor(len(names)) as pool:
        assert sorted(pool.map(submit, names)) == ["closed", "open", *["refused"] * 4]
    report, _picture = site.objects("verified").values()
    assert (
        len({str(o.VerifyingObserverName).lower() for o in report.VerifyingObserverSequence}) == 2
    )
    assert report.SeriesDescription == "SIGNED! Summary (URGENT, verified)"
    assert closed(site) == [("classifier 1", True, 2, 0)]
    assert len(site.ask(worklist, states=["closed"], search="one, TEST")) == 1
    assert site.ask(worklist, states=["closed"], search="%") == site.ask(worklist, SUE) == []
    site.database.engine.dispose()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_crash_at_any_step_of_closing_leaves_all_of_it_or_none(site):
    import dicom_node.reports.signed  # noqa: F401  (once, and not in each child)

    site.analyse(pcn=[cyst("precancerous")]).read(ANN, "no lesion")

    def close(dying_at):
        steps, write = itertools.count(), Path.write_bytes

        def step(*_):
            if next(steps) == dying_at:
                os._exit(9)

        def write_in_halves(path, data):
            write(path, data[:100])
            step()
            write(path, data)

        site.database, Path.write_bytes = Database(site.settings.connection_url), write_in_halves
        event.listen(
            site.database.engine,
            "after_cursor_execute",
            lambda _c, _k, statement, *_: statement.startswith("SELECT") or step(),
        )
        event.listen(site.database.engine, "commit", step)
        site.read(SUE, "no lesion", ReadingRole.ARBITRATION)

    for dying_at in itertools.count():
        site.database.engine.dispose()
        child = multiprocessing.get_context("fork").Process(target=close, args=(dying_at,))
        child.start()
        child.join()
        if child.exitcode != 9:
            break
        view = site.view()
        assert (view.listed.state, len(view.readings), site.files("verified")) == (
            "arbitration",
            1,
            {},
        )
    assert dying_at > 8 and site.view().listed.outcome == "no lesion"
    logged = {
        d["file"]: d["instance_uid"]
        for d in site.ask(queries.study_history, UID)["runs"][0]["deliveries"]
    }
    signed = site.objects("verified")
    assert len(signed) == 2 and all(logged[f] == d.SOPInstanceUID for f, d in signed.items())
    assert signed[SIGNED].SeriesDescription == "SIGNED Summary (finding REJECTED, verified)"
    assert dciodvfy_errors(site.files()[SIGNED]) == []


def test_a_case_is_closed_by_command_with_no_node_and_no_torch(site):
    site.analyse(pcn=[cyst("precancerous")])
    arguments = ["cases", "read", UID, "--reader", "Ann", "--verdict", "ipmn Precancerous"]
    arguments += ["--set", "long_axis_mm=21,6 mm", "--config", site.config]
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "dicom_node", *arguments],
        capture_output=True,
        text=True,
    )
    assert "closed" in done.stdout and "then every 12 months" in done.stdout, done.stderr[-2000:]
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "highdicom" in imported and "torch" not in imported
    assert "22 mm, not 15" in sr_text(site.objects()[SIGNED])
    assert site.ask(outbox.peers_with_work) == ["pacs"]
    assert closed(site) == [("classifier 1", True, 1, 1)]


def test_commands_take_several_lesions_and_name_what_is_wrong(site):
    site.analyse(pcn=[cyst("precancerous")], pdac=[solid()])
    assert "URGENT" in command(site, "list", "--reader", "Ann")
    read = ["read", UID, "--reader", "Ann"]
    both = ["--verdict", "1=agree", "--verdict", "cystic lesion 1=SCN"]
    for arguments, cause in (
        (["--verdict", "agree"], "must name one of 1 .Solid lesion 1., 2"),
        (["--verdict", "1=maybe"], "'maybe' is not a verdict"),
        (["--verdict", "1=agree"], "still needed on Cystic lesion 1"),
        ([*both, "--set", "2.long_axis_mm=2 cm"], "key's own unit"),
        ([*both, "--arbitrate"], "only a senior"),
        ([*both, "--version", "2"], "no version 2"),
        ([*both, "--comment", "x" * 5000], "the limit is 4000"),
        ([*both, "--reader", "a\\b"], "not a valid reader's name"),
    ):
        with pytest.raises(InputError, match=cause):
            command(site, *read, *arguments)
    both += ["--set", "2.thick_wall=Present"]
    assert "1 of 2 readings" in command(site, *read, *both)
    assert "surgical referral" in command(site, *read, *both, "--reader", "Bob")
    assert "SCN, thick_wall present" in command(site, "show", UID)
    site.analyse(pdac=[solid()])
    with pytest.raises(InputError, match="say which was read"):
        command(site, *read, "--verdict", "agree")


def test_the_same_findings_stay_signed_and_changed_ones_reopen_the_case(site):
    site.analyse(pcn=[cyst("precancerous")]).read(ANN, "agree")
    first = site.objects()[SIGNED]
    again = site.analyse(pcn=[cyst("precancerous")]).objects()
    assert site.view().listed.state == "closed"
    assert predecessors(again["verified-2-sr.dcm"]) == {
        first.SOPInstanceUID,
        again[SUMMARY].SOPInstanceUID,
        again[MEASURED].SOPInstanceUID,
    }

    view = site.analyse(pcn=[cyst("precancerous")], long_axis_mm=25).view()
    assert view.listed == view.listed.model_copy(
        update={"state": "open", "outcome": None, "readings_used": 0}
    )
    assert (view.listed.readings_needed, view.readings, site.files("verified")) == (2, [], {})
    with pytest.raises(Refused, match="changed since version 2"):
        site.read(BOB, "agree", version=2)
    assert [site.read(reader, "agree") for reader in (BOB, ANN)] == ["open", "closed"]
    assert [(r.version, r.counts) for r in site.view().readings] == [
        (1, False),
        (3, True),
        (3, True),
    ]


@pytest.mark.parametrize("said", ["agree", "no lesion"])
def test_findings_that_changed_after_reading_need_two_readers_however_often_rerun(site, said):
    if site.analyse(pcn=[cyst("precancerous")]).read(ANN, said) == "arbitration":
        site.read(SUE, said, ReadingRole.ARBITRATION)
    for _ in range(2):
        site.analyse(pcn=[cyst("precancerous")], long_axis_mm=25)
    assert site.read(BOB, "agree") == "open"


def test_a_solid_lesion_that_cannot_be_assessed_again_does_not_vanish_behind_a_cyst(site):
    site.analyse(pcn=[cyst("precancerous")], pdac=[solid()])
    for _ in range(2):
        site.analyse(pcn=[cyst("precancerous")], pdac=NotAssessed("cut off"))
    for reader in (ANN, BOB):
        site.read(reader, {CYST: "agree", "Pancreas": "solid tumour"})
    assert site.view().listed.outcome == "surgical referral"


def test_a_cyst_that_is_read_as_a_solid_tumour_is_not_coded_as_the_node_saw_it(site):
    site.analyse(pcn=[cyst("malignant"), cyst("malignant", label="Cystic lesion 2")])
    for reader in (ANN, BOB):
        site.read(reader, {CYST: "solid tumour", "Cystic lesion 2": "agree"})
    groups = groups_of(site.objects()[SIGNED]).values()
    assert [group["Finding"] for group in groups] == ["Pancreas", "Mass"]
    assert all("Referenced Segment" in group for group in groups)
    assert dciodvfy_errors(site.files()[SIGNED]) == []


@pytest.mark.parametrize(
    ("said", "coded_as", "urgent", "agreed"),
    [("agree", "Mass", True, True), ("SCN", "Pancreas", False, False)],
)
def test_an_indeterminate_lesion_is_signed_as_it_was_read(site, said, coded_as, urgent, agreed):
    sent = site.analyse(pdac=[indeterminate()]).objects()[SUMMARY]
    assert "URGENT" in sent.SeriesDescription and "solid or cystic" in sr_text(sent)
    assert [site.read(reader, said) for reader in (ANN, BOB)] == ["open", "closed"]
    report = site.objects()[SIGNED]
    ((label, group),) = groups_of(report).items()
    assert (label, group["Finding"]) == (INDETERMINATE, coded_as) and "Referenced Segment" in group
    assert report.SeriesDescription.startswith("SIGNED!") == urgent
    assert "Outcome: endoscopic" in sr_text(report)
    assert closed(site) == [("finder 1", agreed, 2, 0)]


def test_an_obstructed_duct_is_shown_and_signed_with_its_sign_and_both_calibres(site):
    site.analyse(duct_mm=6, bile_mm=12, obstruction=DOUBLE_DUCT)
    shown = command(site, "show", UID)
    assert all(part in shown for part in ("says obstructed duct", DOUBLE_DUCT, "6 mm", "12 mm"))
    read = ["read", UID, "--verdict", "obstructed duct", "--set", "bile_duct_calibre_mm=14"]
    for name in ("Ann", "Bob"):
        command(site, *read, "--reader", name)
    report = site.objects()[SIGNED]
    assert report.SeriesDescription.startswith("SIGNED!")
    assert "Double-duct sign: pancreatic duct 6 mm, bile duct 14 mm" in sr_text(report)
    assert "Bile duct calibre is 14 mm" in sr_text(report)
    (group,) = groups_of(report).values()
    numbers = {name: value for name, value in group.items() if isinstance(value, float)}
    assert numbers == {"Diameter": 6, "Bile duct calibre": 14}
    assert dciodvfy_errors(site.files()[SIGNED]) == []


def test_a_new_or_other_sign_of_obstruction_reopens_the_case(site):
    for sign in ("", DOUBLE_DUCT, "It is cut off."):
        listed = site.analyse(duct_mm=6, obstruction=sign).view().listed
        assert (listed.state, listed.urgent) == ("open", bool(sign))
        assert [site.read(reader, "agree") for reader in (ANN, BOB)] == ["open", "closed"]


def test_the_case_score_is_the_newest_and_reopens_nothing(site):
    saved = site.analyse(score=0.25).files()[SUMMARY].parent / "result.json"
    assert json.loads(saved.read_text())["triage"]["score"] == 0.25
    command(site, "flag", UID, "--reader", "Ann", "--comment", "In the tail.")
    assert "Case score: 0.25" in command(site, "show", UID)
    for reader in (ANN, BOB):
        site.read(reader, "solid tumour")
    view = site.analyse(score=0.4).view()
    assert (view.listed.state, view.assignment.score) == ("closed", 0.4)


def test_a_case_stored_without_score_or_obstruction_opens_and_stays_closed(site):
    site.analyse(pdac=[solid()], duct_mm=6)
    for reader in (ANN, BOB):
        site.read(reader, "agree")
    with site.database.write() as session:
        case = session.get_one(Case, UID)
        stored = json.loads(json.dumps(case.assignment))
        del stored["score"]
        for subject in stored["subjects"]:
            del subject["obstruction"]
        case.assignment = stored
        case.findings_hash = "67a575d59de313c2beff779799d4d9b9f3eecbbad531a731357f6d538d6b81b2"
    shown = command(site, "show", UID)
    assert "The case is closed" in shown and "score" not in shown
    site.analyse(pdac=[solid()], duct_mm=6, bile_mm=5, score=0.9)
    assert site.view().listed.state == "closed"


def test_a_user_signs_with_their_full_name_and_is_one_reader_under_either(site):
    with site.database.write() as session:
        for name, full_name in (("ada", "Ada Costa"), ("jo1", "Jo Lee"), ("jo2", "Jo Lee")):
            users.add(session, name, ["radiologist"], full_name)
    site.analyse(pdac=[solid()]).read(Reader("ada"), "agree")
    for name, cause in (("ADA COSTA", "twice"), ("Jo Lee", "give the user name")):
        with pytest.raises(InputError, match=cause):
            command(site, "read", UID, "--verdict", "agree", "--reader", name)
    command(site, "read", UID, "--verdict", "agree", "--reader", "JO2")
    report = site.objects()[SIGNED]
    names = [observer.VerifyingObserverName for observer in report.VerifyingObserverSequence]
    assert names == ["Ada Costa^", "Jo Lee^"] and "by Ada Costa and Jo Lee." in sr_text(report)
    assert "Jo Lee signed as the user jo2" in sr_text(report) and "user ada" not in sr_text(report)


@pytest.mark.parametrize("images_changed", [False, True])
def test_a_failed_analysis_holds_no_signed_report_back(site, images_changed):
    site.analyse(pcn=[cyst("precancerous")])
    if images_changed:
        site.receive(series([30], 20))
    with site.database.write() as session:
        study = session.get_one(Study, UID)
        study_actions.rerun(session, study, "a test")
        session.flush()
        runs.fail(session, runs.claim(session, study.runs[-1].id), "it broke")
    assert site.read(ANN, "agree") == "closed"
    with site.database.write() as session:
        batch = outbox.next_batch(session, "pacs")
        files = [delivery.object.file for delivery in batch]
        assert SIGNED in files and (SUMMARY in files) != images_changed
        for delivery in batch:
            outbox.mark_sent(session, delivery.id)
    assert site.study(lambda study: (study.status, study.reason)) == ("failed", "it broke")


def test_another_patients_stray_image_neither_renames_a_case_nor_lets_it_be_signed(tmp_path):
    site = Site(tmp_path / "s", tags={"AccessionNumber": "A1"}).analyse(pdac=[solid()])
    before = site.view().listed
    site.receive(series([30], 20, PatientID="P2", PatientName="Test^Two", AccessionNumber="A2"))
    assert site.view().listed == before
    with pytest.raises(Refused, match="several patients"):
        site.read(ANN, "agree")
    arguments = ["resolve", UID, "--keep", "2", "--config", str(site.config)]
    CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert site.study(lambda study: (study.patient_id, study.accession)) == ("P2", "A2")


def test_a_correction_is_a_new_entry_and_a_new_signed_report(site):
    site.analyse(pcn=[cyst("precancerous")]).read(ANN, "agree")
    site.read(ANN, verdict("agree", measurements={"long_axis_mm": 18}), ReadingRole.CORRECTION)
    first, second = (site.objects()[f"verified-{number}-sr.dcm"] for number in (1, 2))
    assert first.SOPInstanceUID in predecessors(second) and "18 mm, not 15" in sr_text(second)
    with pytest.raises(Refused, match="recorded already"):
        site.read(ANN, verdict("agree", measurements={"long_axis_mm": 18}), ReadingRole.CORRECTION)
    assert site.read(ANN, "IPMN, malignant", ReadingRole.CORRECTION) == "arbitration"
    view = site.view()
    assert [str(r.verdicts[CYST]) for r in view.readings] == [
        *["IPMN, precancerous"] * 2,
        "IPMN, malignant",
    ]
    assert view.assignment.subjects[0].measurements == {"long_axis_mm": 15}
    assert view.listed.outcome is None and closed(site) == []


def test_a_flagged_study_gets_two_readings_whatever_later_versions_find(site):
    assert site.analyse().view().listed.lane == "no lesion" and site.ask(worklist) == []
    with pytest.raises(Refused, match="flag it first"):
        site.read(ANN, "SCN")
    command(site, "flag", UID, "--reader", "Ann", "--comment", "In the tail.")
    view = site.analyse().view(BOB)
    assert (view.flagged_by, view.flag_comment) == ("Ann", "In the tail.")
    assert [site.read(reader, "solid tumour") for reader in (ANN, BOB)] == ["open", "closed"]
    said = sr_text(site.objects()[SIGNED])
    assert "Outcome: surgical referral" in said and "by the node: solid tumour" in said
    assert "no lesion" not in said and "No pancreatic lesion" not in said
    assert dciodvfy_errors(site.files()[SIGNED]) == []
    assignment = site.analyse(pcn=[cyst("non-mucinous")]).view().assignment
    assert (assignment.readers, [s.label for s in assignment.subjects]) == (2, [CYST, "Pancreas"])


def test_a_rejection_whose_seg_is_gone_says_so(site):
    site.analyse(pdac=[solid()]).files()["findings-seg.dcm"].unlink()
    site.read(ANN, "no lesion")
    with pytest.raises(InputError, match="rerun"):
        site.read(BOB, "no lesion")


def test_a_case_whose_report_is_gone_says_so_and_stays_open(site):
    site.analyse(pcn=[cyst("precancerous")]).files()[MEASURED].unlink()
    before = site.view()
    with pytest.raises(InputError, match="rerun"):
        site.read(ANN, "agree")
    assert site.view() == before
    assert site.analyse(pcn=[cyst("precancerous")]).read(ANN, "agree") == "closed"
