"""Sending an HL7 message over MLLP, and reading its acknowledgement."""

import re
import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from dicom_node.config.hl7 import Hl7
from dicom_node.config.tls import Tls
from dicom_node.network.errors import MessageRefused, SendError, Unreachable
from dicom_node.network.scu.association import CONNECT_SECONDS
from dicom_node.network.tls import client_failure_reason, verifying_context
from pipelines.errors import InputError

START, END = b"\x0b", b"\x1c"
MAX_REPLY_BYTES, MAX_COMMENT_LENGTH = 2**20, 300
HANG_UP_SECONDS = 0.5
_ACCEPTED, _REFUSED = ("AA", "CA"), ("AE", "AR", "CE", "CR")


def connect(hl7: Hl7, tls: Tls) -> socket.socket:
    """For one message, so that a late reply is never taken for the next one's."""
    with _reaching(hl7):
        context = verifying_context(tls, "tls") if hl7.tls else None
        seconds = min(CONNECT_SECONDS, hl7.timeout_seconds)
        connection = socket.create_connection((hl7.host, hl7.port), seconds)
        return context.wrap_socket(connection, server_hostname=hl7.host) if context else connection


def probe(hl7: Hl7, tls: Tls) -> str:
    """What worked, in words, or `Unreachable`. HL7 has no echo, so nothing is sent."""
    with connect(hl7, tls) as connection, _reaching(hl7), suppress(TimeoutError):
        # In TLS 1.3 a client learns that its certificate was refused only when it next reads.
        connection.settimeout(HANG_UP_SECONDS)
        if not connection.recv(1):
            raise ConnectionError("it hung up at once; does it allow this host?")
    how = " over TLS" if hl7.tls else ""
    return f"{hl7.host}:{hl7.port} accepts a connection{how}; no message was sent"


@contextmanager
def _reaching(hl7: Hl7) -> Iterator[None]:
    try:
        yield
    except (OSError, InputError) as error:
        raise Unreachable(f"cannot reach {hl7.host}:{hl7.port}: {_cause(error)}") from error


def _cause(error: Exception) -> str:
    if isinstance(error, ssl.SSLError):
        return client_failure_reason(error)
    return getattr(error, "strerror", None) or str(error)


def send(
    connection: socket.socket, message: bytes, control_id: str, timeout_seconds: float
) -> None:
    """Returns once the message is accepted. After any error but a refusal, it may have arrived."""
    deadline, remark = time.monotonic() + timeout_seconds, ""
    try:
        connection.settimeout(timeout_seconds)
        connection.sendall(START + message + END + b"\r")
        for frame in _frames(connection, deadline):
            code, answered_id, comment = _acknowledgement(frame)
            # A receiver that could not parse the message does not know its control ID.
            if code in _REFUSED and answered_id in (control_id, ""):
                raise MessageRefused(f"it refused the message with {code}", comment)
            if code in _ACCEPTED and answered_id == control_id:
                return
            is_ack = code in (*_ACCEPTED, *_REFUSED)
            remark = f"; its reply was {'for another control ID' if is_ack else 'no HL7 ACK'}"
    except TimeoutError:
        raise SendError(f"no acknowledgement within {timeout_seconds:g} s{remark}") from None
    except OSError as error:
        raise SendError(f"the connection broke: {_cause(error)}{remark}") from error
    raise SendError(f"it hung up without a whole acknowledgement{remark}")


def _frames(connection: socket.socket, deadline: float) -> Iterator[bytes]:
    """Until the peer hangs up. The limits on time and size are for all of them together."""
    unframed, received = b"", 0
    while (seconds := deadline - time.monotonic()) > 0:
        connection.settimeout(seconds)
        if not (chunk := connection.recv(2**16)):
            return
        if (received := received + len(chunk)) > MAX_REPLY_BYTES:
            raise SendError(f"its reply is longer than {MAX_REPLY_BYTES} bytes")
        *frames, unframed = (unframed + chunk).split(END)
        yield from (frame.rpartition(START)[2] for frame in frames)
    raise TimeoutError


def _acknowledgement(frame: bytes) -> tuple[str, str, str]:
    """MSA-1, MSA-2, and what it says of an error. All are empty if the frame has no MSA.

    Receivers answer in any version of HL7, and often out of form, which hl7apy would not parse.
    """
    segments = re.split(r"[\r\n]+", frame.decode(errors="replace"))
    msa = next((segment for segment in segments if re.match(r"MSA\W", segment)), "MSA|")
    code, control_id, text = [*msa.split(msa[3]), "", ""][1:4]
    errors = (segment for segment in segments if segment.startswith("ERR"))
    comment = " ".join(filter(None, (text, *errors)))[:MAX_COMMENT_LENGTH]
    printable = "".join(filter(str.isprintable, comment))
    return code.strip().upper(), control_id.strip(), f"({printable})" if printable else ""
