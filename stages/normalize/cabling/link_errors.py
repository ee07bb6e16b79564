"""Error counters count by growth: what a port has gathered since its switch started says little about today."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from pipeline.model.cabled_fabric import CabledFabric
from pipeline.model.cabling import HostCable, Trunk
from pipeline.model.counters import CEILINGS, Counters, PortErrors
from pipeline.model.problems import ErrorCount, Problem, Severity
from pipeline.text import one_line
from stages.normalize.cabling.memory import FLAPS

_Link = HostCable | Trunk
# By the end that counted them, which is 0 for the switch in the cable's key, and by counter.
_Counts = Mapping[tuple[int, str], int]
_DOWNED = "LinkDownedCounter"
_RISES_KEPT = 12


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

    def read(self, fabric: CabledFabric, counters: Counters, *, now: float = 0, window: float = 1) -> bool:
        """Whether any of the reading's ports is on this fabric."""
        links = self._links = {key_of(link): link for link in fabric.each_cable()}
        found, before = _by_cable(fabric, links, counters), self._counts
        grown = {key: more for key in found.keys() & before.keys() if (more := _growth(before[key], found[key]))}
        for key in grown.keys() - _restarted(links, grown):
            self.grown[key] = Growth(now, _listed(fabric, links[key], grown[key], " grew by"))
            devices = _devices(fabric, links[key])
            rises = (
                ErrorCount(now, name, devices[side], more, found[key][side, name])
                for (side, name), more in sorted(grown[key].items())
            )
            self._rises[key] = (*self._rises.get(key, ()), *rises)[-_RISES_KEPT:]
        self.grown = {key: growth for key, growth in self.grown.items() if now - growth.at < window or growth.at == now}
        self._rises = {key: rises for key, rises in self._rises.items() if key in self.grown}
        self._remarks = {key: _remark(fabric, links[key], before.get(key), counts) for key, counts in found.items()}
        if counters.is_whole:
            self._counts = {**before, **{key: found.get(key, {}) for key in links}}
        else:
            self._counts = {**before, **{key: {**before.get(key, {}), **counts} for key, counts in found.items()}}
        return bool(found)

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


def _by_cable(fabric: CabledFabric, links: Mapping[str, _Link], counters: Counters) -> dict[str, _Counts]:
    if not counters.ports:
        return {}
    ends: dict[tuple[str, object], tuple[str, bool]] = {}
    for key, link in links.items():
        ends[link.switch, link.port] = key, False
        if isinstance(link, Trunk):
            ends[link.peer, link.peer_port] = key, True
        else:
            ends[link.guid.zfill(16), link.host_port] = ends[f"{link.host} {link.adapter}", link.host_port] = key, True
    # The further chips of a switch are among its aliases.
    switch_of = {chip: key for key, names in fabric.cabling.aliases.items() for chip in names if chip.startswith("S-")}
    found: dict[str, Counter[tuple[int, str]]] = {}
    for port in {(port.guid, port.port): port for port in counters.ports}.values():
        if end := next(filter(None, map(ends.get, _spellings(port, switch_of))), None):
            link = links[end[0]]
            # Which end of a trunk is the lower may change, but its key does not.
            side = end[1] != (isinstance(link, Trunk) and not end[0].startswith(f"{link.switch}/"))
            found.setdefault(end[0], Counter()).update({(int(side), name): n for name, n in port.counts.items()})
    return {**found}


def _spellings(port: PortErrors, switch_of: Mapping[str, str]) -> list[tuple[str, int]]:
    """Older adapters count their ports' GUIDs up from their own, and those of XDR have a port for each plane."""
    switch, counted_from = f"S-{port.guid}", f"{max(int(port.guid, 16) - port.port, 0):016x}"
    names = (switch_of.get(switch, switch), port.description, port.guid, counted_from)
    return [*((name, port.port) for name in names), *([(port.description, 1), (port.guid, 1)] if switch_of else ())]


def _growth(before: _Counts, after: _Counts) -> _Counts:
    """If any counter of a port went down, that port was reset, and its others start afresh too."""
    reset = {side for (side, name), count in before.items() if after.get((side, name), count) < count}
    return {
        key: more for key, count in after.items() if key[0] not in reset and (more := count - before.get(key, 0)) > 0
    }


def _restarted(links: Mapping[str, _Link], grown: Mapping[str, _Counts]) -> set[str]:
    """The cables of each host or switch whose links all went down, as they do when it restarts."""
    downs = {key: max(counts.get((side, _DOWNED), 0) for side in (0, 1)) for key, counts in grown.items()}
    if not (bounced := {key for key, times in downs.items() if 0 < times <= FLAPS}):
        return set()
    of_device: dict[str, set[str]] = {}
    for key, link in links.items():
        for device in (link.switch, link.peer if isinstance(link, Trunk) else link.host or link.guid):
            of_device.setdefault(device, set()).add(key)
    return set[str]().union(*(keys for keys in of_device.values() if keys <= bounced))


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
    return ", ".join(f"{name} at {devices[side]}{verb} {count:,}" for (side, name), count in sorted(counts.items()))


def _problem(fabric: CabledFabric, link: _Link, said: str, severity: Severity) -> Problem:
    cable = fabric.shown(link)
    if isinstance(link, Trunk):
        return Problem("link-errors", one_line(f"{cable}: {said}"), (), (link.switch, link.peer), severity, (cable,))
    nodes = (fabric.node_of[link.host],) if link.host in fabric.node_of else ()
    return Problem("link-errors", one_line(f"{cable}: {said}"), nodes, (link.switch,), severity, (cable,))
