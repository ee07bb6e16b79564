"""What the commands share: options, and turning an expected error into a sentence and an exit code."""

import logging
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import anyio
import click

from pipeline.clients import Clients, open_clients
from pipeline.errors import TopocastError, sole_error
from pipeline.secrets import redact
from pipeline.telemetry.logs import log
from pipeline.telemetry.tracing import tracing
from pipeline.text import printable
from topocast import __version__

T = TypeVar("T")

config_option = click.option(
    "-c",
    "--config",
    "config_path",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The config. Default: /etc/topocast/config.yaml, else /etc/topograph/topograph-config.yaml.",
)
nodes_option = click.option(
    "--nodes",
    metavar="HOSTLIST",
    help="The cluster's nodes, such as 'gpu[01-64]', or @FILE, which may be slurm.conf. Default: every named host.",
)
name_map_option = click.option(
    "--node-name-map",
    metavar="FILE",
    help="Names for InfiniBand devices: lines of '0xGUID \"host mlx5_0\"', or of 'host: 0xGUID'.",
)


@contextmanager
def reported_errors(*, serving: bool = False, level: int = logging.WARNING) -> Iterator[None]:
    log.configure(level, plain=not serving)
    try:
        yield
    except (TopocastError, ExceptionGroup) as raised:
        if not isinstance(error := sole_error(raised), TopocastError):
            raise
        click.echo(f"error: {printable(redact(str(error)))}", err=True)
        sys.exit(2 if 400 <= error.status < 500 else 1)


def run_with_clients(work: Callable[[Clients], Awaitable[T]]) -> T:
    # Not the task's own result, of which asyncio builds the whole repr when it restores the handler of Ctrl-C.
    results: list[T] = []

    async def run() -> None:
        async with open_clients() as clients:
            results.append(await work(clients))

    with tracing(__version__):
        anyio.run(run)
    return results[0]
