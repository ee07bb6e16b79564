"""The format of `ibnetdiscover -p`: a line for each port, so that every cable is listed from both ends."""

import re
from collections.abc import Iterable
from functools import lru_cache

from stages.discovery.providers.fabrics.infiniband.scan import PortKey, Run, Scan, Switch, SwitchPort, port_key

_END = r"(CA|SW|RT)[ \t]++[0-9]++[ \t]++([0-9]{1,3})[ \t]++0x([0-9a-f]{16})"
_CABLE = re.compile(
    rf"{_END}([^'\n-]{{0,80}}+)-[ \t]*+{_END}"
    r"(?:[^'\n]{0,80}+'(.{0,200}?)'[ \t]*+-[ \t]*+'(.{0,200})'[ \t]*+(\)))?"
)


def read_ports(pieces: Iterable[bytes]) -> Run:
    """Each piece holds whole lines."""
    switches: dict[str, Switch] = {}
    peers: dict[str, set[str]] = {}
    ports: dict[str, dict[str, SwitchPort]] = {}
    adapters: dict[PortKey, tuple[str, str]] = {}
    listed: set[str] = set()
    awaited: set[str] = set()
    for piece in pieces:
        cables = _CABLE.findall(piece.decode(errors="replace"))
        for kind, port, guid, rate, far_kind, far_port, far_guid, description, far_description, whole in cables:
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
                peers[switch_id].add(far := f"S-{far_guid}")
            elif far_kind == "CA":
                adapters[far := port_key(far_guid, far_port)] = switch_id, far_description
            else:
                continue
            ports.setdefault(switch_id, {})[port] = int(port), far, int(far_port), _rate(rate)
    for key, (switch_id, description) in adapters.items():
        switches[switch_id].adapters[key] = description
    for switch_id, switch in switches.items():
        switch.peers, switch.ports = tuple(peers[switch_id]), [*ports.get(switch_id, {}).values()]
    return Run(Scan(switches), {end.partition(" ")[2] for end in awaited - listed})


@lru_cache(maxsize=64)
def _rate(text: str) -> str:
    found = re.search(r"([0-9]{1,2}x)\s*([A-Z]+[0-9]*)", text)
    return found[1] + found[2] if found else ""
