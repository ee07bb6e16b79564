"""Reads the HyperNodes that the cluster has. Pure."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pipeline.clients.kubernetes.objects import KubeObject
from pipeline.model.topology import Place
from stages.sink.kubernetes.values import DOMAIN_KIND, SUB_DOMAIN_KIND
from stages.sink.kubernetes.volcano.forest import PREFIXES, SWITCH_PREFIX, Member

NAME_ANNOTATION = "topocast/name"
Live = Mapping[str, KubeObject]


def members_of(found: KubeObject | None) -> set[Member]:
    """A member chosen by pattern or label gets a name that nothing has."""
    listed: Sequence[dict[str, Any]] = found.spec.get("members", ()) if found else ()
    return {(one.get("type", ""), one.get("selector", {}).get("exactMatch", {}).get("name", "")) for one in listed}


def children_of(found: KubeObject) -> list[str]:
    return [name for kind, name in members_of(found) if kind == "HyperNode"]


def nodes_under(name: str, live: Live, above: tuple[str, ...] = ()) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Each Node, with the HyperNodes that lead to it from `name`, closest first."""
    if name in live and name not in above:
        for kind, member in members_of(live[name]):
            if kind == "Node":
                yield member, (name, *above)
            else:
                yield from nodes_under(member, live, (name, *above))


def places_in(live: Live) -> dict[str, Place]:
    """Where these HyperNodes, which topocast wrote, have each Node."""
    roots = live.keys() - {child for found in live.values() for child in children_of(found)}
    chains = dict(pair for root in sorted(roots) for pair in nodes_under(root, live))
    places = {chain: _place([live[name] for name in chain]) for chain in set(chains.values())}
    return {node: places[chain] for node, chain in chains.items()}


def _place(chain: Sequence[KubeObject]) -> Place:
    def values(prefix: str) -> list[str]:
        found = (one.annotations.get(NAME_ANNOTATION) for one in chain if one.name.startswith(f"{prefix}-"))
        return list(filter(None, found))

    path, domain = values(SWITCH_PREFIX), "".join(values(PREFIXES[DOMAIN_KIND])[:1])
    sub_domain = "".join(values(PREFIXES[SUB_DOMAIN_KIND])[:1]).partition("/")[2]
    return Place(tuple(path), domain or None, sub_domain or None)
