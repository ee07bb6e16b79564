"""`topocast diff`: the nodes that came, went and moved."""

import gc
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import click
from msgspec.structs import asdict, replace

from pipeline.clients import Clients
from pipeline.errors import InputError
from pipeline.model.changes import Changes, compare_by_members, place_of, tiers_in
from pipeline.model.facet import FABRIC
from pipeline.model.hostlist import compress
from pipeline.model.topology import Topology
from pipeline.telemetry.logs import log
from pipeline.text import counted, one_line
from stages.diff.names import keep_names
from topocast.cli.common import name_map_option, nodes_option, reported_errors, run_with_clients
from topocast.feed.inputs import Input, InputOptions, read_input
from topocast.reports.impact import move_lines
from topocast.reports.origins import look_at_input
from topocast.reports.snapshot import ChangeList
from topocast.reports.terminal import EXIT_CHANGES, Line, print_json, print_lines, progress

_FIELDS = {"path": "switches", "domain": "domains", "sub_domain": "sub-domains"}


@click.command("diff")
@click.argument("first", metavar="A")
@click.argument("second", metavar="B")
@nodes_option
@name_map_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--exit-code", is_flag=True, help=f"Exit {EXIT_CHANGES} if a node came, went or moved.")
def command(
    first: str, second: str, nodes: str | None, node_name_map: str | None, as_json: bool, exit_code: bool
) -> None:
    """List the nodes that came, went and moved from A to B.

    Each is any INPUT that `show` takes, such as a topology.conf, a capture, a model or a saved snapshot. Groups are
    matched by their members and not their names, so a node has moved only if it is with other nodes than before.
    """
    if first == second == "-":
        raise click.UsageError("only one of A and B can be standard input")

    async def read(source: Input, clients: Clients) -> Topology:
        sight = (await look_at_input(source, clients)).sight
        if sight.verdict.state == "degraded":
            log.warning(f"{source.name} is incomplete, so nodes may only seem to have come, gone or moved")
        return sight.snapshot.topology

    async def read_both(clients: Clients) -> tuple[Topology, Topology]:
        return await read(one, clients), await read(other, clients)

    gc.disable()
    with reported_errors(), progress("Comparing"):
        options = InputOptions.read(nodes, node_name_map)
        one, other = read_input(first, options), read_input(second, options)
        options.warn_if_unused(one, other)
        old, new = run_with_clients(read_both)
        if "lldp" in (one.kind, other.kind):
            old, new = _only_leaves(old), _only_leaves(new)
        # Two files of one kind can say the same things, so what only one of them has is a real difference.
        if unlike := one.kind != other.kind or one.kind == "topology":
            old, new = _on_common_ground((one.name, old), (other.name, new))
            if (depths := [tiers_in(old), tiers_in(new)])[0] != depths[1] and min(depths) > 1:
                log.warning(
                    f"{one.name} has {depths[0]} tiers and {other.name} has {depths[1]}; "
                    "those that only one has are not compared"
                )
        # A group of switches that has only lost the one it was named after is shown under its old name.
        paths = keep_names(old.facets()[FABRIC], new.facets()[FABRIC]).values
        new = replace(new, nodes={name: replace(node, path=paths.get(name, ())) for name, node in new.nodes.items()})
        changes = compare_by_members(old, new, skip_extra_tiers=unlike)
    came = sorted(new.unplaced.keys() - old.unplaced.keys() - old.nodes.keys())
    went = sorted(old.unplaced.keys() - new.unplaced.keys() - new.nodes.keys())
    if as_json:
        print_json(asdict(ChangeList.of(changes)) | {"addedUnplaced": came, "removedUnplaced": went})
    else:
        print_lines(_lines(old, new, changes, came, went))
    if exit_code and (changes or came or went):
        sys.exit(EXIT_CHANGES)


def _only_leaves(topology: Topology) -> Topology:
    """LLDP sees no further."""
    return replace(topology, nodes={name: replace(node, path=node.path[:1]) for name, node in topology.nodes.items()})


def _on_common_ground(*sides: tuple[str, Topology]) -> list[Topology]:
    """Both topologies without what only one can tell, such as the domains when the other is a tree."""
    told = [{field for field in _FIELDS if any(getattr(place, field) for place in one.places)} for _, one in sides]
    common = told[0] & told[1]
    if not common and all(told):
        raise InputError(f"{sides[0][0]} and {sides[1][0]} cannot be compared: one has only switches, one only domains")
    if not common or told[0] == told[1]:
        return [topology for _, topology in sides]
    for (name, _), own in zip(sides, told, strict=True):
        if lacking := [words for field, words in _FIELDS.items() if field in (told[0] | told[1]) - own]:
            log.warning(f"{name} has no {' or '.join(lacking)}, so those are not compared")
    return [_narrowed(topology, common) for _, topology in sides]


def _narrowed(topology: Topology, fields: set[str]) -> Topology:
    blanks: dict[str, Any] = {field: () if field == "path" else None for field in _FIELDS.keys() - fields}
    nodes = {name: replace(node, **blanks) for name, node in topology.nodes.items()}
    return replace(topology, nodes={name: node for name, node in nodes.items() if node.path or node.domain})


def _lines(old: Topology, new: Topology, changes: Changes, came: list[str], went: list[str]) -> Iterator[Line]:
    def now(name: str) -> str:
        return f"; now unplaced: {new.unplaced[name].reason}" if name in new.unplaced else ""

    yield from _alike("+", {name: place_of(new.nodes[name], new.switch_names) for name in changes.added})
    yield from _alike("+", {name: f"unplaced: {new.unplaced[name].reason}" for name in came})
    yield from _alike("-", {n: f"was at {place_of(old.nodes[n], old.switch_names)}{now(n)}" for n in changes.removed})
    yield from _alike("-", dict.fromkeys(went, "was unplaced"))
    yield from move_lines(changes, new)
    told = [str(changes)] if changes else []
    told += [
        f"{counted(len(names), 'unplaced node')} {verb}" for verb, names in (("came", came), ("went", went)) if names
    ]
    yield [(", ".join(told) or "No node came, went or moved.", "bold")]


def _alike(sign: str, told: Mapping[str, str]) -> Iterator[Line]:
    """One line for the nodes of which the same is told."""
    nodes: dict[str, list[str]] = {}
    for name, text in told.items():
        nodes.setdefault(text, []).append(name)
    for text, names in nodes.items():
        yield [(one_line(f"{sign} {compress(names)}: {text}"), "green" if sign == "+" else "red")]
