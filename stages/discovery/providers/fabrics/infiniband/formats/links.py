"""From a list of cables, which is what most tools print, to a scan."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from pipeline.errors import InputError
from stages.discovery.providers.fabrics.infiniband.scan import Scan, Switch, SwitchPort, port_key

Kind = Literal["switch", "adapter", "router"]

SWITCHLESS = "the adapters are cabled to each other, with no switch between them, so there is no topology to describe"

# By a lane's speed in Gb/s. FDR10 signals at 10 as QDR does, and only some tools tell the two apart.
_SPEEDS = {"2.5": "SDR", "5": "DDR", "10": "QDR", "14": "FDR", "25": "EDR", "FDR10": "FDR10"}
_SPEEDS |= {"50": "HDR", "53": "HDR", "100": "NDR", "106": "NDR", "200": "XDR", "212": "XDR"}


class Port(Struct, frozen=True, gc=False):
    kind: Kind
    guid: int
    number: int
    description: str


# Two ends and a rate.
Link = tuple[Port, Port, str]


def rate_of(lanes: str, speed: str) -> str:
    """`4xHDR` for 4 lanes of `53.125` or `50` Gb/s. Empty if either is not known."""
    known = _SPEEDS.get(speed) or _SPEEDS.get(speed.partition(".")[0])
    return f"{lanes}x{known}" if lanes and known else ""


def scan_of(links: Iterable[Link], name: str, gap: str = "") -> Scan:
    """A cable may be listed from one end or from both. `gap` says why some may be missing."""
    seen: dict[int, dict[int, Link]] = {}
    has_direct_cables = False
    for one, other, rate in links:
        has_direct_cables |= one.kind == other.kind == "adapter"
        for near, far in ((one, other), (other, one)):
            if near.kind == "switch" and far.kind != "router":
                seen.setdefault(near.guid, {}).setdefault(near.number, (near, far, rate))
    if has_direct_cables and not seen:
        raise InputError(f"{name}: {SWITCHLESS}")
    if not seen:
        raise InputError(f"{name} lists no cable to an InfiniBand switch; save all of the tool's output")
    switches = {switch_id(guid): _switch([*cables.values()]) for guid, cables in seen.items()}
    return Scan(switches, gap and f"{name}: {gap}")


def switch_id(guid: int) -> str:
    return f"S-{guid:016x}"


def _switch(links: list[Link]) -> Switch:
    adapters, peers = {}, set()
    ports: list[SwitchPort] = []
    for near, far, rate in links:
        if far.kind == "switch":
            peers.add(key := switch_id(far.guid))
        else:
            adapters[key := port_key(f"{far.guid:016x}", str(far.number))] = far.description
        ports.append((near.number, key, far.number, rate))
    return Switch(links[0][0].description, adapters, tuple(peers), ports)
