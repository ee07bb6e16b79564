"""Whose adapter is it? Its description usually starts with the host's name, but not until the host has set it."""

import re
from collections.abc import Collection, Iterator
from functools import cache, partial
from itertools import chain, starmap

from pipeline.model.cabling import Cabling, HostCable, Trunk
from pipeline.model.topology import is_host_name
from pipeline.text import quoted
from stages.discovery.providers.fabrics.infiniband.records import hardware_of
from stages.discovery.providers.fabrics.infiniband.scan import Scan, Switch, guid_and_port

# How descriptions from the factory start, and what is left of one that was set while the host had no name.
_FACTORY = re.compile(
    r"MT\d{4,5}|Mellanox|MELLANOX|NVIDIA|Nvidia|QLogic|Intel|Voltaire|Cornelis|ConnectX.*|BlueField.*|Quantum.*"
    r"|HCA-\d+|(?:mlx\d|hfi\d)_\d+|(?:qib|mthca)\d+|(?i:localhost\d?(?:\..*)?)"
).fullmatch
# What a fresh system calls itself. These count only if a node really has the name.
_PLACEHOLDERS = frozenset({"ubuntu", "debian", "fedora", "centos", "linux", "unknown", "none"})
# Adapters that are part of a switch or gateway.
_BUILT_IN = re.compile(r"Aggregation Node|SHARP|SHArP|/GW|Gateway").search
_MANAGED_SWITCH = re.compile(r"MF\d+;([^:]+):[^/]*(?:/U1|(/.*))?").fullmatch
_MODEL = re.compile(r"MF\d+;[^:]+:([^/]+)").match


def cabling_of(scan: Scan, node_names: Collection[str] = ()) -> Cabling:
    hosts = {
        switch_id: [description.partition(" ")[0] for description in switch.adapters.values()]
        for switch_id, switch in scan.switches.items()
        if switch.adapters
    }
    doubtful = {word for word in set[str]().union(*hosts.values()) if not names_a_host(word, node_names)}
    unnamed: dict[str, list[str]] = {}
    for switch_id in hosts if doubtful else ():
        if not doubtful.isdisjoint(hosts[switch_id]):
            hosts[switch_id] = []
            for key, description in scan.switches[switch_id].adapters.items():
                word = (description.split() or [""])[0]
                if names_a_host(word, node_names):
                    hosts[switch_id].append(word)
                elif not _BUILT_IN(description):
                    label = f"0x{guid_and_port(key)[0]:016x} {quoted(' '.join(description.split()))}"
                    unnamed.setdefault(switch_id, []).append(label)
    return Cabling(
        hosts,
        {switch_id: switch.peers for switch_id, switch in scan.switches.items()},
        partial=scan.partial,
        descriptions={switch_id: switch_name(switch.description) for switch_id, switch in scan.switches.items()},
        unnamed=unnamed,
        cables=_Cables(scan, node_names),
        aliases={key: (one.description, one.own_description, *one.chips) for key, one in scan.switches.items()},
        read_models=partial(_models, scan),
    )


def _models(scan: Scan) -> dict[str, str]:
    """The ID of a device's chip, if the format has it, and the model that a managed switch names."""
    models = hardware_of(scan, "devid")
    for key, switch in scan.switches.items():
        named = _MODEL(switch.own_description or switch.description)
        models[key] = models.get(key.removeprefix("S-"), "") + (named[1] if named else "")
    return models


class _Cables:
    """A scan's cables, made only when they are read."""

    def __init__(self, scan: Scan, node_names: Collection[str]) -> None:
        self._scan, self._node_names = scan, node_names

    def __iter__(self) -> Iterator[HostCable | Trunk]:
        ids = {switch_id: switch_id for switch_id in self._scan.switches}
        host_of = cache(lambda word: word if names_a_host(word, self._node_names) else "")
        tidied = cache(lambda text: " ".join(text.split()))

        def of_switch(switch_id: str, switch: Switch) -> list[HostCable | Trunk]:
            ports, adapters = list(switch.ports), switch.adapters
            cables: list[HostCable | Trunk] = [
                Trunk(switch_id, port, ids[far], far_port, rate) for port, far, far_port, rate in ports if far in ids
            ]
            # The format may give no ports, or a line may have been garbled.
            by_adapter = {port[1]: port for port in ports} if adapters else {}
            for key, description in adapters.items():
                port, _, far_port, rate = by_adapter.get(key) or (None, key, guid_and_port(key)[1], "")
                word, _, rest = description.strip().partition(" ")
                guid = key.partition('"')[0]
                if host := host_of(word):
                    cables.append(HostCable(switch_id, port, host, far_port, rate, tidied(rest), guid))
                elif not _BUILT_IN(description):
                    cables.append(HostCable(switch_id, port, "", far_port, rate, tidied(description), guid))
            return cables

        return chain.from_iterable(starmap(of_switch, self._scan.switches.items()))


def names_a_host(word: str, node_names: Collection[str] = ()) -> bool:
    if not is_host_name(word) or _FACTORY(word):
        return False
    return word not in _PLACEHOLDERS or word in node_names


def switch_name(description: str) -> str:
    """`leaf-1` for `MF0;leaf-1:MQM9700/U1`. The chips of a director keep their slot."""
    managed = _MANAGED_SWITCH(description := description.strip())
    return (managed[1] + (managed[2] or "") if managed else description)[:80]
