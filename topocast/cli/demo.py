"""`topocast demo`: the real pipeline on a made-up cluster."""

import logging

import click

from topocast.cli.common import reported_errors, run_with_clients


@click.command("demo")
@click.option("--once", is_flag=True, help="End after the first rewiring.")
@click.option("--host", default="127.0.0.1", show_default=True, help="Where the status page listens.")
@click.option("--port", type=click.IntRange(0, 65535), help="Default: 49021, or any free port if that is taken.")
@click.option("--pause", type=click.FloatRange(0), default=6.0, show_default=True, help="Seconds between events.")
def command(once: bool, host: str, port: int | None, pause: float) -> None:
    """Watch three sinks follow a made-up GB200 cluster as it is rewired. Needs no Kubernetes, Slurm or network."""
    from topocast.demo import run_demo
    from topocast.service.process import stopped_by_signals

    # The demo tells what happens in its own words.
    with reported_errors(level=logging.ERROR):
        run_with_clients(
            lambda clients: stopped_by_signals(lambda: run_demo(clients, host=host, port=port, pause=pause, once=once))
        )
