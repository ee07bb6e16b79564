"""Matches a plan's devices and ports to a fabric's."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, lru_cache

from pipeline.model.cabled_fabric import CabledFabric
from pipeline.model.cabling import HostCable
from pipeline.model.host_names import family_of, match_names
from pipeline.model.problems import Port
from stages.normalize.cabling.likeness import natural, ports_in_use
from stages.normalize.cabling.plans.model import ADAPTER, Plan, PlannedCable, on_adapter

# A switch's ID with its port, or a host with its adapter and that adapter's port. A device that is not on the fabric
# keeps the plan's name, in lower case.
Spot = tuple[str, str, Port]

_BLADE = re.compile(r"blade[ _]*(\d{1,3})[ _/]*port[ _]*(?:(\d{1,2})/)?(\d{1,3})").fullmatch
_BOARD = re.compile(r"l(\d{1,3})/(?:u(\d{1,2})/)?p(\d{1,3})").fullmatch
# A cage and the port in it, and perhaps the half of that: `sw3p2s1`, or with the slot `1/3/2/1`.
_CAGED = re.compile(r"sw(\d{1,3})p(\d)(?:s(\d))?|(?:ib ?)?1/(\d{1,3})/(\d)(?:/(\d))?").fullmatch
_NUMBER = re.compile(r"(?:port|(?:u1/)?p|ib)?[ _]*(?:(\d{1,3})/)?(\d{1,3})").fullmatch
_NUMBERED_ADAPTER = re.compile(r"(mlx5_|hca-|port ?|p|u|)(\d{1,3})").fullmatch
_COUNTED = re.compile(r"(?:port ?|p|ib|hca ?)?(\d{1,3})(?:/p(\d))?", re.IGNORECASE).fullmatch
_DESCRIPTION = re.compile(rf"([^ :/]+)[ :/]+({ADAPTER})", re.IGNORECASE).fullmatch
_IS_GUID = re.compile(r"0x[0-9a-f]{6,16}|[0-9a-f]{16}", re.IGNORECASE).fullmatch
_MANAGED = re.compile(r"mf\d+;([^:]+):.*/u1").fullmatch
_WITH_PORT = re.compile(r"(.+?)(?:[/:]p?| ?/ ?p?| p| port ?)(\d)").fullmatch
# Switches whose cages hold one port each. There `1/2` is the slot and the port.
_SINGLE_CAGES = re.compile(r"QM87|SB7|SX6|IS5", re.IGNORECASE).search
_SPLITS = re.compile(r"QM[89]7", re.IGNORECASE).search


def by_host(plan: Plan) -> tuple[Plan, set[str]]:
    """The plan and its devices, where a device such as `gpu01 mlx5_0` has become a host and its port."""
    devices = {cable.device for cable in plan.cables} | {cable.far_device for cable in plan.cables}
    if not (described := {found[0]: found for found in map(_DESCRIPTION, devices) if found}):
        return plan, devices

    def end(device: str, port: str) -> tuple[str, str]:
        return (found[1], on_adapter(found[2], port)) if (found := described.get(device)) else (device, port)

    cables = [
        PlannedCable(*end(row.device, row.port), *end(row.far_device, row.far_port), row.location, row.far_location)
        for row in plan.cables
    ]
    return Plan(cables, plan.switch_names), {end(device, "")[0] for device in devices}


class Names:
    def __init__(self, fabrics: Sequence[CabledFabric], devices: Collection[str], plan: Plan) -> None:
        self.fabric_of = {switch: fabric for fabric in reversed(fabrics) for switch in fabric.trunks}
        self.host_cables: dict[str, list[HostCable]] = {}
        # The name under which each spelling's cables are kept: its node's, if it is one.
        self.host_of: dict[str, str] = {}
        for fabric in fabrics:
            for cables in fabric.host_cables.values():
                for cable in cables:
                    if not (host := self.host_of.get(cable.host)):
                        host = fabric.node_of.get(cable.host, cable.host) or f"0x{cable.guid:0>16}"
                        self.host_of[cable.host] = cable.host and host
                    self.host_cables.setdefault(host, []).append(cable)
        self._called: dict[str, set[str]] = {}
        for switch, fabric in self.fabric_of.items():
            for name in _names_of(fabric, switch):
                self._called.setdefault(name, set()).add(switch)
        self._chips = {
            (chip.director.lower(), chip.slot, chip.unit): switch
            for fabric in fabrics
            for switch, chip in fabric.chips.items()
            if chip.board == "L"
        }
        self._rows, self._planned_names = plan.cables, plan.switch_names
        self._known_cages: dict[str, tuple[int, bool]] = {}
        # The switch or the host that each of the plan's devices stands for.
        self.switches = {device: found for device in devices if (found := self._switch(device))}
        others = [device for device in devices if device not in self.switches]
        spelt = match_names(others, self.host_of.keys() - {""}).nodes
        self.hosts = {device: self.host_of[spelling] for device, spelling in spelt.items()}
        self._adapters = _by_guid(others, self.host_cables)
        self.hosts |= match_names(set(others) - spelt.keys(), self.host_cables.keys()).nodes

    def is_present(self, device: str) -> bool:
        return device in self.fabric_of or device in self.host_cables

    def is_ambiguous(self, device: str) -> bool:
        return len(self._called.get(device.lower(), ())) > 1

    def spot(self, device: str, port: str) -> Spot:
        if (switch := self.switches.get(device)) and (number := plain_number(port)):
            return switch, "", number
        if device in self._adapters:
            owner, cable = self._adapters[device]
            return owner, cable.adapter, plain_number(port) or None
        if host := self.hosts.get(device):
            if (counted := _COUNTED(port)) and (adapter := self._counted.get(host, {}).get(int(counted[1]))):
                return host, adapter, int(counted[2]) if counted[2] else None
            return _host_spot(host, self.host_cables[host], _without_host(device, port))
        if blade := _BLADE(port.lower()) or _BOARD(port.lower()):
            slot, unit = int(blade[1]), int(blade[2] or 1)
            director = device.lower().partition(".")[0]
            return self._chips.get((director, slot, unit)) or f"{director}/l{slot:02}/u{unit}", "", int(blade[3])
        if switch:
            return switch, "", _switch_port(port, *self._cages(switch))
        return self._planned_names.get(device, device).lower(), "", _switch_port(_without_host(device, port), 2, False)

    @cached_property
    def _counted(self) -> dict[str, dict[int, str]]:
        """By host, the adapter that each of the plan's numbers stands for. The driver's own numbers may have gaps."""
        numbers: dict[str, set[int]] = {}
        for row in self._rows:
            for device, port in ((row.device, row.port), (row.far_device, row.far_port)):
                if device in self.hosts and (counted := _COUNTED(port)):
                    numbers.setdefault(self.hosts[device], set()).add(int(counted[1]))
        # A plan of the compute fabric does not count the adapters for storage.
        subnet = {switch: fabric.subnet[switch] for switch, fabric in self.fabric_of.items()}
        planned = {subnet[switch] for switch in self.switches.values()}
        own = {
            host: frozenset(c.adapter for c in self.host_cables[host] if c.adapter and subnet[c.switch] in planned)
            for host in numbers
        }
        kinds = Counter((family_of(host), frozenset(numbers[host]), adapters) for host, adapters in own.items())
        builds: dict[str, list[dict[int, str]]] = {}
        for (family, ports, adapters), _ in sorted(kinds.most_common(), key=lambda pair: len(pair[0][1])):
            if len(ports) == len(adapters):
                build = dict(zip(sorted(ports), sorted(adapters, key=natural), strict=True))
                builds.setdefault(family, []).append(build)

        def build_of(host: str) -> dict[int, str]:
            """A host that lacks a link or a row is counted as the whole ones of its family are."""
            alike = builds.get(family_of(host), ())
            return next((one for one in alike if one.keys() >= numbers[host] and own[host] <= {*one.values()}), {})

        return {host: build_of(host) for host in numbers}

    def _cages(self, switch: str) -> tuple[int, bool]:
        """How many ports a cage holds, which is 0 on Ethernet, and whether each port is split in two."""
        if switch not in self._known_cages:
            fabric = self.fabric_of[switch]
            ports, model = ports_in_use(fabric, switch), " ".join(fabric.cabling.aliases.get(switch, ()))
            size = 0 if any(isinstance(port, str) for port in ports) else 1 if _SINGLE_CAGES(model) else 2
            # A switch that is set up for splitting numbers all of its ports as if they were split.
            highest = max((port for port in ports if isinstance(port, int)), default=0)
            self._known_cages[switch] = size, bool(_SPLITS(model)) and highest > (41 if size == 1 else 65)
        return self._known_cages[switch]

    def _switch(self, device: str) -> str | None:
        for name in (device.lower(), self._planned_names.get(device, "").lower(), device.lower().partition(".")[0]):
            if len(found := self._called.get(name, ())) == 1:
                return min(found)
        return None


def _by_guid(devices: Collection[str], cables: Mapping[str, Sequence[HostCable]]) -> dict[str, tuple[str, HostCable]]:
    """A plan may give an adapter's GUID in place of its host."""
    if not (guids := {device: device.lower().removeprefix("0x").zfill(16) for device in devices if _IS_GUID(device)}):
        return {}
    owners = {cable.guid.zfill(16): (host, cable) for host, own in cables.items() for cable in own if cable.host}
    return {device: owners[guid] for device, guid in guids.items() if guid in owners}


def _names_of(fabric: CabledFabric, switch: str) -> set[str]:
    cabling = fabric.cabling
    given = (
        switch,
        cabling.descriptions.get(switch, ""),
        cabling.switch_names.get(switch, ""),
        *cabling.aliases.get(switch, ()),
    )
    names = {" ".join(name.lower().split()) for name in given}
    names |= {name.partition(".")[0] for name in names}
    if switch not in fabric.chips:
        names |= {managed[1] for name in names if (managed := _MANAGED(name))}
    if switch.startswith("S-"):
        names |= {f"0x{switch[2:]}", f"s{switch[2:]}", switch[2:]}
    return names - {""}


@lru_cache(maxsize=1024)
def plain_number(text: str) -> int:
    """Zero for anything but a port such as `21` or `Port 21`."""
    found = _NUMBER(text.lower())
    return int(found[2]) if found and not found[1] else 0


@lru_cache(maxsize=1024)
def _switch_port(text: str, cage_size: int, is_split: bool) -> Port:
    text = text.lower().removeprefix("port ")
    if not cage_size:
        return text
    if found := _CAGED(text):
        cage, number, half = (int(found[index] or found[index + 3] or 0) for index in (1, 2, 3))
    elif (found := _NUMBER(text)) and not found[1]:
        return int(found[2])
    elif found:
        cage, number, half = int(found[1]), int(found[2]), 0
        if cage == 1 and (cage_size == 1 or number > 2):
            # That was the slot.
            return 2 * number - 1 if is_split and cage_size == 1 else number
    if not found or not 0 < number <= 2:
        return text
    # A single cage that is split has two ports, as a twin cage has.
    port = 2 * (cage - 1) + number
    return 2 * (port - 1) + (half or 1) if half or (is_split and cage_size == 2) else port


def _without_host(device: str, port: str) -> str:
    first, _, rest = port.replace(":", " ", 1).partition(" ")
    return rest if rest and first.lower().partition(".")[0] == device.lower().partition(".")[0] else port


def _host_spot(host: str, cables: Sequence[HostCable], text: str) -> Spot:
    """The port is `None` where the plan names only the adapter."""
    if any(cable.adapter == text for cable in cables):
        return host, text, None
    text = text.lower()
    adapters = {cable.adapter.lower(): cable.adapter for cable in cables}
    for cable in cables:
        if isinstance(cable.host_port, str) and cable.host_port.lower() == text:
            return host, cable.adapter, cable.host_port
    if all(isinstance(cable.host_port, str) for cable in cables):
        return host, "", text
    if adapters.keys() == {""}:
        # The fabric does not say which of the host's adapters is which.
        return host, "", None
    port = None
    if text not in adapters and (both := _WITH_PORT(text)):
        text, port = both[1], int(both[2])
    # An adapter that its host has not renamed is `HCA-1` where the driver says `mlx5_0`.
    if text not in adapters and (numbered := _NUMBERED_ADAPTER(text)):
        index = int(numbered[2]) if numbered[1] == "mlx5_" else max(int(numbered[2]) - 1, 0)
        is_counted_from_one = all(adapter.startswith("hca-") for adapter in adapters)
        text = f"HCA-{index + 1}" if is_counted_from_one else f"mlx5_{index}"
    return host, adapters.get(text.lower(), text), port
