"""Links that are slower than their neighbours. This needs no models of devices, which many providers do not know."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from pipeline.model.cabled_fabric import CabledFabric
from pipeline.model.cabling import HostCable, Trunk
from pipeline.model.host_names import family_of
from stages.normalize.cabling.likeness import A_KIND, is_service_name
from stages.normalize.cabling.rates import speed_of


class Slow(Struct, frozen=True, gc=False):
    cable: HostCable | Trunk
    # The rate that it is compared with.
    usual: str
    # False where other hardware would explain it too.
    is_fault: bool = True


def slower_than_neighbours(fabric: CabledFabric) -> Iterator[Slow]:
    yield from _HostLinks(fabric).slow()
    yield from _trunks(fabric)


def _usual(rates: Iterable[str]) -> str:
    ordered = sorted(rates, key=speed_of)
    return ordered[len(ordered) // 2]


def _is_fallback(rate: str, usual: str) -> bool:
    """A link that cannot train drops to one lane or to the lowest speed. Nobody builds that beside a modern link."""
    return (rate.startswith("1x") and not usual.startswith("1x")) or (
        rate.endswith("SDR") and speed_of(usual) > 4 * speed_of(rate)
    )


class _HostLinks:
    def __init__(self, fabric: CabledFabric) -> None:
        self._fabric = fabric
        unit_of = {switch: unit for unit, switches in fabric.tiers[0].switches.items() for switch in switches}
        self._units: dict[str, list[HostCable]] = {}
        for switch, cables in sorted(fabric.host_cables.items()):
            self._units.setdefault(unit_of.get(switch, switch), []).extend(c for c in cables if speed_of(c.rate))
        hosts = {cable.host for cables in self._units.values() for cable in cables}
        self._family = {host: family_of(host) for host in hosts}
        # The best that each adapter of each family does anywhere. A management port is slow on every host.
        self._best: dict[object, float] = {}
        for cables in self._units.values():
            for host, adapter, port, rate in {(self._family[c.host], c.adapter, c.host_port, c.rate) for c in cables}:
                self._best[host, adapter, port] = max(self._best.get((host, adapter, port), 0), speed_of(rate))

    def slow(self) -> Iterator[Slow]:
        for cables in self._units.values():
            if len({cable.rate for cable in cables}) > 1:
                yield from self._unit(cables)
            elif cables:
                yield from self._against_uplinks(cables)

    def _against_uplinks(self, cables: Sequence[HostCable]) -> Iterator[Slow]:
        """A lone host, or a leaf whose hosts have all fallen back, can only be compared with the switch's trunks."""
        trunks = self._fabric.trunks[cables[0].switch].values()
        best = max((trunk.rate for parallel in trunks for trunk in parallel), key=speed_of, default="")
        if speed_of(cables[0].rate) < speed_of(best) and _is_fallback(cables[0].rate, best):
            yield from (Slow(cable, best) for cable in cables)

    def _unit(self, cables: Sequence[HostCable]) -> Iterator[Slow]:
        hosts = Counter(self._family[host] for host in {cable.host for cable in cables})
        # Where every host has a name of its own, names say nothing about kinds.
        names_tell = max(hosts.values()) > 1
        kinds: dict[tuple[str, str], list[HostCable]] = {}
        for cable in cables:
            family = self._family[cable.host] if cable.host else cable.adapter
            family = family if names_tell or is_service_name(family) else ""
            kinds.setdefault((family, self._fabric.adapter_model(cable)), []).append(cable)
        overall = _usual(cable.rate for cable in cables)
        for kind in kinds.values():
            for cable, usual, is_fault in self._kind(kind, overall):
                yield Slow(cable, usual, is_fault or _is_fallback(cable.rate, usual))

    def _kind(self, cables: Sequence[HostCable], overall: str) -> Iterator[tuple[HostCable, str, bool]]:
        """Each slow cable, with the rate that it is compared with, and whether only a fault explains it."""
        of_kind = _usual(cable.rate for cable in cables)
        by_adapter: dict[object, list[HostCable]] = {}
        by_host: dict[str, list[str]] = {}
        for cable in cables:
            by_adapter.setdefault((cable.adapter, cable.host_port), []).append(cable)
            by_host.setdefault(cable.host, []).append(cable.rate)
        is_service = is_service_name(self._family[cables[0].host]) and len(by_host) < A_KIND
        for alike in by_adapter.values():
            rates = Counter(cable.rate for cable in alike)
            usual, first = _usual(rates.elements()), alike[0]
            best = self._best[self._family[first.host], first.adapter, first.host_port]
            if best >= speed_of(of_kind) or (len(by_host) == 1 and isinstance(first.host_port, int)):
                usual = max(usual, of_kind, key=speed_of)
            for cable in alike:
                own = by_host[cable.host]
                if speed_of(cable.rate) < speed_of(usual):
                    is_common = rates[cable.rate] >= A_KIND and rates[cable.rate] * 3 >= len(alike)
                    is_older_host = len(own) > 2 and len(set(own)) == 1
                    yield cable, usual, not (is_common or is_older_host or is_service or not cable.host)
                elif speed_of(cable.rate) < speed_of(overall) and isinstance(cable.host_port, int):
                    yield cable, overall, False


def _trunks(fabric: CabledFabric) -> Iterator[Slow]:
    """A link runs as fast as its older end can. What each end can do shows in its other links."""
    levels = fabric.levels
    best: dict[str, str] = {}
    # By switch and the level that they lead to.
    towards: dict[tuple[str, int], list[str]] = {}
    for switch, peers in fabric.trunks.items():
        rates = {cable.rate for cable in fabric.host_cables.get(switch, ())}
        for peer, trunks in peers.items():
            own = [trunk.rate for trunk in trunks]
            towards.setdefault((switch, levels[peer]), []).extend(own)
            rates.update(own)
        best[switch] = max(sorted(rates), key=speed_of, default="")
    best_towards = {
        key: max(sorted(set(rates)), key=speed_of) if len(rates) > 1 else best[key[0]] for key, rates in towards.items()
    }
    for trunk in fabric.each_cable():
        if isinstance(trunk, HostCable) or trunk.rate == best[trunk.switch] or not (speed := speed_of(trunk.rate)):
            continue
        near, far = trunk.switch, trunk.peer
        possible = min(best[near], best[far], key=speed_of)
        usual = min(best_towards[near, levels[far]], best_towards[far, levels[near]], key=speed_of)
        if speed < speed_of(usual):
            yield Slow(trunk, usual)
        elif speed < speed_of(possible) and _is_fallback(trunk.rate, possible):
            yield Slow(trunk, possible)
        elif speed < speed_of(possible) and speed < speed_of(best_towards[far, levels[near]]):
            yield Slow(trunk, possible, is_fault=False)
        elif speed < speed_of(beside := best_towards[near, levels[far]]) and not fabric.models.get(far):
            # Only its model could tell an older spine from one whose every link is slow.
            yield Slow(trunk, beside, is_fault=False)
