"""What an operator would want to fix, found by comparing each node and switch with the others of its group."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain

from msgspec import Struct

from pipeline.model.cabling import Cabling
from pipeline.model.problems import Problem
from pipeline.text import counted, one_line, some
from stages.normalize.tiers.election import Tier
from stages.normalize.tiers.graph import inverted, usual


class Inspection(Struct, frozen=True):
    cabling: Cabling
    links: Mapping[str, tuple[str, ...]]
    neighbours: Mapping[str, set[str]]
    subnet: Mapping[str, str]
    # The spine behind each leaf that was made up for the nodes on it.
    stand_ins: Mapping[str, str]
    # The spines that have a node's cable.
    spines: set[str]
    # The subnets that are only a second fabric to most of their nodes.
    second: set[str]

    def problems(self, leaves: Tier, above: Sequence[Tier], used: Collection[str]) -> Iterator[Problem]:
        owner = {switch: group for group, switches in leaves.switches.items() for switch in switches}
        units = dict(sorted(inverted(leaves.group_of).items()))
        usual_links: dict[str, int] = {}
        for group, nodes in units.items():
            if group in self.stand_ins:
                yield self._on_spine(nodes)
                continue
            if self.subnet[group] in self.second:
                yield self._on_second_fabric(nodes, leaves.switches[group])
                continue
            alike = inverted({name: self.links[name] for name in nodes})
            at_home = {links: sum(owner.get(switch) == group for switch in links) for links in alike}
            usual_links[group] = usual((at_home[links], len(names)) for links, names in alike.items())
            short = {links for links, count in at_home.items() if count < usual_links[group]}
            if len(alike) > 1 or len(nodes) == 1:
                yield from self._odd_nodes(group, alike, short, owner)
        yield from self._missing_leaves(usual_links, units, leaves, above[0].group_of if above else {})
        yield from self._unnamed(owner)
        for below, tier in zip((leaves, *above), above, strict=False):
            yield from self._uplinks(below, tier, used)

    def _named(self, switches: Iterable[str], limit: int = 8) -> str:
        known = self.cabling.descriptions or self.cabling.switch_names
        return some([f"{known[s]} ({s})" if known.get(s, s) not in (s, "") else s for s in switches], limit)

    def _on_spine(self, nodes: Sequence[str]) -> Problem:
        spines = sorted({switch for name in nodes for switch in self.links[name]})
        message = (
            f"{some(nodes)}: cabled to the spine {self._named(spines)} and to no leaf, so in a group apart. "
            "Check whether this is a service host that the list of nodes should leave out"
        )
        return Problem("node-on-spine", message, tuple(nodes), tuple(spines))

    def _on_second_fabric(self, nodes: Sequence[str], switches: tuple[str, ...]) -> Problem:
        message = (
            f"{some(nodes)}: cabled only to {self._named(switches)}, a second fabric such as one for storage, so under "
            "a root apart. Check the links to the compute fabric, or leave storage servers out of the list of nodes"
        )
        return Problem("second-fabric-only", message, tuple(nodes), switches)

    def _odd_nodes(
        self,
        group: str,
        alike: Mapping[tuple[str, ...], Sequence[str]],
        short: Collection[tuple[str, ...]],
        owner: Mapping[str, str],
    ) -> Iterator[Problem]:
        size = sum(map(len, alike.values()))
        users = Counter(switch for links, names in alike.items() for switch in [*set(links)] * len(names))
        home = {switch for switch in users if owner.get(switch) == group}
        subnets = {self.subnet[switch] for switch in home}
        rails = {switch for switch in home if (users[switch] + len(self.cabling.unnamed.get(switch, ()))) * 2 >= size}
        for links, names in alike.items():
            # Links that most of the group has, or that come on top and lead to another subnet, are there by design.
            strays = [
                switch
                for switch in sorted(set(links) - home)
                if (switch in owner or switch in self.spines)
                and users[switch] * 2 <= max(size, 2)
                and (self.subnet[switch] in subnets or (links in short and users[switch] == 1))
            ]
            lacking = sorted(rails.difference(links)) if links in short else []
            if strays:
                proper = f"; it probably belongs in {self._named(lacking)}" if lacking else ""
                message = (
                    f"{some(names)}: a cable goes to {self._named(strays)}, outside the node's own group of leaves"
                    f"{proper}. Check where that cable is plugged in"
                )
                yield Problem("miscabled", message, tuple(names), (*strays, *lacking))
            elif links in short:
                yield self._missing_rail(names, lacking or sorted(home))

    def _missing_rail(self, nodes: Sequence[str], switches: Sequence[str]) -> Problem:
        check = "Check the adapter, its cable and the switch port"
        if any(switch in self.cabling.unnamed for switch in switches):
            check = "An adapter there carries no host name: check the node's adapter descriptions, then its cables"
        message = (
            f"{some(nodes)}: a link to {self._named(switches)} is missing, which others in the group have. {check}"
        )
        return Problem("missing-rail", message, tuple(nodes), tuple(switches))

    def _missing_leaves(
        self,
        usual_links: Mapping[str, int],
        units: Mapping[str, Sequence[str]],
        leaves: Tier,
        parent: Mapping[str, str],
    ) -> Iterator[Problem]:
        for siblings in inverted({group: parent[group] for group in usual_links if group in parent}).values():
            rails = sorted(usual_links[group] for group in siblings)[len(siblings) // 2]
            for group in siblings:
                # Half as many or fewer is another kind of node, not a fault.
                if rails / 2 < usual_links[group] < rails:
                    message = (
                        f"{some(units[group])}: {usual_links[group]} links each, to "
                        f"{self._named(leaves.switches[group])}, where the nodes of other groups have {rails}. "
                        "Check whether a leaf of this group is down or cut off"
                    )
                    yield Problem("missing-leaf", message, tuple(units[group]), leaves.switches[group])

    def _unnamed(self, owner: Mapping[str, str]) -> Iterator[Problem]:
        unnamed = self.cabling.unnamed
        for switches in inverted({switch: owner.get(switch, switch) for switch in unnamed if unnamed[switch]}).values():
            adapters = sorted(adapter for switch in switches for adapter in unnamed[switch])
            message = (
                f"{self._named(switches)}: no host name on {counted(len(adapters), 'adapter')}: {some(adapters, 3)}. "
                "Check that those hosts have their names set and run rdma-ndd, or list the adapters in a nodeNameMap"
            )
            yield Problem("unnamed-adapter", one_line(message), switches=tuple(switches))

    def _uplinks(self, below: Tier, tier: Tier, used: Collection[str]) -> Iterator[Problem]:
        upper = set().union(*tier.switches.values())
        for parent, children in sorted(inverted(tier.group_of).items()):
            if parent not in used:
                continue
            own = set(tier.switches[parent])
            switches = [s for child in children for s in below.switches[child] if s not in self.stand_ins]
            alike = inverted({switch: frozenset(self.neighbours[switch] & upper) for switch in switches})
            if len(alike) == 1 and own.issuperset(*alike):
                continue
            by_spine: dict[str, list[frozenset[str]]] = {}
            for uplinks in alike:
                for spine in uplinks & own:
                    by_spine.setdefault(spine, []).append(uplinks)
            expected: dict[str, set[str]] = {}
            for uplinks, lower in alike.items():
                if not uplinks & own:
                    continue
                # Each rail has spines of its own, so a switch is compared with those that share its busiest spine.
                busiest = max(sorted(uplinks & own), key=lambda spine: len(by_spine[spine]))
                if busiest not in expected:
                    expected[busiest] = own & _common({peers: len(alike[peers]) for peers in by_spine[busiest]})
                strays = sorted(s for s in uplinks - own if self.subnet[s] == self.subnet[busiest])
                yield from self._odd_uplinks(lower, sorted(expected[busiest] - uplinks), strays)

    def _odd_uplinks(self, lower: Sequence[str], missing: Sequence[str], strays: Sequence[str]) -> Iterator[Problem]:
        if missing:
            message = (
                f"{self._named(lower)}: no uplink to {self._named(missing)}, which other switches of this tier have. "
                "Check the cable and the ports at both ends"
            )
            yield Problem("missing-uplink", message, switches=(*lower, *missing))
        if strays:
            message = (
                f"{self._named(lower)}: an uplink goes to {self._named(strays)}, outside the switch's own group of "
                "spines. Check where that cable is plugged in"
            )
            yield Problem("miscabled-uplink", message, switches=(*lower, *strays))


def _common(sets: Mapping[frozenset[str], int]) -> set[str]:
    """What at least half of the sets hold. Each set comes with how often it occurs."""
    counts = Counter(chain.from_iterable(items for items, times in sets.items() for _ in range(times)))
    total = sum(sets.values())
    return {item for item, count in counts.items() if count * 2 >= total}
