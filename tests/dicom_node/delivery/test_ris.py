"""What the RIS hears of a study, and in which order."""

import random
import re
import shutil
from datetime import timedelta

import pytest
import yaml
from sqlalchemy import select, update

from dicom_node.admin import study_actions, withdrawals
from dicom_node.cases import record
from dicom_node.config.hl7 import RIS
from dicom_node.config.loading import load_settings
from dicom_node.delivery.ris_sender import RisSender
from dicom_node.demo.pacs import free_port
from dicom_node.housekeeping import alerts
from dicom_node.housekeeping.backups.create import back_up
from dicom_node.housekeeping.backups.restore import restore_backup
from dicom_node.service.health import run_checks
from dicom_node.triage.machine import ReadingRole
from pipelines.errors import InputError
from pipelines.findings import NotAssessed
from pipelines.progress import silent
from storage import queries, ris_messages, tombstones
from storage.status import undelivered
from storage.tables.core import RisMessage, Study, now
from tests.support import site as web
from tests.support.cases import (
    ANN,
    BOB,
    SUE,
    Site,
    cyst,
    no_key_images,  # noqa: F401
    solid,
)
from tests.support.clinic import Clinic, scan_of
from tests.support.destinations import status
from tests.support.images import series
from tests.support.reading import sr_text
from tests.support.rejection import QUALITY, rejection_note
from tests.support.ris import HANG_UP, SILENT, framed
from tests.support.running import Node

pytestmark = pytest.mark.usefixtures("no_key_images")
PACS = {"name": "pacs", "ae_title": "ORTHANC", "host": "127.0.0.1", "send_results": False}
OTHER = {"name": "other", "ae_title": "OTHER", "host": "127.0.0.1", "port": 1}
ANOTHER = {"PatientID": "P2", "PatientName": "Test^Two"}
slow = pytest.mark.slow


@pytest.fixture
def new_site(tmp_path, ris):
    def make(peers=(PACS,), tags=None, hl7=None, **settings):
        tags = {"AccessionNumber": "A1"} | (tags or {})
        return Site(tmp_path / "site", peers, tags, hl7=ris.as_setting(**hl7 or {}), **settings)

    return make


@pytest.fixture
def site(new_site):
    """With a cancer, whose preliminary message is queued."""
    return new_site().analyse(pdac=[solid()])


def send(site):
    """One round, as if every wait were over."""
    with site.database.write() as session:
        session.execute(update(RisMessage).filter_by(state="pending").values(due=now()))
    RisSender(site.settings, site.database).send_due(RIS)


def sign(site, words="agree"):
    site.read(ANN, words), site.read(BOB, words)


def overrule(site):
    assert site.read(BOB, "no lesion", ReadingRole.CORRECTION) == "arbitration"
    assert site.read(SUE, "no lesion", ReadingRole.ARBITRATION) == "closed"


def withdraw(site):
    with site.database.write() as session:
        return ris_messages.withdraw(session, session.get_one(Study, site.uid), "it was rejected")


def resend(site):
    return site.act(lambda *given: study_actions.resend(site.settings, *given))


def states(site):
    return site.study(lambda study: [message.state for message in study.messages])


def raised(site):
    counts = site.ask(lambda session: alerts.database_counts(site.settings, session))
    return {kind for kind, count in counts.items() if count}


def errors(site):
    return "\n".join(row["message"] for row in site.ask(queries.errors, queries.Filters()))


def filed(ris):
    return [(message.status, message["PID.3"], message["OBR.18"]) for message in ris.accepted]


def test_the_ris_hears_of_the_result_the_signing_a_correction_and_the_withdrawal(
    new_site, ris, database_url
):
    site = new_site(database_url=database_url).analyse(pdac=[solid()])
    assert status(site) == ("sending", "")
    send(site)
    first = ris.wait_for("P")
    assert (first["TQ1.9"], first["PID.5.1.2"], first["OBX2.5"]) == ("S", "One", site.uid)
    in_the_sr = sr_text(site.objects()["summary-sr.dcm"])
    title, *lines = (line for line in first.text.splitlines() if not line.endswith(":"))
    assert "URGENT" in title and len(lines) > 8 and all(line in in_the_sr for line in lines)

    site.read(ANN, "agree")
    assert states(site) == ["sent"]  # the second reading is blind
    site.read(BOB, "agree")
    overrule(site)
    send(site)
    assert "Signed by Ann and Bob" in ris.accepted[1].text
    assert "REJECTED" in ris.wait_for("PFC").text and ris.accepted[2]["TQ1.9"] == "R"

    assert withdraw(site) and not withdraw(site)
    send(site)
    assert ris.wait_for("PFCX").text.endswith("examination: it was rejected.")
    assert len({message["MSH.10"] for message in ris.accepted}) == 4
    assert status(site)[0] == "kept" and not raised(site)
    site.database.engine.dispose()


@pytest.mark.parametrize("trusted", [False, pytest.param(True, marks=slow)])
def test_an_unvalidated_class_shows_in_neither_the_text_nor_the_priority(new_site, ris, trusted):
    site = new_site(triage={"trust_unvalidated": trusted})
    send(site.analyse(pcn=[cyst("malignant", validated=False)]))
    message = ris.wait_for("P")
    assert ("malignant" in message.text.lower()) == trusted
    assert message["TQ1.9"] == ("S" if trusted else "R")


@slow
def test_a_rerun_is_announced_only_if_it_says_something_else(site, ris):
    send(site.analyse(pdac=[solid()]))
    ris.wait_for("P")
    sign(site)
    send(site.analyse(pdac=[solid()]))
    ris.wait_for("PF")
    send(site.analyse())
    changed = ris.wait_for("PFC")
    assert "not verified" in changed.text and "stands until a radiologist" in changed.text
    assert changed["TQ1.9"] == "S"


@slow
def test_a_signed_report_stands_while_its_readers_come_to_disagree(site, ris):
    sign(site)
    assert site.read(BOB, "no lesion", ReadingRole.CORRECTION) == "arbitration"
    send(site.analyse(pdac=[solid()]))
    ris.wait_for("PF")


def test_a_corrected_patients_result_is_withdrawn_under_the_wrong_identity(site, ris):
    send(site)
    send(site.correct(**ANOTHER))  # without waiting for the analysis
    withdrawal = ris.wait_for("PX")
    assert withdrawal["PID.5.1.2"] == "One" and "Two" not in str(withdrawal.parsed)
    send(site.analyse(pdac=[solid()]))
    assert filed(ris) == [("P", "P1", "A1"), ("X", "P1", "A1"), ("P", "P2", "A1")]


@slow
def test_a_correction_that_is_undone_brings_the_result_back(site, ris):
    sign(site), send(site)
    site.correct(**ANOTHER).correct(PatientID="P1", PatientName="Test^One")
    send(site.analyse(pdac=[solid()]))
    assert ris.wait_for("PFXF")["PID.3"] == "P1"


@slow
@pytest.mark.parametrize(("answer", "then"), [("AR", "P"), (HANG_UP, "XP")])
def test_an_unsent_result_never_goes_under_the_wrong_patient(site, ris, answer, then):
    """A withdrawal is needed only if the RIS may have it."""
    ris.answer = answer
    send(site)
    ris.answer = "AA"
    send(site.correct(site.images[:1], **ANOTHER))
    assert status(site)[0] == "held" and len(ris.heard) == 1
    send(site.correct(**ANOTHER).analyse(pdac=[solid()]))
    assert ris.wait_for(then)["PID.3"] == "P2" and not raised(site)


@slow
def test_a_corrected_accession_or_study_is_withdrawn_from_the_old_one(site, ris):
    send(site)
    send(site.correct(AccessionNumber="A2").analyse(pdac=[solid()]))
    site.correct(StudyInstanceUID="1.9", AccessionNumber="A3").uid = "1.9"
    send(site.analyse(pdac=[solid()]))
    assert [status + accession for status, _, accession in filed(ris)] == [
        *("PA1", "XA1", "PA2", "XA2", "PA3")
    ]


@slow
def test_an_unsent_result_never_goes_under_the_wrong_accession(site, ris):
    send(site.correct(AccessionNumber="A2"))  # before the analysis
    assert ris.heard == []
    send(site.correct(AccessionNumber="A1").analyse(pdac=[solid()]))
    assert filed(ris) == [("P", "P1", "A1")]


@slow
def test_a_late_withdrawal_does_not_hit_the_study_that_the_images_moved_to(
    new_site, ris, database_url
):
    site = new_site(database_url=database_url).analyse(pdac=[solid()])
    send(site)
    site.correct(StudyInstanceUID="1.9").uid = "1.9"
    ris.answer = HANG_UP
    send(site)
    ris.answer = "AA"
    send(site.analyse(pdac=[solid()]))
    assert ris.wait_for("PXP")["OBX2.5"] == "1.9"
    site.database.engine.dispose()


def second_study(site, ris, **tags):
    """Of the same patient and order."""
    uids = {"StudyInstanceUID": "1.9", "SeriesInstanceUID": "1.9.1", "AccessionNumber": "A1"}
    images = series(range(0, 24, 2), **uids | tags)
    settings = {"hl7": ris.as_setting(), "database_url": site.settings.database_url}
    return Site(site.config.parent, [PACS], images=images, **settings)


@slow
def test_another_studys_result_for_the_same_order_is_repeated_after_a_withdrawal(site, ris):
    send(second_study(site, ris).analyse(pdac=[solid()]))
    site.receive([rejection_note(site.images)])
    send(site)
    assert ris.wait_for("PPXP")["OBX2.5"] == "1.9"


@slow
@pytest.mark.parametrize("found", [{"pdac": [solid()]}, {"pcn": [cyst("precancerous")]}])
def test_an_all_clear_does_not_replace_another_studys_finding_for_that_order(new_site, ris, found):
    site = new_site().analyse(**found)
    send(site)
    other = second_study(site, ris)
    send(other.analyse())
    first, clear, last = ris.accepted
    assert (clear["OBX2.5"], last.text, last["TQ1.9"]) == ("1.9", first.text, first["TQ1.9"])

    resend(other), send(site)
    assert ris.wait_for("PPPPP")["OBX2.5"] == site.uid
    is_read_once = site.read(ANN, "no lesion") == "arbitration"
    site.read(SUE, "no lesion", ReadingRole.ARBITRATION if is_read_once else ReadingRole.READING)
    resend(other), send(site)
    assert ris.wait_for("PPPPPFP")["OBX2.5"] == other.uid


@slow
def test_a_flagged_all_clear_does_not_replace_another_studys_finding(new_site, ris):
    site = new_site().analyse(pcn=[cyst("precancerous")])
    other = second_study(site, ris).analyse()
    send(site)
    with other.database.write() as session:
        record.flag(session, other.settings, other.uid, 1, ANN, "See the tail.")
    resend(other), send(site)
    assert [message["OBX2.5"] for message in ris.accepted[-2:]] == [other.uid, site.uid]


@slow
def test_an_urgent_result_does_not_overtake_an_all_clear_for_its_order(new_site, ris, database_url):
    site = new_site(database_url=database_url).analyse()
    other = second_study(site, ris).analyse(pdac=[solid()])
    send(site)
    assert [message["TQ1.9"] for message in ris.accepted] == ["R", "S"]
    site.database.engine.dispose(), other.database.engine.dispose()


@slow
def test_an_urgent_result_does_not_wait_for_a_held_study_of_its_order(new_site, ris, database_url):
    site, stray = new_site(database_url=database_url).analyse(), series([99], **ANOTHER)
    site.receive(stray)
    other = second_study(site, ris).analyse(pdac=[solid()])
    send(site)
    assert status(site)[0] == "held" and [m["TQ1.9"] for m in ris.accepted] == ["S"]

    site.receive([rejection_note(stray)])
    send(site)
    assert [message["TQ1.9"] for message in ris.accepted] == ["S", "R", "S"]
    site.database.engine.dispose(), other.database.engine.dispose()


@slow
def test_another_patients_finding_under_that_accession_is_not_repeated(site, ris):
    send(second_study(site, ris, **ANOTHER).analyse())
    assert filed(ris) == [("P", "P1", "A1"), ("P", "P2", "A1")]


@slow
def test_rejected_images_that_come_corrected_are_an_error_until_they_are_taken_back(site, ris):
    send(site)
    site.receive([rejection_note(site.images)])
    site.receive(site.images)  # as when the PACS forwards the whole study with its note
    assert "are not used" not in errors(site)
    send(site.correct(**ANOTHER))
    assert status(site)[0] == "rejected"
    assert "12 rejected image(s) came, and are not used" in errors(site)
    assert alerts.alert_counts(site.settings, site.database)["rejected_image_came"] == 1

    site.act(lambda *given: withdrawals.reinstate(site.settings, *given))
    assert "rejected_image_came" not in alerts.alert_counts(site.settings, site.database)
    site.receive([])
    send(site.analyse(pdac=[solid()]))
    assert filed(ris) == [("P", "P1", "A1"), ("X", "P1", "A1"), ("P", "P2", "A1")]
    assert site.view().listed.state == "open"


@slow
def test_a_finding_signed_after_a_rejection_for_quality_is_announced(new_site, ris):
    site = new_site(hl7={"events": "signed"}).analyse(pdac=[solid()])
    site.receive([rejection_note(site.images, QUALITY)])
    sign(site), send(site)
    assert filed(ris) == [("F", "P1", "A1")]


@slow
def test_the_result_after_a_withdrawal_is_no_all_clear_while_a_finding_stands(site, ris):
    send(site)
    site.receive([rejection_note(site.images[-1:])])
    send(site.analyse())
    assert "stands until a radiologist" in ris.wait_for("PXP").text


@slow
def test_a_correction_that_the_ris_does_not_take_is_an_error(new_site, ris):
    site = new_site(hl7={"events": "signed"}).analyse(pdac=[solid()])
    sign(site), send(site.analyse(pdac=[solid()]))
    assert errors(site) == ""
    overrule(site), send(site)
    assert ris.statuses == "F" and "correct its report for patient P1, accession A1" in errors(site)


@slow
@pytest.mark.parametrize(("is_rejected", "then"), [(False, "PFPF"), (True, "PFX")])
def test_messages_that_waited_in_a_backup_may_have_gone_since(
    site, ris, tmp_path, is_rejected, then
):
    sign(site)
    back_up(site.settings, site.database, tmp_path / "backup", silent)
    send(site)
    site.database.engine.dispose()
    shutil.rmtree(site.spool.root)
    restore_backup(site.settings, tmp_path / "backup", silent)
    site.spool.prepare()
    assert errors(site).count("the backup's messages for patient P1, accession A1") == 1
    if is_rejected:
        site.receive([rejection_note(site.images)])
    send(site)
    ris.wait_for(then)
    assert len({message["MSH.10"] for message in ris.accepted}) == 2 + is_rejected


@slow
def test_a_study_without_an_accession_is_announced_once_it_has_one(new_site, ris):
    site = new_site(tags={"AccessionNumber": ""}).analyse(pdac=[solid()])
    assert states(site) == [] and "has no accession number" in errors(site)
    send(site.correct(AccessionNumber="A1").analyse(pdac=[solid()]))
    assert filed(ris) == [("P", "P1", "A1")]


@slow
@pytest.mark.parametrize("is_sent", [False, True])
def test_not_assessed_goes_to_the_ris_if_it_goes_to_the_pacs(new_site, ris, is_sent):
    site = new_site(results={"send_not_assessed": is_sent})
    send(site.analyse(**dict.fromkeys(("pcn", "pdac"), NotAssessed("no pancreas is in view"))))
    assert len(ris.heard) == is_sent
    assert all("Not assessed" in m.text and "detected" not in m.text for m in ris.heard)


@slow
def test_a_prior_is_never_announced(tmp_path, ris):
    clinic = Clinic(tmp_path, hl7=ris.as_setting(), priors={"file_older_than_days": 365})
    clinic.send(scan_of("1.1", "20200101", 15, AccessionNumber="OLD"))
    send(clinic.send(scan_of("1.2", f"{now():%Y%m%d}", 20, AccessionNumber="NEW")))
    assert clinic.study("1.1").versions == [1]
    assert {message["OBR.18"] for message in ris.heard} == {"NEW"}


@slow
def test_only_studies_from_the_named_peers_are_announced(new_site, ris):
    site = new_site([PACS, OTHER], hl7={"from_peers": "other"}).analyse(pdac=[solid()])
    assert states(site) == []
    site.receive(site.images, sender="OTHER")
    send(site)
    ris.wait_for("P")


@slow
def test_earlier_studies_are_announced_only_on_request(tmp_path, ris):
    before = Site(tmp_path / "site", [PACS], {"AccessionNumber": "A1"}).analyse(pdac=[solid()])
    sign(before)
    site = Site(tmp_path / "site", [PACS], images=before.images, hl7=ris.as_setting())
    assert states(site) == []
    for statuses in ("F", "FF"):
        assert "sending to RIS" in resend(site)
        send(site)
        ris.wait_for(statuses)
    assert len({message["MSH.10"] for message in ris.accepted}) == 2


@slow
def test_a_ris_that_takes_only_signed_reports_gets_nothing_else(new_site, ris):
    site = new_site(hl7={"events": "Signed, corrections"}).analyse(pdac=[solid()])
    sign(site)
    send(site.analyse(pdac=[solid()], long_axis_mm=30))
    withdraw(site), send(site)
    ris.wait_for("F")
    assert states(site) == ["sent", "withheld"] and "accession A1 by hand" in errors(site)


def test_a_refusal_alerts_and_holds_up_only_its_own_study_until_it_is_cancelled(site, ris):
    sign(site)
    with site.database.write() as session:
        waiting = session.get_one(Study, site.uid).messages[0]
        session.add(Study(uid="1.9", status="moved", moved_to="1.8"))
        session.add(copy_of(waiting, study_uid="1.9", accession="A2"))

    def refuse_the_first(message):
        refusal = framed(f"MSH|^~\\&\rMSA|AE|{message['MSH.10']}|Unknown order")
        return refusal if (message["OBR.18"], message.status) == ("A1", "P") else "AA"

    ris.answer = refuse_the_first
    send(site), send(site)
    assert filed(ris) == [("P", "P1", "A2")] and len(ris.heard) == 3
    assert raised(site) == {"delivery_failed"} and errors(site).count("Unknown order") == 1
    assert status(site) == ("undelivered", "RIS: it refused the message with AE (Unknown order)")
    assert [row["kind"] for row in site.ask(queries.errors, queries.Filters())] == [
        "message_overdue"
    ]
    assert "1 later message(s) still go" in site.act(study_actions.cancel_deliveries, "ris")
    send(site)
    assert filed(ris)[1:] == [("F", "P1", "A1")] and not raised(site)
    with pytest.raises(InputError, match="no outstanding delivery"):
        site.act(study_actions.cancel_deliveries, "RIS")


def copy_of(message, **changes):
    kept = ("peer", "event", "version", "identity", "study_date", "urgent", "summary")
    return RisMessage(**{name: getattr(message, name) for name in kept} | changes)


@slow
def test_a_ris_that_is_down_alerts_in_time_and_keeps_the_study_from_retention(
    new_site, ris, database_url
):
    site = new_site(database_url=database_url).analyse(pdac=[solid()])
    ris.stop(), send(site)
    assert "Connection refused" in status(site)[1] and not raised(site)
    assert not RisSender(site.settings, site.database).has_work()
    assert site.study(undelivered) == "results wait for RIS"
    with site.database.write() as session:
        session.execute(update(RisMessage).values(failing_since=now() - timedelta(days=8)))
    send(site)
    assert raised(site) == {"delivery_stuck", "delivery_failed"}
    ris.start(), send(site)
    assert ris.statuses == "P" and not raised(site) and not site.study(undelivered)
    with site.database.write() as session:
        tombstones.purge(session, session.get_one(Study, site.uid))
        assert session.scalars(select(RisMessage)).all() == []
    site.database.engine.dispose()


@slow
@pytest.mark.parametrize("seed", range(3))
def test_whatever_the_ris_answers_it_accepts_each_studys_messages_in_order(site, ris, seed):
    chance, queued = random.Random(seed), {f"1.9.{number}": [] for number in range(4)}
    ris.answer = lambda _: chance.choice(["AA", "CA", "AE", "CR", HANG_UP, framed("MSA|AA|0")])
    ris.hangs_up = True
    with site.database.write() as session:
        session.add_all(Study(uid=uid, status="moved", moved_to="1.8") for uid in queued)
    for _ in range(20):
        uid, urgent = chance.choice(list(queued)), chance.random() < 0.5
        with site.database.write() as session:
            first = session.get_one(Study, site.uid).messages[0]
            session.add(new := copy_of(first, study_uid=uid, accession=uid, urgent=urgent))
        queued[uid].append(new.control_id)
        send(site)
    ris.answer = "AA"
    send(site)
    for uid, control_ids in queued.items():
        heard = [message["MSH.10"] for message in ris.heard if message["OBR.18"] == uid]
        assert heard == sorted(heard, key=control_ids.index)
        assert [m["MSH.10"] for m in ris.accepted if m["OBR.18"] == uid] == control_ids


@slow
def test_no_message_is_lost_or_out_of_order_when_the_node_is_killed_between_faults(
    tmp_path, new_site, ris, database_url
):
    site = new_site(database_url=database_url).analyse(pdac=[solid()])
    sign(site)
    overrule(site)
    node = Node(tmp_path / "node", free_port(), [PACS])
    data_dir = str(site.settings.data_dir)
    node.configure(data_dir=data_dir, database_url=database_url, hl7=ris.as_setting())
    ris.stop()
    try:
        node.start().wait(lambda: "Connection refused" in status(site)[1])
        ris.answer = lambda message: "AA" if message.status == "P" else SILENT
        ris.start()
        node.wait(lambda: len(ris.heard) == 2)
        node.kill()  # while it waits for the acknowledgement
        ris.answer = "AR"
        node.start().wait(lambda: "delivery_failed" in raised(site))
        node.kill()
        ris.answer = "AA"
        node.start().wait(lambda: states(site) == ["sent"] * 3)
    finally:
        node.kill()
        site.database.engine.dispose()
    assert ris.statuses == "PFC" and not raised(site)
    assert re.fullmatch("PFFF+C", "".join(message.status for message in ris.heard))
    assert len({str(message.parsed) for message in ris.heard}) == 3
    assert "Test" not in node.output() and "Traceback" not in node.output()


@slow
def test_the_console_and_the_metrics_show_the_messages_but_not_their_text(tmp_path, ris):
    hl7, tags = ris.as_setting(), {"AccessionNumber": "<b>A1"}
    site = Site(tmp_path, [PACS], tags, hl7=hl7).analyse(pdac=[solid()])
    send(site), sign(site)
    ris.answer = "AR"
    send(site)
    with web.Site(tmp_path / "data", hl7=hl7) as pages, pages.browser("administrator") as browser:
        page = browser.get(f"/studies/{site.uid}").text
        assert "The preliminary message sent to the RIS" in page and "&lt;b&gt;A1" in page
        assert "The signed message waits for the RIS" in page
        messages = browser.get(f"/api/v1/studies/{site.uid}").json()["messages"]
        assert [row["state"] for row in messages] == ["sent", "pending"]
        assert "lesion" not in str(messages)
        assert 'pancreas_deliveries_waiting{peer="RIS"} 1' in browser.get("/metrics").text
        assert "refused the message with AR" in browser.get("/console").text
        tried = browser.submit("/console/echo", name="RIS")
        assert "accepts a connection" in browser.get(tried.headers["location"]).text


def test_check_tries_the_link_and_sends_nothing(new_site, ris, monkeypatch):
    for check in ("_models", "_device", "_port", "_web"):
        monkeypatch.setattr(f"dicom_node.service.health.{check}", lambda _: "")
    settings = new_site().settings

    def checked():
        return next(result for name, *result in run_checks(settings) if name == "hl7")

    assert checked() == [True, f"127.0.0.1:{ris.port} accepts a connection; no message was sent"]
    ris.stop()
    assert checked() == [False, f"cannot reach 127.0.0.1:{ris.port}: Connection refused"]
    assert ris.heard == []


@pytest.mark.parametrize(
    ("peers", "hl7", "why"),
    [
        ([], {}, "list your PACS under peers"),
        ([PACS, OTHER], {}, "from_peers must name .* among pacs, other"),
        ([PACS], {"from_peers": ["PACS"]}, "did you mean 'pacs'"),
        ([PACS | {"name": "ris"}], {}, "rename that peer"),
        ([PACS], {"events": ["singed"]}, "did you mean 'signed'"),
        ([PACS], {"events": ["withdrawal"]}, "nothing would be sent"),
        ([PACS], {"port": None}, "hl7.port"),
    ],
)
def test_a_mistake_in_the_settings_is_named(tmp_path, peers, hl7, why):
    config = tmp_path / "config.yaml"
    config.write_text(yaml.safe_dump({"peers": peers, "hl7": {"host": "ris", "port": 2575} | hl7}))
    with pytest.raises(InputError, match=why):
        load_settings(config)
