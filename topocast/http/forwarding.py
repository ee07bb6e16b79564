"""A standby passes `/v1/` requests to the leader, so that a client may reach either."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp
from aiohttp import web

from pipeline.clients import Clients
from pipeline.errors import TopocastError
from topocast.http.callers import CALLER, vouching_for
from topocast.http.common import SERVICE, Handler, read_body

_FORWARDED = "X-Topocast-Forwarded"
_REQUEST_HEADERS = ("Authorization", "Content-Type", "Accept", "traceparent", "tracestate", "Last-Event-ID")
_REPLY_HEADERS = ("Content-Type", "Cache-Control", "Retry-After", "Allow", "Content-Disposition")
# No total: an event stream never ends, but it is never silent for this long.
_TIMEOUT = aiohttp.ClientTimeout(total=None, connect=2, sock_read=60)


@asynccontextmanager
async def _session(_clients: Clients) -> AsyncIterator[aiohttp.ClientSession]:
    async with aiohttp.ClientSession(timeout=_TIMEOUT, connector=aiohttp.TCPConnector(limit=512)) as session:
        yield session


@web.middleware
async def to_leader(request: web.Request, handler: Handler) -> web.StreamResponse:
    service = request.app[SERVICE]
    if service.is_leader or not request.path.startswith("/v1/") or request.match_info.http_exception:
        return await handler(request)
    # Two replicas can each take the other for the leader for a moment.
    if not (leader := service.leader_url) or _FORWARDED in request.headers:
        raise TopocastError(f"no replica is known to lead: {service.lease_error or 'try again shortly'}", status=503)
    headers = {name: request.headers[name] for name in _REQUEST_HEADERS if name in request.headers}
    headers |= vouching_for(request[CALLER], service.leader_key)
    body, session = await read_body(request), await service.clients.shared(_session)
    try:
        reply = await session.request(
            request.method,
            leader + request.rel_url.raw_path_qs,
            data=body or None,
            headers={**headers, _FORWARDED: "1"},
            allow_redirects=False,
            ssl=service.security.peer_tls or True,
        )
    except (aiohttp.ClientError, TimeoutError) as error:
        raise TopocastError(
            f"the leader at {leader} does not answer ({error}); try again shortly", status=503
        ) from error
    async with reply:
        kept = {name: reply.headers[name] for name in _REPLY_HEADERS if name in reply.headers}
        response = web.StreamResponse(status=reply.status, headers=kept)
        try:
            await response.prepare(request)
            async for chunk in reply.content.iter_any():
                await response.write(chunk)
        except (aiohttp.ClientError, TimeoutError, ConnectionError):
            # Ending the reply in good order would pass half a topology off as a whole one.
            if request.transport:
                request.transport.abort()
    return response
