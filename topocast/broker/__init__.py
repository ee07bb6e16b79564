"""The per-node agent. It writes on its Node what can be found out only there, and keeps looking."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import anyio
from aiohttp import web

from pipeline.clients import open_clients
from pipeline.errors import TopocastError
from pipeline.telemetry.logs import log
from topocast import __version__
from topocast.broker.agent import Agent
from topocast.broker.config import BrokerConfig
from topocast.broker.provider import NodeProvider


async def run_broker(config: BrokerConfig, node: str) -> None:
    async with open_clients() as clients:
        settings = config.settings
        agent = Agent(node, NodeProvider(config, clients), clients, settings.refresh_interval, settings.installation)
        async with _health_endpoint(config, lambda: agent.ready):
            log.info("annotating a Node", node=node, provider=config.settings.provider_name, version=__version__)
            await agent.run()


@asynccontextmanager
async def _health_endpoint(config: BrokerConfig, ready: Callable[[], bool]) -> AsyncIterator[None]:
    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok") if ready() else web.Response(status=503, text="the Node is not annotated yet")

    app = web.Application()
    app.router.add_get("/healthz", healthz)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.4, keepalive_timeout=30)
    await runner.setup()
    host, port = config.settings.healthz_host, config.settings.healthz_port
    try:
        try:
            await web.TCPSite(runner, host or None, port).start()
        except OSError as error:
            raise TopocastError(f"cannot listen on port {port}: {error.strerror}; see healthzPort") from error
        yield
    finally:
        with anyio.move_on_after(1, shield=True):
            await runner.cleanup()
