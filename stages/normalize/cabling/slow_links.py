"""Links that are slower than the site wants, or than like links are: one problem for each cause."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from operator import attrgetter

from pipeline.model.cabled_fabric import CabledFabric
from pipeline.model.cabling import HostCable, Trunk
from pipeline.model.host_names import family_of
from pipeline.model.problems import Problem
from pipeline.text import counted, one_line
from stages.normalize.cabling.likeness import listed, named, natural
from stages.normalize.cabling.rates import is_under, speed_of
from stages.normalize.cabling.slow_neighbours import Slow, slower_than_neighbours
from stages.normalize.cabling.units import Unit

_Link = HostCable | Trunk
# A device with this share of its links slow is itself the cause.
_MOST = 0.75


def slow_links(fabric: CabledFabric, units: Sequence[Unit], service: Collection[str], rate: str) -> Iterator[Problem]:
    """`service` holds the leaves that serve no compute node, and `rate` may be empty."""
    compute = {node for unit in units if unit.leaves[0] not in service for kind in unit.kinds for node in kind}
    slow = _each_slow(fabric, units, service, rate, compute)
    unit_of = {switch: unit for unit, switches in fabric.tiers[0].switches.items() for switch in switches}
    causes = _causes(fabric, [one for one in slow if one.is_fault], unit_of, compute)
    yield from (_fault(fabric, cause, group, rate) for cause, group in causes.items())
    notes: dict[object, list[Slow]] = {}
    # Notes go by switch or unit as faults do, but hosts and single cables are listed together.
    doubtful = [one for one in slow if not one.is_fault]
    for cause, group in _causes(fabric, doubtful, unit_of, compute).items():
        for one in group:
            is_whole = isinstance(cause, str) and cause not in fabric.node_cables
            place = cause if is_whole else (unit_of.get(one.cable.switch, one.cable.switch), type(one.cable))
            notes.setdefault((place, one.cable.rate, one.usual), []).append(one)
    yield from (_note(fabric, group) for group in notes.values())


def _each_slow(
    fabric: CabledFabric, units: Sequence[Unit], service: Collection[str], rate: str, compute: Collection[str]
) -> Collection[Slow]:
    """One for each cable, which is a fault if any comparison calls it one."""
    found = [*_under(rate, fabric, compute)] if rate else []
    rates = set(_rates(fabric))
    # No port has three lanes, so such a cable has lost a plane, however many others have too.
    if lost := {one: f"4{one[1:]}" for one in rates if one.startswith("3x")}:
        found += (Slow(cable, lost[cable.rate]) for cable in fabric.each_cable() if cable.rate in lost)
    if _differ(rates):
        found += slower_than_neighbours(fabric)
        # Comparing models takes long on a large fabric, where a few bad cables are mostly all that is slow.
        if _differ(Counter(_rates(fabric)) - _rates_of_faults(found)):
            found += _slower_than_their_models(fabric, units, service)
    slow: dict[_Link, Slow] = {}
    for one in sorted(found, key=lambda one: not one.is_fault):
        slow.setdefault(one.cable, one)
    return slow.values()


def _rates(fabric: CabledFabric) -> Iterator[str]:
    """A trunk counts at both of its ends."""
    trunks = chain.from_iterable(peers.values() for peers in fabric.trunks.values())
    return map(attrgetter("rate"), chain.from_iterable(chain(fabric.host_cables.values(), trunks)))


def _rates_of_faults(found: Iterable[Slow]) -> Counter[str]:
    links = {one.cable for one in found if one.is_fault}
    return Counter(link.rate for link in links for _ in range(1 + isinstance(link, Trunk)))


def _differ(rates: Iterable[str]) -> bool:
    return len({*map(speed_of, set(rates))} - {0}) > 1


def _under(rate: str, fabric: CabledFabric, compute: Collection[str]) -> Iterator[Slow]:
    """A host for login or storage is often given a slower link on purpose."""
    for switch, cables in fabric.host_cables.items():
        for cable in cables if fabric.subnet[switch] not in fabric.second else ():
            if is_under(cable.rate, rate):
                yield Slow(cable, rate, fabric.node_of.get(cable.host) in compute)


def _slower_than_their_models(fabric: CabledFabric, units: Sequence[Unit], service: Collection[str]) -> Iterator[Slow]:
    """Most links between the same two models of device run faster, on whichever leaf."""
    models, levels = fabric.models, fabric.levels
    rails = {node: unit.rails for unit in units for kind in unit.kinds[:1] for node in kind}
    families = {host: family_of(host) for host in fabric.node_of}
    alike: dict[tuple[object, ...], list[_Link]] = {}
    for cable in fabric.each_cable():
        if not (model := models.get(cable.switch)) or cable.switch in service or not speed_of(cable.rate):
            continue
        far: object = None
        if isinstance(cable, Trunk):
            far = models.get(cable.peer) and (
                models[cable.peer],
                levels[cable.switch],
                fabric.is_inside_director(cable),
            )
        elif (node := fabric.node_of.get(cable.host, "")) in rails:
            # One model of adapter is sold at two rates, so the hosts must be alike too.
            far = fabric.adapter_model(cable) or families[cable.host], cable.adapter, cable.host_port, rails[node]
        if far:
            alike.setdefault((model, far, fabric.subnet[cable.switch] in fabric.second), []).append(cable)
    for cables in alike.values():
        yield from _slower_than_most(fabric, cables)


def _slower_than_most(fabric: CabledFabric, cables: Sequence[_Link]) -> Iterator[Slow]:
    """Where only a third to a half run faster, the rest may be built that way, and are a note."""
    ordered = sorted(cables, key=lambda cable: speed_of(cable.rate))
    if ordered[0].rate == ordered[-1].rate:
        return
    most, many = ordered[(len(cables) - 1) // 2].rate, ordered[len(cables) * 2 // 3].rate
    best = {cable.switch: cable.rate for cable in ordered}
    for cable in cables:
        speed, beside = speed_of(cable.rate), best[cable.switch]
        usual = most if speed < speed_of(most) else many
        if isinstance(cable, Trunk) and speed_of(most) <= speed < speed_of(beside):
            # Nobody gives one switch uplinks of two rates to like switches.
            yield Slow(cable, beside)
        # An adapter may be of an older model, which only its neighbours can tell. A whole leaf has none that could.
        elif speed < speed_of(usual) and (
            isinstance(cable, Trunk) or fabric.adapter_model(cable) or speed_of(beside) < speed_of(usual)
        ):
            yield Slow(cable, usual, usual == most)


def _causes(
    fabric: CabledFabric, slow: Sequence[Slow], unit_of: Mapping[str, str], compute: Collection[str]
) -> dict[object, list[Slow]]:
    """By the name of the device or unit that is to blame, or else by the cable."""
    times = Counter(side for one in slow for side in _sides(fabric, one.cable))
    blamed = {side for side, count in times.items() if count > 1 and count >= _MOST * _size(fabric, *side, compute)}
    leaves: dict[str, list[str]] = {}
    for device in sorted({device for device, role in blamed if role != "host"}):
        leaves.setdefault(unit_of.get(device, device), []).append(device)
    weight = Counter[str]()
    for device, role in blamed:
        weight[unit_of.get(device, device)] += times[device, role]
    causes: dict[object, list[Slow]] = {}
    for one in slow:
        devices = [unit_of.get(side[0], side[0]) for side in _sides(fabric, one.cable) if side in blamed]
        device = max(devices, key=weight.__getitem__, default="")
        cause = named(fabric, leaves[device]) if device in leaves else fabric.node_of.get(device, device)
        causes.setdefault(cause or one.cable, []).append(one)
    return causes


def _sides(fabric: CabledFabric, cable: _Link) -> list[tuple[str, str]]:
    """The two devices, each with which of its links this is one of."""
    if isinstance(cable, Trunk):
        return [(cable.switch, "up"), (cable.peer, "down")]
    return [(cable.switch, "hosts"), *([(cable.host, "host")] if cable.host in fabric.node_of else ())]


def _size(fabric: CabledFabric, device: str, role: str, compute: Collection[str]) -> int:
    if role == "host":
        # A host can be to blame although its links to storage are well.
        cables = fabric.node_cables[fabric.node_of[device]]
        return sum(fabric.subnet[cable.switch] not in fabric.second for cable in cables) or len(cables)
    if role == "hosts":
        return sum(fabric.node_of.get(cable.host) in compute for cable in fabric.host_cables[device])
    levels, peers = fabric.levels, fabric.trunks[device]
    return sum(len(trunks) for peer, trunks in peers.items() if (levels[peer] < levels[device]) == (role == "down"))


def _fault(fabric: CabledFabric, cause: object, slow: Sequence[Slow], wanted: str) -> Problem:
    first = slow[0]
    usual = f"{wanted} is wanted" if first.usual == wanted else f"similar links run at {first.usual}"
    if len(slow) == 1:
        message = f"{fabric.shown(first.cable)} runs at {first.cable.rate}, where {usual}. Reseat or replace the cable"
    else:
        rates = " or ".join(sorted({one.cable.rate for one in slow}))
        message = (
            f"{cause}: {counted(len(slow), 'link')} run at {rates}, where {usual}. "
            "Check the settings and firmware of the ports, and the kind of cable"
        )
    return _problem(fabric, slow, message)


def _note(fabric: CabledFabric, slow: Sequence[Slow]) -> Problem:
    message = (
        f"{counted(len(slow), 'link')} at {slow[0].cable.rate} beside others at {slow[0].usual}: "
        f"{listed(fabric.shown(one.cable) for one in slow)}. This looks like another kind of hardware"
    )
    return _problem(fabric, slow, message)


def _problem(fabric: CabledFabric, slow: Sequence[Slow], message: str) -> Problem:
    links = [one.cable for one in slow]
    nodes = {fabric.node_of.get(link.host, "") for link in links if isinstance(link, HostCable)} - {""}
    switches = [s for link in links for s in (link.switch, link.peer if isinstance(link, Trunk) else link.switch)]
    return Problem(
        "slow-link",
        one_line(message),
        tuple(sorted(nodes)),
        tuple(dict.fromkeys(switches)),
        "fault" if slow[0].is_fault else "note",
        tuple(sorted(map(fabric.shown, links), key=natural)),
    )
