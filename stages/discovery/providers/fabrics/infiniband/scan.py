"""What one or several runs of `ibnetdiscover` saw."""

from collections.abc import Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

# An adapter's port, as its GUID in hex, then `"[` and the port's number: the text that the default format has.
PortKey = str
# A switch's cabled port: its number, the far switch's ID or the far adapter's `PortKey`, the far port's number, and
# the rate, such as `4xNDR`. The rate is empty if it is not known.
SwitchPort = tuple[int, str, int, str]


def port_key(guid: str, port: str) -> PortKey:
    return f'{guid}"[{port}'


def guid_and_port(key: PortKey) -> tuple[int, int]:
    guid, _, port = key.partition('"[')
    return int(guid, 16), int(port)


class Switch(Struct, gc=False):
    description: str
    # The description of each adapter that is cabled to it.
    adapters: dict[PortKey, str]
    # The IDs of the switches that it is cabled to.
    peers: tuple[str, ...] = ()
    # Empty if the format gives no ports. Only an inspection reads them, so a reader may put off parsing them.
    ports: Iterable[SwitchPort] = ()
    # What it calls itself, if a name map has replaced that.
    own_description: str = ""
    # Each spelling of its chips' GUIDs, if it has a chip for each plane.
    chips: tuple[str, ...] = ()


class _BothSightings(Struct, frozen=True):
    earlier: Iterable[SwitchPort]
    later: Iterable[SwitchPort]

    def __iter__(self) -> Iterator[SwitchPort]:
        # A loop, since each host of a large cluster may have sent a sighting.
        sightings, rest = [self.later], self.earlier
        while isinstance(rest, _BothSightings):
            sightings.append(rest.later)
            rest = rest.earlier
        return iter({port[0]: port for ports in (rest, *reversed(sightings)) for port in ports}.values())


class Scan(Struct):
    # By ID: `S-` and the GUID as 16 lower-case hex digits.
    switches: dict[str, Switch] = {}
    # Why it may have missed something. Empty when it is complete.
    partial: str = ""
    # The text that it was read from, if that tells each device's model. It is searched only when those are needed.
    texts: tuple[memoryview, ...] = ()

    def size(self) -> int:
        """Its number of adapter ports, for `compute`."""
        return sum(len(switch.adapters) for switch in self.switches.values())

    def add(self, switch_id: str, switch: Switch) -> None:
        """A switch that was seen before has the cables of both sightings."""
        if known := self.switches.get(switch_id):
            peers = tuple({*known.peers, *switch.peers})
            ports = _BothSightings(known.ports, switch.ports)
            switch = Switch(switch.description or known.description, known.adapters | switch.adapters, peers, ports)
        self.switches[switch_id] = switch


class Run(Struct, frozen=True):
    """One run as a reader found it."""

    scan: Scan
    # The devices that a port leads to but that are not listed themselves, as the text spells them.
    unrecorded: set[str]


def merge_scans(scans: Iterable[Scan]) -> Scan:
    """One scan of several. Gaps in one are forgiven if complete ones cover its switches.

    An adapter that two scans saw in different places is where the later one saw it.
    """
    scans = list(scans)
    if len(scans) == 1:
        return scans[0]
    merged, covered = Scan(texts=tuple(text for scan in scans for text in scan.texts)), set[str]()
    place: dict[PortKey, str] = {}
    for scan in scans:
        for switch_id, switch in scan.switches.items():
            merged.add(switch_id, switch)
            place.update(dict.fromkeys(switch.adapters, switch_id))
        if not scan.partial:
            covered.update(scan.switches)
    for switch_id, switch in merged.switches.items():
        adapters = {key: description for key, description in switch.adapters.items() if place[key] == switch_id}
        merged.switches[switch_id] = replace(switch, adapters=adapters)
    gaps = (
        scan.partial for scan in scans if scan.partial and not (scan.switches and covered.issuperset(scan.switches))
    )
    merged.partial = next(gaps, "")
    return merged
