"""Middleware that every request passes: plain errors, limits on clients, and the bearer token."""

import hmac
import socket
from base64 import b64decode
from contextlib import suppress

from aiohttp import web

from pipeline.errors import TopocastError
from pipeline.secrets import redact
from topocast.http.common import SERVICE, SLOW_CLIENT_SECONDS, Handler, plain

OPEN_PATHS = frozenset({"/healthz", "/readyz", "/metrics"})


@web.middleware
async def plain_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        response = await handler(request)
    except TopocastError as error:
        response = plain(error.status, f"{redact(str(error))}\n")
        if error.status in (429, 503):
            response.headers["Retry-After"] = "1"
    except web.HTTPNotFound:
        response = plain(404, "404 page not found\n")
    except web.HTTPMethodNotAllowed as error:
        response = plain(405, "invalid request method\n")
        response.headers["Allow"] = error.headers["Allow"]
    if not response.prepared:
        response.headers["X-Content-Type-Options"] = "nosniff"
    return response


@web.middleware
async def drop_stalled_readers(request: web.Request, handler: Handler) -> web.StreamResponse:
    """The kernel closes a connection whose client has stopped reading, which frees the reply."""
    if connection := request.transport and request.transport.get_extra_info("socket"):
        with suppress(AttributeError, OSError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, SLOW_CLIENT_SECONDS * 1000)
    return await handler(request)


@web.middleware
async def require_token(request: web.Request, handler: Handler) -> web.StreamResponse:
    token = request.app[SERVICE].security.token
    if token is None or request.path in OPEN_PATHS or _bears(request, token):
        return await handler(request)
    response = plain(401, "this route needs the bearer token from http.tokenFile\n")
    # A browser cannot be told to send a bearer token, but it will ask for a password.
    response.headers.add("WWW-Authenticate", "Bearer")
    response.headers.add("WWW-Authenticate", 'Basic realm="topocast: any name, and the token as password"')
    return response


def _bears(request: web.Request, token: str) -> bool:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    offered = given.strip().encode(errors="replace")
    if scheme.lower() == "basic" and request.method in ("GET", "HEAD"):
        # Only for reading: a browser would also attach the password to a POST that another site makes.
        with suppress(ValueError):
            return hmac.compare_digest(b64decode(offered).partition(b":")[2], token.encode())
    return scheme.lower() == "bearer" and hmac.compare_digest(offered, token.encode())
