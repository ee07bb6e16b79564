"""`topocast serve`: the pipeline and the HTTP API, until SIGTERM."""

from pathlib import Path

import anyio
import click

from pipeline.telemetry.tracing import tracing
from topocast import __version__
from topocast.cli.common import config_option, reported_errors
from topocast.cli.daemon import DaemonCommand, log_level, verbosity_option
from topocast.config.loading import apply_environment, find_config, load_config
from topocast.service.process import stopped_by_signals


@click.command("serve", cls=DaemonCommand)
@config_option
@verbosity_option
def command(config_path: Path | None, verbosity: int) -> None:
    """Keep every sink of the config current, and answer HTTP requests. A changed config, or SIGHUP, reloads it."""
    with reported_errors(serving=True, level=log_level(verbosity)):
        config = load_config(find_config(config_path))
        apply_environment(config.settings)

        async def run() -> None:
            from topocast.http.server import serve

            await serve(config)

        with tracing(__version__):
            anyio.run(stopped_by_signals, run)
