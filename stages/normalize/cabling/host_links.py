"""Nodes that are cabled otherwise than the like nodes of their unit."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import attrgetter

from pipeline.model.cabled_fabric import CabledFabric
from pipeline.model.cabling import HostCable
from pipeline.model.problems import Cable, End, Port, Problem
from pipeline.text import counted, one_line, some
from stages.normalize.cabling.likeness import A_KIND, commonest, listed, middle, named, natural, ports_in_use
from stages.normalize.cabling.units import Unit
from stages.normalize.tiers.graph import usual

# What tells one of a host's ports from the others, and is the same on like hosts.
Adapter = tuple[str, Port]


adapter_of: Callable[[HostCable], Adapter] = attrgetter("adapter", "host_port")
_HOST = attrgetter("host")


def rails_by_plane(
    fabric: CabledFabric, units: Sequence[Unit], plane_of: Mapping[str, int]
) -> dict[str, dict[Adapter, str]]:
    """Where each rail has spines of its own, the other units tell which leaf of a unit each adapter belongs in."""
    votes: dict[tuple[frozenset[Adapter], frozenset[int]], Counter[tuple[Adapter, int]]] = {}
    alike: dict[str, tuple[frozenset[Adapter], frozenset[int]]] = {}
    for unit in units:
        planes = frozenset(plane_of[leaf] for leaf in unit.leaves if leaf in plane_of)
        if len(planes) == len(unit.leaves) > 1:
            own: Counter[tuple[Adapter, int]] = Counter()
            times: Counter[Adapter] = Counter()
            for leaf in unit.leaves:
                adapters = Counter(map(adapter_of, filter(_HOST, fabric.host_cables.get(leaf, ()))))
                for adapter, count in adapters.items():
                    own[adapter, plane_of[leaf]] = count
                    times[adapter] += count
            alike[unit.id] = frozenset(a for a, n in times.items() if n * 2 >= max(times.values())), planes
            votes.setdefault(alike[unit.id], Counter()).update(own)
    winners = {key: _majorities(counts) for key, counts in votes.items()}
    return {
        unit.id: {
            a: leaf for a, plane in winners[alike[unit.id]].items() for leaf in unit.leaves if plane_of[leaf] == plane
        }
        for unit in units
        if unit.id in alike
    }


def _majorities(votes: Counter[tuple[Adapter, int]]) -> dict[Adapter, int]:
    totals: Counter[Adapter] = Counter()
    for (adapter, _), count in votes.items():
        totals[adapter] += count
    return {adapter: plane for (adapter, plane), count in votes.items() if count * 5 > totals[adapter] * 3}


class KindCheck:
    """Compares the nodes of one kind in one unit."""

    def __init__(
        self,
        fabric: CabledFabric,
        unit: Unit,
        nodes: Sequence[str],
        rails: Mapping[Adapter, str],
        owners: dict[HostCable, str],
    ) -> None:
        """`rails` is what the other units suggest. `owners` gains the likely owners of unnamed adapters."""
        self._fabric, self._nodes, self._owners, self._home = fabric, nodes, owners, set(unit.leaves)
        self._cables = {node: fabric.node_cables[node] for node in nodes}
        self._rails = rails

    def _is_uniform(self) -> bool:
        first, *others = ([(c.switch, c.adapter, c.host_port) for c in cables] for cables in self._cables.values())
        as_elsewhere = all(self._rails.get((adapter, port), leaf) == leaf for leaf, adapter, port in first)
        return as_elsewhere and all(other == first for other in others)

    def problems(self) -> Iterator[Problem]:
        if self._is_uniform():
            return
        self._learn()
        short = {node: Counter(cable.switch for cable in cables) for node, cables in self._cables.items()}
        builds = Counter(frozenset(have.items()) for have in short.values())
        others: list[str] = []
        swapped: dict[frozenset[tuple[Adapter, str]], list[Sequence[HostCable]]] = {}
        for node, have in short.items():
            at_home = sum(count for switch, count in have.items() if switch in self._home)
            times = builds[frozenset(have.items())]
            is_a_kind = times >= A_KIND and times * 3 >= len(self._nodes)
            if is_a_kind and have.total() * 2 <= self._total and not self._has_unnamed(have):
                others.append(node)
                continue
            for cycle in self._cycles(self._cables[node]):
                swapped.setdefault(frozenset((adapter_of(c), c.switch) for c in cycle), []).append(cycle)
            yield from self._misplaced(node, have, at_home)
            yield from self._second_fabrics(node)
        for cycles in swapped.values():
            # A whole unit that is crossed alike has its leaves swapped, which is one cause.
            yield from map(self._swapped, [cycles] if len(cycles) == len(self._nodes) else [[one] for one in cycles])
        if others:
            yield fewer_links_note(self._fabric, others, self._total)

    def _has_unnamed(self, have: Counter[str]) -> bool:
        return any(leaf in self._fabric.cabling.unnamed for leaf in self._expected - have)

    def _learn(self) -> None:
        """What is usual: the cables to each leaf and to each other subnet, and each adapter's leaf."""
        size, subnet = len(self._nodes), self._fabric.subnet
        counts: dict[str, list[int]] = {}
        for cables in self._cables.values():
            for switch, count in Counter(cable.switch for cable in cables).items():
                counts.setdefault(switch, []).append(count)
        self._users = {switch: len(found) for switch, found in counts.items()}
        at_home = (sum(cable.switch in self._home for cable in cables) for cables in self._cables.values())
        self._total = usual(Counter(at_home).items())
        self._expected: Counter[str] = Counter()
        for leaf in sorted(self._home & counts.keys(), key=lambda leaf: (-self._users[leaf], leaf)):
            if self._users[leaf] * 2 >= size or self._expected.total() < self._total:
                self._expected[leaf] = middle(counts[leaf])
        # In a tiny unit, one doubled cable is half of the votes.
        for leaf in sorted(self._expected, key=self._expected.__getitem__, reverse=True):
            if self._expected.total() > self._total:
                self._expected[leaf] = min(counts[leaf])
        self._total = min(self._total, self._expected.total())
        self._subnets = {subnet[leaf] for leaf in self._home if leaf in subnet}
        away = [
            Counter(subnet[c.switch] for c in cables if subnet[c.switch] not in self._subnets)
            for cables in self._cables.values()
        ]
        self._away = Counter(
            {other: sorted(own[other] for own in away)[size // 4] for other in set[str]().union(*away)}
        )
        self._proper = self._proper_leaves()

    def _proper_leaves(self) -> dict[Adapter, str]:
        """Empty unless the unit is cabled in rails."""
        votes: dict[Adapter, Counter[str]] = {}
        for cables in self._cables.values():
            if len({*map(adapter_of, cables)}) == len(cables):
                for cable in cables:
                    votes.setdefault(adapter_of(cable), Counter())[cable.switch] += 1
        votes = {a: leaves for a, leaves in votes.items() if not self._home.isdisjoint(leaves)}
        # In a tie, the adapters go to the leaves in the order of their names.
        leaves = sorted(self._expected, key=lambda leaf: natural(self._fabric.names[leaf]))
        in_order = dict(zip(sorted(votes, key=natural), leaves, strict=False))
        proper = {
            adapter: max(sorted(own), key=lambda leaf: (own[leaf], leaf == in_order.get(adapter)))
            for adapter, own in votes.items()
        }
        agreeing = sum(votes[adapter][leaf] for adapter, leaf in proper.items())
        is_railed = agreeing * 3 >= sum(own.total() for own in votes.values()) * 2
        suggested = {adapter: leaf for adapter, leaf in self._rails.items() if adapter in votes}
        return {a: leaf for a, leaf in ((proper if is_railed else {}) | suggested).items() if leaf in self._home}

    def _cycles(self, cables: Sequence[HostCable]) -> Iterator[list[HostCable]]:
        """Cables that sit in each other's leaves. Adapters that are merely numbered otherwise form no cycle."""
        astray = {
            self._proper[adapter_of(cable)]: cable
            for cable in cables
            if self._proper.get(adapter_of(cable), cable.switch) != cable.switch
        }
        while astray:
            start, cable = astray.popitem()
            cycle = [cable]
            while cycle[-1].switch in astray:
                cycle.append(astray.pop(cycle[-1].switch))
            if cycle[-1].switch == start:
                yield sorted(cycle, key=lambda cable: natural(adapter_of(cable)))
            else:
                astray |= {self._proper[adapter_of(cable)]: cable for cable in cycle[1:]}

    def _swapped(self, cycles: Sequence[Sequence[HostCable]]) -> Problem:
        fabric, first = self._fabric, cycles[0]
        nodes = tuple(fabric.node_of[cycle[0].host] for cycle in cycles)
        moves = "; ".join(
            f"{End('', cable.adapter, cable.host_port)} is in {fabric.shown(cable).ends[1]} "
            f"and belongs in {fabric.names[self._proper[adapter_of(cable)]]}"
            for cable in first
        )
        message = f"{some(nodes)}: rails are crossed: {moves}. Swap the cables"
        cables = tuple(fabric.shown(cable) for cycle in cycles for cable in cycle)
        return Problem("swapped-rails", one_line(message), nodes, tuple(c.switch for c in first), cables=cables)

    def _misplaced(self, node: str, have: Counter[str], at_home: int) -> Iterator[Problem]:
        if not (lacking := sorted((self._expected - have).elements())):
            return
        fabric, cables = self._fabric, self._cables[node]
        strays = [cable for cable in cables if at_home < self._total and self._is_stray(cable)]
        for cable in [*self._doubled(cables, have), *strays][: len(lacking)]:
            proper = self._proper.get(adapter_of(cable))
            leaf = proper if proper in lacking else lacking[0]
            lacking.remove(leaf)
            at_home += cable.switch not in self._home
            place = End(fabric.names[leaf], None, self._likely_port(node, leaf, cable))
            if cable.switch in self._home:
                kind, what = "doubled-rail", "is a second cable to that rail"
            else:
                kind, what = "miscabled", "leads outside the node's own group of leaves"
            message = f"{fabric.shown(cable)} {what}; it probably belongs in {place}. Check where it is plugged in"
            yield Problem(kind, one_line(message), (node,), (cable.switch, leaf), cables=(fabric.shown(cable),))
        if at_home < self._total:
            yield from self._missing(node, lacking[: self._total - at_home])

    def _doubled(self, cables: Sequence[HostCable], have: Counter[str]) -> Iterator[HostCable]:
        for leaf, excess in (have - self._expected).items():
            if leaf in self._expected:
                there = [cable for cable in cables if cable.switch == leaf]
                yield from sorted(there, key=lambda c: self._proper.get(adapter_of(c)) != leaf)[-excess:]

    def _is_stray(self, cable: HostCable) -> bool:
        """Links that most of the unit has, or that come on top and lead to another subnet, are there by design."""
        if cable.switch in self._home:
            return False
        if adapter_of(cable) in self._proper:
            return True
        fabric, users = self._fabric, self._users[cable.switch]
        is_leaf = any(cable.switch in leaves for leaves in fabric.tiers[0].switches.values())
        if users * 2 > max(len(self._nodes), 2) or not (is_leaf or cable.switch in fabric.spines):
            return False
        return fabric.subnet[cable.switch] in self._subnets or users == 1

    def _second_fabrics(self, node: str) -> Iterator[Problem]:
        subnet, cables = self._fabric.subnet, self._cables[node]
        if lacking := self._away - Counter(subnet[cable.switch] for cable in cables):
            own = {cable.switch for cable in cables}
            likely = sorted(self._users, key=lambda switch: (switch in own, -self._users[switch], switch))
            switches = [s for other, n in lacking.items() for s in [s for s in likely if subnet[s] == other][:n]]
            yield from self._missing(node, switches)

    def _missing(self, node: str, leaves: Sequence[str]) -> Iterator[Problem]:
        fabric, taken = self._fabric, {*map(adapter_of, self._cables[node])}
        missing: dict[Cable, str] = {}
        for leaf in leaves:
            on_leaf = (adapter_of(c) for cables in self._cables.values() for c in cables if c.switch == leaf)
            adapter = commonest(one for one in on_leaf if one not in taken) or ("", None)
            taken.add(adapter)
            host, port = End(node, adapter[0] or None, adapter[1]), self._likely_port(node, leaf)
            unnamed = [c for c in fabric.host_cables.get(leaf, ()) if not c.host and c not in self._owners]
            if unnamed and port is None:
                ports = {cable.port for cable in self._cables[node]}
                self._owners[next((cable for cable in unnamed if cable.port in ports), unnamed[0])] = str(host)
            else:
                missing[Cable((host, End(fabric.names[leaf], None, port)), state="missing")] = leaf
        if missing:
            message = (
                f"{node}: a link to {named(fabric, set(missing.values()))} is missing, which its peers have. "
                f"Check the adapter, its cable and the switch port, probably {listed(missing)}"
            )
            switches = tuple(dict.fromkeys(missing.values()))
            yield Problem("missing-rail", one_line(message), (node,), switches, cables=tuple(missing))

    def _likely_port(self, node: str, leaf: str, astray: HostCable | None = None) -> Port:
        """A node mostly has the same port on each of its leaves. Failing that, a lone gap among its unit's ports."""
        used = ports_in_use(self._fabric, leaf)
        own = [cable.port for cable in self._cables[node] if cable is not astray and cable.switch in self._home]
        if leaf in self._home and (port := commonest(own)) is not None and port not in used:
            return port
        if leaf in self._fabric.cabling.unnamed:
            return None
        ports = [
            c.port for cables in self._cables.values() for c in cables if c.switch == leaf and isinstance(c.port, int)
        ]
        gaps = set(range(min(ports), max(ports))) - used if ports else set()
        return gaps.pop() if len(gaps) == 1 else None


def fewer_links_note(fabric: CabledFabric, nodes: Sequence[str], rails: int) -> Problem:
    message = (
        f"{some(nodes)}: fewer than the {counted(rails, 'link')} of the other nodes on the same leaves. "
        "These look like another kind of host, such as for login or management"
    )
    cables = [cable for node in nodes for cable in fabric.node_cables[node]]
    return Problem("missing-rail", message, tuple(nodes), tuple(sorted({cable.switch for cable in cables})), "note")
