"""One HTTP request with a deadline, for STOW-RS and the webhook."""

import asyncio
import ssl
from typing import Any

import httpx


def request(
    client: httpx.AsyncClient, method: str, url: str, seconds: float, max_bytes: int, **options: Any
) -> tuple[int, bytes]:
    """The status, and the body up to the chunk that reaches `max_bytes`. It closes the client.

    httpx times each read, so a server that sends a byte at a time would never time out. asyncio
    times the whole exchange, and raises `TimeoutError`.
    """

    async def exchange() -> tuple[int, bytes]:
        async with asyncio.timeout(seconds), client, client.stream(method, url, **options) as reply:
            body, chunks = bytearray(), reply.aiter_raw()
            while len(body) < max_bytes and (chunk := await anext(chunks, None)) is not None:
                body += chunk
            return reply.status_code, bytes(body)

    return asyncio.run(exchange())


def tls_cause(error: BaseException | None) -> ssl.SSLError | None:
    """The TLS failure behind one of httpx's errors. SSLWantReadError and its like are none."""
    while error and type(error) not in (ssl.SSLError, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error if isinstance(error, ssl.SSLError) else None
