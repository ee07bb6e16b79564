"""Puts the routes on a port."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from aiohttp import web

from pipeline.errors import TopocastError
from topocast.http import status
from topocast.http.security import load_security
from topocast.service import Service

_SHUTDOWN_SECONDS = 0.5


def build_app(service: Service) -> web.Application:
    app = web.Application()
    app[status.SERVICE] = service
    app.add_routes(status.routes)
    return app


@asynccontextmanager
async def listening(service: Service) -> AsyncIterator[str]:
    """Serve for the length of the block, which is given the server's URL."""
    http, security = service.config.settings.http, load_security(service.config)
    runner = web.AppRunner(build_app(service), access_log=None, shutdown_timeout=_SHUTDOWN_SECONDS)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, http.host or None, http.port, ssl_context=security.tls).start()
        except OSError as error:
            where = f"{http.host or 'all interfaces'}, port {http.port}"
            raise TopocastError(f"cannot listen on {where}: {error.strerror}; see http.host and http.port") from error
        host, port = runner.addresses[0][:2]
        yield f"{'https' if security.tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
    finally:
        with anyio.move_on_after(3 * _SHUTDOWN_SECONDS, shield=True):
            await runner.cleanup()
