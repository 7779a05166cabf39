"""Posting to the site's webhook. Its address is often a secret, so no error here quotes it."""

import asyncio
import ssl

import httpx

MAX_SECONDS = 10.0


class WebhookError(Exception):
    """The webhook did not answer with success."""


def post(url: str, body: object) -> None:
    try:
        # httpx limits each read, which a server that answers a byte at a time never exceeds.
        status = asyncio.run(asyncio.wait_for(_status_of_post(url, body), MAX_SECONDS))
    except TimeoutError:
        raise WebhookError(f"no answer within {MAX_SECONDS:g} s") from None
    except httpx.HTTPError as error:
        is_untrusted = "CERTIFICATE_VERIFY_FAILED" in str(error)
        cause = "its certificate is not trusted" if is_untrusted else type(error).__name__
        raise WebhookError(cause) from None
    if not httpx.codes.is_success(status):
        raise WebhookError(f"HTTP status {status}")


async def _status_of_post(url: str, body: object) -> int:
    trusted = ssl.create_default_context()  # the system's authorities, a hospital's among them
    async with (
        httpx.AsyncClient(verify=trusted, timeout=None, follow_redirects=False) as client,
        client.stream("POST", url, json=body) as answer,
    ):
        return answer.status_code
