"""The life of a serving process: start, run, and stop in time."""

import os
import signal
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import anyio

from pipeline.clients import Clients
from pipeline.state import FileBackend, StateStore
from pipeline.telemetry import metrics
from pipeline.telemetry.logs import log
from topocast import __version__
from topocast.config import Config
from topocast.http.app import listening
from topocast.service import Service

# Supervisors allow 5 s. Files are replaced atomically, so leaving by force tears none.
_FORCED_EXIT_SECONDS = 4.5


async def stopped_by_signals(work: Callable[[], Awaitable[None]]) -> None:
    """Run `work` until it returns, or SIGTERM or SIGINT arrives."""

    async def stop_on_signal() -> None:
        async for number in signals:
            log.info("stopping", signal=signal.Signals(number).name)
            last_resort = threading.Timer(_FORCED_EXIT_SECONDS, os._exit, [0])
            last_resort.daemon = True
            last_resort.start()
            tasks.cancel_scope.cancel()

    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(stop_on_signal)
            await work()
            tasks.cancel_scope.cancel()


@asynccontextmanager
async def serving(config: Config, clients: Clients) -> AsyncIterator[tuple[Service, str]]:
    """Run the pipeline and the HTTP server for the length of the block, which is given the server's URL."""
    metrics.expose()
    service = Service(config, clients, StateStore(FileBackend(config.state_path())))
    async with listening(service) as url, anyio.create_task_group() as tasks:
        log.info("serving", url=url, version=__version__, config=str(config.path))
        tasks.start_soon(service.warm_up)
        tasks.start_soon(service.run)
        yield service, url
        tasks.cancel_scope.cancel()


async def serve(config: Config, clients: Clients) -> None:
    async with serving(config, clients):
        await anyio.sleep_forever()
