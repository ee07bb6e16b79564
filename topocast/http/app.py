"""Puts the routes on a port."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from aiohttp import web

from pipeline.errors import TopocastError
from pipeline.reading.documents import MAX_DOCUMENT_BYTES
from topocast.http import cabling, control, events, forwarding, guards, metrics, openapi, page, status, topograph
from topocast.http.common import SERVICE, SLOW_CLIENT_SECONDS
from topocast.service.service import Service

LARGE_BODIES_AT_ONCE = 2
_SHUTDOWN_SECONDS = 0.4


def build_app(service: Service) -> web.Application:
    middlewares = [
        metrics.measured,
        guards.drop_stalled_readers,
        guards.plain_errors,
        guards.require_token,
        forwarding.to_leader,
    ]
    app = web.Application(middlewares=middlewares, client_max_size=MAX_DOCUMENT_BYTES + 1)
    app[SERVICE] = service
    app[topograph.LARGE_BODIES] = anyio.Semaphore(LARGE_BODIES_AT_ONCE)
    app[status.REPLIES] = status.Replies()
    app[events.STREAMS] = set()
    app.on_shutdown.append(events.end_streams)
    for module in (topograph, status, control, cabling, events, openapi, page, metrics):
        app.add_routes(module.routes)
    return app


@asynccontextmanager
async def listening(service: Service) -> AsyncIterator[str]:
    """Serve for the length of the block, which is given the server's URL."""
    http, tls = service.config.settings.http, service.security.tls
    if tls:
        # Each handshake takes the newest certificate.
        tls.sni_callback = lambda connection, _name, _context: setattr(connection, "context", service.security.tls)
    runner = web.AppRunner(
        build_app(service),
        access_log=None,
        shutdown_timeout=_SHUTDOWN_SECONDS,
        keepalive_timeout=SLOW_CLIENT_SECONDS,
        handler_cancellation=True,
    )
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, http.host or None, http.port, ssl_context=tls, backlog=1024).start()
        except OSError as error:
            where = f"{http.host or 'all interfaces'}, port {http.port}"
            raise TopocastError(f"cannot listen on {where}: {error.strerror}; see http.host and http.port") from error
        host, port = runner.addresses[0][:2]
        yield f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
    finally:
        with anyio.move_on_after(3 * _SHUTDOWN_SECONDS, shield=True):
            await runner.cleanup()
