"""A provider's cables together with the tiers that were made of them. The tables are built when first read."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from operator import attrgetter

from msgspec import Struct

from pipeline.model.cabling import Cabling, HostCable, Trunk
from pipeline.model.problems import Cable, End

# A chip of a director, as `MF0;core:MCS8500/L06/U2` or as `core/L06/U2`.
_CHIP = re.compile(r"(?:MF\d+;)?([^:/]+)(?::[^/]*)?/([LS])0*(\d{1,3})(?:/U(\d{1,2}))?", re.IGNORECASE).fullmatch


class Tier(Struct, frozen=True):
    # The sorted switches of each group, by the group's ID.
    switches: dict[str, tuple[str, ...]]
    # The group of each node, or of each group of the tier below.
    group_of: dict[str, str]


class Chip(Struct, frozen=True):
    """One switch inside a director."""

    director: str
    # `L` for a line board, which has the outside ports, and `S` for a spine board.
    board: str
    slot: int
    unit: int


class CabledFabric(Struct, frozen=True, eq=False, dict=True):
    cabling: Cabling
    # The node that each host's spelling stands for.
    node_of: Mapping[str, str]
    # The leaves first.
    tiers: Sequence[Tier]
    # By switch, the first switch of the subnet that it is cabled into.
    subnet: Mapping[str, str]
    # The spine behind each leaf that was made up for the nodes on it.
    stand_ins: Mapping[str, str]
    # The spines that have a node's cable.
    spines: Collection[str]
    # The subnets that are only a second fabric to most of their nodes.
    second: Collection[str]
    # The root of each leaf group.
    roots: Mapping[str, str]
    provider: str = ""

    @property
    def host_cables(self) -> Mapping[str, Sequence[HostCable]]:
        """By switch."""
        return self._tables[0]

    @property
    def trunks(self) -> Mapping[str, Mapping[str, Sequence[Trunk]]]:
        """By switch and then by peer, so each is here from both ends. Every switch has an entry."""
        return self._tables[1]

    @cached_property
    def node_cables(self) -> Mapping[str, Sequence[HostCable]]:
        by_node: dict[str, list[HostCable]] = {node: [] for node in self.node_of.values()}
        by_host = {host: by_node[node] for host, node in self.node_of.items()}
        for cables in self.host_cables.values():
            for cable in cables:
                if cable.host in by_host:
                    by_host[cable.host].append(cable)
        return by_node

    @cached_property
    def names(self) -> Mapping[str, str]:
        """What to call each switch: its ID, unless it has a name of its own."""
        known = {**self.cabling.switch_names, **self.cabling.descriptions}
        uses = Counter(known.values())
        own = {s: name for s, name in known.items() if name and uses[name] == 1 and "Mellanox Tech" not in name}
        return {switch: own.get(switch, switch) for switch in self.trunks}

    @cached_property
    def chips(self) -> Mapping[str, Chip]:
        chips = {}
        for switch in self.trunks:
            for name in (self.cabling.descriptions.get(switch, ""), *self.cabling.aliases.get(switch, ())):
                if found := _CHIP(name.strip()):
                    chips[switch] = Chip(found[1], found[2].upper(), int(found[3]), int(found[4] or 1))
                    break
        return chips

    @cached_property
    def models(self) -> Mapping[str, str]:
        return self.cabling.read_models()

    def adapter_model(self, cable: HostCable) -> str:
        """Empty if it is not known."""
        return self.models.get(cable.guid.zfill(16), "")

    @cached_property
    def levels(self) -> Mapping[str, int]:
        """Each switch's distance from the nearest leaf."""
        trunks = self.trunks
        leaves = {switch for group in self.tiers[0].switches.values() for switch in group if switch in trunks}
        upper = set(self.spines).union(*(trunks[leaf] for leaf in leaves))
        # A storage leaf has no node. A core may have a manager or two, but it has far more trunks.
        leaves |= {
            switch
            for switch, cables in self.host_cables.items()
            if switch not in upper and len(cables) * 2 > len(trunks[switch])
        }
        levels: dict[str, int] = {}
        frontier, level = leaves, 0
        while frontier:
            levels.update(dict.fromkeys(frontier, level))
            frontier = {peer for peer in set[str]().union(*(trunks[s] for s in frontier)) if peer not in levels}
            level += 1
        return dict.fromkeys(trunks, 0) | levels

    def is_inside_director(self, trunk: Trunk) -> bool:
        near, far = self.chips.get(trunk.switch), self.chips.get(trunk.peer)
        return bool(near and far and near.director == far.director)

    def each_cable(self) -> Iterator[HostCable | Trunk]:
        """Each trunk comes once, from its lower end."""
        levels = self.levels
        for switch, peers in self.trunks.items():
            yield from self.host_cables.get(switch, ())
            for peer, trunks in peers.items():
                if (levels[switch], switch) < (levels[peer], peer):
                    yield from trunks

    def shown(self, cable: HostCable | Trunk) -> Cable:
        """The cable by the names that people know."""
        near = End(self.names[cable.switch], None, cable.port)
        if isinstance(cable, Trunk):
            ends = near, End(self.names[cable.peer], None, cable.peer_port)
            is_downward = self.levels[cable.switch] > self.levels[cable.peer]
            return Cable((ends[1], ends[0]) if is_downward else ends, cable.rate or None, "found")
        if cable.host:
            host = End(self.node_of.get(cable.host, cable.host), cable.adapter or None, cable.host_port)
        else:
            host = End(f"0x{cable.guid:0>16}" if cable.guid else cable.adapter, None, cable.host_port)
        return Cable((host, near), cable.rate or None, "found")

    @cached_property
    def _tables(self) -> tuple[dict[str, list[HostCable]], dict[str, dict[str, list[Trunk]]]]:
        cabling = self.cabling
        hosts: dict[str, list[HostCable]] = {switch: [] for switch in self.subnet if switch not in self.stand_ins}
        trunks: dict[str, dict[str, list[Trunk]]] = {switch: {} for switch in hosts}
        # Providers mostly list a switch's cables together, which saves looking it up for each.
        for switch, listed_cables in groupby(cabling.cables, attrgetter("switch")):
            own, peers = hosts.get(switch, []), trunks.get(switch, {})
            for cable in listed_cables:
                if not isinstance(cable, Trunk):
                    own.append(cable)
                elif (peer := cable.peer) in peers:
                    peers[peer].append(cable)
                elif peer in trunks and peer != switch:
                    peers[peer] = [cable]
        # A provider need not give the ends.
        for switch, cables in hosts.items():
            if not cables:
                cables += [HostCable(switch, None, host) for host in cabling.hosts.get(switch, ())]
                cables += [HostCable(switch, None, "", adapter=label) for label in cabling.unnamed.get(switch, ())]
        for switch, listed in cabling.peers.items():
            for peer in set(listed).difference(trunks[switch], (switch,)):
                if switch not in trunks[peer]:
                    trunks[switch][peer] = [Trunk(switch, None, peer)]
        _from_both_ends(trunks)
        return {switch: cables for switch, cables in hosts.items() if cables}, trunks


def _from_both_ends(trunks: dict[str, dict[str, list[Trunk]]]) -> None:
    for switch, peers in trunks.items():
        for peer, near in peers.items():
            if (far := trunks[peer].get(switch)) is None:
                far = trunks[peer][switch] = []
            if len(far) == len(near) and far[0].peer_port == near[0].port:
                continue
            ports = {trunk.peer_port for trunk in far}
            if None in ports or any(trunk.peer_port is None for trunk in near[:1]):
                lacking = near[len(far) :]
            else:
                lacking = [trunk for trunk in near if trunk.port not in ports]
            if lacking:
                far += [Trunk(peer, trunk.peer_port, switch, trunk.port, trunk.rate) for trunk in lacking]
