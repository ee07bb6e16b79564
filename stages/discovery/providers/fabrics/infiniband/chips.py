"""Quantum-X800: a scan shows each switch as four chips, and each cable as four links, one for each plane."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache

from msgspec.structs import replace

from pipeline.model.topology import is_host_name
from stages.discovery.providers.fabrics.infiniband.adapters import names_a_host, switch_name
from stages.discovery.providers.fabrics.infiniband.records import hardware_of
from stages.discovery.providers.fabrics.infiniband.scan import Scan, Switch, SwitchPort, port_key

_PLANES = 4
# The two chips of a Q3200 are separate switches.
_CHIP = re.compile(r"\s*+(MF\d+;[^:]+:Q34[^/]*)/U([1-4])\s*+").fullmatch


def with_whole_switches(scan: Scan) -> Scan:
    """A cable that has lost a plane is one link that is narrower."""
    chips = {
        key: found
        for key, one in scan.switches.items()
        if "Q34" in one.description and (found := _CHIP(one.description))
    }
    if not chips:
        return scan
    members = _by_switch(chips, scan)
    whole = {key: own for own, keys in members.items() for key in keys}
    planes = {key: int(found[2]) for key, found in chips.items()}
    seen = _planes_seen(scan, whole, planes)
    switches = {}
    for key, switch in scan.switches.items():
        if (own := whole.get(key)) and key == members[own][0]:
            unseen = _PLANES if scan.partial else _PLANES - len(seen[own])
            switch = _of_chips([(planes[chip], scan.switches[chip]) for chip in members[own]], whole, own, unseen)
            # In each way that a plan may write a GUID.
            names = tuple(start + chip[2:] for chip in members[own] for start in ("S-", "0x", "S", ""))
            switches[own] = replace(switch, description=f"{chips[key][1]}/U1", chips=names)
        elif key not in whole:
            peers = tuple({whole.get(peer, peer) for peer in switch.peers})
            ports = [(port, whole.get(far, far), far_port, rate) for port, far, far_port, rate in switch.ports]
            switches[key] = replace(switch, peers=peers, ports=ports)
    return replace(scan, switches=switches)


def _by_switch(chips: Mapping[str, re.Match[str]], scan: Scan) -> dict[str, list[str]]:
    """A switch's ID is what every chip shows: its system's GUID, or its name if the format has no such GUID."""
    systems = {f"S-{guid}": f"S-{system:0>16}" for guid, system in hardware_of(scan, "sysimgguid").items()}
    uses = Counter((found[1], found[2]) for found in chips.values())
    # Switches that were given the same name are told apart by their system.
    shared = {name for (name, _), count in uses.items() if count > 1}
    groups: dict[tuple[str, str], list[str]] = {}
    for key in sorted(chips, key=lambda key: chips[key][2]):
        groups.setdefault((name := chips[key][1], systems.get(key, key) if name in shared else ""), []).append(key)
    switches: dict[str, list[str]] = {}
    for (described, _), keys in groups.items():
        name = switch_name(f"{described}/U1")
        own = systems.get(keys[0]) or (name if described not in shared and is_host_name(name) else keys[0])
        is_taken = own in switches or (own in scan.switches and own not in keys)
        switches[keys[0] if is_taken else own] = keys
    return switches


def _planes_seen(scan: Scan, whole: Mapping[str, str], planes: Mapping[str, int]) -> dict[str, set[int]]:
    """By switch, the planes that have a cable in its subnet. Only those can be known to be lost."""
    peers: dict[str, set[str]] = {own: set() for own in whole.values()}
    cabled: dict[str, set[int]] = {own: set() for own in peers}
    for chip, own in whole.items():
        far = {whole[peer] for peer in scan.switches[chip].peers if peer in whole} - {own}
        peers[own] |= far
        if far or any(names_a_host(text.partition(" ")[0]) for text in scan.switches[chip].adapters.values()):
            cabled[own].add(planes[chip])
    seen: dict[str, set[int]] = {}
    for first in (own for own in peers if own not in seen):
        found, frontier = set[int](), {first}
        while frontier:
            seen |= dict.fromkeys(frontier, found)
            found.update(*(cabled[own] for own in frontier))
            frontier = set[str]().union(*(peers[own] for own in frontier)).difference(seen)
    return seen


def _of_chips(chips: Sequence[tuple[int, Switch]], whole: Mapping[str, str], own: str, unseen: int) -> Switch:
    links: dict[int, list[SwitchPort]] = {}
    described: dict[str, str] = {}
    for plane, chip in chips:
        # An adapter has a port for each plane.
        keys = {key: _first_port(key, plane) for key in chip.adapters}
        described |= {keys[key]: text for key, text in chip.adapters.items()}
        for port, far, far_port, rate in chip.ports:
            if far in keys:
                links.setdefault(port, []).append((port, keys[far], far_port if keys[far] == far else 1, rate))
            elif whole.get(far) != own:
                links.setdefault(port, []).append((port, whole.get(far, far), far_port, rate))
    ports = [(*planes[0][:3], _rate(tuple([one[3] for one in planes]), unseen)) for planes in links.values()]
    adapters = {far: described[far] for _, far, _, _ in ports if far in described} if ports else described
    peers = {whole.get(peer, peer) for _, chip in chips for peer in chip.peers} - {own}
    return Switch("", adapters, tuple(peers), ports)


def _first_port(key: str, plane: int) -> str:
    guid, _, port = key.partition('"[')
    return port_key(guid, "1") if port == str(plane) else key


@lru_cache(maxsize=256)
def _rate(rates: tuple[str, ...], unseen: int) -> str:
    """A plane that has trained to an older speed holds the others back."""
    if not all(rate.startswith("1x") for rate in rates) or (len(rates) == 1 and rates[0] != "1xXDR"):
        return rates[0]
    speed = next((rate for rate in rates if rate != "1xXDR"), "1xXDR").removeprefix("1x")
    return f"{min(len(rates) + unseen, _PLANES)}x{speed}"
