"""The format of `ibnetdiscover -p`: a line for each port, so that every cable is listed from both ends."""

import re
from collections.abc import Iterable

from stages.discovery.providers.fabrics.infiniband.scan import PortKey, Run, Scan, Switch, port_key

_END = r"(CA|SW|RT)[ \t]++[0-9]++[ \t]++([0-9]{1,3})[ \t]++0x([0-9a-f]{16})"
_CABLE = re.compile(
    rf"{_END}[^'\n-]{{0,80}}+-[ \t]*+{_END}"
    r"(?:[^'\n]{0,80}+'(.{0,200}?)'[ \t]*+-[ \t]*+'(.{0,200})'[ \t]*+(\)))?"
)


def read_ports(pieces: Iterable[bytes]) -> Run:
    """Each piece holds whole lines."""
    switches: dict[str, Switch] = {}
    peers: dict[str, set[str]] = {}
    adapters: dict[PortKey, tuple[str, str]] = {}
    listed: set[str] = set()
    awaited: set[str] = set()
    for piece in pieces:
        cables = _CABLE.findall(piece.decode(errors="replace"))
        for kind, port, guid, far_kind, far_port, far_guid, description, far_description, whole in cables:
            awaited.add(f"{far_port} 0x{far_guid}")
            # A cable's two lines are equally long, so a terminal that wraps one wraps both.
            if not whole:
                continue
            listed.add(f"{port} 0x{guid}")
            if kind != "SW":
                continue
            if (switch_id := f"S-{guid}") not in switches:
                switches[switch_id], peers[switch_id] = Switch(description, {}, ()), set()
            if far_kind == "SW":
                peers[switch_id].add(f"S-{far_guid}")
            elif far_kind == "CA":
                adapters[port_key(far_guid, far_port)] = switch_id, far_description
    for key, (switch_id, description) in adapters.items():
        switches[switch_id].adapters[key] = description
    for switch_id, switch in switches.items():
        switch.peers = tuple(peers[switch_id])
    return Run(Scan(switches), {end.partition(" ")[2] for end in awaited - listed})
