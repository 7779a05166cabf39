"""DICOMweb's Store transaction (STOW-RS, PS3.18 section 10.5), as a client.

No message here quotes a header, a response or httpx's own text: any of them may hold a credential.
"""

import io
import json
import re
import ssl
import uuid
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import httpx
from pydicom.filereader import read_file_meta_info
from pydicom.uid import generate_uid

from dicom_node import NAME, __version__
from dicom_node.config.peers import DicomWeb
from dicom_node.network.errors import AssociationAborted, SendError, Unreachable
from dicom_node.network.http_request import request, tls_cause
from dicom_node.network.scu.association import CONNECT_SECONDS
from dicom_node.network.status import Status, describe, storage_error
from dicom_node.network.tls import client_failure_reason, verifying_context
from dicom_node.results.compression import open_uncompressed
from pipelines.errors import InputError

MAX_ANSWER_BYTES, CHUNK_BYTES = 2**20, 2**18
_STORED, _FAILED, _INSTANCE, _REASON = "00081199", "00081198", "00081155", "00081197"
_ALREADY_STORED = (Status.DUPLICATE_SOP_INSTANCE, Status.AZURE_ALREADY_STORED)
# These say nothing about the object that was sent. 403 is left out, since a firewall or a rule
# about one patient may refuse a single object with it.
_SERVICE_FAULTS = {
    401: "it does not accept the credentials",
    404: "the url is not that of a DICOMweb service",
    405: "the url is not that of a DICOMweb service that stores",
    429: "it is busy",
    503: "it is busy or down",
}


def store(service: DicomWeb, path: Path, timeout_seconds: float, as_kept: bool = False) -> None:
    """One object to a request, so that each has its own outcome. `as_kept` leaves it deflated."""
    uid, boundary = read_file_meta_info(path).MediaStorageSOPInstanceUID, uuid.uuid4().hex
    # Only the file names its transfer syntax: Orthanc skips a part whose type has a parameter.
    head = f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n".encode()
    tail = f"\r\n--{boundary}--\r\n".encode()

    async def body() -> AsyncIterator[bytes]:
        yield head
        file.seek(0)
        while chunk := file.read(CHUNK_BYTES):
            yield chunk
        yield tail

    with path.open("rb") if as_kept else open_uncompressed(path) as file:
        headers = {
            "Content-Type": f'multipart/related; type="application/dicom"; boundary={boundary}',
            "Content-Length": str(len(head) + file.seek(0, io.SEEK_END) + len(tail)),
        }
        status, response = _call(service, timeout_seconds, "POST", headers=headers, content=body())
    _check_service(service, status)
    stored, failed = _outcomes(response)
    reason = failed.get(uid, failed.get(None))
    if reason in _ALREADY_STORED or (status in (200, 202) and uid in stored and not failed):
        return
    if failed:
        raise storage_error(reason)(f"{service.url} did not store it: {describe(reason)}")
    # A login page or a proxy may answer 200 as well.
    unnamed = ", but did not list the object as stored" if status < 300 else ""
    raise SendError(f"{service.url} answered {_describe_http(status)}{unnamed}")


def probe(service: DicomWeb, timeout_seconds: float) -> str:
    """DICOMweb has no echo, so this searches for a study that cannot exist."""
    query = {"StudyInstanceUID": generate_uid(prefix=None), "limit": "1"}
    status, body = _call(service, timeout_seconds, "GET", params=query)
    if status in (403, 405, 501):
        return f"{service.url} is reached, but allows no search ({status}); storing was not tried"
    _check_service(service, status)
    if status not in (200, 204) or b"".join(body.split()) not in (b"", b"[]"):
        raise SendError(
            f"{service.url} answered {_describe_http(status)}, and not as DICOMweb does"
        )
    return f"{service.url} answers a DICOMweb search"


def _describe_http(status: int) -> str:
    return f"HTTP {status} {httpx.codes.get_reason_phrase(status)}".strip()


def _check_service(service: DicomWeb, status: int) -> None:
    moved = "redirects are not followed, so give the final url" if 300 <= status < 400 else None
    if why := _SERVICE_FAULTS.get(status, moved):
        raise Unreachable(f"{service.url} answered {_describe_http(status)}: {why}")


def _outcomes(body: bytes) -> tuple[set[str | None], dict[str | None, Any]]:
    """The instances that were stored, and the reason for each that was not."""

    def values(item: Any, tag: str) -> Any:
        return item.get(tag, {}).get("Value") or []

    def first(item: Any, tag: str) -> Any:
        return next(iter(values(item, tag)), None)

    try:
        answer = json.loads(body)
        (answer,) = answer if isinstance(answer, list) else [answer]
        return (
            {first(item, _INSTANCE) for item in values(answer, _STORED)},
            {first(item, _INSTANCE): first(item, _REASON) for item in values(answer, _FAILED)},
        )
    except (ValueError, AttributeError, TypeError, RecursionError):
        return set(), {}


def _secret(path: Path, key: str) -> str:
    """Read for each request, so that another program can renew it."""
    try:
        return path.read_text(encoding="utf-8-sig").strip("\r\n")
    except OSError as error:
        raise InputError(f"cannot read dicomweb.{key} {path}: {error.strerror}") from None
    except UnicodeError:
        raise InputError(f"dicomweb.{key} {path} is not text in UTF-8") from None


def _client(service: DicomWeb) -> httpx.AsyncClient:
    headers = {
        "Accept": "application/dicom+json",
        "Accept-Encoding": "identity",  # or a response could inflate past its limit
        "User-Agent": f"{NAME}/{__version__}",
    }
    auth = None
    if service.username and service.password_file:
        auth = (service.username, _secret(service.password_file, "password_file"))
    if service.token_file:
        token = _secret(service.token_file, "token_file").strip().removeprefix("Bearer ")
        if not re.fullmatch("[!-~]+", token):
            raise InputError(f"dicomweb.token_file {service.token_file} must hold one token alone")
        headers["Authorization"] = f"Bearer {token}"
    return httpx.AsyncClient(
        auth=auth,
        headers=headers,
        verify=verifying_context(service, "dicomweb", service.url.lower().startswith("https")),
        timeout=httpx.Timeout(None, connect=CONNECT_SECONDS),
        follow_redirects=False,
        trust_env=False,
    )


def _call(service: DicomWeb, seconds: float, method: str, **options: Any) -> tuple[int, bytes]:
    url = service.url
    try:
        status, body = request(
            _client(service), method, f"{url}/studies", seconds, MAX_ANSWER_BYTES + 1, **options
        )
    except InputError as error:
        raise Unreachable(f"cannot call {url}: {error}") from None
    except TimeoutError:
        raise AssociationAborted(f"{url} did not answer in {seconds:g} s") from None
    except (httpx.HTTPError, ssl.SSLError) as error:
        if cause := tls_cause(error):
            raise Unreachable(f"TLS with {url} failed: {client_failure_reason(cause)}") from None
        if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
            raise Unreachable(f"cannot connect to {url}") from None
        raise AssociationAborted(f"{url} broke off, or did not answer in HTTP") from None
    if len(body) > MAX_ANSWER_BYTES:
        raise SendError(f"{url} answered with over {MAX_ANSWER_BYTES} bytes")
    return status, body
