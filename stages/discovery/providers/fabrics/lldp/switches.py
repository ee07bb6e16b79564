"""Which of the neighbours that the nodes hear are switches, and which are one and the same switch."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec.structs import replace

from pipeline.model.host_names import match_names
from pipeline.text import some
from stages.discovery.providers.fabrics.lldp.neighbours import Neighbour, hashed_id

_SWITCH_PORT = re.compile(r"(?:swp|Ethernet)[0-9]").match


def only_switches(heard: Mapping[str, Sequence[Neighbour]], nodes: Collection[str]) -> dict[str, list[Neighbour]]:
    """Each node's neighbours, without BMCs, the firmware of network cards and other hosts."""
    # A host that forwards packets, as every Kubernetes Node does, announces itself as a router.
    hosts = match_names({each.name for own in heard.values() for each in own if each.name}, nodes).nodes
    heard = {node: [each for each in own if each.name not in hosts] for node, own in heard.items()}
    if posing := _switches_posing_as_stations(heard):
        # Capabilities then say nothing about any neighbour.
        heard = {
            node: [replace(each, role="switch" if each.chassis in posing else "") for each in own]
            for node, own in heard.items()
        }
    return {node: without_stations(own) for node, own in heard.items()}


def without_stations(neighbours: Sequence[Neighbour]) -> list[Neighbour]:
    """One that announces no capability counts only on an interface where no other says that it is a switch."""
    settled = {each.interface for each in neighbours if each.role == "switch"}
    return [each for each in neighbours if each.role == "switch" or not (each.role or each.interface in settled)]


def why_unsettled(switches: Sequence[Neighbour]) -> str:
    """Empty unless a cable seems to have just been moved. Two switches that both stay are both real, as on a bond."""
    for interface in sorted({each.interface for each in switches if each.is_new}):
        there = [each for each in switches if each.interface == interface]
        if len({each.name or each.chassis for each in there}) > 1:
            heard = some(sorted({each.name or each.chassis for each in there}))
            return f"it hears {heard} on {interface}, as it does for two minutes after a cable is moved"
    return ""


def _switches_posing_as_stations(heard: Mapping[str, Sequence[Neighbour]]) -> set[str]:
    """lldpd says Station on a switch whose forwarding Linux does not see. Its ports still give it away."""
    ports: dict[str, dict[str, str]] = {}
    for node, own in heard.items():
        for each in own:
            if each.role == "switch":
                return set()
            if each.role:
                ports.setdefault(each.chassis, {})[each.port] = node
    return {
        chassis for chassis, nodes in ports.items() if len(set(nodes.values())) > 1 or any(map(_SWITCH_PORT, nodes))
    }


def switch_ids(neighbours: Iterable[Neighbour]) -> dict[str, str]:
    """By chassis ID. NX-OS sends each port's own address as that, so its name and management address identify it."""
    ids: dict[str, str] = {}
    namesakes: dict[tuple[str, str], set[tuple[str, str]]] = {}
    for each in neighbours:
        if each.chassis not in ids:
            ids[each.chassis] = each.switch
        if each.name and each.address:
            namesakes.setdefault((each.name, each.address), set()).add((each.chassis, each.port))
    for (name, address), ends in sorted(namesakes.items()):
        chassis, ports = {one for one, _ in ends}, {port for _, port in ends}
        # Switches left with their factory name and address each have several ports, and the same ones.
        are_several = len(ends) > max(len(chassis), len(ports))
        if len(chassis) > 1 and not are_several:
            ids |= dict.fromkeys(chassis, hashed_id(f"{name} {address}"))
    return ids
