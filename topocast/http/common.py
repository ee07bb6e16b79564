"""What the routes share."""

from collections.abc import Awaitable, Callable

import msgspec
from aiohttp import web

from topocast.http.bodies import Body
from topocast.service.service import Service

SERVICE = web.AppKey("service", Service)
BODY = web.RequestKey("body", Body)
# How long a client may take to send its headers, to send its body, or to read on.
SLOW_CLIENT_SECONDS = 30

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


def plain(status: int, text: str) -> web.Response:
    return web.Response(status=status, body=text.encode(errors="replace"), content_type="text/plain", charset="utf-8")


def as_json(value: object, status: int = 200) -> web.Response:
    return web.Response(status=status, body=msgspec.json.encode(value), content_type="application/json")


async def read_body(request: web.Request) -> bytes:
    """The inflated body. Raises `TopocastError` if it is too large, too slow or broken."""
    return await request[BODY].read(request)
