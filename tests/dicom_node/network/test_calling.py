"""Calling a peer: TLS, and peers that hang, abort or refuse."""

import socket
import subprocess
import threading
import time
from datetime import timedelta

import pytest
from pydicom import Dataset
from pynetdicom.sop_class import Verification

from dicom_node.cases.release import review
from dicom_node.config.peers import KINDS
from dicom_node.config.settings import Settings
from dicom_node.delivery.sender import ResultSender
from dicom_node.demo.pacs import free_port
from dicom_node.network.connectivity import try_peer
from dicom_node.network.errors import SopClassRejected, Unreachable
from dicom_node.network.negotiation import UNCOMPRESSED
from dicom_node.network.scu import association
from dicom_node.service import health
from storage import outbox
from tests.support.cases import Site, cyst
from tests.support.certificates import Authority
from tests.support.destinations import (
    Archive,
    deliveries,
    dripping,
    let_time_pass,
    peer,
    send,
    status,
)
from tests.support.peers import program, wait_for


def call(port, files=None, **more):
    settings = Settings(peers=[peer(port, tls=bool(files), **more)], tls=files)
    return try_peer(settings, settings.peers[0])


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def storescp(tmp_path):
    """Starts DCMTK's, which demands a client certificate, and returns its port."""
    started = []

    def start(files):
        port = free_port()
        tls = ["+tls", files["private_key"], files["certificate"], "+cf", files["trusted"]]
        command = [program("storescp"), *tls, "--require-peer-cert", "-od", tmp_path, str(port)]
        started.append(subprocess.Popen(command, stderr=subprocess.DEVNULL))
        wait_for(lambda: is_listening(port), 30)
        return port

    yield start
    for process in started:
        process.kill()
        process.wait()


def test_an_answer_is_not_lost_when_threads_wake_late(monkeypatch):
    def slowed(function, seconds):
        return lambda *arguments: (function(*arguments), time.sleep(seconds))[0]

    with Archive() as archive:
        settings = Settings(peers=[peer(archive.port, timeout_seconds=30)])
        contexts = [(Verification, UNCOMPRESSED)]
        with association.associated("PANCREAS", settings.tls, settings.peers[0], contexts) as call:
            pause = call._reactor_checkpoint
            monkeypatch.setattr(pause, "wait", slowed(pause.wait, 0.1))
            monkeypatch.setattr(call.dimse, "send_msg", slowed(call.dimse.send_msg, 0.2))
            assert [call.send_c_echo().get("Status") for _ in range(3)] == [0, 0, 0]


def test_each_failure_of_tls_is_named_by_its_cause(tmp_path, storescp):
    ours, other = Authority(tmp_path / "ours"), Authority(tmp_path / "other")
    node, port = ours.issue("node"), storescp(ours.issue("pacs", names="IP:127.0.0.1"))
    assert call(port, node).endswith("answers C-ECHO over TLS")
    stranger = other.issue("node")
    with Archive() as plain:
        for cause, arguments, more in [
            (
                "its certificate is not accepted",
                (port, node | {"trusted": stranger["trusted"]}),
                {},
            ),
            ("not valid for 'localhost'", (port, node), {"host": "localhost"}),
            ("has expired", (storescp(ours.issue("old", expired=True)), node), {}),
            # The peer's alert may be overtaken by its hanging up.
            ("our certificate", (port, stranger | {"trusted": node["trusted"]}), {}),
            ("if it expects TLS, set tls: true", (port,), {}),
            ("TLS (on that )?port", (plain.port, node), {}),
            ("cannot connect to ORTHANC", (free_port(), node), {}),
            ("belong together", (port, node | {"private_key": stranger["private_key"]}), {}),
        ]:
            with pytest.raises(Unreachable, match=cause):
                call(*arguments, **more)


def test_check_tests_the_tls_files_and_port_the_watermark_and_commitment(tmp_path, monkeypatch):
    for slow in ("_device", "_models"):
        monkeypatch.setattr(health, slow, lambda _settings: "")
    files = Authority(tmp_path / "ca").issue("node")

    def failures(tls, pacs, **node):
        node = {"port": free_port(), "tls_port": free_port(), "min_free_gb": 0} | node
        settings = Settings(tls=tls, node=node, peers=[pacs], web={"port": free_port()})
        return {name: said for name, passed, said in health.run_checks(settings) if not passed}

    with Archive(commits=False) as archive:
        assert failures(files, peer(archive.port)) == {}
        committing = peer(archive.port, commitment=True)
        failed = failures(files, committing, tls_port=archive.port, min_free_gb=1e9)
        assert "already in use" in failed["tls"] and "node.min_free_gb" in failed["disk"]
        assert failed["peer pacs"] == "ORTHANC does not offer storage commitment"
        assert "tls.trusted" in failures(files | {"trusted": "absent"}, peer(archive.port))["tls"]


@pytest.mark.parametrize(
    ("pacs", "calls"),
    [
        ({}, False),
        ({"retrieve": "get"}, False),
        ({"retrieve": "move"}, True),
        ({"commitment": True}, True),
        ({"results_to": "pacs"}, True),
        ({"name": "another sender"}, True),
    ],
)
def test_check_misses_the_tls_port_if_a_peer_has_to_call_it(monkeypatch, pacs, calls):
    monkeypatch.setattr(health, "server_context", lambda _files: None)
    plain = peer(name="pacs" if "name" in pacs else "ct", ae_title="CT", results_to="pacs")
    files = dict.fromkeys(("certificate", "private_key", "trusted"), "x.pem")
    peers = [plain, peer(tls=True, **pacs)]
    settings = Settings(tls=files, peers=peers, node={"port": free_port()})
    passed, said = next(rest for name, *rest in health.run_checks(settings) if name == "tls")
    assert (not passed) == ("set node.tls_port" in said) == calls


def test_check_names_each_kind_of_object_that_a_destination_does_not_take():
    with Archive(refusing=[KINDS["seg"]]) as archive:
        for objects in ("seg", "sr, seg"):
            with pytest.raises(SopClassRejected, match=r"not take seg \(Segmentation Storage\); "):
                call(archive.port, objects=objects)
        assert call(archive.port, objects="sr", commitment=True).endswith("storage commitment")
        assert call(archive.port, send_results=False).endswith("answers C-ECHO")
        assert not archive.stored


def test_a_peer_may_take_longer_to_accept_than_to_connect(monkeypatch):
    monkeypatch.setattr(association, "CONNECT_SECONDS", 0.3)
    with Archive() as archive:
        archive.seconds_to_accept = 0.6
        assert call(archive.port, send_results=False).endswith("answers C-ECHO")


def test_a_peer_that_never_ends_its_answer_is_left(monkeypatch):
    monkeypatch.setattr(association, "ACCEPT_SECONDS", 0.3)
    monkeypatch.setattr(association, "ABORT_SECONDS", 0.1)
    with dripping(b"\x02\0\0\x10\0\0") as port, pytest.raises(Unreachable, match="did not answer"):
        call(port)


def test_a_study_that_makes_the_peer_abort_holds_up_no_other(tmp_path, caplog):
    with Archive() as archive:
        folder = tmp_path / "node"
        bad = Site(folder, [peer(archive.port)]).analyse(pcn=[cyst("malignant")])
        good = Site(folder, [peer(archive.port)], {"StudyInstanceUID": "1.2.4"}).analyse()
        bad_uids = [o.SOPInstanceUID for o in bad.objects().values()]
        good_uids = [o.SOPInstanceUID for o in good.objects().values()]
        sender = ResultSender(bad.settings, bad.spool, bad.database, review)

        def abort_over_the_bad(event):
            if archive.stored[-1] == good_uids[-1]:
                sender.stop()
            if archive.stored[-1] in bad_uids:
                event.assoc.abort()
            return 0

        archive.on_store = abort_over_the_bad
        sender.send_due("pacs")
        assert archive.stored == [bad_uids[0], *good_uids]
        assert status(good) == ("sent", "")
        assert status(bad) == (
            "sending",
            "pacs: ORTHANC broke off the C-STORE, or did not answer in time",
        )

        # Its other objects go first, and what the peer says of it stays out of the output.
        refusal = Dataset()
        refusal.Status, refusal.ErrorComment = 0xA900, "no order for Test^One"
        archive.stored.clear()
        archive.on_store = lambda _: refusal if archive.stored[-1] == bad_uids[0] else 0
        let_time_pass(bad)
        send(bad)
        assert archive.stored[: len(bad_uids)] == [*bad_uids[1:], bad_uids[0]]
        assert "Test^One" in status(bad)[1]
        assert "0xA900" in caplog.text and "Test^One" not in caplog.text

        archive.on_store = lambda _: 0x0111  # it has the object already
        let_time_pass(bad)
        send(bad)
        assert status(bad) == ("sent", "")


def test_a_hanging_peer_holds_up_no_other_and_a_dead_one_is_given_up(tmp_path, database_url):
    with Archive() as hanging, Archive() as other:
        peers = [
            peer(hanging.port, results_to=["pacs", "vna"]),
            peer(other.port, name="vna", ae_title="VNA"),
        ]
        site, go_on = Site(tmp_path, peers, database_url=database_url).analyse(), threading.Event()
        sender = ResultSender(site.settings, site.spool, site.database, review)
        hanging.on_store = lambda _: 0 if go_on.wait() else 1
        stuck = threading.Thread(target=sender.send_due, args=["pacs"], daemon=True)
        stuck.start()
        wait_for(lambda: hanging.stored)
        sender.send_due("vna")
        assert len(other.stored) == len(site.files()) > 1
        assert list(site.ask(outbox.stuck_since)) == ["pacs"]
        sender.stop()
        go_on.set()
        stuck.join()
        assert len(hanging.stored) == 1

    for tries in (1, 2, 3):
        let_time_pass(site)
        send(site)
        waiting = [d for d in deliveries(site) if d.state == "pending"]
        assert {d.attempts for d in waiting} == {tries}
    since = waiting[0].failing_since
    assert waiting[0].due >= since + timedelta(seconds=4)
    assert site.ask(outbox.stuck_since) == {"pacs": since}
    assert status(site) == (
        "sending",
        f"pacs: cannot connect to ORTHANC at 127.0.0.1:{hanging.port}",
    )
    let_time_pass(site, failing_since=since - timedelta(days=7))
    send(site)
    assert status(site)[0] == "undelivered"
