"""A message to the RIS as an HL7 v2.5.1 ORU^R01."""

import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

from hl7apy import get_default_encoding_chars
from hl7apy.base_datatypes import TX
from hl7apy.core import Segment

from dicom_node.config.hl7 import Hl7
from dicom_node.results.summary import Summary
from pipelines.clinical.codes import Code, private
from storage.identity import Identity
from storage.tables.core import RisEvent, RisMessage

VERSION = "2.5.1"
# Never the examination's own code, or a RIS would take this for its report.
SERVICE = private("Pancreas AI (research use only)", "PANCREAS_AI_RUO")
STUDY_UID = Code("110180", "DCM", "Study Instance UID")
_DELIMITERS = get_default_encoding_chars(VERSION)
_STATUSES: dict[str, tuple[str, str]] = {  # OBR-25 from HL7's table 0123, and OBX-11 from 0085
    RisEvent.PRELIMINARY: ("P", "P"),
    RisEvent.SIGNED: ("F", "F"),
    RisEvent.CORRECTION: ("C", "C"),
    RisEvent.WITHDRAWAL: ("X", "W"),
}
_PRIORITIES = {True: ("S", "Stat"), False: ("R", "Routine")}


def encode(message: RisMessage, hl7: Hl7, ae_title: str) -> bytes:
    """The same bytes at each attempt, unless the settings have changed."""
    patient, accession = Identity(*message.identity), _text(message.accession)
    status, observation_status = _STATUSES[message.event]
    priority, priority_in_words = _PRIORITIES[message.urgent]
    queued = f"{message.queued.replace(tzinfo=UTC):%Y%m%d%H%M%S%z}"
    header = {
        3: _text(ae_title),
        4: _designator(hl7.sending_facility),
        5: _designator(hl7.receiving_application),
        6: _designator(hl7.receiving_facility),
        7: queued,
        9: "ORU^R01^ORU_R01",
        10: message.control_id,
        11: "P",
        12: VERSION,
        18: "UNICODE UTF-8",
    }
    identification = {
        1: "1",
        3: _components(patient.patient_id, "", "", patient.issuer),
        5: list(_names(patient.patient_name)) or '""',  # it is required, and this is HL7's null
        7: _date(patient.birth_date),
    }
    request = {
        1: "1",
        3: accession,
        4: _coded(SERVICE),
        7: _date(message.study_date),
        18: accession,
        22: queued,
        24: "RAD",
        25: status,
        27: _components("", "", "", "", "", priority),
    }
    # In TX, each repetition begins a line. So there is one OBX to replace, however long the text.
    lines = [_text(line) for paragraph in _paragraphs(message) for line in paragraph.split("\n")]
    uid = _text(message.study_uid)
    segments = [
        _segment("MSH", header),
        _segment("PID", identification),
        _segment("PV1", {1: "1", 2: "U"}),  # the patient's class is unknown
        _segment("OBR", request),
        _segment("TQ1", {1: "1", 9: _components(priority, priority_in_words, "HL70485")}),
        _segment("OBX", {1: "1", 2: "TX", 3: _coded(SERVICE), 5: lines, 11: observation_status}),
        _segment("OBX", {1: "2", 2: "ST", 3: _coded(STUDY_UID), 5: uid, 11: observation_status}),
    ]
    return "".join(f"{segment}\r" for segment in segments).encode(errors="replace")


def _paragraphs(message: RisMessage) -> Iterator[str]:
    if message.event == RisEvent.WITHDRAWAL:
        yield "Pancreas: result WITHDRAWN"
        yield f"Disregard the earlier result for this examination: {message.reason}."
        return
    summary = Summary.model_validate(message.summary)
    yield from (summary.title, summary.notice)
    for heading, paragraphs in summary.sections():
        yield from ("", f"{heading}:", *paragraphs)


def _segment(name: str, fields: Mapping[int, str | list[str]]) -> str:
    """A list is a field's repetitions."""
    segment = Segment(name, version=VERSION)
    if name == "MSH":
        segment.msh_1, segment.msh_2 = "|", "^~\\&"
    for number, value in fields.items():
        for repetition in value if isinstance(value, list) else filter(None, [value]):
            segment.add_field(f"{name}_{number}").value = repetition
    return str(segment.to_er7(_DELIMITERS))


def _text(value: str) -> str:
    """With its delimiters escaped. A control character could end the segment or the frame."""
    plain = re.sub(r"[\x00-\x1f\x7f\x85\u2028\u2029]", " ", value)
    # hl7apy would leave a backslash alone where it happens to look like an escape sequence.
    return str(TX(plain.replace("\\", "\\E\\")).to_er7(_DELIMITERS))


def _components(*values: str) -> str:
    return "^".join(map(_text, values)).rstrip("^")


def _coded(code: Code) -> str:
    return _components(code.value, code.meaning, code.scheme)


def _designator(setting: str) -> str:
    """A vendor may give one with components, as in NAME^1.2.3^ISO."""
    return _components(*setting.split("^", 2))


def _names(name: str) -> Iterator[str]:
    """One for each script of a DICOM name. HL7 puts the suffix before the prefix."""
    groups = name.split("=", 2)
    for group, script in zip(groups, "AIP", strict=False):
        family, given, middle, prefix, suffix, *_ = (*group.split("^", 4), "", "", "", "")
        if group.strip("^ "):
            marked = script if any(groups[1:]) else ""
            yield _components(family, given, middle, suffix, prefix, "", "", marked)


def _date(value: str) -> str:
    """Empty unless it is a date, since a RIS would refuse the whole message over it."""
    digits = re.sub(r"[-./ ]", "", value)
    try:
        datetime.strptime(digits, "%Y%m%d")
    except ValueError:
        return ""
    return digits if re.fullmatch(r"[0-9]{8}", digits) else ""
