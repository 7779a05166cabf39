"""The C-STORE request and its response, as bytes (PS3.7 section 9.3.1, PS3.8 section 9.3.5).

Through pydicom's data sets, these few numbers take longer than writing the image does.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from dicom_node.network.scp.incoming import StoreResponse

P_DATA_TF = 0x04
IS_COMMAND, IS_LAST = 0b01, 0b10  # in a fragment's first byte
_LENGTH, _CLASS, _FIELD, _MESSAGE_ID, _RESPONDING_TO = 0x0000, 0x0002, 0x0100, 0x0110, 0x0120
_DATA_SET_TYPE, _STATUS, _COMMENT, _INSTANCE = 0x0800, 0x0900, 0x0902, 0x1000
_STORE_REQUEST, _STORE_RESPONSE, _NO_DATA_SET = b"\x01\x00", b"\x01\x80", b"\x01\x01"


class StoreRequest(NamedTuple):
    context_id: int
    message_id: bytes
    class_uid: str
    instance_uid: str
    has_data_set: bool


def fragments_in(pdu_body: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Each with the ID of its presentation context."""
    while pdu_body:
        length, context_id = struct.unpack_from(">LB", pdu_body)
        if not 2 <= length <= len(pdu_body) - 4:
            raise ValueError("a fragment does not fit its PDU")
        yield context_id, pdu_body[5 : 4 + length]
        pdu_body = pdu_body[4 + length :]


def store_request(context_id: int, command: bytes) -> StoreRequest | None:
    """None for any other command."""
    values, at = {}, 0
    while at < len(command):
        _, number, length = struct.unpack_from("<HHL", command, at)
        values[number], at = command[at + 8 : at + 8 + length], at + 8 + length
    if values[_FIELD] != _STORE_REQUEST:
        return None
    uids = (values[n][:64].decode("latin-1").strip("\0 ") for n in (_CLASS, _INSTANCE))
    class_uid, instance_uid = uids
    has_data_set = values[_DATA_SET_TYPE] != _NO_DATA_SET
    return StoreRequest(context_id, values[_MESSAGE_ID][:2], class_uid, instance_uid, has_data_set)


def store_response(request: StoreRequest, response: StoreResponse, max_pdu_bytes: int) -> bytes:
    """The PDUs. A `max_pdu_bytes` of 0 is no limit."""
    comment = response.comment.replace("\\", "/")[:64].encode("ascii", "replace")
    elements = (
        _element(_CLASS, request.class_uid.encode("latin-1")),
        _element(_FIELD, _STORE_RESPONSE),
        _element(_RESPONDING_TO, request.message_id),
        _element(_DATA_SET_TYPE, _NO_DATA_SET),
        _element(_STATUS, response.code.to_bytes(2, "little")),
        _element(_COMMENT, comment, b" ") if comment else b"",
        _element(_INSTANCE, request.instance_uid.encode("latin-1")),
    )
    command = _element(_LENGTH, sum(map(len, elements)).to_bytes(4, "little")) + b"".join(elements)
    step = max(max_pdu_bytes - 6, 2) if max_pdu_bytes else len(command)
    pdus = []
    for start in range(0, len(command), step):
        chunk = command[start : start + step]
        control = IS_COMMAND | (IS_LAST if start + step >= len(command) else 0)
        head = (P_DATA_TF, len(chunk) + 6, len(chunk) + 2, request.context_id, control)
        pdus.append(struct.pack(">BxLLBB", *head) + chunk)
    return b"".join(pdus)


def _element(number: int, value: bytes, padding: bytes = b"\0") -> bytes:
    value += padding * (len(value) % 2)
    return struct.pack("<HHL", 0, number, len(value)) + value
