"""Uplinks that are missing, or that lead to the wrong switch."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec import Struct

from pipeline.model.cabling import Trunk
from pipeline.model.host_names import family_of
from pipeline.model.problems import Cable, End, Port, Problem, Severity
from pipeline.text import counted, one_line
from stages.normalize.cabling.likeness import A_KIND, listed, middle, named, natural, ports_in_use
from stages.normalize.cabling.planes import Level, Plane
from stages.normalize.cabling.rates import speed_of
from stages.normalize.tiers.graph import inverted

# A switch that lacks this share of its uplinks has one cause for all of them, or was built so.
_MANY = 0.4
# Ports are guessed from this many like switches.
_SAMPLE = 32


class _Gap(Struct, frozen=True):
    """The cables that one switch lacks to one upper device."""

    switch: str
    upper: str
    count: int
    plane: Plane


class UplinkCheck:
    def __init__(self, level: Level) -> None:
        self._level, self._fabric = level, level.fabric
        self._groups = inverted({switch: level.group_of.get(switch, switch) for switch in level.uplinks})

    def problems(self) -> Iterator[Problem]:
        level = self._level
        gaps: list[_Gap] = []
        moved: list[tuple[Sequence[Trunk], Sequence[_Gap]]] = []
        for plane in level.planes:
            for switch in (switch for switch in plane.switches if level.counts[switch] != plane.expected):
                uplinks = level.uplinks[switch]
                lacking = {u: n for u, wanted in plane.expected.items() if (n := wanted - len(uplinks.get(u, ()))) > 0}
                if not lacking:
                    continue
                if self._is_built_so(switch, plane):
                    lacking = self._lacking_at_own_width(switch, plane)
                    if not lacking or sum(lacking.values()) >= _MANY * (level.totals[switch] + sum(lacking.values())):
                        yield self._by_design(switch, plane)
                    else:
                        gaps += [_Gap(switch, upper, count, plane) for upper, count in lacking.items()]
                    continue
                is_regular = plane.total == sum(plane.expected.values()) and not self._serves_few(switch, plane)
                strays = self._strays(switch, plane) if is_regular else []
                places = self._each_place(switch, plane, lacking)
                if strays := strays[: len(places)]:
                    places.sort(key=lambda gap: not self._was_on(gap, strays))
                    moved.append((strays, places[: len(strays)]))
                short = places[len(strays) :][: max(plane.total - level.totals[switch], 0)]
                gaps += [_Gap(switch, upper, n, plane) for upper, n in Counter(gap.upper for gap in short).items()]
        # Where many cables go their own way, the level is not meant to be regular.
        if sum(len(strays) for strays, _ in moved) <= max(2, sum(level.totals.values()) // 8):
            yield from (self._miscabled(strays, places) for strays, places in moved)
        yield from map(self._missing, self._by_cause([*gaps, *self._cut_off()]))
        yield from self._thin_planes()

    def _severity(self, switch: str, uppers: Iterable[str]) -> Severity:
        """Unless it is a core, what lies above the last tier is a spare leaf, or a pod that is not in use yet."""
        level = self._level
        is_idle = level.is_top and level.number and switch not in self._fabric.chips
        return "note" if is_idle and (level.number > 1 or not any(map(self._is_core, uppers))) else "fault"

    def _is_core(self, switch: str) -> bool:
        """A leaf with no hosts leads to the spines that another leaf does, and has such a name or such ports."""
        fabric = self._fabric
        if not (spines := fabric.trunks.get(switch)):
            return True
        leaves = {leaf for spine in spines for leaf in fabric.trunks[spine] if not fabric.levels[leaf]}
        like = [leaf for leaf in leaves if spines.keys() <= fabric.trunks[leaf].keys()]
        ports = {trunk.port for leaf in like for trunks in fabric.trunks[leaf].values() for trunk in trunks}
        is_named_so = family_of(fabric.names[switch]) in {family_of(fabric.names[leaf]) for leaf in leaves}
        return not (is_named_so or ports_in_use(fabric, switch) <= ports or (like and switch in fabric.host_cables))

    def _is_built_so(self, switch: str, plane: Plane) -> bool:
        """Whether it is another kind of switch than those that have all the uplinks."""
        level, hosts = self._level, self._fabric.host_cables
        if level.totals[switch] > (1 - _MANY) * plane.total and not self._is_even(switch, plane):
            return False
        if any(level.totals[other] >= plane.total for other in self._groups[level.group_of.get(switch, switch)]):
            return self._serves_few(switch, plane)
        full = [other for other in plane.switches[: _SAMPLE * 4] if level.totals[other] > level.totals[switch]]
        if switch in level.service or (full and self._speed(switch) != middle(map(self._speed, full))):
            return True
        if level.number or not full:
            return self._serves_few(switch, plane)
        usual_hosts = middle(len(hosts.get(other, ())) for other in full)
        return len(hosts.get(switch, ())) * plane.total <= usual_hosts * level.totals[switch]

    def _is_even(self, switch: str, plane: Plane) -> bool:
        uplinks = self._level.uplinks[switch]
        return len(uplinks) == len(plane.expected) > 1 and all(
            len(uplinks.get(u, ())) < n for u, n in plane.expected.items()
        )

    def _serves_few(self, switch: str, plane: Plane) -> bool:
        """Whether it is a spine with at most half as much below it as its peers, as one for management leaves is."""
        fabric, level = self._fabric, self._level

        def below(spine: str) -> int:
            return sum(
                len(trunks) for peer, trunks in fabric.trunks[spine].items() if fabric.levels[peer] < level.number
            )

        if not level.number:
            return switch in level.service
        lower = [peer for peer in fabric.trunks[switch] if fabric.levels[peer] < level.number]
        return level.service.issuperset(lower) or below(switch) * 2 <= middle(map(below, plane.switches[:_SAMPLE]))

    def _speed(self, switch: str) -> float:
        return max(speed_of(trunk.rate) for trunks in self._level.uplinks[switch].values() for trunk in trunks)

    def _lacking_at_own_width(self, switch: str, plane: Plane) -> dict[str, int]:
        uplinks = self._level.uplinks[switch]
        width = middle(map(len, uplinks.values()))
        lacking = {upper: min(width, wanted) - len(uplinks.get(upper, ())) for upper, wanted in plane.expected.items()}
        is_compute = switch not in self._level.service and not self._level.number
        return {upper: count for upper, count in lacking.items() if count > 0 and is_compute}

    def _strays(self, switch: str, plane: Plane) -> list[Trunk]:
        """The uplinks beyond what is expected. Of parallel ones, those on a port that peers use otherwise."""
        strays: list[Trunk] = []
        for upper, trunks in self._level.uplinks[switch].items():
            if (excess := len(trunks) - plane.expected.get(upper, 0)) > 0:
                habit = self._habit(plane, upper)
                strays += sorted(trunks, key=lambda trunk: habit[trunk.port])[:excess]
        return strays

    def _each_place(self, switch: str, plane: Plane, lacking: Mapping[str, int]) -> list[_Gap]:
        """One gap for each cable, the likeliest first: where peers use a port that is free here."""
        used = ports_in_use(self._fabric, switch)
        free = {u: sum(n for port, n in self._habit(plane, u).items() if port not in used) for u in lacking}
        places = [(nth - count, -free[upper], upper) for upper, count in lacking.items() for nth in range(count)]
        return [_Gap(switch, upper, 1, plane) for _, _, upper in sorted(places)]

    def _was_on(self, gap: _Gap, strays: Sequence[Trunk]) -> bool:
        habit = self._habit(gap.plane, gap.upper)
        return any(trunk.port is not None and habit[trunk.port] for trunk in strays)

    def _habit(self, plane: Plane, upper: str) -> Counter[Port]:
        """The ports by which the plane's switches reach this device."""
        return Counter(t.port for s in plane.switches[:_SAMPLE] for t in self._level.uplinks[s].get(upper, ()))

    def _likely_cables(self, gap: _Gap) -> Iterator[Cable]:
        """Cables are laid in a pattern: the same ports on like switches, at either end."""
        fabric, uplinks = self._fabric, self._level.uplinks[gap.switch]
        near = self._habit(gap.plane, gap.upper)
        if not near.keys() - ports_in_use(fabric, gap.switch):
            # The plane is too small to show it, but the other planes are built alike.
            others = [other for other, total in self._level.totals.items() if total == gap.plane.total][:_SAMPLE]
            near = Counter(t.port for s in others for trunks in self._level.uplinks[s].values() for t in trunks)
        far = Counter(trunk.peer_port for trunks in uplinks.values() for trunk in trunks)
        near_ports = _free_ports(near, ports_in_use(fabric, gap.switch), gap.count)
        is_switch = gap.upper in fabric.trunks
        far_ports = _free_ports(far, ports_in_use(fabric, gap.upper), gap.count) if is_switch else [None] * gap.count
        for port, far_port in zip(near_ports, far_ports, strict=True):
            upper = End(fabric.names.get(gap.upper, gap.upper), None, far_port or self._beside_its_twin(gap, port))
            yield Cable((End(fabric.names[gap.switch], None, port), upper), state="missing")

    def _beside_its_twin(self, gap: _Gap, port: Port) -> Port:
        """Parallel cables lie side by side at both ends."""
        for twin in self._level.uplinks[gap.switch].get(gap.upper, ())[:1] if gap.upper in self._fabric.trunks else ():
            if isinstance(port, int) and isinstance(twin.port, int) and isinstance(twin.peer_port, int):
                guess = twin.peer_port + port - twin.port
                if guess > 0 and guess not in ports_in_use(self._fabric, gap.upper):
                    return guess
        return None

    def _cut_off(self) -> Iterator[_Gap]:
        """A switch with no uplink is in no plane. It belongs to the one that its group is missing from."""
        level, subnet = self._level, self._fabric.subnet
        for group, switches in self._groups.items():
            bare = [switch for switch in switches if not level.totals[switch]]
            if level.is_top or not bare or len(bare) * 2 > len(switches):
                continue
            subnets = {subnet[switch] for switch in switches if level.totals[switch]}
            vacant = [
                plane for plane in level.planes if self._has_room(plane, group) and subnet[plane.switches[0]] in subnets
            ]
            for switch in bare:
                if vacant and subnet[switch] in subnets and not self._serves_few(switch, vacant[0]):
                    plane = vacant.pop(0) if len(vacant) > 1 else vacant[0]
                    yield from (_Gap(switch, upper, count, plane) for upper, count in plane.expected.items())

    def _has_room(self, plane: Plane, group: str) -> bool:
        members = Counter(self._level.group_of.get(switch) for switch in plane.switches)
        return members[group] < middle(members.values())

    def _by_cause(self, gaps: Sequence[_Gap]) -> Iterator[list[_Gap]]:
        level = self._level
        lost = Counter[str]()
        for gap in gaps:
            lost[gap.switch] += gap.count
        without = Counter(gap.upper for gap in gaps if gap.upper not in level.uplinks[gap.switch])
        causes: dict[tuple[str, ...], list[_Gap]] = {}
        for gap in gaps:
            is_absent = gap.upper not in level.uplinks[gap.switch]
            if is_absent and without[gap.upper] >= max(A_KIND, len(gap.plane.switches) / 4):
                cause: tuple[str, ...] = ("above", gap.upper)
            elif lost[gap.switch] > 1 and lost[gap.switch] >= _MANY * gap.plane.total:
                cause = ("group", gap.switch if level.number else level.group_of.get(gap.switch, gap.switch))
            else:
                cause = ("absent" if is_absent else "thin", gap.switch)
            causes.setdefault(cause, []).append(gap)
        return iter(causes.values())

    def _missing(self, gaps: Sequence[_Gap]) -> Problem:
        fabric, level = self._fabric, self._level
        lower, upper = [*dict.fromkeys(gap.switch for gap in gaps)], [*dict.fromkeys(gap.upper for gap in gaps)]
        cables = tuple(sorted((cable for gap in gaps for cable in self._likely_cables(gap)), key=natural))
        is_thin = any(gap.upper in level.uplinks[gap.switch] for gap in gaps)
        if is_thin:
            what = f"{counted(len(cables), 'uplink')} too few to {named(fabric, upper)}"
            what += f", where its peers have {gaps[0].plane.total} uplinks each"
        else:
            what = f"no uplink to {named(fabric, upper)}, which its peers have"
        message = f"{named(fabric, lower)}: {what}. Check the cable and both ports, probably {listed(cables)}"
        switches = (*lower, *(switch for switch in upper if switch in fabric.trunks))
        kind = "thin-uplink" if is_thin else "missing-uplink"
        return Problem(kind, one_line(message), (), switches, self._severity(lower[0], upper), cables)

    def _miscabled(self, strays: Sequence[Trunk], places: Sequence[_Gap]) -> Problem:
        fabric, switch = self._fabric, strays[0].switch
        cables = tuple(map(fabric.shown, strays))
        message = (
            f"{listed(cables)}: this uplink probably belongs in {named(fabric, {gap.upper for gap in places})}, "
            "to which its peers have more cables. Check where it is plugged in"
        )
        switches = (switch, *dict.fromkeys(trunk.peer for trunk in strays))
        return Problem(
            "miscabled-uplink",
            one_line(message),
            (),
            switches,
            self._severity(switch, (gap.upper for gap in places)),
            cables,
        )

    def _by_design(self, switch: str, plane: Plane) -> Problem:
        message = (
            f"{named(self._fabric, [switch])}: {counted(self._level.totals[switch], 'uplink')}, where others under the "
            f"same switches have {plane.total}. It serves fewer or other hosts, so it was probably built that way"
        )
        return Problem("thin-uplink", message, switches=(switch,), severity="note")

    def _thin_planes(self) -> Iterator[Problem]:
        """When a spine dies, its whole plane lacks the same cables. Only the other planes of those groups show it."""
        level = self._level
        siblings: dict[frozenset[str | None], list[Plane]] = {}
        for plane in level.planes:
            groups = frozenset(level.group_of.get(switch) for switch in plane.switches if switch not in level.service)
            siblings.setdefault(groups - {None}, []).append(plane)
        for groups, planes in siblings.items():
            total = middle(plane.total for plane in planes)
            for plane in planes if groups else ():
                yield from self._thinner(plane, next(other for other in planes if other.total == total))

    def _thinner(self, plane: Plane, full: Plane) -> Iterator[Problem]:
        level, gap = self._level, full.total - plane.total
        switches = [switch for switch in plane.switches if switch not in level.service]
        if gap <= 0 or max(map(self._speed, switches)) != max(map(self._speed, full.switches)):
            return
        message = (
            f"{named(self._fabric, switches)}: {counted(plane.total, 'uplink')} each, where the other switches "
            f"of their groups have {full.total}. Check whether a switch above them is down"
        )
        used = ports_in_use(self._fabric, switches[0])
        habit = Counter(t.port for s in full.switches for ts in level.uplinks[s].values() for t in ts)
        cables = tuple(
            Cable((End(self._fabric.names[switch], None, port), End("", None, None)), state="missing")
            for switch in switches
            for port in _free_ports(habit, used | ports_in_use(self._fabric, switch), gap)
            if port is not None
        )
        is_alike = len(plane.switches) * 2 > len(full.switches)
        severity = self._severity(switches[0], full.expected) if is_alike else "note"
        yield Problem("thin-uplink", message, (), tuple(switches), severity, cables)


def _free_ports(habit: Counter[Port], used: set[Port], count: int) -> list[Port]:
    """`count` ports, with `None` for those that cannot be guessed."""
    free = sorted(habit.keys() - used - {None}, key=lambda port: (-habit[port], natural(port)))[:count]
    return [*sorted(free, key=natural), *[None] * (count - len(free))]
