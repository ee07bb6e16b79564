"""Middleware that every request passes: plain errors, and limits on clients."""

from contextlib import closing, suppress

from aiohttp import web

from pipeline.errors import TopocastError
from pipeline.secrets import redact
from topocast.http.bodies import Body, BodyBudget
from topocast.http.common import BODY, SLOW_CLIENT_SECONDS, Handler, plain
from topocast.http.connections import Connections

BODY_BUDGET = web.AppKey("body_budget", BodyBudget)
CONNECTIONS = web.AppKey("connections", Connections)
_PIECE_BYTES = 256 << 10


@web.middleware
async def plain_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        response = await handler(request)
    except TopocastError as error:
        response = plain(error.status, f"{redact(str(error))}\n")
        if error.status in (429, 503):
            response.headers["Retry-After"] = "1"
        # An error from a thread is in a cycle, and its frames would keep the body until the next full collection.
        error.__traceback__ = error.__cause__ = error.__context__ = None
    except web.HTTPNotFound:
        response = plain(404, "404 page not found\n")
    except web.HTTPMethodNotAllowed as error:
        response = plain(405, "invalid request method\n")
        response.headers["Allow"] = error.headers["Allow"]
    if not response.prepared:
        response.headers["X-Content-Type-Options"] = "nosniff"
    return response


@web.middleware
async def within_limits(request: web.Request, handler: Handler) -> web.StreamResponse:
    request[BODY] = Body(request.app[BODY_BUDGET], SLOW_CLIENT_SECONDS)
    with request.app[CONNECTIONS].busy(request.transport):
        with closing(request[BODY]):
            response = await handler(request)
        if (
            isinstance(response, web.Response)
            and isinstance(response.body, bytes)
            and len(response.body) > _PIECE_BYTES
        ):
            return await _sent_in_pieces(request, response, response.body)
    return response


async def _sent_in_pieces(request: web.Request, whole: web.Response, body: bytes) -> web.StreamResponse:
    """Written at once, a large reply would be copied whole for each client that is slow to read it."""
    response = web.StreamResponse(status=whole.status, headers=whole.headers)
    response.content_length = len(body)
    with suppress(ConnectionError):
        await response.prepare(request)
        for start in range(0, 0 if request.method == "HEAD" else len(body), _PIECE_BYTES):
            await response.write(body[start : start + _PIECE_BYTES])
    return response
