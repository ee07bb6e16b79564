"""From cables to tiers. `docs/tiers.md` states the rule."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cache, partial

from pipeline.model.cabled_fabric import CabledFabric, Tier
from pipeline.model.cabling import Cabling, HostCable
from pipeline.model.facet import SwitchPath
from pipeline.model.findings import Fabric
from pipeline.model.host_names import match_names
from pipeline.model.problems import Problem
from pipeline.text import counted
from stages.normalize.tiers.graph import CabledAlike, connected, inverted, neighbours_of, unused_id
from stages.normalize.tiers.levels import leaf_paths, leaf_tier, rootless, upper_tiers
from stages.normalize.tiers.rails import Surroundings
from stages.normalize.tiers.spines import off_spines, spines_with_nodes
from stages.normalize.tiers.subnets import stranded, without_second_fabrics

_NO_NAMES = "no adapter carries a host name; run rdma-ndd on the hosts, or list the adapters in a nodeNameMap"


def build_tiers(cabling: Cabling, node_names: Collection[str], with_gpus: Collection[str] = ()) -> Fabric:
    """`with_gpus` is empty if that is not known."""
    # The rail leaves of a healthy unit list the same hosts, which then need to be looked at only once.
    twins = inverted({switch: tuple(hosts) for switch, hosts in cabling.hosts.items()})
    matches = match_names(set().union(*twins), node_names)
    pins = {name: switch for name, switch in cabling.pins.items() if switch and name in node_names}
    unpinned = {host: name for host, name in matches.nodes.items() if name not in pins} if pins else matches.nodes
    links, load = _links_and_load(twins, unpinned)
    neighbours = neighbours_of(cabling)
    subnet = connected(sorted(neighbours), neighbours.__getitem__)
    outsiders: Counter[str] = Counter()
    for switch, hosts in cabling.hosts.items():
        outsiders[subnet[switch]] += len(hosts) - load.get(switch, 0)
    cables = _links_and_load(twins, matches.nodes)[0] if pins else links
    if pins:
        links |= _pinned_links(pins, links)
        load = dict.fromkeys(pins.values(), 1) | load
    unnamed = {switch: len(adapters) for switch, adapters in cabling.unnamed.items()}
    around = Surroundings(subnet, Counter(subnet.values()), outsiders, unnamed, cache(partial(_rates, cabling, subnet)))

    alike: CabledAlike = inverted(links)
    spines = spines_with_nodes(load, alike, neighbours)
    alike, stand_ins = off_spines(alike, spines, neighbours)
    subnet.update({leaf: subnet[spine] for leaf, spine in stand_ins.items()})
    alike, second = without_second_fabrics(alike, around, neighbours, with_gpus)
    leaves = leaf_tier(alike, around)
    above = upper_tiers(leaves, (neighbours.keys() - load.keys() - stand_ins.keys()) | spines, neighbours, around)
    paths, groups, roots = _paths_and_groups(leaves, above, around, stand_ins, cabling.trim_tiers)

    ambiguous = [
        Problem("ambiguous-name", f"{name}: {reason}", (name,))
        for name, reason in sorted(matches.ambiguous.items())
        if name not in pins
    ]
    return Fabric(
        {name: paths[leaves.group_of[name]] for name in sorted(links)},
        switch_names=_display_names(groups, cabling.switch_names),
        reasons=_reasons(cabling, matches.ambiguous, [name for name in node_names if name not in links]),
        partial=cabling.partial,
        descriptions=cabling.descriptions,
        groups=groups,
        links=cables,
        # A pin outlasts an outage of its leaf, and a node's place one of its compute links.
        provisional=stranded(alike, second, around, with_gpus).union(n for n, leaf in cabling.pins.items() if not leaf),
        problems=(*cabling.problems, *ambiguous),
        cabled=CabledFabric(cabling, matches.nodes, (leaves, *above), subnet, stand_ins, spines, second, roots),
    )


def _rates(cabling: Cabling, subnet: Mapping[str, str], wanted: str) -> dict[str, str]:
    return {c.host: c.rate for c in cabling.cables if isinstance(c, HostCable) and subnet.get(c.switch) == wanted}


def _reasons(cabling: Cabling, ambiguous: Mapping[str, str], unplaced: Sequence[str]) -> dict[str, str]:
    has_names = any(cabling.hosts.values()) or not cabling.unnamed
    absent = _why_absent(sum(map(len, cabling.unnamed.values()))) if has_names else _NO_NAMES
    return {name: cabling.reasons.get(name) or ambiguous.get(name, absent) for name in unplaced}


def _paths_and_groups(
    leaves: Tier, above: Sequence[Tier], around: Surroundings, stand_ins: Mapping[str, str], trim: int
) -> tuple[dict[str, SwitchPath], dict[str, tuple[str, ...]], dict[str, str]]:
    """Each leaf group's path, the real switches of each group in one, and each leaf group's root before trimming."""
    paths = leaf_paths(leaves, above)
    groups = {group: switches for tier in (leaves, *above) for group, switches in tier.switches.items()}
    roots: dict[str, SwitchPath] = {}
    for tops in rootless(paths, leaves, around):
        root = unused_id(f"{tops[0]}-root", around.subnet)
        groups[root] = tuple(switch for top in tops for switch in groups[top])
        roots.update(dict.fromkeys(tops, (root,)))
    paths = {leaf: path + roots.get(path[-1], ()) for leaf, path in paths.items()}
    root_of = {leaf: path[-1] for leaf, path in paths.items()}
    paths = {leaf: path[: max(len(path) - trim, 1)] for leaf, path in paths.items()}
    used = {
        group: tuple(sorted({stand_ins.get(switch, switch) for switch in groups[group]}))
        for group in sorted(set[str]().union(*paths.values()))
    }
    return paths, used, root_of


def _links_and_load(
    twins: Mapping[tuple[str, ...], list[str]], node_of: Mapping[str, str]
) -> tuple[dict[str, tuple[str, ...]], dict[str, int]]:
    """Each node's switches, sorted, and each switch's number of cables to nodes."""
    found: defaultdict[str, list[str]] = defaultdict(list)
    load: dict[str, int] = {}
    for hosts, switches in twins.items():
        if nodes := [*filter(None, map(node_of.get, hosts))]:
            load.update(dict.fromkeys(switches, len(nodes)))
            for name in nodes:
                found[name] += switches
    shared: dict[tuple[str, ...], tuple[str, ...]] = {}
    return {name: shared.setdefault(links := tuple(sorted(found[name])), links) for name in sorted(found)}, load


def _pinned_links(pins: Mapping[str, str], links: Mapping[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
    """A pinned node counts as cabled like most nodes on its leaf, so that it changes no group."""
    commonest: dict[str, tuple[str, ...]] = {}
    for wiring, _ in Counter(links.values()).most_common():
        for switch in wiring:
            commonest.setdefault(switch, wiring)
    return {name: commonest.get(switch, (switch,)) for name, switch in sorted(pins.items())}


def _display_names(groups: Collection[str], names: Mapping[str, str]) -> dict[str, str]:
    """A name that two groups would show is no name for either."""
    uses = Counter(names[group] for group in groups if group in names)
    return {
        group: name
        for group in groups
        if (name := names.get(group)) and uses[name] == 1 and (name == group or name not in groups)
    }


def _why_absent(unnamed: int) -> str:
    reason = "no adapter on the fabric carries this name; check that the node is up and cabled"
    if unnamed:
        return f"{reason}, or whether it owns one of {counted(unnamed, 'adapter')} that carry no host name"
    return f"{reason}, and that the fabric knows it by this name"
