"""Which objects each peer gets, and which of them wait for a radiologist."""

import pytest
from pydantic import ValidationError
from sqlalchemy import update

from dicom_node.admin import study_actions
from dicom_node.cases import record
from dicom_node.cases.release import follow_settings
from dicom_node.config.peers import Peer
from dicom_node.triage.machine import ReadingRole
from dicom_node.web.console.timeline import DELIVERY_TITLES, timeline
from pipelines.errors import InputError
from storage import figures, outbox, queries
from storage.status import undelivered
from storage.tables.core import DeliveryState, ResultObject, Study, now
from tests.support import site as web
from tests.support.cases import (
    ANN,
    BOB,
    CYST,
    SOLID,
    SUE,
    Site,
    blank_key_images,  # noqa: F401
    cyst,
    solid,
    verdict,
)
from tests.support.destinations import Archive, let_time_pass, peer, send, status

pytestmark = pytest.mark.usefixtures("blank_key_images")
UNREAD = ("awaiting_reading", "pacs gets the results once a radiologist has signed")
SIGNED = {"verified sr", "verified key_image"}


def waiting_site(folder, port=1, **more):
    return Site(folder, [peer(port, wait_for_reading=True, **more)])


def in_state(site, state, name="pacs", version=-1):
    """As "part kind"."""
    return site.study(
        lambda study: {
            f"{result.pipeline} {result.kind}"
            for result in study.published[version].objects
            if any((d.peer, d.state) == (name, state) for d in result.deliveries)
        }
    )


def reconfigure(site, *peers):
    site.settings = site.settings.model_copy(update={"peers": [Peer(**p) for p in peers]})
    with site.database.write() as session:
        follow_settings(site.settings, session)


def resend(site):
    with site.database.write() as session:
        return study_actions.resend(site.settings, session, session.get_one(Study, site.uid), "Al")


def test_one_peer_gets_its_kinds_at_once_and_another_all_once_signed(tmp_path, orthanc):
    with Archive() as viewer:
        peers = [
            orthanc.as_peer() | {"wait_for_reading": True, "results_to": ["pacs", "viewer"]},
            peer(viewer.port, name="viewer", ae_title="VIEWER", objects="SEG"),
        ]
        site = Site(tmp_path / "node", peers).analyse(pcn=[cyst("precancerous")])
        assert site.ask(outbox.peers_with_work) == ["viewer"]
        send(site, "viewer"), send(site)
        assert viewer.stored == [site.objects()["findings-seg.dcm"].SOPInstanceUID]
    assert orthanc.results() == [] and status(site) == UNREAD and site.study(undelivered)
    assert site.ask(outbox.stuck_since) == site.ask(figures.waiting_deliveries) == {}
    steps = site.ask(timeline, site.ask(queries.study_history, site.uid))
    assert "Version 1 goes to pacs once a radiologist has signed" in [step.title for step in steps]
    assert not any(step.is_error for step in steps)

    assert site.read(ANN, "agree") == "closed"
    assert site.ask(outbox.peers_with_work) == ["pacs"]
    send(site)
    assert {o.SOPInstanceUID for o in orthanc.results()} == {
        o.SOPInstanceUID for o in site.objects().values()
    }
    assert status(site) == ("sent", "") and not site.study(undelivered)


def test_only_what_the_readers_left_standing_is_released(tmp_path):
    site = waiting_site(tmp_path).analyse(pcn=[cyst("malignant")], pdac=[solid()])
    everything = in_state(site, "awaiting_reading")
    site.read(ANN, "agree")
    assert status(site) == UNREAD
    site.read(BOB, "agree")
    assert in_state(site, "pending") == everything | SIGNED

    # Nothing has left yet, so each correction still decides.
    site.read(BOB, "no lesion", ReadingRole.CORRECTION)
    assert in_state(site, "pending") == SIGNED
    assert in_state(site, "awaiting_reading") == everything
    outlines, shorter = {"findings seg"}, {"measurements": {"long_axis_mm": 9}}
    site.read(SUE, {SOLID: verdict("agree", **shorter), CYST: "agree"}, ReadingRole.ARBITRATION)
    assert in_state(site, "pending") == SIGNED | outlines
    for verdicts, released in [
        ({SOLID: "agree", CYST: "SCN"}, SIGNED | outlines),
        ({SOLID: "no lesion", CYST: "agree"}, SIGNED | {"verified seg"}),
        ("no lesion", SIGNED),
    ]:
        site.read(SUE, verdicts, ReadingRole.CORRECTION)
        assert in_state(site, "pending") == released
        assert in_state(site, "withheld") - SIGNED - {"verified seg"} == everything - released
    resend(site)
    assert in_state(site, "pending") == SIGNED


def test_a_stored_seg_of_one_pipeline_goes_only_if_its_findings_all_stand(tmp_path):
    site = waiting_site(tmp_path).analyse(pcn=[cyst("malignant")], pdac=[solid()])
    with site.database.write() as session:
        session.execute(update(ResultObject).filter_by(kind="seg").values(pipeline="pcn"))
    site.read(ANN, "agree"), site.read(BOB, "no lesion")
    site.read(SUE, {SOLID: "no lesion", CYST: "agree"}, ReadingRole.ARBITRATION)
    assert in_state(site, "pending") == SIGNED | {"pcn seg"}
    site.read(SUE, {SOLID: "agree", CYST: "no lesion"}, ReadingRole.CORRECTION)
    assert in_state(site, "pending") == SIGNED


def test_a_signed_report_of_an_earlier_version_does_not_go_once_a_later_one_rejects(tmp_path):
    site = waiting_site(tmp_path).analyse(pdac=[solid()])
    site.read(ANN, "agree"), site.read(BOB, "agree")
    site.analyse(pdac=[solid()], long_axis_mm=19)
    assert in_state(site, "pending", version=0) == SIGNED
    site.read(ANN, "no lesion"), site.read(BOB, "no lesion")
    assert in_state(site, "withheld", version=0) == in_state(site, "pending") == SIGNED


def test_another_type_of_cyst_corrects_nothing_if_the_report_named_none(tmp_path):
    site = waiting_site(tmp_path).analyse(pcn=[cyst("malignant", validated=False)])
    site.read(ANN, "SCN"), site.read(BOB, "SCN")
    assert "summary key_image" in in_state(site, "pending") and not in_state(site, "withheld")


def test_a_routine_case_stays_until_it_is_flagged_and_signed(tmp_path):
    site = waiting_site(tmp_path).analyse()
    routine = ("kept", "pacs gets nothing: the case is routine, so nobody signs it")
    assert status(site) == routine and not site.study(undelivered)
    with pytest.raises(InputError, match="nothing may be sent now: .* routine"):
        resend(site)
    with site.database.write() as session:
        record.flag(session, site.settings, site.uid, 1, ANN, "In the tail")
    assert status(site) == UNREAD
    site.read(ANN, "solid tumour"), site.read(BOB, "solid tumour")
    assert in_state(site, "pending") == SIGNED  # and not the node's "no lesion"


def test_a_new_version_waits_again_unless_its_findings_were_signed(tmp_path):
    with Archive() as archive:
        site = waiting_site(tmp_path, archive.port, send_routine=True).analyse()
        send(site)
        assert status(site) == ("sent", "")
        site.analyse(pcn=[cyst("precancerous")])
        with pytest.raises(InputError, match="nothing may be sent now: .* radiologist"):
            resend(site)
        site.analyse(pcn=[cyst("precancerous")], long_axis_mm=17)
        assert "findings seg" in in_state(site, "cancelled", version=1) and status(site) == UNREAD
        site.read(ANN, "agree")
        site.analyse(pcn=[cyst("precancerous")], long_axis_mm=17)
        assert in_state(site, "pending") > SIGNED | {"findings seg", "summary sr"}
        site.analyse(pcn=[cyst("precancerous")], long_axis_mm=19)
        send(site)
        assert in_state(site, "sent", version=-2) == SIGNED and status(site) == UNREAD


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_a_routine_version_takes_back_a_finding_only_if_its_rejection_will_never_come(
    tmp_path, is_cancelled
):
    with Archive() as archive:
        site = waiting_site(tmp_path, archive.port).analyse(pcn=[cyst("malignant")])
        site.read(ANN, "agree"), site.read(BOB, "agree")
        send(site)
    site.read(BOB, "no lesion", ReadingRole.CORRECTION)
    site.read(SUE, "no lesion", ReadingRole.ARBITRATION)
    if is_cancelled:
        site.act(study_actions.cancel_deliveries, "pacs")
    assert site.analyse().view().listed.state == "routine"
    assert in_state(site, "cancelled" if is_cancelled else "pending", version=0) == SIGNED
    assert "summary sr" in in_state(site, "pending" if is_cancelled else "withheld")


def test_changed_settings_apply_to_what_waits_but_not_to_what_was_withheld(tmp_path):
    with Archive() as archive:
        at_once, waits = peer(archive.port), peer(archive.port, wait_for_reading=True)
        site = Site(tmp_path, [at_once]).analyse(pcn=[cyst("precancerous")])
        reconfigure(site, waits)
        send(site)
        assert archive.stored == [] and status(site) == UNREAD
        reconfigure(site, peer(name="renamed"))
        send(site)
        assert "no longer has a peer pacs" in status(site)[1]
        reconfigure(site, at_once | {"objects": ["SR", "key images"]})
        resend(site), send(site)
        assert in_state(site, "withheld") == {"findings seg"} and status(site) == ("sent", "")
        reconfigure(site, at_once)
        assert status(site) == ("sent", "")
        resend(site), send(site)
        assert "findings seg" in in_state(site, "sent")

        # The peer holds a finding that nobody read, which only readers take back.
        reconfigure(site, waits)
        site.analyse()
        assert status(site) == UNREAD
        site.read(ANN, "no lesion"), site.read(BOB, "no lesion")
        assert in_state(site, "pending") > SIGNED | {"summary sr"}


def test_the_console_words_every_state_of_a_delivery_and_calls_a_peer(tmp_path):
    with web.Site(tmp_path) as site, site.browser("administrator") as browser:
        site.add_study("1", status="awaiting_reading")
        for state in DeliveryState:
            let_time_pass(site, state=state, committed=now(), note="it takes only <seg>")
            page = browser.get("/studies/1").text
            assert DELIVERY_TITLES[state].format(what="Version 1", peer="pacs") in page
        assert "Committed" in page and "it takes only &lt;seg&gt;" in page
        assert "/studies/1" in browser.get("/studies?status=awaiting+reading").text
        assert (
            "Cannot connect to PACS" in browser.submit_and_follow("/console/echo", name="pacs").text
        )


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ({"objects": []}, "send_results: false"),
        ({"objects": ["key_img"]}, "did you mean 'key_image'"),
        ({"objects": "seg, key-image", "wait_for_reading": True}, "needs sr"),
    ],
)
def test_a_choice_of_objects_that_cannot_be_meant_is_refused(more, cause):
    with pytest.raises(ValidationError, match=cause):
        Peer(**peer(**more))
