import socket
import struct
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from io import BytesIO
from pathlib import Path

import numpy as np
import pydicom
import pytest
from pydicom import uid
from pynetdicom.dsutils import encode

from dicom_node.network.scp import dimse, limiter
from dicom_node.series import limits
from dicom_node.series.pixels import Decoder, UndecodableFrame
from dicom_node.series.study import read_study
from tests.support.callers import RawCaller, encoded, pdu, store_command
from tests.support.images import enhanced, image, save, series
from tests.support.paths import ROOT
from tests.support.peers import wait_for

# From here on the process may take 150 MB more. Stacks and arenas are kept small, as they count.
CAPPED = """
import resource, sys, threading
from pathlib import Path
from dicom_node.series import limits
from dicom_node.series.study import find_studies, read_study
from tests.support.listening import Listening
threading.stack_size(2**19)
limits.MAX_INFLATED_BYTES, limits.MAX_ELEMENTS = 2**25, 100_000
most = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + 150 * 10**6
resource.setrlimit(resource.RLIMIT_AS, (most, most))
"""


def capped(script):
    return subprocess.Popen(
        [sys.executable, "-c", CAPPED + script],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env={"MALLOC_ARENA_MAX": "1", "PYTHONPATH": str(ROOT)},
    )


def long_element(group, number, vr, length):
    return struct.pack("<HH2s2xL", group, number, vr, length)


def with_inserted(raw, **tags):
    """An encoded image, with these bytes before its pixel data."""
    data = encoded(image(0, **tags))
    at = data.rindex(b"\xe0\x7f\x10\x00")
    return data[:at] + raw + data[at:]


def nested(levels, has_lengths):
    item, inner = b"\xfe\xff\x00\xe0", b""
    for _ in range(levels):
        if has_lengths:
            head = long_element(0x40, 0xA730, b"SQ", len(inner) + 8)
            inner = head + item + struct.pack("<L", len(inner)) + inner
        else:
            head = long_element(0x40, 0xA730, b"SQ", 0xFFFFFFFF) + item + b"\xff" * 4
            inner = head + inner + b"\xfe\xff\x0d\xe0\0\0\0\0\xfe\xff\xdd\xe0\0\0\0\0"
    return inner


def past_the_limits():
    empty_items = b"\xfe\xff\x00\xe0\0\0\0\0" * 500_000
    too_long = struct.pack("<HH2sH", 0x10, 0x10, b"PN", 5000) + b"A" * 5000
    return [
        (with_inserted(nested(33, True)), "limit of 32 levels"),
        (with_inserted(nested(3000, False)), "limit of 32 levels"),
        (with_inserted(long_element(0x40, 0xA730, b"SQ", 4_000_000) + empty_items), "elements"),
        (with_inserted(long_element(0x43, 0x1000, b"OB", 0xF0000000)), "limit of 256 MiB"),
        (with_inserted(too_long), "(0010,0010) is past the limit"),
        (encoded(image(0, NumberOfFrames=2**31 - 1)), "outside the limits"),
        (encoded(image(0, Rows=65535, Columns=65535)), "outside the limits"),
        (encoded(image(0, Rows=4096, Columns=4096, NumberOfFrames=100)), "truncated"),
    ]


def item(content, length=None):
    return b"\xfe\xff\x00\xe0" + struct.pack("<L", length or len(content)) + content


def private(vr, content, length=None):
    return long_element(0x43, 0x1000, vr, length or len(content)) + content


UNDEFINED = 0xFFFFFFFF
ITEM_END, SEQUENCE_END = b"\xfe\xff\x0d\xe0\0\0\0\0", b"\xfe\xff\xdd\xe0\0\0\0\0"
IMPLICIT, EXPLICIT = b"\x43\0\1\x10\4\0\0\0ABCD", b"\x43\0\1\x10LO\4\0ABCD"
ODDITIES = {
    "unknown sequence": private(
        b"UN", item(IMPLICIT + ITEM_END, UNDEFINED) + SEQUENCE_END, UNDEFINED
    ),
    "unknown with a length": private(b"UN", item(IMPLICIT)),
    "odd length": private(b"OB", b"odd"),
    "group length": struct.pack("<HH2sHL", 0x7FE0, 0, b"UL", 4, 1),
    "bytes that begin like an item": private(b"UN", item(bytes(range(128, 192)))),
    "garbled private sequence": private(b"SQ", item(EXPLICIT + bytes(range(128, 192)))),
    "item too short": private(b"SQ", item(EXPLICIT * 2, 22) + SEQUENCE_END, UNDEFINED),
    "item too long": private(b"SQ", item(EXPLICIT + ITEM_END, 24) + SEQUENCE_END, UNDEFINED),
    "bytes with no length": private(b"OB", b"some private bytes" + SEQUENCE_END, UNDEFINED),
}


@pytest.mark.parametrize("oddity", ODDITIES)
def test_an_odd_header_that_pydicom_reads_is_stored_as_sent(scp, oddity):
    data = with_inserted(ODDITIES[oddity]) + long_element(0xFFFC, 0xFFFC, b"OB", 2) + bytes(2)
    assert pydicom.dcmread(BytesIO(as_file(data))).PixelData == image(0).PixelData
    with RawCaller(scp.port) as caller:
        assert caller.store(data) == 0
    (frame,) = read_study(scp.files()).frames
    assert frame.path.read_bytes().endswith(data)
    assert (Decoder().values(frame) == image(0).pixel_array).all()


def as_file(data, syntax=uid.ExplicitVRLittleEndian):
    padded = syntax.encode() + b"\0" * (len(syntax) % 2)
    return bytes(128) + b"DICM" + struct.pack("<HH2sH", 2, 0x10, b"UI", len(padded)) + padded + data


def test_under_a_memory_cap_the_receiver_refuses_what_is_past_a_limit_and_takes_large_images():
    script = "print(Listening(Path('data')).port, flush=True); sys.stdin.read()"
    frames = np.zeros((64, 512, 512), np.int16)  # eight of these are 268 MB

    def send_large(caller, number):
        header = encoded(image(0, NumberOfFrames=64, Rows=512, Columns=512, SOPInstanceUID=number))
        header = header[: header.rindex(b"\xe0\x7f\x10\x00")]
        caller.begin(
            header, long_element(0x7FE0, 0x10, b"OW", frames.nbytes), frames.data.cast("B")
        )

    with capped(script) as process, ExitStack() as stack:
        stack.callback(process.kill)
        port = int(process.stdout.readline())
        with RawCaller(port) as caller:
            for data, cause in past_the_limits():
                assert caller.store(data) == 0xC000
                assert cause in caller.response.ErrorComment
            assert caller.store(with_inserted(nested(32, True) + nested(32, False))) == 0
            caller.socket.sendall(struct.pack(">BxL", 4, 0xFFFFFFF0))
            assert caller.is_hung_up_on()
        callers = [stack.enter_context(RawCaller(port)) for _ in range(8)]
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(send_large, callers, "12345678"))
        assert [caller.end() for caller in callers] == [0] * 8
    stored = [Path(f"data/spool/1.2.3/{number}.dcm") for number in "12345678"]
    assert all(path.stat().st_size > frames.nbytes for path in stored)
    for path in stored:
        path.unlink()


def test_under_a_memory_cap_files_meet_the_same_limits():
    deflater = zlib.compressobj(1, wbits=-zlib.MAX_WBITS)
    bomb = deflater.compress(bytes(2**22)) + deflater.flush(zlib.Z_FULL_FLUSH)
    cases = [(as_file(data), cause) for data, cause in past_the_limits()]
    cases.append((as_file(bomb * 256, uid.DeflatedExplicitVRLittleEndian), "inflates past"))
    Path("in").mkdir()
    for number, (content, _) in enumerate(cases):
        Path(f"in/{number}.dcm").write_bytes(content)
    script = """
studies, unusable = find_studies(Path("in"), lambda *_: None)
for study_uid, paths in studies.items():
    unusable |= read_study(paths).unusable
print(*(unusable[path] for path in sorted(unusable)), sep="\\n")
"""
    with capped(script) as process:
        reasons = process.communicate(timeout=120)[0].splitlines()
    for reason, (_, cause) in zip(reasons, cases, strict=True):
        assert cause in reason


def test_an_image_past_the_size_limit_is_refused_alone_and_an_endless_one_is_cut_off(
    scp, monkeypatch
):
    monkeypatch.setattr(limits, "MAX_IMAGE_BYTES", 2 * 2**20)
    with RawCaller(scp.port) as caller:
        assert caller.store(encoded(image(0)), bytes(3 * 2**20)) == 0xC000
        assert caller.response.ErrorComment == "it is past the limit of 2 MiB"
        assert not scp.files()
        assert caller.store(encoded(image(0))) == 0
        with suppress(ConnectionError):
            caller.begin(bytes(5 * 2**20))
        assert caller.is_hung_up_on()
    assert "goes on past 4 MiB" in scp.messages[-1]
    assert len(scp.files()) == 1


def test_a_full_study_takes_no_further_image_but_still_a_correction(scp, monkeypatch):
    monkeypatch.setattr(limits, "MAX_STUDY_IMAGES", 3)
    images = series(range(4))
    assert scp.send(*images, images[0], image(0, StudyInstanceUID="1.5")) == [0, 0, 0, 0xC000, 0, 0]
    assert "limit of 3 images" in scp.messages[0]
    scp.spool.image_path("1.2.3", images[0].SOPInstanceUID).unlink()
    assert scp.send(images[3]) == [0]


@pytest.mark.parametrize(
    ("limit", "most"),
    [("MAX_STUDY_IMAGES", 3), ("MAX_STUDY_FRAMES", 3), ("MAX_STUDY_HEADER_BYTES", 3000)],
)
def test_a_study_past_a_limit_is_refused_whole(tmp_path, monkeypatch, limit, most):
    monkeypatch.setattr(limits, limit, most)
    paths = save(series(range(4)), tmp_path)
    assert len(read_study(paths[:3]).frames) == 3
    study = read_study(paths)
    assert study.has_damage and not study.frames
    assert "its study is past the limit" in next(iter(study.unusable.values()))


def stray_response(has_data_set):
    command = pydicom.Dataset()
    command.AffectedSOPClassUID, command.CommandField = "1.2.840.10008.1.1", 0x8030
    command.CommandDataSetType = 0 if has_data_set else 0x0101
    return encode(command, True, True)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: pdu((1, bytes(70_000))), "its command goes on past"),
        (lambda: pdu((3, b"garbled")), "not understood"),
        (lambda: pdu((2, b"data with no command")), "not understood"),
        (lambda: pdu((3, store_command())) * 2, "not understood"),
        (lambda: b"\4\0\0\0\0\6\xff\xff\xff\xff\1\3", "not understood"),
        (
            lambda: pdu((3, stray_response(True))) + pdu((0, bytes(2**19))) * 9,
            "its message goes on past",
        ),
        (
            lambda: pdu((3, stray_response(False))) * (dimse.MAX_UNANSWERED + 1),
            "without waiting",
        ),
    ],
    ids=["long command", "garbled", "no command", "no data", "misfit", "long message", "flood"],
)
def test_a_caller_that_breaks_the_protocol_is_aborted_with_the_cause(scp, make, cause):
    with RawCaller(scp.port) as caller:
        with suppress(ConnectionError):
            caller.socket.sendall(make())
        assert caller.is_hung_up_on()
    assert cause in scp.messages[0]


def test_a_malformed_association_request_ends_its_connection_with_the_cause(scp):
    assert not RawCaller(scp.port, context_id=2).is_accepted
    assert "its PDU is not understood" in scp.messages[0]


def test_connections_that_ask_for_nothing_keep_no_peer_out(listening, monkeypatch):
    monkeypatch.setattr(limiter, "MAX_PENDING_CONNECTIONS", 8)
    monkeypatch.setattr(limiter, "REQUEST_SECONDS", 3600)
    scp = listening(node={"max_associations": 1})
    with ExitStack() as stack:
        silent = [
            stack.enter_context(socket.create_connection(("127.0.0.1", scp.port), 60))
            for _ in range(8)
        ]
        silent[0].sendall(b"\1\0\0\0\1")
        wait_for(lambda: len(scp.receiver._limiter._pending) == 8)
        assert scp.send(image(0)) == [0]
        assert "over 8 connections" in scp.messages[0]
        monkeypatch.setattr(limiter, "REQUEST_SECONDS", 0)
        assert [connection.recv(1) for connection in silent] == [b""] * 8


def test_a_silent_or_dribbling_association_gives_way_and_a_working_one_does_not(
    listening, monkeypatch
):
    monkeypatch.setattr(limiter, "EVICT_IDLE_SECONDS", 0.3)
    scp = listening(node={"max_associations": 1})
    with RawCaller(scp.port) as dribbling, ThreadPoolExecutor() as pool:
        dribbling.begin()
        newcomer = pool.submit(RawCaller, scp.port)
        with suppress(ConnectionError):
            wait_for(lambda: dribbling.socket.sendall(pdu((0, b"\0"))) or newcomer.done())
        assert dribbling.is_hung_up_on()
        with newcomer.result(), scp.receiver._limiter._accepted[0].busy():
            assert not RawCaller(scp.port).is_accepted
    assert "another caller needed its place" in scp.messages[0]
    assert "node.max_associations (1) is reached" in scp.messages[1]


def test_an_idle_association_is_ended(listening):
    scp = listening(node={"idle_seconds": 1000})
    with RawCaller(scp.port) as caller:
        scp.receiver._limiter._accepted[0].progress_at -= 1001
        assert caller.is_hung_up_on()
    assert "node.idle_seconds (1000)" in scp.messages[0]


@pytest.mark.parametrize("syntax", [uid.JPEGLSLossless, uid.JPEG2000Lossless])
def test_a_compressed_frame_that_claims_a_larger_matrix_is_not_decoded(tmp_path, syntax):
    dataset = image(0, pixels=np.zeros((256, 256), np.int16))
    dataset.compress(syntax)
    dataset.Rows = 16
    (frame,) = read_study(save([dataset], tmp_path)).frames
    with pytest.raises(UndecodableFrame, match="claims more pixels"):
        Decoder().values(frame)


def test_a_frame_is_read_without_the_rest_of_its_file(tmp_path):
    (path,) = save([enhanced(series([0, 2]))], tmp_path)
    with path.open("r+b") as file:
        file.seek(path.read_bytes().rindex(b"\xe0\x7f\x10\x00"))
        file.write(long_element(0x7FE0, 0x10, b"OW", 2**30))
        file.truncate(2**30 + file.tell())  # sparse, so it takes no room
    script = f"""
from dicom_node.series.pixels import Decoder
print([int(Decoder().values(f)[0, 0]) for f in read_study([Path("{path}")]).frames])
"""
    with capped(script) as process:
        assert process.communicate(timeout=120)[0] == "[-70, -62]\n"
