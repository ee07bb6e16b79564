"""`topocast show`: what the fabric looks like, and why a node is where it is."""

import gc
from collections.abc import Awaitable, Callable
from functools import partial

import click
from msgspec.structs import replace

from pipeline.clients import Clients
from pipeline.errors import Failure
from pipeline.state.document import CONFIG_FEED
from pipeline.supervision import compute
from pipeline.telemetry.logs import log
from pipeline.text import one_line
from stages.sink.delivery import Sink
from topocast.cli.common import reported_errors, run_with_clients
from topocast.cli.origin import Origin, origin_options
from topocast.cli.remote import Remote
from topocast.cli.server import remote_of
from topocast.reports.fabric_text import fabric_lines
from topocast.reports.node import NodeReport, node_lines, report_on
from topocast.reports.origins import Look
from topocast.reports.pictures import dot_lines, svg_lines
from topocast.reports.snapshot import SnapshotDocument
from topocast.reports.status import Status
from topocast.reports.terminal import print_json, print_lines, progress

_FORMATS = ("tree", "table", "json", "dot", "svg")


@click.command("show")
@origin_options
@click.option("--node", metavar="NAME", help="Say where this node is, why, and what each sink says of it.")
@click.option("--revision", type=click.IntRange(0), metavar="N", help="An earlier revision of a running server.")
@click.option("--format", "form", type=click.Choice(_FORMATS), help="Default: tree.")
@click.option("--json", "as_json", is_flag=True, help="Short for --format json.")
def command(origin: Origin, node: str | None, revision: int | None, form: str | None, as_json: bool) -> None:
    """Show the fabric of INPUT, of a config or of a running server, and write nothing.

    INPUT is the saved output of a tool such as ibnetdiscover, Slurm's topology file, a model, a request body, or a
    snapshot saved with --json. `-` is standard input.
    """
    if as_json and form not in (None, "json"):
        raise click.UsageError(f"--json and --format {form} exclude each other")
    form = "json" if as_json else form or "tree"
    if revision is not None and origin.argument is not None:
        raise click.UsageError("--revision asks a running server, so it takes no INPUT")
    if node is not None and form in ("dot", "svg"):
        raise click.UsageError(f"--node has no {form} form")
    # Nearly everything made here lives until the process ends.
    gc.disable()
    with reported_errors():
        with progress(origin.activity()):
            server = origin.server
            if revision is not None:
                remote = remote_of(origin.config_path, origin.access) if server is None else origin.remote()
                found, failure = _ask_about_past(remote, node, revision), None
            elif server is not None:
                found, failure = _ask(origin.remote(), node), None
            else:
                found, failure = run_with_clients(partial(_examine, origin.look, node))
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
    topology = seen.sight.topology
    if seen.failure and not topology.nodes and not topology.unplaced:
        raise seen.failure.error()
    if node is not None:
        report = await report_on(node, seen.sight, seen.sinks)
        unwritten = [sink.name for sink in seen.sinks if report.sinks.get(sink.name) and await _differs(sink, seen)]
        foreseen = {name: f"not written yet; once it is: {report.sinks[name]}" for name in unwritten}
        return replace(report, sinks={**report.sinks, **foreseen}), seen.failure
    return await compute(seen.sight.document, size=len(topology.nodes)), seen.failure


async def _differs(sink: Sink, seen: Look) -> bool:
    """Whether the sink's target is not known to hold this topology."""
    plan = await sink.preview(seen.sight.snapshot)
    return isinstance(plan, Failure) or bool(plan.writes or plan.pending)


def _ask_about_past(remote: Remote, node: str | None, revision: int) -> SnapshotDocument | NodeReport:
    if node is not None:
        return remote.call("/v1/node", NodeReport, name=node, revision=str(revision))
    return remote.call("/v1/snapshot", SnapshotDocument, revision=str(revision))


def _ask(remote: Remote, node: str | None) -> SnapshotDocument | NodeReport:
    status = remote.call("/v1/status", Status)
    if status.shown != CONFIG_FEED:
        provider = one_line(status.feeds[status.shown].provider)
        click.echo(f"The server has no sinks. This is what provider {provider} found for its latest request.", err=True)
    if node is not None:
        return remote.call("/v1/node", NodeReport, name=node, feed=status.shown)
    for held in status.held:
        if held.feed != status.shown:
            log.warning(f"change {held.change} is held for a request, and would publish: {held.changes.summary()}")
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
