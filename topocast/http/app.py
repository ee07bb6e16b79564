"""Puts the routes on a port."""

import logging
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager

import anyio
from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.log import server_logger

from pipeline.errors import TopocastError
from topocast.http import (
    access,
    cabling,
    control,
    events,
    forwarding,
    guards,
    metrics,
    openapi,
    page,
    rescan,
    status,
    topograph,
    workload,
)
from topocast.http.bodies import BodyBudget, continue_later
from topocast.http.common import SERVICE, SLOW_CLIENT_SECONDS
from topocast.http.connections import Connections, listeners
from topocast.service.service import Service

_SHUTDOWN_SECONDS = 0.4


def build_app(service: Service) -> web.Application:
    middlewares = [
        metrics.measured,
        guards.within_limits,
        guards.plain_errors,
        access.check_rights,
        forwarding.to_leader,
    ]
    app = web.Application(middlewares=middlewares)
    app[SERVICE] = service
    app[guards.BODY_BUDGET] = BodyBudget()
    app[guards.CONNECTIONS] = Connections(SLOW_CLIENT_SECONDS)
    app[status.REPLIES] = status.Replies()
    app[events.STREAMS] = set()
    app.on_shutdown.append(events.end_streams)
    for module in (topograph, status, workload, control, rescan, cabling, events, openapi, page, metrics):
        for one in module.routes:
            assert isinstance(one, web.RouteDef)
            app.add_routes([web.route(one.method, one.path, one.handler, expect_handler=continue_later, **one.kwargs)])
    return app


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp answers malformed HTTP with 400, and also logs a traceback that quotes the client's headers."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


@asynccontextmanager
async def listening(service: Service) -> AsyncIterator[str]:
    """Serve for the length of the block, which is given the server's URL."""
    http, tls = service.config.settings.http, service.security.tls
    if tls:
        # Each handshake takes the newest certificate.
        tls.sni_callback = lambda connection, _name, _context: setattr(connection, "context", service.security.tls)
    server_logger.addFilter(_is_our_fault)
    runner = web.AppRunner(
        build_app(service),
        access_log=None,
        shutdown_timeout=_SHUTDOWN_SECONDS,
        keepalive_timeout=SLOW_CLIENT_SECONDS,
        handler_cancellation=True,
        # Bodies are inflated only once there is room for them.
        auto_decompress=False,
        read_bufsize=64 << 10,
        max_headers=64,
    )
    await runner.setup()
    assert runner.server
    try:
        with ExitStack() as stack:
            try:
                sockets = [stack.enter_context(one) for one in listeners(http.host, http.port)]
            except OSError as error:
                where = f"{http.host or 'all interfaces'}, port {http.port}"
                raise TopocastError(
                    f"cannot listen on {where}: {error.strerror}; see http.host and http.port"
                ) from error
            host, port = sockets[0].getsockname()[:2]
            async with anyio.create_task_group() as tasks:
                for listener in sockets:
                    tasks.start_soon(runner.app[guards.CONNECTIONS].accept, listener, runner.server, tls, tasks)
                yield f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
                tasks.cancel_scope.cancel()
    finally:
        with anyio.move_on_after(3 * _SHUTDOWN_SECONDS, shield=True):
            await runner.cleanup()
