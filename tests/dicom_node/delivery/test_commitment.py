"""Storage commitment for the results."""

import threading
from datetime import timedelta

import pytest
from pynetdicom import AE, build_role, evt
from pynetdicom.sop_class import StorageCommitmentPushModelInstance

from dicom_node.admin import study_actions
from dicom_node.delivery.commitment import Commitments
from dicom_node.demo.pacs import free_port
from dicom_node.network.negotiation import COMMITMENT
from dicom_node.network.scp.server import Receiver
from dicom_node.network.scu import commitment
from dicom_node.network.scu.association import keep_responses
from dicom_node.service.intake import Intake
from storage import commitments, figures, outbox
from storage.status import undelivered
from storage.tables.core import Study, now
from tests.support.cases import Site, cyst
from tests.support.certificates import Authority
from tests.support.destinations import (
    Archive,
    deliveries,
    let_time_pass,
    peer,
    report,
    send,
    status,
)
from tests.support.peers import Orthanc, wait_for
from tests.support.running import Node

UNCOMMITTED = ("sending", "pacs has yet to commit the results")


def restarted(site):
    """With nothing in memory, as after kill -9."""
    return Commitments(site.settings, site.database)


def ask(site, **columns):
    let_time_pass(site, **columns)
    restarted(site).ask_due("pacs")


def sent_site(folder, archive, *others, **settings):
    site = Site(folder, [peer(archive.port, commitment=True), *others], **settings).analyse()
    send(site)
    assert status(site) == UNCOMMITTED
    return site


@pytest.fixture
def no_linger(monkeypatch):
    monkeypatch.setattr(commitment, "LINGER_SECONDS", 0)


def test_orthanc_commits_over_tls_and_gets_again_what_it_lost(tmp_path):
    authority, orthanc = Authority(tmp_path / "ca"), Orthanc(tmp_path / "orthanc")
    files = authority.issue("pacs")
    node = {"port": free_port(), "tls_port": orthanc.node_port}
    pacs = orthanc.as_peer() | {"tls": True, "commitment": True}
    site = Site(tmp_path / "node", [pacs], node=node, tls=authority.issue("node"))
    site.analyse(pcn=[cyst("malignant")])
    asker = restarted(site)
    receiver = Receiver(
        site.settings, site.spool, Intake(site.spool, site.database, 0), asker.on_report
    )
    modality = {"AET": "PANCREAS", "Host": "127.0.0.1", "Port": orthanc.node_port}
    orthanc.start(
        DicomTlsEnabled=True,
        DicomTlsCertificate=files["certificate"],
        DicomTlsPrivateKey=files["private_key"],
        DicomTlsTrustedCertificates=files["trusted"],
        DicomTlsRemoteCertificateRequired=True,
        DicomModalities={"pancreas": modality | {"UseDicomTls": True}},
    )
    try:
        receiver.start()
        send(site)
        assert status(site) == UNCOMMITTED and site.study(undelivered)
        assert site.ask(figures.waiting_deliveries) == {"pacs": len(site.files())}
        lost = orthanc.ask("/instances")[0]
        orthanc.fetch("/tools/bulk-delete", b'{"Resources": ["%s"]}' % lost.encode())

        wait_for(lambda: asker.step() or "did not commit" in status(site)[1], 60)
        assert "0x0112 (No Such SOP Instance)" in status(site)[1]
        assert [d.state for d in deliveries(site) if not d.committed] == ["pending"]
        let_time_pass(site)
        send(site)
        wait_for(lambda: asker.step() or status(site) == ("sent", ""), 60)
        assert all(d.committed for d in deliveries(site)) and not site.study(undelivered)
        assert len(orthanc.ask("/instances")) == len(site.files())
    finally:
        receiver.stop(0)
        orthanc.stop()


def test_a_report_may_come_on_the_same_association_and_refusals_are_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(commitment, "LINGER_SECONDS", 60)  # the report ends it
    with Archive() as archive:
        site = sent_site(tmp_path, archive)
        unloved = archive.stored[0]
        archive.on_request = lambda request: report(request, refusing=[unloved])
        for _ in range(commitments.MAX_REFUSALS):
            assert status(site)[0] == "sending"
            send(site)
            ask(site)
            let_time_pass(site)
        assert status(site)[0] == "undelivered" and status(site)[1].endswith("5 times")
        assert archive.stored.count(unloved) == 5 and len(archive.stored) == len(site.files()) + 4
        wait_for(lambda: archive.answers == [0] * 5, 30)

        archive.on_request = report
        with site.database.write() as session:
            study_actions.resend(site.settings, session, session.get_one(Study, site.uid), "Al")
        send(site)
        ask(site)
        assert status(site) == ("sent", "")


def test_silence_ends_visibly_and_only_the_peer_that_was_asked_can_answer(
    tmp_path, no_linger, database_url
):
    with Archive() as archive:
        other = peer(name="other", ae_title="OTHER")
        site = sent_site(tmp_path, archive, other, database_url=database_url)
        ask(site)
        restarted(site).ask_due("pacs")
        assert len(archive.requests) == 1 and status(site) == UNCOMMITTED
        assert list(site.ask(outbox.stuck_since)) == ["pacs"]

        first, forged = report(archive.requests[0]), report(archive.requests[0])
        forged.TransactionUID = first.TransactionUID[:-1]
        restarted(site).on_report("OTHER", first)
        restarted(site).on_report("ORTHANC", forged)
        assert restarted(site).on_report("NOBODY", first) != 0
        assert status(site) == UNCOMMITTED

        # A day of downtime is not a day of silence.
        for _ in range(commitments.MIN_REQUESTS):
            assert status(site) == UNCOMMITTED
            ask(site, sent=now() - timedelta(hours=24))
        assert len({request.TransactionUID for request in archive.requests}) == 3
        assert status(site)[0] == "undelivered" and "no report" in status(site)[1]
    assert restarted(site).on_report("ORTHANC", first) == 0
    assert status(site) == ("sent", "")


def test_a_peer_that_declines_or_lacks_commitment_is_named(tmp_path, no_linger):
    with Archive() as archive:
        site, archive.action_status = sent_site(tmp_path / "a", archive), 0x0213
        ask(site)
        assert status(site)[0] == "sending"
        assert "the request for commitment with 0x0213 (Resource Limitation)" in status(site)[1]
    ask(site)
    assert status(site)[0] == "sending" and "cannot connect" in status(site)[1]
    site.settings = site.settings.model_copy(
        update={"peers": [site.settings.peers[0].model_copy(update={"commitment": False})]}
    )
    ask(site)
    assert status(site) == ("sent", "")
    with Archive(commits=False) as archive:
        site = sent_site(tmp_path / "b", archive)
        ask(site)
        assert status(site) == ("undelivered", "pacs: ORTHANC does not offer storage commitment")
        site.analyse()  # what reached the peer was not withdrawn, and is no longer owed
        assert {d.state for d in deliveries(site)} == {"sent", "pending"}


def test_nothing_is_owed_of_an_object_that_is_replaced_while_it_is_sent_again(tmp_path):
    with Archive() as archive:
        site = sent_site(tmp_path, archive)
    first = deliveries(site)[0]
    let_time_pass(site, state="pending")
    site.analyse()
    with site.database.write() as session:
        outbox.mark_sent(session, first.id, needs_commitment=True)
    assert deliveries(site)[0].state == "sent"


def test_a_peer_that_is_slow_to_commit_holds_up_no_other(tmp_path):
    with Archive() as slow, Archive() as quick:
        peers = [
            peer(slow.port, commitment=True, results_to=["pacs", "vna"]),
            peer(quick.port, commitment=True, name="vna", ae_title="VNA"),
        ]
        site, go_on = Site(tmp_path, peers).analyse(), threading.Event()
        slow.on_request, quick.on_request = lambda r: go_on.wait() and report(r), report
        send(site), send(site, "vna")
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(commitment, "LINGER_SECONDS", 120)
            restarted(site).step()
            wait_for(lambda: {d.peer for d in deliveries(site) if d.committed} == {"vna"}, 60)
            go_on.set()
            wait_for(lambda: status(site) == ("sent", ""), 60)


def test_a_request_outlives_kill_9_and_what_waited_follows_the_new_settings(tmp_path):
    with Archive() as archive:
        pacs, data_dir = peer(archive.port, commitment=True), str(tmp_path / "data")
        site = Site(tmp_path / "before", [pacs | {"wait_for_reading": True}], data_dir=data_dir)
        assert status(site.analyse(pcn=[cyst("malignant")]))[0] == "awaiting_reading"
        node = Node(tmp_path / "node", free_port(), [pacs])
        node.configure(data_dir=data_dir)

        def asked():
            return sum(len(request.ReferencedSOPSequence) for request in archive.requests)

        try:
            node.start().wait(lambda: asked() >= len(site.files()))
            node.kill()
            assert status(site) == UNCOMMITTED
            node.start()
            ae, role = AE("ORTHANC"), build_role(COMMITMENT, scp_role=True)
            ae.add_requested_context(COMMITMENT)
            handlers = [(evt.EVT_CONN_OPEN, keep_responses)]
            call = ae.associate("127.0.0.1", node.port, ext_neg=[role], evt_handlers=handlers)
            for request in list(archive.requests):
                answer, _ = call.send_n_event_report(
                    report(request), 1, COMMITMENT, StorageCommitmentPushModelInstance
                )
                assert answer.Status == 0
            call.release()
            assert status(site) == ("sent", "") and len(archive.stored) == len(site.files())
        finally:
            node.kill()
