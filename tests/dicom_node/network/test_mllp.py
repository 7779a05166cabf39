"""What counts as an acknowledgement, and the link itself."""

import ssl

import pytest

from dicom_node.config.hl7 import Hl7
from dicom_node.config.tls import Tls
from dicom_node.network import mllp
from dicom_node.network.errors import MessageRefused, SendError, Unreachable
from tests.support.certificates import Authority
from tests.support.ris import HANG_UP, SILENT, framed

MESSAGE = b"MSH|^~\\&|A|B|C|D|20260101||ORU^R01|ID1|P|2.5.1\r"
HEADER = "MSH|^~\\&|C|D|A|B|20260101||ACK|9|P|2.3\r"


def ack(msa):
    return framed(HEADER + msa)


def send(ris, seconds=30, files=None, **more):
    with mllp.connect(Hl7(**ris.as_setting(**more)), Tls(**files or {})) as link:
        mllp.send(link, MESSAGE, "ID1", seconds)


@pytest.mark.parametrize(
    "answer",
    [
        "AA",
        "CA",
        ack("MSA|AR|ID0") + ack("MSA|AA|ID1"),
        b"\r\n" + framed("MSH#^~\\&#C\r\nMSA#aa#ID1 \r\n"),
    ],
)
def test_a_message_is_accepted_however_the_receiver_spells_that(ris, answer):
    ris.answer = answer
    send(ris)
    assert [message["MSH.10"] for message in ris.heard] == ["ID1"]


@pytest.mark.parametrize("msa", ["AE|ID1", "AR|ID1", "CE|ID1", "CR|ID1", "AR|"])
def test_a_refusal_keeps_the_receivers_words_out_of_the_output(ris, msa):
    ris.answer = ack(f"MSA|{msa}|No order for Doe\x1b\rERR|||204^Unknown key|E\r")
    with pytest.raises(MessageRefused, match=f"with {msa[:2]}$") as raised:
        send(ris)
    assert raised.value.in_full.endswith("(No order for Doe ERR|||204^Unknown key|E)")


@pytest.mark.parametrize(
    ("answer", "why"),
    [
        (HANG_UP, "hung up"),
        (ack("MSA|AA|ID0"), "for another control ID"),
        (ack("MSA|AR|ID0"), "for another control ID"),
        (ack("MSA|AA"), "for another control ID"),
        (ack("MSA|AA|ID1")[:-2], "without a whole acknowledgement$"),
        (framed("OK"), "no HL7 ACK"),
        (b"\x0b" + b"x" * (mllp.MAX_REPLY_BYTES + 1), "longer than"),
    ],
    ids=range(7),
)
def test_nothing_else_counts_as_an_answer(ris, answer, why):
    ris.answer, ris.hangs_up = answer, True
    with pytest.raises(SendError, match=why) as raised:
        send(ris)
    assert type(raised.value) is SendError


@pytest.mark.parametrize("answer", [SILENT, ack("MSA|AA|ID1")[:-2]])
def test_the_wait_for_an_answer_ends(ris, answer):
    ris.answer = answer
    with pytest.raises(SendError, match="no acknowledgement within 0.05 s"):
        send(ris, seconds=0.05)


@pytest.mark.slow
def test_tls_checks_both_certificates(ris, tmp_path):
    authority, stranger = Authority(tmp_path / "hospital"), Authority(tmp_path / "stranger")
    ours, theirs = authority.issue("node"), authority.issue("ris")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=theirs["trusted"])
    context.load_cert_chain(theirs["certificate"], theirs["private_key"])
    ris.stop(), ris.start(context)
    send(ris, files={"trusted": ours["trusted"]}, tls=True)
    context.verify_mode = ssl.CERT_REQUIRED
    send(ris, files=ours, tls=True)

    hl7 = Hl7(**ris.as_setting(tls=True))
    assert "over TLS" in mllp.probe(hl7, Tls(**ours))
    for files, why in (
        (ours | {"trusted": stranger.certificate}, "its certificate is not accepted"),
        ({"trusted": ours["trusted"]}, "hung up|our certificate|reset"),
        ({"trusted": tmp_path / "none"}, "tls.trusted"),
    ):
        with pytest.raises(Unreachable, match=why):
            mllp.probe(hl7, Tls(**files))
    assert len(ris.heard) == 2
