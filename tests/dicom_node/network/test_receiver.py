import errno
import os
import shutil
import socket
import stat
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pydicom
import pytest
from pydicom import uid
from pynetdicom import AE, build_role, evt
from pynetdicom.dsutils import encode

from dicom_node.config.settings import Settings
from dicom_node.demo.pacs import free_port
from dicom_node.network import negotiation
from dicom_node.network.negotiation import COMMITMENT, is_issued_to
from dicom_node.network.scp import connection, log_throttle
from dicom_node.network.scp.storage import StorageScp
from tests.support.callers import RawCaller, encoded, pdu, store_command
from tests.support.certificates import Authority
from tests.support.images import enhanced, garbled, image, save, series
from tests.support.listening import PEERS
from tests.support.peers import call, storescu, wait_for


@pytest.mark.parametrize(
    ("convert", "propose", "syntax"),
    [
        (("dcmconv", "+ti"), "-xi", uid.ImplicitVRLittleEndian),
        (("dcmconv", "+te"), "-xe", uid.ExplicitVRLittleEndian),
        (("dcmcrle",), "-xr", uid.RLELossless),
        (("dcmcjpeg",), "-xs", uid.JPEGLosslessSV1),
        (("dcmcjpls",), "-xt", uid.JPEGLSLossless),
        (None, "-xv", uid.JPEG2000Lossless),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_ct_and_mr_classic_and_enhanced_are_stored_as_sent(scp, tmp_path, convert, propose, syntax):
    pixels = image(0).pixel_array.repeat(4, 0).repeat(4, 1)
    datasets = [
        image(0, pixels=pixels),
        image(0, pixels=pixels),
        *(enhanced(series([0, 2], pixels=pixels)) for _ in "ab"),
    ]
    datasets[1].SOPClassUID, datasets[3].SOPClassUID = (
        uid.MRImageStorage,
        uid.EnhancedMRImageStorage,
    )
    for dataset in datasets if convert is None else ():
        dataset.compress(syntax)
    paths = save(datasets, tmp_path / "in")
    for path in paths if convert else ():
        call(*convert, path, path)
    storescu(scp.port, paths, "-R", propose)
    for dataset in datasets:
        stored = pydicom.dcmread(scp.spool.image_path("1.2.3", dataset.SOPInstanceUID))
        assert stored.file_meta.TransferSyntaxUID == syntax
        assert stored.file_meta.SendingApplicationEntityTitle == "ORTHANC"
        assert (stored.pixel_array == pixels).all()


def test_a_lossy_syntax_is_never_chosen_over_a_lossless_one(scp):
    ae = AE("ORTHANC")
    ae.add_requested_context(
        uid.CTImageStorage, [uid.MPEG2MPML, uid.JPEGExtended12Bit, uid.ExplicitVRLittleEndian]
    )
    ae.add_requested_context(uid.CTImageStorage, uid.MPEG2MPML)
    association = ae.associate("127.0.0.1", scp.port)
    assert [c.transfer_syntax for c in association.accepted_contexts] == [
        [uid.ExplicitVRLittleEndian]
    ]
    association.release()


def test_success_comes_only_after_the_file_and_its_folders_are_synced(scp, monkeypatch):
    synced, fsync = [], os.fsync
    monkeypatch.setattr(
        os,
        "fsync",
        lambda descriptor: (fsync(descriptor), synced.append(os.fstat(descriptor).st_ino)),
    )
    assert scp.send(image(0)) == [0]
    (path,) = scp.files()
    assert synced == [p.stat().st_ino for p in (path.parent.parent, path, path.parent)]
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("earlier", "failing"),
    [(None, "spool"), (None, "image"), (None, "study"), ("P1", "study")]
    + [("P2", "image"), ("P2", "study")],
)
def test_no_new_resent_or_corrected_image_succeeds_if_a_sync_fails(
    scp, monkeypatch, earlier, failing
):
    if earlier:
        assert scp.send(image(0, SOPInstanceUID="1.9", PatientID=earlier)) == [0]
    fsync = os.fsync

    def fail(descriptor):
        name = os.path.basename(os.readlink(f"/proc/self/fd/{descriptor}"))
        if {"spool": "spool", "1.2.3": "study"}.get(name, "image") == failing:
            raise OSError(errno.EIO, "Input/output error")
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", fail)
    monkeypatch.setattr(StorageScp, "_corrects", lambda *_: earlier == "P2")  # spares a process
    with RawCaller(scp.port) as caller:
        assert caller.store(encoded(image(0, SOPInstanceUID="1.9"))) == 0xA700
    assert not os.listdir(scp.spool.root / "incoming")


def test_a_share_that_says_only_on_closing_that_it_is_full_is_left_no_file(scp, monkeypatch):
    close = os.close

    def fail(descriptor):
        close(descriptor)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("storage.spool.os", SimpleNamespace(**vars(os) | {"close": fail}))
    assert (scp.send(image(0)), scp.files()) == ([0xA700], [])


def test_a_disk_that_cannot_be_written_makes_the_sender_retry(scp):
    (scp.spool.root / "incoming").rmdir()
    assert scp.send(image(0)) == [0xA700]
    assert "cannot be written to disk" in scp.messages[0]


def test_other_objects_are_accepted_and_ignored_even_private_ones(scp):
    kinds = [
        uid.SegmentationStorage,
        uid.XRayRadiationDoseSRStorage,
        uid.SecondaryCaptureImageStorage,
        "1.3.12.2.1107.5.9.1",
    ]
    assert scp.send(*(image(0, SOPClassUID=kind) for kind in kinds)) == [0] * 4
    assert (scp.files(), scp.changes) == ([], 0)
    assert "1 Segmentation Storage" in wait_for(lambda: scp.messages)[0]


@pytest.mark.filterwarnings("ignore:Invalid value")
@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        (
            {"StudyInstanceUID": "../../outside"},
            "StudyInstanceUID is not a valid UID: '../../outside'",
        ),
        ({"StudyInstanceUID": ".."}, "StudyInstanceUID is not a valid UID"),
        ({"SOPInstanceUID": "/tmp/outside"}, "SOPInstanceUID is not a valid UID"),
        ({"SeriesInstanceUID": None}, "SeriesInstanceUID is not a valid UID"),
        ({"PixelData": b"\0" * 100}, "truncated: 100 of 286 bytes"),
    ],
)
def test_a_bad_image_is_refused_alone_with_its_cause(scp, tags, cause):
    assert scp.send(image(0), image(2, **tags), image(4)) == [0, 0xC000, 0]
    assert cause in scp.messages[0]
    assert [path.parent for path in scp.files()] == [scp.spool.study_folder("1.2.3")] * 2


@pytest.mark.parametrize(
    ("ae_title", "cause"),
    [
        ("STRANGER", "no peer has the AE title 'STRANGER'"),
        ("FAR", "peer far is configured at 127.0.0.9"),
    ],
)
def test_only_peers_are_let_in_by_title_and_address(scp, ae_title, cause):
    refused = call("echoscu", "-aet", ae_title, "127.0.0.1", scp.port, check=False)
    assert "Calling AE Title Not Recognized" in refused.stdout + refused.stderr
    assert cause in scp.messages[0]
    call("echoscu", "-aet", "ORTHANC", "127.0.0.1", scp.port)


def test_a_resend_changes_the_spool_only_if_it_corrects(scp):
    first, recompressed, broken = (image(0, SOPInstanceUID="1.9") for _ in range(3))
    recompressed.compress(uid.RLELossless, generate_instance_uid=False)
    assert scp.send(first, first, recompressed, garbled(broken)) == [0, 0, 0, 0xC000]
    assert scp.changes == 1
    assert scp.send(image(0, SOPInstanceUID="1.9", PatientID="P2")) == [0]
    assert [pydicom.dcmread(path).PatientID for path in scp.files()] == ["P2"]


def test_fifty_simultaneous_associations_lose_nothing(scp):
    all_are_open = threading.Barrier(50, timeout=120)

    def send(number):
        images = series(range(3), StudyInstanceUID=f"1.{number % 3}")
        with RawCaller(scp.port) as caller:
            all_are_open.wait()
            assert [caller.store(encoded(dataset)) for dataset in images] == [0] * 3
        return {dataset.SOPInstanceUID: dataset.PixelData for dataset in images}

    with ThreadPoolExecutor(50) as pool:
        sent = {k: v for batch in pool.map(send, range(50)) for k, v in batch.items()}
    assert {path.stem: pydicom.dcmread(path).PixelData for path in scp.files()} == sent
    assert len(sent) == scp.changes == 150


@pytest.mark.parametrize("most_pdu_bytes", [0, 64])
def test_an_image_may_be_cut_into_fragments_anywhere(scp, most_pdu_bytes):
    dataset = image(0)
    data, command = encoded(dataset), store_command()
    pieces = [(1, command[:9]), (3, command[9:]), (0, data[:7]), (0, b""), (2, data[7:])]
    with RawCaller(scp.port, most_pdu_bytes) as caller:
        caller.socket.sendall(pdu(*pieces[:3]) + pdu(*pieces[3:]))
        assert caller.status() == 0
    (path,) = scp.files()
    assert path.read_bytes().endswith(data)
    assert pydicom.dcmread(path).file_meta.ReceivingApplicationEntityTitle == "PANCREAS"


def test_the_sender_is_told_why_an_image_is_refused(scp, tmp_path):
    paths = save([image(0, PixelData=b"\0" * 100)], tmp_path / "in")
    refused = storescu(scp.port, paths, "-d", check=False)
    assert "[its pixel data is truncated: 100 of 286 bytes" in refused.stdout + refused.stderr


def test_a_data_set_cannot_name_another_sender_or_syntax(scp):
    sender = struct.pack("<HH2sH4s", 2, 0x17, b"AE", 4, b"FAR ")
    syntax = struct.pack("<HH2sH22s", 2, 0x10, b"UI", 22, b"1.2.840.10008.1.2.1.99")
    with RawCaller(scp.port) as caller:
        assert [caller.store(lie + encoded(image(0))) for lie in (sender, syntax)] == [0xC000] * 2
    assert not scp.files()


def test_an_image_that_is_cut_off_leaves_nothing_behind(scp):
    with RawCaller(scp.port) as caller:
        caller.socket.sendall(pdu((3, store_command())) + 3 * pdu((0, bytes(500_000))))
        wait_for(scp.files)
    wait_for(lambda: not scp.files())


@pytest.mark.parametrize(("kind", "answer"), [(5, 6), (7, None)], ids=["release", "abort"])
def test_an_association_that_ends_amid_an_image_is_closed_at_once_and_leaves_nothing(
    scp, kind, answer
):
    with RawCaller(scp.port) as caller:
        caller.begin(bytes(1_500_000))
        wait_for(scp.files)
        caller.socket.settimeout(30)
        caller.socket.sendall(struct.pack(">BxL4x", kind, 4))
        assert caller.next_pdu()[0] == answer
    wait_for(lambda: not scp.files())


def test_images_that_come_back_to_back_with_an_echo_between_are_all_answered(scp):
    echo = pydicom.Dataset()
    echo.AffectedSOPClassUID, echo.CommandField = "1.2.840.10008.1.1", 0x0030
    echo.MessageID, echo.CommandDataSetType = 7, 0x0101
    first, second = (pdu((3, store_command()), (2, encoded(d))) for d in series([0, 2]))
    with RawCaller(scp.port) as caller:
        caller.socket.sendall(first + pdu((3, encode(echo, True, True))) + second)
        answers = sorted((caller.status(), caller.response.CommandField) for _ in range(3))
    assert answers == [(0, 0x8001), (0, 0x8001), (0, 0x8030)]
    assert len(scp.files()) == 2


def test_a_sender_that_waits_for_acknowledgements_gets_them_without_delay(scp):
    with RawCaller(scp.port) as caller:
        assert [caller.store(encoded(dataset)) for dataset in series(range(3))] == [0] * 3
        (accepted,) = scp.receiver._limiter._accepted
        wait_for(lambda: accepted.connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK), 5)


def test_a_slow_name_server_is_not_held_against_the_caller(scp, monkeypatch):
    limiter, rejection_reason = scp.receiver._limiter, negotiation.rejection_reason

    def slowly(*arguments):
        limiter._pending[0].progress_at -= 60
        limiter.disconnect_idle()
        return rejection_reason(*arguments)

    monkeypatch.setattr(negotiation, "rejection_reason", slowly)
    assert RawCaller(scp.port).is_accepted


def test_while_a_peers_name_does_not_resolve_it_is_told_to_call_again(scp, monkeypatch):
    real = socket.getaddrinfo

    def failing(host, *more, **options):
        if host == "localhost":
            raise socket.gaierror(socket.EAI_AGAIN, "Temporary failure in name resolution")
        return real(host, *more, **options)

    monkeypatch.setattr(socket, "getaddrinfo", failing)
    refused = call("echoscu", "-aet", "ORTHANC", "127.0.0.1", scp.port, check=False)
    assert "Rejected Transient" in refused.stdout + refused.stderr
    assert "localhost of peer pacs cannot be resolved" in scp.messages[0]


def test_below_the_watermark_images_are_refused_for_now_and_the_log_is_told_once(scp, monkeypatch):
    real = shutil.disk_usage
    monkeypatch.setattr(shutil, "disk_usage", lambda path: real(path)._replace(free=1.9e9))
    assert scp.send(*series(range(5))) == [0xA700] * 5
    assert (len(scp.messages), scp.files()) == (1, [])
    assert "node.min_free_gb (2)" in scp.messages[0]
    monkeypatch.setattr(shutil, "disk_usage", lambda path: real(path)._replace(free=2.1e9))
    assert scp.send(image(0)) == [0]


def test_a_repeated_message_is_counted_and_said_again_later(monkeypatch):
    said = []
    report = log_throttle.LogThrottle(said.append).report
    for message in "aaab":
        report(message)
    monkeypatch.setattr(log_throttle, "COOLDOWN_SECONDS", 0)
    report("a")
    assert said == ["a", "b", "a (and 2 times since last said)"]


def test_stopping_answers_the_image_under_way_and_takes_no_more(scp):
    data = encoded(image(0, pixels=np.zeros((1024, 1024), np.int16)))
    with RawCaller(scp.port) as sending, RawCaller(scp.port) as idle, ThreadPoolExecutor() as pool:
        begun = (pdu((0, data[start : start + 600_000])) for start in (0, 600_000))
        sending.socket.sendall(pdu((3, store_command())) + b"".join(begun))
        wait_for(scp.files)
        stopped = pool.submit(scp.receiver.stop, 120)
        assert idle.is_hung_up_on()
        sending.socket.sendall(pdu((2, data[1_200_000:])))
        assert sending.status() == 0
        assert sending.is_hung_up_on()
        stopped.result(60)
    assert [path.parent.name for path in scp.files()] == ["1.2.3"]


def test_nothing_waits_for_pynetdicom_to_poll_and_no_thread_is_left(scp, monkeypatch):
    monkeypatch.setattr(connection, "WAKE_SECONDS", 3600)
    before = set(threading.enumerate())
    call("echoscu", "-aet", "ORTHANC", "-ta", 20, "-td", 20, "--repeat", 3, "127.0.0.1", scp.port)
    call("echoscu", "-aet", "ORTHANC", "-ta", 20, "-td", 20, "--abort", "127.0.0.1", scp.port)
    socket.create_connection(("127.0.0.1", scp.port)).close()
    wait_for(lambda: set(threading.enumerate()) <= before, 20)


@pytest.mark.parametrize("asks_for_the_role", [True, False])
def test_a_peers_commitment_report_is_handed_on_and_answered(listening, asks_for_the_role):
    heard = []

    def on_commitment(ae_title, information):
        heard.append((ae_title, information.TransactionUID))
        return 0x0211

    scp = listening(on_commitment=on_commitment)
    ae, information = AE("ORTHANC"), pydicom.Dataset()
    ae.add_requested_context(COMMITMENT)
    roles = [build_role(COMMITMENT, scp_role=True)] * asks_for_the_role
    association = ae.associate("127.0.0.1", scp.port, ext_neg=roles)
    assert association.accepted_contexts[0].as_scp == asks_for_the_role
    information.TransactionUID = "1.7"
    status, _ = association.send_n_event_report(information, 1, COMMITMENT, f"{COMMITMENT}.1")
    association.release()
    assert (status.Status, heard) == (0x0211, [("ORTHANC", "1.7")])


def test_a_retrieval_that_the_archive_aborts_keeps_its_images_and_ends_at_once(scp):
    get, archive, ae = "1.2.840.10008.5.1.4.1.2.2.3", AE("ARCHIVE"), AE("PANCREAS")

    def send_one_and_abort(event):
        event.assoc.send_c_store(image(0))
        event.assoc.abort()
        yield 0

    archive.add_supported_context(get)
    archive.add_supported_context(uid.CTImageStorage, scu_role=True, scp_role=True)
    server = archive.start_server(
        ("127.0.0.1", 0), block=False, evt_handlers=[(evt.EVT_C_GET, send_one_and_abort)]
    )
    for kind in (get, uid.CTImageStorage):
        ae.add_requested_context(kind)
    ae.dimse_timeout, query, started = 90, pydicom.Dataset(), time.monotonic()
    query.QueryRetrieveLevel = "STUDY"
    association = ae.associate(
        *server.server_address,
        ae_title="ARCHIVE",
        ext_neg=[build_role(uid.CTImageStorage, scp_role=True)],
        evt_handlers=StorageScp(Settings(), scp.spool, scp).handlers(),
    )
    assert [bool(status) for status, _ in association.send_c_get(query, get)] == [False]
    server.shutdown()
    assert time.monotonic() - started < ae.dimse_timeout
    (path,) = scp.files()
    assert pydicom.dcmread(path).file_meta.SendingApplicationEntityTitle == "ARCHIVE"


def test_tls_lets_in_only_a_peer_with_a_good_certificate_of_its_own(listening, tmp_path):
    authority, port = Authority(tmp_path / "hospital"), free_port()
    peers = [PEERS[0] | {"tls": True}]
    scp = listening(peers=peers, tls=authority.issue("node"), node={"tls_port": port})
    paths = save([image(0)], tmp_path / "in")

    def send(files):
        holder = ("+tls", files["private_key"], files["certificate"]) if files else ("+tla",)
        return storescu(port, paths, *holder, "+cf", authority.certificate, check=False).returncode

    refusals = [
        (lambda: send(None), "peer did not return a certificate"),
        (lambda: send(Authority(tmp_path / "other").issue("pacs")), "is not accepted (unable to"),
        (lambda: send(authority.issue("old", expired=True)), "certificate has expired"),
        (lambda: send(authority.issue("desk", "DNS:desk.example")), "does not name localhost"),
        (lambda: storescu(scp.port, paths, check=False).returncode, "called the plain port"),
        (lambda: storescu(port, paths, check=False).returncode, "TLS handshake with 127.0.0.1"),
    ]
    with socket.create_connection(("127.0.0.1", port)) as stalled:
        stalled.sendall(b"\x16\x03\x01")
        for attempt, cause in refusals:
            scp.messages.clear()
            assert attempt() != 0
            wait_for(lambda cause=cause: any(cause in said for said in scp.messages), 30)
        assert not scp.files()
        paths = save([image(0, pixels=np.zeros((1024, 1024), np.int16))], tmp_path / "in")
        assert send(authority.issue("pacs")) == 0
    assert len(scp.files()) == 1


@pytest.mark.parametrize(
    ("host", "names", "common_name", "is_its_own"),
    [
        ("PACS.example.org", [("DNS", "pacs.Example.org")], "", True),
        ("pacs.example.org", [("DNS", "*.example.org")], "", True),
        ("a.pacs.example.org", [("DNS", "*.example.org")], "", False),
        ("pacs.example.org", [], "pacs.example.org", True),
        ("pacs.example.org", [("DNS", "desk.example.org")], "pacs.example.org", False),
        ("::1", [("IP Address", "0:0:0:0:0:0:0:1")], "", True),
        ("127.0.0.1", [("IP Address", "127.0.0.2"), ("DNS", "127.0.0.1")], "", False),
    ],
)
def test_a_certificate_is_its_hosts_by_the_usual_rules(host, names, common_name, is_its_own):
    certificate = {"subjectAltName": names, "subject": [[("commonName", common_name)]]}
    assert is_issued_to(certificate, host) == is_its_own
