"""`topocast generate`: one run, with no server and no saved state."""

import gc
import sys
from typing import Any

import click
from msgspec.structs import replace

from pipeline.clients import Clients
from pipeline.errors import Failure, InputError
from pipeline.model.hostlist import compress
from pipeline.model.topology import Topology
from pipeline.runtime.messages import Snapshot
from pipeline.runtime.status import Board
from pipeline.telemetry.logs import log
from pipeline.text import counted, some
from stages.sink import SinkActor
from topocast.cli.common import nodes_option, reported_errors, run_with_clients
from topocast.config.loading import blamed_on
from topocast.config.settings import Settings
from topocast.feed.inputs import Input, read_input
from topocast.feed.oneshot import InputRun
from topocast.feed.request import EngineRequest


@click.command("generate")
@click.argument("argument", metavar="INPUT")
@click.option("--format", "form", type=click.Choice(["tree", "block", "yaml", "graph"]), help="Default: tree.")
@nodes_option
def command(argument: str, form: str | None, nodes: str | None) -> None:
    """Print the topology for INPUT: a request body, a model or ibnetdiscover output. `-` is standard input.

    --format and --nodes are for a model or a capture; a request says both itself.
    """
    # Nearly everything made here lives until the process ends, so collecting would only cost time.
    gc.disable()
    with reported_errors():
        source = read_input(argument, nodes)
        if source.kind == "request":
            if form:
                raise InputError(f"{source.name} is a request, so --format does not apply; name the engine in it")
            with blamed_on(source.name):
                source = replace(source, request=source.request.completed(Settings()))
        output = run_with_clients(lambda clients: _generate(source, form or "tree", clients))
        sys.stdout.buffer.write(output.encode())
        sys.stdout.buffer.flush()


async def _generate(source: Input, form: str, clients: Clients) -> str:
    run = InputRun(source, clients)
    sink = run.sink(source.request.engine) if source.kind == "request" else None
    outcome, topology = await run.discover(sink)
    if topology.unplaced:
        names = sorted(topology.unplaced)
        log.warning(
            f"{counted(len(names), 'node')} unplaced: {some(names)}. {names[0]}: {topology.unplaced[names[0]].reason}"
        )
    sink = sink or run.sink(_engine_for(form, topology))
    plan = await SinkActor(sink, Board()).answer(sink, replace(outcome, snapshot=Snapshot(1, topology)))
    if isinstance(plan, Failure):
        raise plan.error()
    return plan.output


def _engine_for(form: str, topology: Topology) -> EngineRequest:
    if form == "graph":
        return EngineRequest("graph")
    if form != "yaml":
        return EngineRequest("slurm", {"plugin": f"topology/{form}"})
    nodes = [compress([*topology.nodes, *topology.pathless()])]
    topologies: dict[str, Any] = {"tree": {"plugin": "topology/tree", "nodes": nodes, "clusterDefault": True}}
    if any(node.domain for node in topology.nodes.values()):
        topologies["block"] = {"plugin": "topology/block", "nodes": nodes}
    return EngineRequest("slurm", {"topologies": topologies})
