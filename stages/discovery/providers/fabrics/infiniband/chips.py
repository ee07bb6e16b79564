"""Quantum-X800: a scan shows each switch as four chips, and each cable as four links, one for each plane."""

import re
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from stages.discovery.providers.fabrics.infiniband.records import hardware_of
from stages.discovery.providers.fabrics.infiniband.scan import Scan, Switch, SwitchPort, port_key

_PLANES = 4
# The two chips of a Q3200 are separate switches.
_CHIP = re.compile(r"\s*+(MF\d+;[^:]+:Q34[^/]*)/U([1-4])\s*+").fullmatch


def with_whole_switches(scan: Scan) -> Scan:
    """Each switch has the ID of its first chip. A cable that has lost a plane is one link that is narrower."""
    chips = {
        key: found
        for key, one in scan.switches.items()
        if "Q34" in one.description and (found := _CHIP(one.description))
    }
    if not chips:
        return scan
    members = {keys[0]: keys for keys in _by_switch(chips, scan)}
    whole = {key: first for first, keys in members.items() for key in keys}
    planes = {key: int(found[2]) for key, found in chips.items()}
    # Only a plane that the scan shows elsewhere can be known to be lost.
    unseen = _PLANES if scan.partial else _PLANES - len(set(planes.values()))
    switches = {}
    for key, switch in scan.switches.items():
        if key in members:
            switch = _of_chips([(planes[chip], scan.switches[chip]) for chip in members[key]], whole, key, unseen)
            switches[key] = replace(switch, description=f"{chips[key][1]}/U1", chips=tuple(members[key][1:]))
        elif key not in whole:
            peers = tuple({whole.get(peer, peer) for peer in switch.peers})
            ports = [(port, whole.get(far, far), far_port, rate) for port, far, far_port, rate in switch.ports]
            switches[key] = replace(switch, peers=peers, ports=ports)
    return replace(scan, switches=switches)


def _by_switch(chips: Mapping[str, re.Match[str]], scan: Scan) -> list[list[str]]:
    """Switches that were given the same name are told apart by their system's GUID."""
    named: dict[str, list[str]] = {}
    for key in sorted(chips, key=lambda key: chips[key][2]):
        named.setdefault(chips[key][1], []).append(key)
    shared = {name for name, keys in named.items() if len({chips[key][2] for key in keys}) < len(keys)}
    systems = hardware_of(scan, "sysimgguid") if shared else {}
    switches: dict[tuple[str, str], list[str]] = {}
    for name, keys in named.items():
        for key in keys:
            switches.setdefault((name, systems.get(key.removeprefix("S-"), key) if name in shared else ""), []).append(
                key
            )
    return [*switches.values()]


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
    ports = [(*planes[0][:3], _rate((rate for *_, rate in planes), unseen)) for planes in links.values()]
    adapters = {far: described[far] for _, far, _, _ in ports if far in described} if ports else described
    peers = {whole.get(peer, peer) for _, chip in chips for peer in chip.peers} - {own}
    return Switch("", adapters, tuple(peers), ports)


def _first_port(key: str, plane: int) -> str:
    guid, _, port = key.partition('"[')
    return port_key(guid, "1") if port == str(plane) else key


def _rate(planes: Iterable[str], unseen: int) -> str:
    """A plane that has trained to an older speed holds the others back."""
    rates = [*planes]
    if not all(rate.startswith("1x") for rate in rates) or (len(rates) == 1 and rates[0] != "1xXDR"):
        return rates[0]
    speed = next((rate for rate in rates if rate != "1xXDR"), "1xXDR").removeprefix("1x")
    return f"{min(len(rates) + unseen, _PLANES)}x{speed}"
