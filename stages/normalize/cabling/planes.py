"""Finds the switches that should have the same uplinks, and what those are."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

from msgspec import Struct

from pipeline.model.cabled_fabric import CabledFabric
from pipeline.model.cabling import Trunk
from pipeline.model.host_names import family_of
from stages.normalize.cabling.likeness import commonest, middle
from stages.normalize.tiers.graph import inverted, usual

# A switch's uplinks, by the device that they lead to. Leaves fill a director's line boards in order, so from outside
# a director is one device, under its name.
Uplinks = Mapping[str, Sequence[Trunk]]


class Plane(Struct, frozen=True, eq=False):
    """Switches that lead to the same devices: the leaves of one rail in a pod, or the spines under the same cores."""

    switches: Sequence[str]
    # By upper device, the cables that each switch should have to it.
    expected: Mapping[str, int]
    # The uplinks that each should have in all. It is less than the sum where cables do not divide evenly.
    total: int


class Level:
    """The switches at one distance from the hosts."""

    def __init__(self, fabric: CabledFabric, number: int, switches: Sequence[str], service: set[str]) -> None:
        """`service` holds the leaves that serve no compute node. They have no say in what is usual."""
        self.fabric, self.number, self.service = fabric, number, service
        tiers = fabric.tiers
        self.group_of = _owners(tiers[number].switches) if number < len(tiers) else {}
        self.is_top = number + 1 >= len(tiers)
        self._parent_of = {} if self.is_top else tiers[number + 1].group_of
        self._upper_group = {} if self.is_top else _owners(tiers[number + 1].switches)
        names = fabric.names
        # What the switches of the next tier are called, unless leaves are called so too.
        self._upper_families = {family_of(names[s]) for s in self._upper_group if number and s in names}
        self._upper_families -= {family_of(names[s]) for s, level in fabric.levels.items() if number and not level}
        self.uplinks = {switch: self._uplinks_of(switch) for switch in switches}
        if number and not self.is_top:
            self._add_cut_off_cores()
        self.counts = {s: dict(zip(up, map(len, up.values()), strict=True)) for s, up in self.uplinks.items()}
        self.totals = {switch: sum(counts.values()) for switch, counts in self.counts.items()}
        voters = [switch for switch, total in self.totals.items() if total and switch not in service]
        self._voter_totals = Counter(self.totals[switch] for switch in voters)
        self._widths = Counter(chain.from_iterable(self.counts[switch].values() for switch in voters))
        self._load = Counter(chain.from_iterable(self.uplinks.values()))
        self.planes = [self._plane(members) for members in self._alike()]

    def _uplinks_of(self, switch: str) -> Uplinks:
        fabric, uplinks = self.fabric, dict[str, Sequence[Trunk]]()
        levels, chips = fabric.levels, fabric.chips
        for peer, trunks in fabric.trunks[switch].items():
            if levels[peer] <= self.number:
                continue
            if peer in chips and not fabric.is_inside_director(trunks[0]):
                uplinks[chips[peer].director] = [*uplinks.get(chips[peer].director, ()), *trunks]
            # Above the spines, a switch that is in no tier is a leaf with no hosts, unless it is named like a core.
            elif (
                not self.number
                or self.is_top
                or peer in self._upper_group
                or peer in chips
                or family_of(fabric.names[peer]) in self._upper_families
            ):
                uplinks[peer] = trunks
        return uplinks

    def _add_cut_off_cores(self) -> None:
        """A core with one pod left is in no tier. Its cable makes up a spine's number, at a port that is for cores."""
        fabric, totals = self.fabric, {s: sum(map(len, up.values())) for s, up in self.uplinks.items()}
        full = usual(Counter(totals.values()).items())
        if short := [switch for switch, total in totals.items() if total < full]:
            ports = {trunk.port for up in self.uplinks.values() for trunks in up.values() for trunk in trunks} - {None}
            for switch in short:
                self.uplinks[switch] = {
                    peer: trunks
                    for peer, trunks in fabric.trunks[switch].items()
                    if fabric.levels[peer] > self.number and peer not in fabric.chips and trunks[0].port in ports
                } | {**self.uplinks[switch]}

    def _parent(self, switch: str) -> str:
        if not self.uplinks[switch].keys() <= self._upper_group.keys():
            return ""
        own = self._parent_of.get(self.group_of.get(switch, ""))
        return own or commonest(map(self._upper_group.__getitem__, self.uplinks[switch])) or ""

    def _alike(self) -> Iterator[list[str]]:
        """Each wiring joins the commoner one that it has most in common with, so no stray cable fuses two planes."""
        wirings = inverted({switch: frozenset(uplinks) for switch, uplinks in self.uplinks.items() if uplinks})
        planes: list[tuple[frozenset[str], list[str]]] = []
        reaching: dict[str, list[int]] = {}
        width = middle([len(uplinks) for uplinks in self.uplinks.values() if uplinks] or [0])
        # A stray cable makes the switch that it leads to fuller, so of like wirings that one founds no plane.
        rank = {w: (-len(s), abs(len(w) - width), max(map(self._load.__getitem__, w)), s) for w, s in wirings.items()}
        for uppers in sorted(wirings, key=rank.__getitem__):
            switches = wirings[uppers]
            parent = self._parent(switches[0])
            own = {upper for upper in uppers if self._upper_group.get(upper) == parent} if parent else uppers
            shared = Counter(index for upper in own for index in reaching.get(upper, ())[:16])
            most = max(shared.values(), default=0)
            tied = sorted(index for index, count in shared.items() if count == most)
            if len(tied) > 1:
                # It belongs where its group has no switch yet.
                group = self.group_of.get(switches[0])
                tied.sort(key=lambda index: [*map(self.group_of.get, planes[index][1])].count(group))
            if tied and most * 2 + (len(switches) == 1) > min(len(own), len(planes[tied[0]][0])):
                planes[tied[0]][1].extend(switches)
                continue
            for upper in own:
                reaching.setdefault(upper, []).append(len(planes))
            planes.append((frozenset(own), list(switches)))
        return (sorted(switches) for _, switches in planes)

    def _plane(self, switches: Sequence[str]) -> Plane:
        voters = [switch for switch in switches if switch not in self.service] or switches
        first = self.counts[voters[0]]
        if len(voters) > 3 and all(self.counts[switch] == first for switch in voters):
            return Plane(switches, first, self.totals[voters[0]])
        expected, doubtful = self._votes(voters)
        if sum((expected | doubtful).values()) <= usual(self._voter_totals.items()):
            expected |= {u: n for u, n in doubtful.items() if u in expected or len(self.fabric.trunks.get(u, "..")) > 1}
        total = sum(expected.values())
        common, times = Counter(self.totals[switch] for switch in voters).most_common(1)[0]
        if common < total and total not in self._voter_totals and times * 2 > len(voters):
            total = common
        return Plane(switches, expected, total)

    def _votes(self, voters: Sequence[str]) -> tuple[dict[str, int], dict[str, int]]:
        """For each switch above: how many cables most voters have to it, and how many they may be meant to have."""
        columns: dict[str, list[int]] = {}
        for switch in voters:
            for upper, trunks in self.uplinks[switch].items():
                columns.setdefault(upper, []).append(len(trunks))
        width, parent = middle(n for counts in columns.values() for n in counts), self._parent(voters[0])
        is_even = self._widths[width] >= 0.85 * self._widths.total()
        expected, doubtful = {}, {}
        for upper, counts in sorted(columns.items()):
            if parent and self._upper_group.get(upper, parent) != parent and len(counts) * 2 <= max(len(voters), 2):
                continue
            count = middle([*counts, *[0] * (len(voters) - len(counts))])
            # Of two votes, the higher may be a stray cable: to another plane's switch, or beside a proper one.
            if len(voters) == 2 and is_even:
                if len(counts) == 1 and self._load[upper] > 2:
                    continue
                count = width if width in counts else count
            # In a small plane, two faults can be the majority.
            if sum(n >= width for n in counts) * 3 >= len(voters) or (count and is_even and len(voters) <= 3):
                doubtful[upper] = max(count, width)
            if count:
                expected[upper] = count
        return expected, doubtful


def _owners(groups: Mapping[str, Sequence[str]]) -> dict[str, str]:
    return {switch: group for group, switches in groups.items() for switch in switches}


def levels_of(fabric: CabledFabric, service: set[str]) -> list[Level]:
    return [Level(fabric, number, switches, service) for number, switches in sorted(inverted(fabric.levels).items())]
