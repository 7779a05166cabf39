"""Rejection notes: those that the node is sent, `withdraw`, and those that it sends."""

import shutil
from contextlib import suppress
from copy import deepcopy
from datetime import timedelta
from io import BytesIO

import pydicom
import pytest
from sqlalchemy import select
from typer.testing import CliRunner

from dicom_node.admin import study_actions
from dicom_node.cases.worklist import worklist
from dicom_node.cli import app
from dicom_node.config.hl7 import RIS
from dicom_node.delivery.ris_sender import RisSender
from dicom_node.housekeeping import alerts
from dicom_node.housekeeping.retention import RetentionRound
from dicom_node.network.connectivity import try_peer
from dicom_node.network.errors import SopClassRejected
from dicom_node.series.files import BadImage
from dicom_node.series.key_objects import read_rejection_notes
from dicom_node.triage.machine import Refused
from pipelines.errors import InputError
from storage import outbox, queries
from storage.database import Database
from storage.tables.core import Event, Study, now
from tests.support import site as web
from tests.support.cases import ANN, BOB, SOLID, Site, cyst, no_key_images, solid  # noqa: F401
from tests.support.destinations import Archive, peer, send, status
from tests.support.images import save, series
from tests.support.peers import dciodvfy_errors, wait_for
from tests.support.rejection import (
    OF_INTEREST,
    PATIENT_SAFETY,
    QUALITY,
    RETENTION_EXPIRED,
    WRONG_WORKLIST_ENTRY,
    named_in,
    rejection_note,
)

pytestmark = pytest.mark.usefixtures("no_key_images")
slow = pytest.mark.slow
KEY_OBJECTS = pydicom.uid.KeyObjectSelectionDocumentStorage


@pytest.fixture
def site(tmp_path):
    """With a cancer that waits for its readers."""
    return Site(tmp_path / "site").analyse(pdac=[solid()])


def reject(site, instances=None, title=PATIENT_SAFETY):
    site.receive([rejection_note(instances or site.images, title)])
    return site


def sign(site, words="agree"):
    site.read(ANN, words)
    return site.read(BOB, words)


def state(site):
    return status(site)[0], site.view().listed.state


def is_alerted(site):
    return "case_rejected" in alerts.alert_counts(site.settings, site.database)


def events(site):
    return site.ask(lambda session: "\n".join(session.scalars(select(Event.message))))


def command(site, *arguments):
    given = [*map(str, arguments), "--config", str(site.config)]
    return CliRunner().invoke(app, given, catch_exceptions=False).stdout


def restart(site):
    intake = site.start_intake()
    intake.reconcile()
    intake.catch_up()


def another_series(**tags):
    return series(range(0, 20, 2), **{"SeriesInstanceUID": "1.2.3.9", "SeriesNumber": 9} | tags)


def test_a_wrong_patients_urgent_case_leaves_the_worklist_and_stays_out(site):
    site.read(ANN, "agree")
    reject(site)
    assert state(site) == ("rejected", "rejected") and is_alerted(site)
    assert site.ask(worklist) == [] and site.ask(outbox.peers_with_work) == []
    assert site.ask(queries.studies, queries.Filters(status="rejected"))[0]["images"] == 0
    # The reading is kept, and still blinded, since the case may open again.
    assert (len(site.view(ANN).readings), site.view(BOB).readings) == (1, [])
    with pytest.raises(Refused, match="were rejected"):
        site.read(BOB, {SOLID: "agree"})
    with pytest.raises(InputError, match="nothing to analyse"):
        site.act(study_actions.rerun)

    site.correct(PatientAge="060Y")
    assert state(site) == ("rejected", "rejected") and site.spool.images(site.uid) == {}
    assert "12 rejected image(s) came, and are not used" in events(site)


def test_a_note_that_comes_first_keeps_its_images_out(tmp_path):
    site, late = Site(tmp_path), series(range(3), StudyInstanceUID="1.5")
    site.receive([rejection_note(late, WRONG_WORKLIST_ENTRY)])
    site.receive(late)
    study = site.ask(lambda session: session.get(Study, "1.5"))
    assert (study.status, study.images, study.patient_id) == ("rejected", 0, "P1")
    assert status(site)[0] == "queued"

    site.receive(another_series(StudyInstanceUID="1.5"))
    study = site.ask(lambda session: session.get(Study, "1.5"))
    assert (study.status, study.images) == ("queued", 10)


def test_a_finding_outlasts_a_rejection_for_quality_until_it_is_dismissed(site):
    reject(site, title=QUALITY).correct(site.images[:1], PatientAge="060Y")
    assert "1 rejected image(s) came" in events(site)
    assert site.ask(queries.errors, queries.Filters()) == []
    assert state(site) == ("rejected", "open") and not is_alerted(site)
    assert [row.urgent for row in site.ask(worklist)] == [True]
    assert site.ask(outbox.peers_with_work) == []
    assert sign(site, "no lesion") == "closed"
    assert site.ask(outbox.peers_with_work) == ["pacs"]  # the signed report

    reject(site)  # they prove to be another patient's too
    assert state(site) == ("rejected", "rejected") and is_alerted(site)
    assert len(site.view().readings) == 2 and site.ask(outbox.peers_with_work) == []


@slow
@pytest.mark.parametrize("title, then", [(QUALITY, "withdrawn"), (PATIENT_SAFETY, "no lesion")])
def test_the_rest_of_a_study_is_analysed_without_the_rejected_series(site, title, then):
    site.receive(another_series())
    reject(site, title=title).analyse()
    assert lane(site) == (then, title == QUALITY)
    assert is_alerted(site) == (title != QUALITY)
    used = site.study(lambda study: {d.series_uid for d in study.published[-1].decisions})
    assert used == {"1.2.3.9"}


@slow
def test_no_lesion_is_no_answer_once_the_images_are_rejected_for_quality(tmp_path):
    site = reject(Site(tmp_path).analyse(), title=QUALITY)
    assert state(site) == ("rejected", "rejected") and not is_alerted(site)


@slow
def test_rejecting_a_stray_image_releases_a_held_study_and_leaves_its_signature(site):
    sign(site)
    stray = series([99], PatientID="P2")
    site.receive(stray)
    assert status(site)[0] == "held"
    reject(site, stray).analyse(pdac=[solid()])
    assert state(site) == ("sending", "closed") and site.view().listed.version == 1


@slow
def test_one_rejected_slice_dismisses_no_finding(site):
    reject(site, site.images[-1:])
    with pytest.raises(Refused, match="some of the images were rejected"):
        site.read(ANN, "agree")
    site.analyse()
    assert site.view().assignment.withdrawn == [SOLID] and site.view().listed.urgent


def replace_series(site, **found):
    """A better series comes, and the next version is of that one."""
    tags = {"SeriesInstanceUID": "1.2.3.9", "SliceThickness": 1, "AccessionNumber": "A1"}
    site.receive(better := series(range(24), **tags))
    site.analyse(**found)
    return better


def lane(site):
    listed = site.view().listed
    return listed.lane, listed.urgent


@pytest.mark.parametrize("is_read", [False, pytest.param(True, marks=slow)])
def test_a_carried_finding_leaves_the_case_and_the_ris_with_its_series(tmp_path, ris, is_read):
    site = Site(tmp_path, tags={"AccessionNumber": "A1"}, hl7=ris.as_setting())
    site.analyse(pdac=[solid()])
    if is_read:
        site.read(ANN, "agree")
    replace_series(site)
    RisSender(site.settings, site.database).send_due(RIS)
    assert lane(site) == ("withdrawn", True) and "earlier finding" in ris.accepted[-1].text

    RisSender(reject(site).settings, site.database).send_due(RIS)
    assert (site.ask(worklist), ris.statuses) == ([], "PPX") and is_alerted(site)
    RisSender(site.analyse().settings, site.database).send_due(RIS)
    assert lane(site) == ("no lesion", False) and len(site.view(ANN).readings) == is_read
    assert (ris.statuses, ris.accepted[-1]["TQ1.9"]) == ("PPXP", "R")
    assert "earlier finding" not in ris.accepted[-1].text


@slow
@pytest.mark.parametrize("earlier", [{"pdac": [solid()]}, {"pcn": [cyst("malignant")]}])
def test_a_carried_finding_outlasts_poor_quality_but_not_another_patient(tmp_path, earlier):
    site, own = Site(tmp_path).analyse(**earlier), {"pcn": [cyst("non-mucinous")]}
    replace_series(site, **own)
    reject(site, title=QUALITY).analyse(**own).analyse(**own)
    assert lane(site) == ("non-mucinous", True) and not is_alerted(site)

    reject(site, title=WRONG_WORKLIST_ENTRY)
    assert state(site) == ("queued", "open") and is_alerted(site)
    with pytest.raises(Refused, match="some of the images were rejected"):
        site.read(ANN, "no lesion")
    assignment = site.analyse(**own).view().assignment
    assert lane(site) == ("non-mucinous", False)
    assert (len(assignment.subjects), assignment.withdrawn) == (1, [])


@slow
def test_a_signed_finding_stands_if_the_patients_own_series_shows_it_too(site):
    replace_series(site, pdac=[solid()])
    sign(site)
    reject(site).analyse(pdac=[solid()])
    assert state(site) == ("sending", "closed") and not is_alerted(site)


@slow
def test_the_patients_own_carried_finding_outlasts_another_patients_series(tmp_path, ris):
    site = Site(tmp_path, tags={"AccessionNumber": "A1"}, hl7=ris.as_setting())
    RisSender(site.analyse(pdac=[solid()]).settings, site.database).send_due(RIS)
    reject(site, replace_series(site, pdac=[solid()])).analyse()
    assert lane(site) == ("withdrawn", True) and site.view().assignment.withdrawn == [SOLID]
    RisSender(site.settings, site.database).send_due(RIS)
    assert (ris.statuses, ris.accepted[-1]["TQ1.9"]) == ("PXP", "S")


@slow
def test_a_tumour_that_readers_saw_in_the_whole_gland_is_read_again(site):
    replace_series(site)
    sign(site, "solid tumour")
    assert reject(site).analyse().view().assignment.withdrawn == []
    assert lane(site) == ("withdrawn", True) and is_alerted(site)


@slow
def test_a_finding_that_moved_with_its_case_leaves_with_its_series(site):
    better = replace_series(site)
    reject(site, title=QUALITY).correct(better, StudyInstanceUID="1.5")
    site.uid = "1.5"
    assert lane(site.analyse()) == ("withdrawn", True)
    assert lane(reject(site).analyse()) == ("no lesion", False)


def test_expiry_key_images_and_notes_on_other_objects_withdraw_nothing(site):
    results = list(site.objects().values())
    elsewhere = deepcopy(site.images)
    for image in elsewhere:
        image.StudyInstanceUID = "1.5"
    reject(reject(site, title=RETENTION_EXPIRED), title=OF_INTEREST)
    assert site.spool.study_uids("rejections") == []
    assert "ORTHANC no longer keeps 12 instance(s); nothing changes" in events(site)
    reject(site, elsewhere)
    assert state(site) == ("sending", "open")

    reject(site, results)  # the peer does not get them again
    assert site.view().listed.state == "open" and len(site.spool.images(site.uid)) == 12
    with pytest.raises(InputError, match="a rejection note names the object"):
        resend(site)


def resend(site):
    return site.act(lambda *given: study_actions.resend(site.settings, *given))


@slow
def test_images_that_moved_are_not_rejected_by_a_note_on_their_old_study(site):
    note = rejection_note(site.images, WRONG_WORKLIST_ENTRY)
    site.correct(StudyInstanceUID="1.5").receive([note])
    assert status(site)[0] == "moved" and len(site.spool.images("1.5")) == 12
    reject(site)  # under the new study, before its case has taken over
    assert site.view().listed.state == "rejected" and is_alerted(site)


def test_a_note_counts_for_each_study_in_its_evidence(scp):
    note, other = (rejection_note(series([0], StudyInstanceUID=uid)) for uid in ("1.5", "1.6"))
    evidence = note.CurrentRequestedProcedureEvidenceSequence
    evidence.extend(other.CurrentRequestedProcedureEvidenceSequence)
    assert scp.send(note, note) == [0, 0]
    assert [scp.spool.rejected(uid) for uid in ("1.5", "1.6")] == [
        named_in(note) - named_in(other),
        named_in(other),
    ]
    assert len(scp.files()) == 2


@pytest.mark.filterwarnings("ignore:Invalid value")
def test_a_malformed_note_or_one_from_a_barred_peer_is_refused_whole(listening):
    scp = listening(peers=[peer(may_reject=False)])
    whole, untitled, empty, short, escaping = (rejection_note(series(range(2))) for _ in range(5))
    del untitled.ConceptNameCodeSequence, empty.CurrentRequestedProcedureEvidenceSequence
    (study,) = short.CurrentRequestedProcedureEvidenceSequence
    study.ReferencedSeriesSequence[0].ReferencedSOPSequence.pop()
    escaping.CurrentRequestedProcedureEvidenceSequence[0].add_new(0x0020000D, "UI", "1..2")
    key_images = rejection_note(series([0]), OF_INTEREST)
    statuses = scp.send(untitled, empty, short, escaping, whole, key_images)
    assert statuses == [0xC000] * 4 + [0x0124, 0] and scp.files() == []
    causes = ("no document title", "names nothing", "evidence lacks", "valid UID", "may_reject")
    assert all(cause in message for cause, message in zip(causes, scp.messages, strict=False))


def test_a_document_past_the_limit_is_refused_unread():
    with pytest.raises(BadImage, match="limit of 32 MiB"):
        read_rejection_notes(BytesIO(bytes(2**25 + 1)), "PACS")


@pytest.fixture(scope="module")
def encoded_note():
    note, file = rejection_note(series(range(3))), BytesIO()
    note.save_as(file, enforce_file_format=True)
    return file.getvalue(), named_in(note)


@pytest.mark.filterwarnings("ignore")
def test_a_truncated_note_is_refused_or_names_all_its_images(encoded_note):
    whole, uids = encoded_note
    for length in range(len(whole)):
        with suppress(BadImage):
            notes = read_rejection_notes(BytesIO(whole[:length]), "PACS")
            assert set(notes["1.2.3"].instances) == uids, length


@slow
def test_a_note_survives_a_kill_retention_a_backup_and_a_lost_log(tmp_path, database_url):
    retention = {"images_days": 1, "results_days": 1, "log_days": 1}
    site = Site(tmp_path / "site", database_url=database_url, retention=retention)
    site.analyse(pdac=[solid()])
    unlogged = Site(tmp_path / "unlogged", images=site.images)
    shutil.copytree(reject(unlogged).spool.root / "rejections", site.spool.root / "rejections")
    restart(site)
    assert state(site) == ("rejected", "rejected")

    list(RetentionRound(site.settings, site.database, now() + timedelta(days=5)))
    assert site.spool.study_uids() == [] and site.ask(lambda s: s.get(Study, site.uid)) is None
    command(site, "backup", tmp_path / "after")
    unlogged.database.engine.dispose()
    shutil.rmtree(unlogged.spool.root)
    command(unlogged, "restore", tmp_path / "after")
    unlogged.spool.prepare()
    unlogged.receive(site.images)
    assert status(unlogged)[0] == "rejected"

    unlogged.database.engine.dispose()
    for file in unlogged.spool.root.glob("log.sqlite*"):
        file.unlink()
    unlogged.database = Database(unlogged.settings.connection_url)
    unlogged.database.upgrade()
    restart(unlogged)
    assert status(unlogged)[0] == "rejected"


@slow
def test_a_note_on_an_unused_series_leaves_a_study_without_images_as_it_was(tmp_path):
    with Archive() as pacs:
        site, unused = Site(tmp_path, [peer(pacs.port)]), another_series()[:2]
        site.receive(unused)
        send(site.analyse())
    list(RetentionRound(site.settings, site.database, now() + timedelta(days=40)))
    assert state(reject(site, unused)) == ("sent", "routine")
    assert state(reject(site)) == ("rejected", "rejected")


def test_withdraw_does_by_hand_what_a_note_does_and_can_be_undone(site):
    site.receive(another_series())
    for arguments, cause in (
        ((), "say why"),
        (("--undo",), "nothing to undo"),
        (("--reason", "quality", "--series", "8"), r"its series are .*9 \(1.2.3.9\)"),
    ):
        with pytest.raises(InputError, match=cause):
            command(site, "withdraw", site.uid, *arguments)
    assert "10 image" in command(site, "withdraw", site.uid, "--reason", "Quality", "--series", 9)
    assert "22 image" in command(site, "withdraw", site.uid, "--reason", "wrong-patient")
    assert state(site) == ("rejected", "rejected") and is_alerted(site)
    assert site.ask(queries.audit, queries.Filters())[0]["action"] == "withdraw study"

    assert "22 image(s) come back" in command(site, "withdraw", site.uid, "--undo")
    site.receive([])
    site.analyse(pdac=[solid()])
    assert state(site) == ("sending", "open") and site.view().listed.version == 2


@slow
def test_the_ris_hears_of_a_wrong_patient_but_not_of_poor_quality(tmp_path, ris):
    tags = {"AccessionNumber": "A1", "IssuerOfPatientID": "NORTH"}
    site = Site(tmp_path, tags=tags, hl7=ris.as_setting()).analyse(pdac=[solid()])
    for step in (lambda: None, lambda: sign(reject(site, title=QUALITY)), lambda: reject(site)):
        step()
        RisSender(site.settings, site.database).send_due(RIS)
    assert [message["PID.3.1.4"] for message in ris.accepted] == ["NORTH"] * 3
    assert ris.statuses[:2] == "PF" and ris.statuses[2] not in "PFC"
    assert "Rejected for Patient Safety Reasons" in ris.accepted[-1].text


@slow
def test_the_pages_show_a_rejected_case_without_its_findings(tmp_path):
    (tmp_path / "site").mkdir()
    with web.Site(tmp_path / "site" / "data") as pages:
        poor, wrong = (pages.add_case(uid, pdac=[solid()]) for uid in ("1.1", "1.2"))
        sign(wrong)
        reject(poor, title=QUALITY), reject(wrong)
        reader, administrator = pages.browser("radiologist"), pages.browser("administrator")
        assert "until radiologists dismiss" in reader.get("/cases/1.1").text
        page = reader.get("/cases/1.2").text
        assert "no longer count" in page and 'id="sign"' not in page
        assert "whose images were rejected in the last 72 h: 1" in page
        assert "/cases/1.2" in reader.get("/worklist?show=all&lane=rejected").text
        assert reader.get("/api/v1/cases/1.2").json()["state"] == "rejected"
        story = administrator.get("/studies/1.2").text
        assert "Patient Safety" in story and "reading by bob" in story.lower()
        assert "An urgent or signed case was rejected" in administrator.get("/errors").text


@pytest.fixture
def pacs():
    """It keeps the node's notes in `notes`."""
    with Archive() as archive:
        archive.notes = []

        def on_store(event):
            if event.request.AffectedSOPClassUID == KEY_OBJECTS:
                archive.notes.append(event.dataset)
            return 0

        archive.on_store = on_store
        yield archive


def title_of(note):
    return note.ConceptNameCodeSequence[0].CodeValue


@slow
def test_results_under_the_wrong_patient_are_rejected_where_they_went(tmp_path, pacs):
    tags = {"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Sørensen^Åse"}
    site = Site(tmp_path, [peer(pacs.port, send_rejections=True, commitment=True)], tags)
    sign(site.analyse(pdac=[solid()]))
    send(site)
    misfiled = set(pacs.stored)
    send(site.correct(PatientID="P2", PatientName="Test^Two"))
    assert pacs.notes == []  # the PACS may yet take the correction back

    send(site.analyse(pdac=[solid()]))
    (note,) = pacs.notes
    assert (title_of(note), named_in(note)) == ("113037", misfiled)
    assert (note.PatientID, note.PatientName) == ("P1", "Sørensen^Åse")
    (file,) = site.spool.root.glob("results/*/*/rejection-note-1.dcm")
    assert dciodvfy_errors(file) == []
    send(site)
    assert len(pacs.notes) == 1


@slow
def test_replaced_results_are_rejected_after_the_new_ones_but_signed_ones_stay(tmp_path, pacs):
    site = Site(tmp_path, [peer(pacs.port, send_rejections=True)]).analyse(pdac=[solid()])
    unverified = {o.SOPInstanceUID for o in site.objects().values() if o.Modality != "SEG"}
    sign(site)
    send(site)
    send(site.analyse(pdac=[solid()]))
    (note,) = pacs.notes
    assert (title_of(note), named_in(note)) == ("113001", unverified)
    assert pacs.stored[-1] == note.SOPInstanceUID and status(site)[0] == "sent"
    (file,) = site.spool.root.glob("results/*/*/rejection-note-1.dcm")
    assert dciodvfy_errors(file) == []

    site.receive([pydicom.dcmread(file)])  # the PACS forwards it to the node again
    assert state(site) == ("sent", "closed")


@slow
def test_a_note_goes_only_to_peers_that_ask_and_lack_it_even_after_retention(tmp_path, pacs):
    names = {"pacs": "ORTHANC", "vna": "VNA", "silent": "SILENT"}
    peers = [
        peer(pacs.port, name=name, ae_title=title, send_rejections=name != "silent")
        for name, title in names.items()
    ]
    peers[0]["results_to"] = list(names)
    site = Site(tmp_path, peers, retention={"results_days": 1}).analyse()
    results = list(site.objects().values())
    for name in names:
        send(site, name)
    list(RetentionRound(site.settings, site.database, now() + timedelta(days=5)))
    reject(site, [*site.images, *results], WRONG_WORKLIST_ENTRY)
    assert site.ask(outbox.peers_with_work) == ["vna"]
    assert "went to silent, vna under" in events(site)

    keep, pacs.on_store = pacs.on_store, lambda _: 0x0122
    send(site, "vna")
    assert "delivery_failed" in alerts.alert_counts(site.settings, site.database)
    shutil.rmtree(site.spool.root / "results" / site.uid)
    pacs.on_store = keep
    assert "vna" in resend(site)
    send(site, "vna")
    (note,) = pacs.notes
    assert (title_of(note), note.PatientID) == ("113038", "P1")
    assert named_in(note) == {result.SOPInstanceUID for result in results}
    assert "delivery_failed" not in alerts.alert_counts(site.settings, site.database)


@slow
def test_check_says_if_a_peer_takes_no_rejection_notes(tmp_path):
    with Archive(refusing=[KEY_OBJECTS]) as pacs:
        settings = Site(tmp_path, [peer(pacs.port, send_rejections=True)]).settings
        with pytest.raises(SopClassRejected, match="does not take rejection notes"):
            try_peer(settings, settings.peers[0])


def test_a_running_node_takes_a_note_from_orthanc_and_sends_its_own(node, orthanc, study):
    node.configure(peers=[orthanc.as_peer() | {"send_rejections": True}])
    node.start()
    orthanc.upload(study)
    orthanc.forward()
    node.reaches("sent")
    results = {result.SOPInstanceUID for result in orthanc.results()}
    note = rejection_note([pydicom.dcmread(file, stop_before_pixels=True) for file in study])
    orthanc.upload(save([note], node.folder / "note"))
    orthanc.forward()  # the images again, the results and the note
    node.reaches("rejected")
    (own,) = wait_for(
        lambda: [o for o in orthanc.results() if o.get("SeriesDescription") == "Rejection Note"]
    )
    assert named_in(own) == results and len(orthanc.ask("/studies")) == 1
