"""Middleware that every request passes: plain errors, limits on clients, other sites, and the bearer token."""

import hmac
from base64 import b64decode
from contextlib import closing, suppress

from aiohttp import web

from pipeline.errors import TopocastError
from pipeline.secrets import redact
from topocast.http.bodies import Body, BodyBudget
from topocast.http.common import BODY, SERVICE, SLOW_CLIENT_SECONDS, Handler, plain
from topocast.http.connections import Connections

OPEN_PATHS = frozenset({"/healthz", "/readyz", "/metrics"})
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


@web.middleware
async def refuse_other_sites(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Any page can make its visitor's browser post to us, from inside the network and with a client certificate."""
    if request.method not in ("GET", "HEAD", "OPTIONS") and request.path not in OPEN_PATHS and _is_cross_site(request):
        return plain(403, "a browser sent this request from another site's page, so it may change nothing\n")
    return await handler(request)


def _is_cross_site(request: web.Request) -> bool:
    if (site := request.headers.get("Sec-Fetch-Site")) is not None:
        return site not in ("same-origin", "none")
    # Over plain HTTP a browser sends only Origin. Other programs send neither.
    origin = request.headers.get("Origin")
    return origin is not None and origin.partition("://")[2].lower() != request.host.lower()


@web.middleware
async def require_token(request: web.Request, handler: Handler) -> web.StreamResponse:
    token = request.app[SERVICE].security.token
    if token is None or request.path in OPEN_PATHS or _bears(request, token):
        return await handler(request)
    response = plain(
        401,
        "this route needs the bearer token from http.tokenFile; "
        "in a browser, type the token in the password field, with any user name\n",
    )
    # A browser cannot be told to send a bearer token, but it will ask for a password.
    response.headers.add("WWW-Authenticate", "Bearer")
    # The page's own calls must see the 401, which a browser would hold back behind its login box.
    if "X-Requested-With" not in request.headers:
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
