"""DICOM TLS. Both sides show a certificate, whichever of them calls."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager

from dicom_node.config.peers import DicomWeb
from dicom_node.config.tls import Tls
from pipelines.errors import InputError

# For TLS 1.2: forward secrecy and authenticated encryption, as every suite of TLS 1.3 has.
CIPHERS = "ECDHE+AESGCM:ECDHE+CHACHA20"


def server_context(tls: Tls) -> ssl.SSLContext:
    return _context(ssl.PROTOCOL_TLS_SERVER, tls)


def client_context(tls: Tls) -> ssl.SSLContext:
    return _context(ssl.PROTOCOL_TLS_CLIENT, tls)


def _context(side: int, tls: Tls) -> ssl.SSLContext:
    assert tls.certificate and tls.private_key and tls.trusted
    context = ssl.SSLContext(side)
    context.verify_mode = ssl.CERT_REQUIRED
    return configure_context(context, tls, "tls")


def verifying_context(files: Tls | DicomWeb, section: str, uses_tls: bool = True) -> ssl.SSLContext:
    """For HTTPS and MLLP: without `trusted`, the system's authorities vouch for the server.

    Those are slow to load, so they are left out for plain HTTP, where httpx needs a context too.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if files.trusted is None and uses_tls:
        context.load_default_certs()
    return configure_context(context, files, section)


def configure_context(
    context: ssl.SSLContext, files: Tls | DicomWeb, section: str
) -> ssl.SSLContext:
    """Load whichever files are given. Errors name them by their `section` of the config."""
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.set_ciphers(CIPHERS)
    try:
        if files.certificate:  # an empty password, so that OpenSSL never prompts for one
            context.load_cert_chain(files.certificate, files.private_key, password="")
    except OSError as error:
        raise InputError(
            f"{section}.certificate {files.certificate} and {section}.private_key "
            f"{files.private_key} must be readable PEM files that belong together, with no "
            f"passphrase: {error.strerror}"
        ) from error
    try:
        if files.trusted:
            context.load_verify_locations(files.trusted)
    except OSError as error:
        raise InputError(
            f"{section}.trusted {files.trusted} must be a readable file of PEM certificates: "
            f"{error.strerror}"
        ) from error
    return context


def record_errors(context: ssl.SSLContext) -> list[OSError]:
    """A list that collects the errors of this context's sockets, which pynetdicom swallows."""
    errors: list[OSError] = []

    @contextmanager
    def recording() -> Iterator[None]:
        try:
            yield
        except OSError as error:
            errors.append(error)
            raise

    class RecordingSocket(ssl.SSLSocket):
        connect = recording()(ssl.SSLSocket.connect)
        # In TLS 1.3 a client learns that its certificate was refused only when it next reads.
        read = recording()(ssl.SSLSocket.read)

    context.sslsocket_class = RecordingSocket
    return errors


def server_failure_reason(error: OSError) -> str:
    """Why the handshake of a connection that a peer opened failed."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not accepted ({error.verify_message})"
    if isinstance(error, ssl.SSLError) and error.reason:
        return error.reason.replace("_", " ").lower()
    return "the connection ended"


def client_failure_reason(error: ssl.SSLError) -> str:
    """Why a connection that the node opened failed."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not accepted: {error.verify_message.rstrip('.')}"
    reason = (error.reason or "connection closed").lower().replace("_", " ")
    if "alert" in reason and any(word in reason for word in ("certificate", "unknown ca")):
        return f"it does not accept our certificate ({reason})"
    if "alert" in reason:
        return f"it refuses our certificate, TLS versions or ciphers ({reason})"
    return f"it hung up, or does not speak TLS on that port ({reason})"
