"""Writes what `ibnetdiscover` and `ibqueryerrors` would print for the demo's fabric."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

_RATE = "4xNDR"


class Device(NamedTuple):
    is_switch: bool
    number: int
    name: str

    @property
    def guid(self) -> str:
        return f"{0xDE00 << 48 | (not self.is_switch) << 16 | self.number:016x}"

    @property
    def id(self) -> str:
        return f'"{"S" if self.is_switch else "H"}-{self.guid}"'

    @property
    def description(self) -> str:
        return f'"MF0;{self.name}:MQM9700/U1"' if self.is_switch else f'"{self.name} mlx5_0"'

    def port(self, number: int) -> str:
        return f"[{number}]" if self.is_switch else f"[{number}]({self.guid})"


class Cable(NamedTuple):
    one: tuple[Device, int]
    other: tuple[Device, int]


def capture_of(cables: Iterable[Cable]) -> str:
    ports: defaultdict[Device, dict[int, str]] = defaultdict(dict)
    for one, other in cables:
        for (near, near_port), (far, far_port) in ((one, other), (other, one)):
            far_end = f"{far.id}{far.port(far_port)}\t# {far.description} lid {far.number} {_RATE}"
            ports[near][near_port] = f"{near.port(near_port)}\t{far_end}\n"
    records = []
    for device in sorted(ports, key=lambda device: device.guid):
        kind = "Switch\t64" if device.is_switch else "Ca\t1"
        lines = "".join(line for _, line in sorted(ports[device].items()))
        records.append(f"{kind} {device.id}\t# {device.description}\n{lines}")
    return "\n".join(records)


def counters_of(cables: Iterable[Cable], symbol_errors: Mapping[str, int]) -> str:
    """`symbol_errors` has, by node, what the switch at the other end of its cable has counted."""
    cables = list(cables)
    reports = [
        f"Errors for 0x{switch.guid} {switch.description}\n"
        f"   GUID 0x{switch.guid} port {port}: [SymbolErrorCounter == {symbol_errors[host.name]}]\n"
        for (switch, port), (host, _) in cables
        if host.name in symbol_errors
    ]
    devices = {device for cable in cables for device, _ in (cable.one, cable.other)}
    return "".join(reports) + f"\n## Summary: {len(devices)} nodes checked, {len(reports)} bad nodes found\n"
