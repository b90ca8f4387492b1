"""Who may ask, and how much and how slowly they may send and read."""

import asyncio
import contextlib
import ipaddress
import secrets
from urllib.parse import urlsplit

from fastapi import HTTPException, Request
from fastapi.responses import StreamingResponse
from starlette.types import Message, Send

MOST_BODY_BYTES = 2 << 20
STALL_SECONDS = 30  # or a client that stalls would hold its places, and keep the server from ending


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def _names_this_machine(url: str) -> bool:
    try:
        return is_loopback(urlsplit(url).hostname)
    except ValueError:
        return False


def check_caller(request: Request, key: str | None) -> None:
    if key is not None:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not secrets.compare_digest(given.strip().encode("latin-1"), key.encode()):
            raise HTTPException(401, "the API key is missing or wrong", {"WWW-Authenticate": "Bearer"})
        return
    # A web page can make a browser send requests to its own machine, but not under this machine's name.
    host = "//" + request.headers.get("host", "localhost")
    if not (_names_this_machine(host) and _names_this_machine(request.headers.get("origin", host))):
        raise HTTPException(
            403, "a server with no API key answers only to localhost, and to no web page from elsewhere"
        )


async def read_body(request: Request) -> bytes:
    too_large = HTTPException(413, f"the body must have at most {MOST_BODY_BYTES:,} bytes")
    if int(request.headers.get("content-length", 0)) > MOST_BODY_BYTES:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(STALL_SECONDS):
            async for part in request.stream():
                body += part
                if len(body) > MOST_BODY_BYTES:
                    raise too_large
    except TimeoutError:
        raise HTTPException(408, f"the body must arrive within {STALL_SECONDS} seconds") from None
    return bytes(body)


class ImpatientStream(StreamingResponse):
    """It ends if the client stops reading."""

    async def stream_response(self, send: Send) -> None:
        async def send_in_time(message: Message) -> None:
            async with asyncio.timeout(STALL_SECONDS):
                await send(message)

        with contextlib.suppress(TimeoutError):
            await super().stream_response(send_in_time)
