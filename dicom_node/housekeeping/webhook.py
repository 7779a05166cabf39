"""Posting to the site's webhook. Its address is often a secret, so no error here quotes it."""

import ssl

import httpx

from dicom_node.network.http_request import request, tls_cause

MAX_SECONDS = 10.0


class WebhookError(Exception):
    """The webhook did not answer with success."""


def post(url: str, body: object) -> None:
    trusted = ssl.create_default_context()  # the system's authorities, a hospital's among them
    client = httpx.AsyncClient(verify=trusted, timeout=None, follow_redirects=False)
    try:
        status, _ = request(client, "POST", url, MAX_SECONDS, max_bytes=0, json=body)
    except TimeoutError:
        raise WebhookError(f"no answer within {MAX_SECONDS:g} s") from None
    except httpx.HTTPError as error:
        is_untrusted = isinstance(tls_cause(error), ssl.SSLCertVerificationError)
        cause = "its certificate is not trusted" if is_untrusted else type(error).__name__
        raise WebhookError(cause) from None
    if not httpx.codes.is_success(status):
        raise WebhookError(f"HTTP status {status}")
