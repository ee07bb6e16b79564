"""What the routes share."""

from collections.abc import Awaitable, Callable

import anyio
import msgspec
from aiohttp import web

from pipeline.errors import InputError, TopocastError
from pipeline.reading.documents import MAX_DOCUMENT_BYTES
from topocast.service.service import Service

SERVICE = web.AppKey("service", Service)
# How long a client may take to send its headers, to send its body, or to read on.
SLOW_CLIENT_SECONDS = 30

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


def plain(status: int, text: str) -> web.Response:
    return web.Response(status=status, body=text.encode(errors="replace"), content_type="text/plain", charset="utf-8")


def as_json(value: object, status: int = 200) -> web.Response:
    return web.Response(status=status, body=msgspec.json.encode(value), content_type="application/json")


async def read_body(request: web.Request) -> bytes:
    too_large = InputError(f"the request body is larger than the limit of {MAX_DOCUMENT_BYTES >> 20} MiB", status=413)
    if (request.content_length or 0) > MAX_DOCUMENT_BYTES:
        raise too_large
    try:
        with anyio.fail_after(SLOW_CLIENT_SECONDS):
            return await request.read()
    except web.HTTPRequestEntityTooLarge as error:
        raise too_large from error
    except TimeoutError as error:
        raise InputError(f"the request body did not arrive within {SLOW_CLIENT_SECONDS}s", status=408) from error
    except (ConnectionError, web.RequestPayloadError) as error:
        raise TopocastError("Unable to read request body") from error
