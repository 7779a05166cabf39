"""DICOM TLS. Both sides show a certificate, whichever of them calls."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager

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


def configure_context(context: ssl.SSLContext, files: Tls, section: str) -> ssl.SSLContext:
    """With those of the files that are given. `section` is where the configuration has them."""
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
    """The list fills with the errors of its connections, which pynetdicom keeps to itself."""
    errors: list[OSError] = []

    @contextmanager
    def noting() -> Iterator[None]:
        try:
            yield
        except OSError as error:
            errors.append(error)
            raise

    class Noting(ssl.SSLSocket):
        connect = noting()(ssl.SSLSocket.connect)
        # In TLS 1.3 a client learns that its certificate was refused only when it next reads.
        read = noting()(ssl.SSLSocket.read)

    context.sslsocket_class = Noting
    return errors


def client_failure_reason(error: ssl.SSLError) -> str:
    """Why a call of ours failed."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not accepted: {error.verify_message.rstrip('.')}"
    reason = (error.reason or "connection closed").lower().replace("_", " ")
    if "alert" in reason and any(word in reason for word in ("certificate", "unknown ca")):
        return f"it does not accept our certificate ({reason})"
    if "alert" in reason:
        return f"it refuses our certificate, TLS versions or ciphers ({reason})"
    return f"it hung up, or does not speak TLS on that port ({reason})"
