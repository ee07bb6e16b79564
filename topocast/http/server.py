"""The life of a serving process: start, run, reload, and stop in time."""

import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from pipeline.clients import Clients, open_clients
from pipeline.errors import Failure, TopocastError, sole_error
from pipeline.telemetry import metrics
from pipeline.telemetry.logs import log
from topocast import __version__
from topocast.config.loading import Config, apply_environment
from topocast.http.app import listening
from topocast.service.process import notify_systemd
from topocast.service.reload import follow_config, report_reload
from topocast.service.service import Service

MAX_THREADS = 256


@asynccontextmanager
async def serving(config: Config, clients: Clients) -> AsyncIterator[tuple[Service, str]]:
    """Run the pipeline and the HTTP server for the length of the block, which is given the server's URL."""
    metrics.expose()
    service = Service(config, clients, config.state_store(clients))
    async with listening(service) as url, anyio.create_task_group() as tasks:
        log.info("serving", url=url, version=__version__, config=str(config.path))
        tasks.start_soon(service.warm_up)
        if config.settings.leader_election.lease:
            from topocast.service.election import run_leader_election

            tasks.start_soon(run_leader_election, service, url)
        else:
            tasks.start_soon(service.run)
        yield service, url
        tasks.cancel_scope.cancel()


async def serve(config: Config) -> None:
    # Each watched file holds a thread, and must not leave none for reading and writing.
    anyio.to_thread.current_default_thread_limiter().total_tokens = MAX_THREADS
    working: Config | None = None
    refusal: Failure | None = None
    last_read = config
    with anyio.open_signal_receiver(signal.SIGHUP) as hangups:
        while True:
            apply_environment(config.settings)
            started = False
            try:
                async with open_clients() as clients, serving(config, clients) as (service, _):
                    started = True
                    notify_systemd("READY=1")
                    if working:
                        report_reload(service, refusal)
                    config = last_read = await follow_config(service, hangups, last_read)
                    working, refusal = service.config, None
            except ExceptionGroup as group:
                # Only trying it shows whether a new address can be listened on.
                if started or not working or refusal or not isinstance(error := sole_error(group), TopocastError):
                    raise
                config, refusal = working, Failure.of(error)
