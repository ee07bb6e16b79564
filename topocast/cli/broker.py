"""`topocast broker`: the per-node agent, until SIGTERM."""

import os
from pathlib import Path

import anyio
import click

from pipeline.errors import InputError
from topocast.cli.common import reported_errors
from topocast.cli.daemon import DaemonCommand, log_level, verbosity_option
from topocast.service.process import stopped_by_signals


@click.command("broker", cls=DaemonCommand)
@click.option(
    "-c",
    "--config",
    "config_path",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The broker's config. Default: /etc/topocast/broker.yaml, else /etc/topograph/node-data-broker-config.yaml.",
)
@verbosity_option
def command(config_path: Path | None, verbosity: int) -> None:
    """Annotate the Node that $NODE_NAME names with its identity, NVLink domain or LLDP switch, and keep it current."""

    async def run() -> None:
        from pipeline.clients.kubernetes.names import check_object_name
        from topocast.broker import run_broker
        from topocast.broker.config import load_broker_config

        config = load_broker_config(config_path)
        if not (node := os.environ.get("NODE_NAME", "").strip()):
            raise InputError("NODE_NAME is not set; give the pod its Node's name from spec.nodeName")
        check_object_name(node, "NODE_NAME")
        await run_broker(config, node)

    with reported_errors(serving=True, level=log_level(verbosity)):
        anyio.run(stopped_by_signals, run)
