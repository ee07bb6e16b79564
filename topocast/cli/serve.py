"""`topocast serve`: the pipeline and the HTTP API, until SIGTERM."""

import logging
from pathlib import Path

import click

from topocast.cli.common import config_option, reported_errors, run_with_clients
from topocast.config import apply_environment, find_config, load_config


@click.command("serve")
@config_option
@click.option("-v", "verbosity", type=int, default=3, help="0 logs only warnings; 4 and above, details too.")
def command(config_path: Path | None, verbosity: int) -> None:
    """Keep every sink of the config current, and answer HTTP requests."""
    from topocast.server import serve, stopped_by_signals

    with reported_errors(serving=True, level=log_level(verbosity)):
        config = load_config(find_config(config_path))
        apply_environment(config.settings)
        run_with_clients(lambda clients: stopped_by_signals(lambda: serve(config, clients)))


def log_level(verbosity: int) -> int:
    return logging.WARNING if verbosity <= 0 else logging.DEBUG if verbosity >= 4 else logging.INFO
