"""The message's fields, read by another library than the one that wrote them."""

from datetime import datetime

import hl7
import pytest
from hl7apy.parser import parse_message
from hypothesis import example, given, settings
from hypothesis import strategies as st

from dicom_node.config.hl7 import Hl7
from dicom_node.delivery import oru
from dicom_node.results.summary import Summary
from storage.tables.core import RisMessage
from tests.support.ris import Message

SETTINGS = Hl7(host="127.0.0.1", port=1, receiving_application="RIS^1.2^ISO")
TEXTS = st.text("|~&\\EFHNX0D.br#'ø山ي ", min_size=1, max_size=12).map(str.strip).filter(bool)


def encoded(name="Test^One", patient_id="007", birth="1950.01.02", line="Seen.", **changes):
    values = {
        "study_uid": "1.2.3",
        "control_id": "ID1",
        "queued": datetime(2026, 3, 4, 5, 6, 7),
        "event": "preliminary",
        "reason": "why",
        "identity": [patient_id, "NORTH", name, birth],
        "accession": "A1",
        "study_date": "20260301",
        "urgent": True,
        "summary": Summary(remarks=[line]).model_dump(mode="json"),
    }
    return oru.encode(RisMessage(**values | changes), SETTINGS, "PANCREAS").decode()


def parsed(**changes):
    return Message(hl7.parse(encoded(**changes)))


def test_each_field_is_where_the_conformance_statement_says():
    assert encoded().split("\r") == [
        "MSH|^~\\&|PANCREAS||RIS^1.2^ISO||20260304050607+0000||ORU^R01^ORU_R01|ID1|P|2.5.1||||||"
        "UNICODE UTF-8",
        "PID|1||007^^^NORTH||Test^One||19500102",
        "PV1|1|U",
        "OBR|1||A1|PANCREAS_AI_RUO^Pancreas AI (research use only)^99PANCREASNODE|||20260301"
        "|||||||||||A1||||20260304050607+0000||RAD|P||^^^^^S",
        "TQ1|1||||||||S^Stat^HL70485",
        "OBX|1|TX|PANCREAS_AI_RUO^Pancreas AI (research use only)^99PANCREASNODE||"
        "Pancreas: AI summary, not verified~"
        "Unverified AI output. For research use only, not for diagnosis.~~Findings:~Seen.||||||P",
        "OBX|2|ST|110180^Study Instance UID^DCM||1.2.3||||||P",
        "",
    ]


@pytest.mark.parametrize(
    ("event", "statuses"),
    [("preliminary", "PP"), ("signed", "FF"), ("correction", "CC"), ("withdrawal", "XW")],
)
def test_each_event_has_its_status_in_a_valid_message(event, statuses):
    message = parsed(event=event, urgent=False)
    assert message["OBR.25"] + message["OBX.11"] == statuses
    assert message["TQ1.9"] == message["OBR.27.1.6"] == "R"
    assert parse_message(encoded(event=event)).validate()


@settings(max_examples=25)
@given(TEXTS, TEXTS)
@example("O'Brien|\\F\\", "\\.br\\~\\H\\&\\X0D\\")
def test_any_text_comes_back_as_it_was(one, other):
    message = parsed(name=f"{one}^{other}", patient_id=f"{one}^1", accession=other, line=one)
    assert (message["PID.5.1.1"], message["PID.5.1.2"]) == (one, other)
    assert (message["PID.3"], message["OBR.3"], message["OBR.18"]) == (f"{one}^1", other, other)
    assert message.text.endswith(f"\n{one}") and message.status == "P"


def test_a_control_character_ends_neither_the_segment_nor_the_frame():
    message = parsed(name="A\rPID|2\x1c\rB\x0b", line="one\r\ntwo\x1c")
    assert len(message.parsed) == 7 and message["PID.5"].split() == ["A", "PID|2", "B"]
    assert message.text.split()[-2:] == ["one", "two"] and "\x1c" not in str(message.parsed)


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("Yamada^Tarou=山田^太郎=やまだ", "Yamada^Tarou^^^^^^A~山田^太郎^^^^^^I~やまだ^^^^^^^P"),
        ("=山田^太郎", "山田^太郎^^^^^^I"),
        ("Sørensen^Åse^B^Dr^Jr", "Sørensen^Åse^B^Jr^Dr"),
        ("^^", '""'),
    ],
)
def test_a_dicom_name_keeps_its_parts_and_scripts(name, written):
    assert str(parsed(name=name).parsed.segment("PID")(5)) == written


@pytest.mark.parametrize("date", ["", "00000000", "19501301", "195011", "unknown"])
def test_what_is_no_date_is_left_out(date):
    message = parsed(birth=date, study_date=date)
    assert message["PID.7"] == message["OBR.7"] == ""
