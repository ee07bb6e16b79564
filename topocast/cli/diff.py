"""`topocast diff`: the nodes that came, went and moved."""

import gc
import sys
from collections.abc import Iterator

import click
from msgspec.structs import asdict, replace

from pipeline.clients import Clients
from pipeline.model.changes import Changes, compare, place_of
from pipeline.model.facet import FABRIC
from pipeline.model.topology import Topology
from pipeline.telemetry.logs import log
from pipeline.text import counted, one_line
from stages.diff.names import keep_names
from topocast.cli.common import nodes_option, reported_errors, run_with_clients
from topocast.reports.origins import look_at_input
from topocast.reports.snapshot import ChangeList
from topocast.reports.terminal import EXIT_CHANGES, Line, print_json, print_lines, progress


@click.command("diff")
@click.argument("first", metavar="A")
@click.argument("second", metavar="B")
@nodes_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--exit-code", is_flag=True, help=f"Exit {EXIT_CHANGES} if a node came, went or moved.")
def command(first: str, second: str, nodes: str | None, as_json: bool, exit_code: bool) -> None:
    """List the nodes that came, went and moved from A to B.

    Each is a model, ibnetdiscover output, a request body, or a snapshot saved with `show --json`.
    """
    if first == second == "-":
        raise click.UsageError("only one of A and B can be standard input")

    async def read(argument: str, clients: Clients) -> Topology:
        sight = (await look_at_input(argument, nodes, clients)).sight
        if sight.verdict.state == "degraded":
            log.warning(f"{argument} is incomplete, so nodes may only seem to have come, gone or moved")
        return sight.snapshot.topology

    async def read_both(clients: Clients) -> tuple[Topology, Topology]:
        return await read(first, clients), await read(second, clients)

    gc.disable()
    with reported_errors(), progress("Comparing"):
        old, new = run_with_clients(read_both)
        # A group of switches that has only lost the one it was named after has not moved.
        paths = keep_names(old.facets()[FABRIC], new.facets()[FABRIC]).values
        new = replace(new, nodes={name: replace(node, path=paths.get(name, ())) for name, node in new.nodes.items()})
        changes = compare(old, new)
    came = sorted(new.unplaced.keys() - old.unplaced.keys() - old.nodes.keys())
    went = sorted(old.unplaced.keys() - new.unplaced.keys() - new.nodes.keys())
    if as_json:
        print_json(asdict(ChangeList.of(changes)) | {"addedUnplaced": came, "removedUnplaced": went})
    else:
        print_lines(_lines(old, new, changes, came, went))
    if exit_code and (changes or came or went):
        sys.exit(EXIT_CHANGES)


def _lines(old: Topology, new: Topology, changes: Changes, came: list[str], went: list[str]) -> Iterator[Line]:
    for name in changes.added:
        yield [(one_line(f"+ {name}: {place_of(new.nodes[name])}"), "green")]
    for name in came:
        yield [(one_line(f"+ {name}: unplaced: {new.unplaced[name].reason}"), "green")]
    for name in changes.removed:
        now = f"; now unplaced: {new.unplaced[name].reason}" if name in new.unplaced else ""
        yield [(one_line(f"- {name}: was at {place_of(old.nodes[name])}{now}"), "red")]
    for name in went:
        yield [(one_line(f"- {name}: was unplaced"), "red")]
    for move in changes.moved:
        yield [(one_line(f"~ {move}"), "yellow")]
    told = [str(changes)] if changes else []
    told += [
        f"{counted(len(names), 'unplaced node')} {verb}" for verb, names in (("came", came), ("went", went)) if names
    ]
    yield [(", ".join(told) or "No node came, went or moved.", "bold")]
