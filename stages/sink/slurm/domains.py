"""The accelerator domains of a topology, and their order in the fabric."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import chain

from msgspec import Struct

from pipeline.model.facet import SwitchPath
from pipeline.model.topology import Place, Topology
from stages.sink.slurm.cache import RenderCache
from stages.sink.slurm.layout import Hosts

Places = Mapping[Place, Hosts]


class Domain(Struct, frozen=True, gc=False):
    hosts: Hosts
    # The path of the leaf that comes first in the tree.
    path: SwitchPath = ()
    sub_domains: Mapping[str, Hosts] = {}
    # Whether it stands for an adopted block of nodes that have never been placed.
    is_kept: bool = False


Domains = Mapping[str, Domain]


def merged(groups: Collection[Iterable[str]]) -> Hosts:
    return tuple(sorted(chain.from_iterable(groups)))


def domains_of(places: Places, cache: RenderCache) -> dict[str, Domain]:
    found = cache.map(_domain_at, list(places.items()))
    domains = dict(filter(None, found))
    if len(domains) < len(found) - found.count(None):
        grouped: defaultdict[str | None, list[tuple[Place, Hosts]]] = defaultdict(list)
        for item in places.items():
            grouped[item[0].domain].append(item)
        joined = cache(_joined_domain)
        domains.update({name: joined(*items) for name, items in grouped.items() if name and len(items) > 1})
    return domains


def _domain_at(item: tuple[Place, Hosts]) -> tuple[str, Domain] | None:
    place, hosts = item
    parts = {place.sub_domain: hosts} if place.sub_domain else {}
    return (place.domain, Domain(hosts, place.path, parts)) if place.domain else None


def _joined_domain(*items: tuple[Place, Hosts]) -> Domain:
    parts: defaultdict[str | None, list[Hosts]] = defaultdict(list)
    for place, hosts in items:
        parts[place.sub_domain].append(hosts)
    return Domain(
        merged([hosts for _, hosts in items]),
        min((place.path for place, _ in items), key=tree_order),
        {name: merged(groups) for name, groups in parts.items() if name},
    )


def tree_order(path: SwitchPath) -> tuple[bool, int, SwitchPath]:
    """A key that sorts leaves breadth first, with each switch's children sorted. No path at all comes last."""
    return not path, len(path), path[::-1]


def fabric_order(topology: Topology, domains: Domains, cache: RenderCache) -> Callable[[str], tuple[int, str]]:
    """A key that sorts domains by where their first host comes in the tree. Those on no switch come last, by name."""
    sharing, nodes = Counter(domain.path for domain in domains.values()), topology.nodes
    # An instance ID only breaks ties, so one that has since been replaced does no harm.
    firsts: dict[Hosts, str] = cache(dict)()

    def position(name: str) -> tuple[object, ...]:
        hosts, path = domains[name].hosts, domains[name].path
        if path and sharing[path] > 1:
            if hosts not in firsts:
                firsts[hosts] = min(nodes[host].instance for host in hosts if nodes[host].path == path)
            return tree_order(path), firsts[hosts], name
        return tree_order(path), "", name

    ranks = {name: rank for rank, name in enumerate(sorted(domains, key=position))}
    return lambda name: (ranks.get(name, len(ranks)), name)
