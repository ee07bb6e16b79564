"""Fills what a discovery could not see from the last good topology. Fabric and domains are judged apart."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

from msgspec.structs import replace

from pipeline.errors import Failure
from pipeline.model.topology import Node, Topology, Unplaced
from pipeline.runtime.messages import Candidate, Facet
from pipeline.text import one_line
from stages.diff.gaps import Forest, place_in_known_groups
from stages.diff.names import keep_names

T = TypeVar("T")


def nothing_found(candidate: Candidate, seen: Topology) -> Failure:
    if failures := [facet.failure for facet in (candidate.fabric, candidate.domains) if facet.failure]:
        return Failure.joined(failures)
    message = "there are no nodes to place"
    if seen.unplaced:
        name = min(seen.unplaced)
        message = f"none of the {len(seen.unplaced)} nodes could be placed. {name}: {seen.unplaced[name].reason}"
    return Failure(one_line(message), 400 if candidate.from_file else 502)


def merge_facets(old: Topology, seen: Topology, candidate: Candidate) -> tuple[Topology, str]:
    """The topology to publish, and why it is degraded, if it is."""
    fabric = _unless_empty(candidate.fabric, "path", "switch", old, seen)
    domains = _unless_empty(candidate.domains, "domain", "accelerator domain", old, seen)
    degraded = "; ".join(
        f"{name} {facet.state}: {facet.failure.message}"
        for name, facet in (("fabric", fabric), ("domains", domains))
        if facet.failure
    )
    if not old.nodes:
        return seen, degraded
    seen = place_in_known_groups(old, seen) if fabric.state == "partial" else keep_names(old, seen)
    if fabric.state == "failed":
        seen = replace(
            seen, switch_names=old.switch_names, groups=old.groups, links=old.links, descriptions=old.descriptions
        )
    # Only an independent inventory can say that a node is gone while the provider cannot see.
    present = old.nodes.keys()
    known = present & (seen.nodes.keys() | seen.unplaced.keys()) if candidate.listed and degraded else present
    silent = candidate.silent & present

    def carried(facet: Facet) -> Iterable[str]:
        return () if facet.state == "unused" else silent if facet.state == "complete" else known

    return _carry(old, seen, paths_of=carried(fabric), domains_of=carried(domains)), degraded


def _unless_empty(facet: Facet, field: str, noun: str, old: Topology, seen: Topology) -> Facet:
    """A facet that gives nothing for nodes that had it has failed, whatever the provider says."""
    if facet.state != "complete" or any(getattr(node, field) for node in seen.nodes.values()):
        return facet
    if any(getattr(node, field) and (name in seen.nodes or name in seen.unplaced) for name, node in old.nodes.items()):
        return Facet("failed", Failure(f"the provider found no {noun} for any node"))
    return facet


def _carry(old: Topology, seen: Topology, *, paths_of: Iterable[str], domains_of: Iterable[str]) -> Topology:
    changed: dict[str, Node] = {}

    def current(name: str) -> Node:
        return changed.get(name) or seen.nodes.get(name) or _unseen(old.nodes[name], seen.unplaced.get(name))

    lacking = [name for name in sorted(paths_of) if old.nodes[name].path and not current(name).path]
    forest = Forest(node.path for node in seen.nodes.values()) if lacking else Forest(())
    for name in lacking:
        changed[name] = replace(current(name), path=forest.graft(old.nodes[name].path))
    for name in sorted(domains_of):
        if (was := old.nodes[name]).domain and not current(name).domain:
            changed[name] = replace(current(name), domain=was.domain, sub_domain=was.sub_domain, labels=was.labels)
    if not changed:
        return seen
    switches = {switch for path in {node.path for node in changed.values()} for switch in path}
    return replace(
        seen,
        nodes={**seen.nodes, **changed},
        unplaced={name: node for name, node in seen.unplaced.items() if name not in changed},
        switch_names={**_only(old.switch_names, switches), **seen.switch_names},
        groups={**_only(old.groups, switches), **seen.groups},
    )


def _unseen(was: Node, now: Unplaced | None) -> Node:
    if now and now.instance:
        return Node(now.instance, now.region, labels={} if was.domain else was.labels)
    return Node(was.instance, was.region, labels={} if was.domain else was.labels)


def _only(by_switch: Mapping[str, T], switches: set[str]) -> dict[str, T]:
    return {switch: value for switch, value in by_switch.items() if switch in switches}
