"""Error counters count by growth: what a port has gathered since its switch started says little about today."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from pipeline.model.cabled_fabric import CabledFabric
from pipeline.model.cabling import HostCable, Trunk
from pipeline.model.counters import CEILINGS, Counters, PortErrors
from pipeline.model.problems import ErrorCount, Problem, Severity
from pipeline.text import one_line
from stages.normalize.cabling.memory import FLAPS

_Link = HostCable | Trunk
# By the end that counted them, which is 0 for the switch in the cable's key, by counter, and on XDR by plane.
_Counts = Mapping[tuple[int, str, str], int]
_DOWNED = "LinkDownedCounter"
_RISES_KEPT = 12
# A link that goes down and trains again may count this many errors.
_FEW = 100


class Growth(Struct, frozen=True):
    """The last time that a cable's errors grew. Users keep these in their state, so fields are only added."""

    at: float
    what: str


class ErrorWatch:
    """Follows one fabric's counters from reading to reading. Cables go by `key_of`."""

    def __init__(self, grown: Mapping[str, Growth] | None = None) -> None:
        self.grown = dict(grown or {})
        # A cable that no reading has covered has no entry, so the errors that it brings along are no growth.
        self._counts: dict[str, _Counts] = {}
        self._remarks: dict[str, str] = {}
        self._links: dict[str, _Link] = {}
        self._rises: dict[str, tuple[ErrorCount, ...]] = {}
        # The switch of each chip that the last scan saw.
        self._chips: Mapping[str, str] = {}

    def read(self, fabric: CabledFabric, counters: Counters, *, now: float = 0, window: float = 1) -> bool:
        """Whether any of the reading's ports is on this fabric."""
        links = self._links = {key_of(link): link for link in fabric.each_cable()}
        chips = {chip: key for key, names in fabric.cabling.aliases.items() for chip in names if chip.startswith("S-")}
        found, before = _by_cable(links, chips, counters), self._comparable(chips)
        self._chips = chips
        grown = {key: more for key in found.keys() & before.keys() if (more := _growth(before[key], found[key]))}
        restarted: dict[str, bool] = {}
        if any(map(_downs, grown.values())):
            restarted = _restarted(links, grown, _covered(fabric, links, counters, found) & _counting(before))
        for key in grown.keys() - restarted.keys():
            self._note_growth(fabric, key, grown[key], found[key], now)
        self._forget_growth(now, window)
        self._remarks = {key: _remark(fabric, links[key], before.get(key), counts) for key, counts in found.items()}
        for key in (key for key, is_sure in restarted.items() if not is_sure):
            what = _listed(fabric, links[key], grown[key], " grew by")
            self._remarks[key] = f"{what}. This may be a restart, since the readings do not show the other links"
        if counters.is_whole:
            self._counts = {**before, **{key: found.get(key, {}) for key in links}}
        else:
            self._counts = {**before, **{key: {**before.get(key, {}), **counts} for key, counts in found.items()}}
        return bool(found) or any(f"S-{port.guid}" in chips for port in counters.ports)

    def _comparable(self, chips: Mapping[str, str]) -> dict[str, _Counts]:
        """The earlier counts, but for switches with a plane that the last scan did not see, whose errors may be old."""
        links, counts = self._links, self._counts
        if fresh := {switch for chip, switch in chips.items() if chip not in self._chips}:
            return {key: counts[key] for key in links.keys() & counts.keys() if fresh.isdisjoint(_ends(links[key]))}
        return counts

    def _note_growth(self, fabric: CabledFabric, key: str, grown: _Counts, counts: _Counts, now: float) -> None:
        link, totals = self._links[key], _worst(counts)
        self.grown[key] = Growth(now, _listed(fabric, link, grown, " grew by"))
        devices = _devices(fabric, link)
        rises = (
            ErrorCount(now, name, devices[side], more, totals[side, name])
            for (side, name), more in _worst(grown).items()
        )
        self._rises[key] = (*self._rises.get(key, ()), *rises)[-_RISES_KEPT:]

    def _forget_growth(self, now: float, window: float) -> None:
        self.grown = {key: growth for key, growth in self.grown.items() if now - growth.at < window or growth.at == now}
        self._rises = {key: rises for key, rises in self._rises.items() if key in self.grown}

    def problems(self, fabric: CabledFabric) -> Iterator[Problem]:
        for key in sorted(self._links.keys() & {*self.grown, *self._remarks}):
            link, remark = self._links[key], self._remarks.get(key)
            if growth := self.grown.get(key):
                said = "; ".join(filter(None, (growth.what, remark)))
                problem = _problem(fabric, link, f"{said}. Clean, reseat or replace the cable", "fault")
                yield replace(problem, errors=self._rises.get(key, ()))
            elif remark:
                yield _problem(fabric, link, remark, "note")


def key_of(link: _Link) -> str:
    """The same from either end of a trunk."""
    near = f"{link.switch}/{link.port}"
    return min(near, f"{link.peer}/{link.peer_port}") if isinstance(link, Trunk) else f"{near}/{link.guid}"


def _by_cable(links: Mapping[str, _Link], switch_of: Mapping[str, str], counters: Counters) -> dict[str, _Counts]:
    if not counters.ports:
        return {}
    ends: dict[tuple[str, object], tuple[str, bool]] = {}
    for key, link in links.items():
        ends[link.switch, link.port] = key, False
        if isinstance(link, Trunk):
            ends[link.peer, link.peer_port] = key, True
        else:
            ends[link.guid.zfill(16), link.host_port] = ends[f"{link.host} {link.adapter}", link.host_port] = key, True
    found: dict[str, dict[tuple[int, str, str], int]] = {}
    for port in {(port.guid, port.port): port for port in counters.ports}.values():
        if end := next(filter(None, map(ends.get, _spellings(port, switch_of))), None):
            link = links[end[0]]
            # Which end of a trunk is the lower may change, but its key does not.
            side = end[1] != (isinstance(link, Trunk) and not end[0].startswith(f"{link.switch}/"))
            plane = f"{port.guid}/{port.port}" if switch_of else ""
            found.setdefault(end[0], {}).update({(int(side), name, plane): n for name, n in port.counts.items()})
    return {**found}


def _spellings(port: PortErrors, switch_of: Mapping[str, str]) -> list[tuple[str, int]]:
    """Older adapters count their ports' GUIDs up from their own, and those of XDR have a port for each plane."""
    switch, counted_from = f"S-{port.guid}", f"{max(int(port.guid, 16) - port.port, 0):016x}"
    names = (switch_of.get(switch, switch), port.description, port.guid, counted_from)
    return [*((name, port.port) for name in names), *([(port.description, 1), (port.guid, 1)] if switch_of else ())]


def _growth(before: _Counts, after: _Counts) -> _Counts:
    """If any counter of a port went down, that port was reset, and its others start afresh too."""
    reset = {(key[0], key[2]) for key, count in before.items() if after.get(key, count) < count}
    rises = {key: count - before.get(key, 0) for key, count in after.items() if (key[0], key[2]) not in reset}
    return {key: more for key, more in rises.items() if more > 0}


def _worst(counts: _Counts) -> dict[tuple[int, str], int]:
    """A cable goes down on all of its planes at once, so their sum would mislead."""
    return {(side, name): count for side, name, count in sorted((*key[:2], count) for key, count in counts.items())}


def _ends(link: _Link) -> tuple[str, str]:
    return link.switch, link.peer if isinstance(link, Trunk) else link.host or link.guid


def _covered(
    fabric: CabledFabric, links: Mapping[str, _Link], counters: Counters, found: Mapping[str, _Counts]
) -> set[str]:
    """A provider reads every subnet, but a saved reading may be of only those that it lists a port of."""
    if not counters.is_whole:
        return set(found)
    subnets = {fabric.subnet[link.switch] for link in map(links.__getitem__, found)}
    is_of_all = counters is fabric.cabling.counters
    return {key for key, link in links.items() if is_of_all or fabric.subnet[link.switch] in subnets}


def _downs(counts: _Counts) -> int:
    return max((count for key, count in counts.items() if key[1] == _DOWNED), default=0)


def _counting(before: Mapping[str, _Counts]) -> set[str]:
    """The cables that can still show that they went down."""
    return {key for key, counts in before.items() if not counts or _downs(counts) < CEILINGS[_DOWNED]}


def _restarted(links: Mapping[str, _Link], grown: Mapping[str, _Counts], watched: Collection[str]) -> dict[str, bool]:
    """The cables of each host or switch whose `watched` links all went down, and whether that proves a restart."""
    errors = {key: max(counts.values()) for key, counts in grown.items() if 0 < _downs(counts) <= FLAPS}
    of_device: dict[str, list[str]] = {}
    for key, link in links.items():
        for device in _ends(link):
            of_device.setdefault(device, []).append(key)
    explained: dict[str, bool] = {}
    for own in of_device.values():
        if (keys := [key for key in own if key in watched]) and all(key in errors for key in keys):
            # Some hardware counts many errors at a restart, but then on most of its links.
            usual = sorted(errors[key] for key in keys)[(len(keys) - 1) // 2]
            limit = max(_FEW, 10 * usual) if len(keys) > 1 else _FEW
            is_sure = len(keys) > 1 or len(own) == 1
            explained |= {key: is_sure or explained.get(key, False) for key in keys if errors[key] <= limit}
    return explained


def _remark(fabric: CabledFabric, link: _Link, before: _Counts | None, counts: _Counts) -> str:
    if full := {key: count for key, count in counts.items() if count == CEILINGS.get(key[1])}:
        return f"{_listed(fabric, link, full, ' is')}. A counter at its ceiling cannot show growth until it is cleared"
    if before is None:
        return (
            f"{_listed(fabric, link, counts, ' is')}. These may be old, and a later reading will show whether they grow"
        )
    if lower := {key: count for key, count in counts.items() if count < before.get(key, 0)}:
        return _listed(fabric, link, lower, " was reset, and is now")
    return ""


def _devices(fabric: CabledFabric, link: _Link) -> Sequence[str]:
    """By the end that counts."""
    if isinstance(link, Trunk):
        ids = (link.switch, link.peer) if key_of(link).startswith(f"{link.switch}/") else (link.peer, link.switch)
        return [fabric.names[switch] for switch in ids]
    return [end.device for end in reversed(fabric.shown(link).ends)]


def _listed(fabric: CabledFabric, link: _Link, counts: _Counts, verb: str) -> str:
    devices = _devices(fabric, link)
    return ", ".join(f"{name} at {devices[side]}{verb} {count:,}" for (side, name), count in _worst(counts).items())


def _problem(fabric: CabledFabric, link: _Link, said: str, severity: Severity) -> Problem:
    cable = fabric.shown(link)
    if isinstance(link, Trunk):
        return Problem("link-errors", one_line(f"{cable}: {said}"), (), (link.switch, link.peer), severity, (cable,))
    nodes = (fabric.node_of[link.host],) if link.host in fabric.node_of else ()
    return Problem("link-errors", one_line(f"{cable}: {said}"), nodes, (link.switch,), severity, (cable,))
