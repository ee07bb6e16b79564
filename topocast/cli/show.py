"""`topocast show`: what the fabric looks like, and why a node is where it is."""

import gc
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

import click
from msgspec.structs import replace

from pipeline.clients import Clients
from pipeline.errors import Failure
from pipeline.runtime.stored_snapshot import CONFIG_FEED
from pipeline.supervision import compute
from pipeline.telemetry.logs import log
from pipeline.text import one_line
from topocast.cli.common import config_option, nodes_option, reported_errors, run_with_clients
from topocast.cli.remote import Remote, access_options
from topocast.config.loading import DEFAULT_PATHS
from topocast.reports.fabric_text import fabric_lines
from topocast.reports.node import NodeReport, node_lines, report_on
from topocast.reports.origins import Look, look_at_config, look_at_input, prepared_config
from topocast.reports.pictures import dot_lines, svg_lines
from topocast.reports.snapshot import SnapshotDocument
from topocast.reports.status import Status
from topocast.reports.terminal import print_json, print_lines, progress

_FORMATS = ("tree", "table", "json", "dot", "svg")


@click.command("show")
@click.argument("argument", metavar="[INPUT]", required=False)
@config_option
@click.option("--server", metavar="URL", help="A running topocast, such as http://localhost:49021.")
@click.option("--node", metavar="NAME", help="Say where this node is, why, and what each sink says of it.")
@click.option("--format", "form", type=click.Choice(_FORMATS), help="Default: tree.")
@click.option("--json", "as_json", is_flag=True, help="Short for --format json.")
@nodes_option
@access_options
def command(
    argument: str | None,
    config_path: Path | None,
    server: str | None,
    node: str | None,
    form: str | None,
    as_json: bool,
    nodes: str | None,
    **access: Path | None,
) -> None:
    """Show the fabric of INPUT, of a config or of a running server, and write nothing.

    INPUT is a model, ibnetdiscover output, a request body, or a snapshot saved with --json. `-` is standard input.
    """
    if as_json and form not in (None, "json"):
        raise click.UsageError(f"--json and --format {form} exclude each other")
    form = "json" if as_json else form or "tree"
    origins = sum(origin is not None for origin in (argument, config_path, server))
    if not origins and not any(path.exists() for path in DEFAULT_PATHS):
        raise click.UsageError("say what to show: INPUT, -c FILE or --server URL")
    if origins > 1:
        raise click.UsageError("give only one of INPUT, -c FILE and --server URL")
    if nodes is not None and argument is None:
        raise click.UsageError("--nodes limits an INPUT; to ask about one node, use --node")
    if node is not None and form in ("dot", "svg"):
        raise click.UsageError(f"--node has no {form} form")
    # Nearly everything made here lives until the process ends.
    gc.disable()
    with reported_errors():
        with progress(f"Reading {argument}" if argument else "Asking the server" if server else "Discovering"):
            if server is not None:
                found, failure = _ask(Remote(server, **access), node), None
            else:
                look = partial(look_at_input, argument, nodes) if argument is not None else None
                look = look or partial(look_at_config, prepared_config(config_path))
                found, failure = run_with_clients(partial(_examine, look, node))
        if server and form != "json" and (error := found.discovery.error):
            told = error.replace("--server URL", f"--server {server}")
            found = replace(found, discovery=replace(found.discovery, error=told))
        _print(found, form)
        if failure:
            raise failure.error()


async def _examine(
    look: Callable[[Clients], Awaitable[Look]], node: str | None, clients: Clients
) -> tuple[SnapshotDocument | NodeReport, Failure | None]:
    seen = await look(clients)
    topology = seen.sight.snapshot.topology
    if seen.failure and not topology.nodes and not topology.unplaced:
        raise seen.failure.error()
    if node is not None:
        return await report_on(node, seen.sight, seen.sinks), seen.failure
    return await compute(seen.sight.document, size=len(topology.nodes)), seen.failure


def _ask(remote: Remote, node: str | None) -> SnapshotDocument | NodeReport:
    status = remote.call("/v1/status", Status)
    if status.shown != CONFIG_FEED:
        provider = one_line(status.feeds[status.shown].provider)
        click.echo(f"The server has no sinks. This is what provider {provider} found for its latest request.", err=True)
    if node is not None:
        return remote.call("/v1/node", NodeReport, name=node, feed=status.shown)
    for held in status.held:
        if held.feed != status.shown:
            log.warning(f"change {held.change} is held for a request, and would remove {held.count:,} nodes")
    for name, sink in status.sinks.items():
        if sink.state == "failing":
            log.warning(f"sink {name} is failing, at revision {sink.revision}: {sink.error}")
    return remote.call("/v1/snapshot", SnapshotDocument, feed=status.shown)


def _print(found: SnapshotDocument | NodeReport, form: str) -> None:
    if form == "json":
        print_json(found)
    elif isinstance(found, NodeReport):
        print_lines(node_lines(found))
    elif form in ("dot", "svg"):
        print_lines(dot_lines(found) if form == "dot" else svg_lines(found))
    else:
        print_lines(fabric_lines(found, as_table=form == "table"))
