"""`topocast generate`: one run, with no server and no saved state."""

import gc
import sys
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from pipeline.clients import Clients
from pipeline.errors import Failure, InputError, TopocastError
from pipeline.model.findings import Fabric
from pipeline.model.hostlist import compress
from pipeline.model.revision import Snapshot
from pipeline.model.topology import DOMAIN_LABEL, SUB_DOMAIN_LABEL, Node, Topology, is_host_name
from pipeline.runtime.components import Engine
from pipeline.runtime.messages import Outcome, Run
from pipeline.telemetry.logs import log
from pipeline.telemetry.tracing import Span
from pipeline.text import counted, printable, quoted, some
from stages.normalize.forest import as_forest
from stages.sink import answer_request
from topocast.cli.common import name_map_option, nodes_option, reported_errors, run_with_clients
from topocast.config.loading import blamed_on
from topocast.config.settings import Settings
from topocast.feed.inputs import Input, InputOptions, read_input
from topocast.feed.oneshot import InputRun
from topocast.feed.request import EngineRequest


@click.command("generate")
@click.argument("argument", metavar="[INPUT]", required=False)
@click.option("-c", "--config", "config_path", type=click.Path(path_type=Path), help="Print what its sink would write.")
@click.option("--sink", metavar="NAME", help="Which sink, if the config has several that write a file.")
@click.option("--format", "form", type=click.Choice(["tree", "block", "yaml", "graph"]), help="Default: tree.")
@click.option("--accept", metavar="ID", help="Let a request write although it would hurt jobs. Its error gives the ID.")
@nodes_option
@name_map_option
def command(
    argument: str | None,
    config_path: Path | None,
    sink: str | None,
    form: str | None,
    accept: str | None,
    nodes: str | None,
    node_name_map: str | None,
) -> None:
    """Print the topology for INPUT. `-` is standard input.

    INPUT is a request body, a model, a snapshot saved with `show --json`, Slurm's topology file, or the saved output
    of a tool such as ibnetdiscover, iblinkinfo or lldpctl. A request names its engine and nodes itself, so it takes
    neither --format nor --nodes.

    With -c in place of INPUT, print the file that the config's sink would write, adoption included, and write nothing.
    """
    if (argument is None) == (config_path is None):
        raise click.UsageError("give either INPUT or -c FILE")
    if config_path and (form or nodes or node_name_map):
        raise click.UsageError("--format, --nodes and --node-name-map go with INPUT; a config has its own settings")
    if sink and not config_path:
        raise click.UsageError("--sink goes with -c FILE")
    # Nearly everything made here lives until the process ends, so collecting would only cost time.
    gc.disable()
    with reported_errors():
        if argument is None:
            _print(run_with_clients(lambda clients: _sink_text(config_path, sink, clients)))
            return
        source = read_input(argument, InputOptions.read(nodes, node_name_map))
        source.options.warn_if_unused(source)
        if source.kind == "request":
            if form:
                raise InputError(f"{source.name} is a request, so --format does not apply; name the engine in it")
            with blamed_on(source.name):
                source = replace(source, request=source.request.completed(Settings()))
        _print(run_with_clients(lambda clients: _generate(source, form, accept, clients)))


def _print(output: str) -> None:
    sys.stdout.buffer.write((_for_terminal(output) if sys.stdout.isatty() else output).encode())
    sys.stdout.buffer.flush()


async def _sink_text(config_path: Path | None, name: str | None, clients: Clients) -> str:
    from topocast.reports.origins import look_at_config, prepared_config

    look = await look_at_config(prepared_config(config_path), clients, with_names=False, keeps_rollback=True)
    if look.failure:
        raise TopocastError(f"discovery failed: {look.failure.message}", status=look.failure.status)
    if freeze := look.freeze:
        log.warning(f"{freeze}. This is what the sink would write {'until' if freeze.rollback else 'after'} a thaw")
    if change := look.sight.verdict.change:
        log.warning(f"change {change} is held, so this leaves it out")
    writers = {sink.name: sink for sink in look.sinks if type(sink.engine).text is not Engine.text}
    chosen = [sink for sink in writers.values() if name in (None, sink.name)]
    if len(chosen) != 1:
        those = f"choose one of {some(writers, 20)} with --sink" if writers else "give it a slurm sink"
        fault = (
            f"no sink {quoted(name)} that writes"
            if name
            else "several sinks that write"
            if chosen
            else "no sink that writes"
        )
        raise InputError(f"{config_path} has {fault} a file; {those}")
    plan = await chosen[0].preview(look.sight.snapshot)
    if isinstance(plan, Failure):
        raise plan.error()
    if plan.pending and not plan.held:
        raise TopocastError(f"sink {chosen[0].name} would not write yet: {plan.pending}")
    for warning in (*plan.warnings, *plan.attention, *filter(None, [plan.pending])):
        log.warning(warning)
    engine, topology = chosen[0].engine, look.sight.snapshot.topology
    if absence := engine.context.pool.absence(topology, engine.context.memory):
        raise InputError(absence)
    return await engine.text(engine.context.pool.applied_to(topology)) or ""


def _for_terminal(output: str) -> str:
    """With all escaped that could steer a terminal. In the graph's JSON the escape means the same."""
    return output.translate({ord(c): f"\\u{ord(c):04x}" for c in set(output) if printable(c) != c})


async def _generate(source: Input, form: str | None, accept: str | None, clients: Clients) -> str:
    run = InputRun(source, clients)
    sink = run.sink(source.request.engine) if source.kind == "request" else None
    outcome, topology = (None, _saved_topology(source)) if source.kind == "snapshot" else await run.discover(sink)
    if topology.unplaced:
        names = sorted(topology.unplaced)
        log.warning(
            f"{counted(len(names), 'node')} unplaced: {some(names)}. {names[0]}: {topology.unplaced[names[0]].reason}"
        )
    has_only_blocks = source.kind == "topology" and not any(place.path for place in topology.places)
    sink = sink or run.sink(_engine_for(form or ("block" if has_only_blocks else "tree"), topology))
    outcome = outcome or Outcome(Run(0, Span("topocast.generate").ref), None)
    if accept:
        await sink.gate.accept(accept, sink.engine.context)
    output = await answer_request(sink, replace(outcome, snapshot=Snapshot(1, topology=topology)))
    if isinstance(output, Failure):
        raise InputError(f"{output.message} with --accept {held}") if (held := sink.gate.held) else output.error()
    return output


def _saved_topology(source: Input) -> Topology:
    """A snapshot is a file that anybody may have edited, so it is held to what discovery guarantees."""
    from topocast.reports.origins import saved_sight

    topology = saved_sight(source).snapshot.topology
    nodes = {name: node for name, node in topology.nodes.items() if node.path or node.domain}
    if not nodes:
        raise InputError(f"{source.name} places none of the nodes")
    if bad := [name for name in nodes if not is_host_name(name)]:
        raise InputError(f"{source.name}: {quoted(bad[0])} is not a host name")
    fabric = as_forest(Fabric({name: node.path for name, node in nodes.items() if node.path}))
    if fabric.problems:
        raise InputError(f"{source.name}: {fabric.problems[0].message}")

    def restored(name: str, node: Node) -> Node:
        domains = {DOMAIN_LABEL: node.domain, SUB_DOMAIN_LABEL: node.domain and node.sub_domain}
        labels = {key: value for key, value in domains.items() if value}
        return replace(node, instance=node.instance or name, path=fabric.paths.get(name, ()), labels=labels)

    return replace(topology, nodes={name: restored(name, node) for name, node in nodes.items()})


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
