"""The problems that only earlier scans can show: a cable or a switch that has gone, and a link that comes and goes."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from pipeline.model.cabled_fabric import CabledFabric
from pipeline.model.cabling import HostCable, Trunk
from pipeline.model.hostlist import compress, expand
from pipeline.model.problems import Cable, Port, Problem, Severity
from pipeline.text import counted, one_line, some
from stages.normalize.cabling.likeness import listed, ports_in_use
from stages.normalize.tiers.graph import connected

# A link flaps once it has come back this often within the window, and until it has been steady for a while.
FLAPS = 3
FLAP_WINDOW = 6 * 3600.0
STEADY_SECONDS = 3600.0


class _Place(Struct, frozen=True, array_like=True):
    """A switch's port that a cable has left, and how many cables of that sort the switch had."""

    switch: str
    port: Port
    had: int


class GoneCable(Struct, frozen=True, omit_defaults=True):
    cable: Cable
    places: tuple[_Place, ...]
    node: str = ""
    # How many cables the node had.
    had: int = 0
    # Whether its node was down, or lost all of several links at once, as when it restarts. That is no flap.
    with_its_node: bool = False


class GoneSwitch(Struct, frozen=True):
    name: str
    is_leaf: bool
    # A host list of the nodes below it.
    nodes: str
    cables: int


class Flaps(Struct, frozen=True):
    link: GoneCable
    returns: tuple[float, ...]


class Losses(Struct, frozen=True, omit_defaults=True):
    """What one provider's fabric has lost. Users keep these in their state, so fields are only added."""

    cables: Sequence[GoneCable] = ()
    switches: Mapping[str, GoneSwitch] = {}
    flaps: Mapping[str, Flaps] = {}


def updated(
    losses: Losses,
    before: CabledFabric | None,
    fabric: CabledFabric,
    *,
    nodes: Collection[str],
    up: Collection[str],
    now: float,
) -> Losses:
    """After a complete scan. `nodes` have not left, and those in `up` are not down either."""
    cables, switches = list(losses.cables), dict(losses.switches)
    if before:
        cables += _gone_cables(before, fabric)
        switches |= {switch: _gone_switch(before, switch) for switch in before.trunks.keys() - fabric.trunks.keys()}
    remaining, back = [], []
    for gone in cables:
        if _is_back(gone, fabric):
            back.append(gone)
        else:
            remaining.append(replace(gone, with_its_node=True) if gone.node and gone.node not in up else gone)
    absent = {switch: gone for switch, gone in switches.items() if switch not in fabric.trunks}
    closed = _forgotten(absent, remaining, fabric, nodes)
    return Losses(
        [gone for gone in remaining if (not gone.node or gone.node in nodes) and not _ends_at(gone, closed)],
        {switch: gone for switch, gone in absent.items() if switch not in closed},
        _flaps(losses, back, now),
    )


def _ends_at(gone: GoneCable, switches: Collection[str]) -> bool:
    return any(place.switch in switches for place in gone.places)


def _flaps(losses: Losses, back: Sequence[GoneCable], now: float) -> dict[str, Flaps]:
    """A cable that comes back with its node or its switch has not flapped."""
    flaps = dict(losses.flaps)
    for gone in back:
        if not gone.with_its_node and not _ends_at(gone, losses.switches):
            earlier = flaps[key].returns if (key := str(gone.cable)) in flaps else ()
            flaps[key] = Flaps(gone, (*(at for at in earlier if at > now - FLAP_WINDOW), now)[-FLAPS:])
    return {key: one for key, one in flaps.items() if one.returns[-1] > now - FLAP_WINDOW}


def _forgotten(
    absent: Mapping[str, GoneSwitch], cables: Sequence[GoneCable], fabric: CabledFabric, nodes: Collection[str]
) -> set[str]:
    """A switch is forgotten when another has taken its name or most of its cables, or with its nodes."""
    left = Counter(place.switch for gone in cables for place in gone.places)
    names = set(fabric.names.values()) if absent else set()
    return {
        switch
        for switch, gone in absent.items()
        if gone.name in names or left[switch] * 2 < gone.cables or _have_left(gone.nodes, nodes)
    }


def _have_left(host_list: str, nodes: Collection[str]) -> bool:
    return bool(host_list) and not any(node in nodes for node in expand(host_list))


def _trunk_count(fabric: CabledFabric, switch: str) -> int:
    return sum(map(len, fabric.trunks[switch].values()))


def _gone_cables(before: CabledFabric, fabric: CabledFabric) -> Iterator[GoneCable]:
    """A cable that has only moved to another port is not gone. Nor is one of a host that is no node."""
    for node, had in before.node_cables.items():
        if (lost := len(had) - len(have := fabric.node_cables.get(node, ()))) > 0:
            adapters, switches = {(c.adapter, c.host_port) for c in have}, {(c.switch, c.port) for c in have}
            likely = sorted(
                had, key=lambda c: ((c.adapter, c.host_port) in adapters) + 2 * ((c.switch, c.port) in switches)
            )
            for cable in likely[:lost]:
                gone = GoneCable(
                    _absent(before, cable),
                    (_Place(cable.switch, cable.port, 0),),
                    node,
                    len(had),
                    lost > 1 and not have,
                )
                if not _is_back(gone, fabric):
                    yield gone
    for switch, peers in before.trunks.items():
        for peer, trunks in peers.items():
            remaining = fabric.trunks.get(switch, {}).get(peer, ())
            if len(remaining) < len(trunks) and switch < peer:
                ports = {trunk.port for trunk in remaining}
                for trunk in sorted(trunks, key=lambda trunk: trunk.port in ports)[: len(trunks) - len(remaining)]:
                    ends = (switch, trunk.port), (peer, trunk.peer_port)
                    lower_first = sorted(ends, key=lambda end: before.levels[end[0]])
                    gone = GoneCable(
                        _absent(before, trunk),
                        tuple(_Place(s, port, _trunk_count(before, s)) for s, port in lower_first),
                    )
                    if switch not in fabric.trunks or peer not in fabric.trunks or not _is_back(gone, fabric):
                        yield gone


def _absent(fabric: CabledFabric, cable: HostCable | Trunk) -> Cable:
    return Cable(fabric.shown(cable).ends)


def _gone_switch(before: CabledFabric, switch: str) -> GoneSwitch:
    levels, below, frontier = before.levels, set[str](), {switch}
    while frontier:
        below |= frontier
        frontier = {peer for one in frontier for peer in before.trunks[one] if levels[peer] < levels[one]}
    hosts = {cable.host for one in below for cable in before.host_cables.get(one, ())}
    own = sum(cable.host in before.node_of for cable in before.host_cables.get(switch, ()))
    nodes = compress({before.node_of[host] for host in hosts if host in before.node_of})
    return GoneSwitch(before.names[switch], not levels[switch], nodes, own + _trunk_count(before, switch))


def _is_back(gone: GoneCable, fabric: CabledFabric) -> bool:
    present = [place for place in gone.places if place.switch in fabric.trunks]
    if any(place.port is not None and place.port in ports_in_use(fabric, place.switch) for place in present):
        return True
    if gone.node:
        return len(fabric.node_cables.get(gone.node, ())) >= gone.had
    return any(_trunk_count(fabric, place.switch) >= place.had for place in present[:1])


def remembered_problems(losses: Losses, *, up: Collection[str], now: float) -> Iterator[Problem]:
    """`up` holds the nodes that have not left and are not down."""
    ties: dict[str, set[str]] = {switch: set() for switch in losses.switches}
    of_switch: dict[str, list[GoneCable]] = {}
    by_owner: dict[str, list[GoneCable]] = {}
    for gone in losses.cables:
        if absent := [place.switch for place in gone.places if place.switch in ties]:
            ties[absent[0]].update(absent)
            ties[absent[-1]].update(absent)
            of_switch.setdefault(absent[0], []).append(gone)
        elif not gone.node or gone.node in up:
            by_owner.setdefault(gone.node or str(gone.cable), []).append(gone)
    # Switches that were cabled to each other have gone for one reason.
    outages: dict[str, list[str]] = {}
    for switch, first in connected(sorted(ties), ties.__getitem__).items():
        outages.setdefault(first, []).append(switch)
    for switches in outages.values():
        yield from _missing_switch(sorted(switches), losses, [g for s in switches for g in of_switch.get(s, ())], up)
    yield from _flapping(losses, up, now)
    for cables in by_owner.values():
        message = (
            f"{listed(gone.cable for gone in cables)}: this was connected, and has gone. Check the cable and both ports"
        )
        yield _about_cables("missing-cable", message, cables)


def _flapping(losses: Losses, up: Collection[str], now: float) -> Iterator[Problem]:
    for one in losses.flaps.values():
        is_unsteady = len(one.returns) >= FLAPS and one.returns[-1] > now - STEADY_SECONDS
        if is_unsteady and (not one.link.node or one.link.node in up):
            message = f"{one.link.cable} keeps going down and coming back. Reseat or replace the cable"
            yield _about_cables("flapping-link", message, [one.link])


def _about_cables(kind: str, message: str, cables: Sequence[GoneCable]) -> Problem:
    switches = tuple(dict.fromkeys(place.switch for gone in cables for place in gone.places))
    nodes = (cables[0].node,) if cables[0].node else ()
    return Problem(kind, one_line(message), nodes, switches, cables=_shown(cables, is_back=kind == "flapping-link"))


def _shown(cables: Sequence[GoneCable], *, is_back: bool = False) -> tuple[Cable, ...]:
    return tuple(replace(gone.cable, state="found" if is_back else "missing") for gone in cables)


def _missing_switch(
    switches: Sequence[str], losses: Losses, cables: Sequence[GoneCable], up: Collection[str]
) -> Iterator[Problem]:
    gone = [losses.switches[switch] for switch in switches]
    below = {node for one in gone if one.nodes for node in expand(one.nodes)}
    if below and not any(node in up for node in below):
        return
    message = (
        f"{some([one.name for one in gone], 8)}: no longer on the fabric, with {counted(len(cables), 'cable')}. "
        "Check the switch's power and its uplinks"
    )
    nodes = tuple(sorted({one.node for one in cables if one.node in up}))
    severity: Severity = "fault" if below else "note"
    yield Problem("missing-switch", message, nodes, tuple(switches), severity, _shown(cables))
