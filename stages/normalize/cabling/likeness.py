"""What makes devices alike, and what is usual among them."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable
from typing import TypeVar

from pipeline.model.cabled_fabric import CabledFabric
from pipeline.model.problems import Port
from pipeline.text import some

T = TypeVar("T", bound=Hashable)
N = TypeVar("N", int, float)

# That many hosts of one build are a kind of machine, and no accident.
A_KIND = 3

_NUMBERS = re.compile(r"[0-9]+")
is_service_name = re.compile(
    r"(?:^|[^a-z])(?:login|ufm|(?:open)?sm|mgmt|mgt|admin|head(?:node)?|master|slurm(?:ctld?)?|svc|service|"
    r"stor(?:age|e)?|oss|mds|nfs|nsd|gw|gateway|dtn)(?:[^a-z]|$)"
).search


def middle(values: Iterable[N]) -> N:
    """The median, and in a tie the higher: a fault takes something away, and seldom adds it."""
    ordered = sorted(values)
    return ordered[len(ordered) // 2]


def commonest(values: Iterable[T]) -> T | None:
    return next((value for value, _ in Counter(values).most_common(1)), None)


def natural(text: object) -> str:
    """A sort key under which port 2 comes before port 10."""
    return _NUMBERS.sub(lambda number: number[0].zfill(20), str(text))


def ports_in_use(fabric: CabledFabric, switch: str) -> set[Port]:
    trunks = (trunk.port for trunks in fabric.trunks[switch].values() for trunk in trunks)
    return {*trunks, *(cable.port for cable in fabric.host_cables.get(switch, ()))}


def named(fabric: CabledFabric, switches: Iterable[str]) -> str:
    return some(sorted((fabric.names.get(switch, switch) for switch in switches), key=natural), 8)


def listed(things: Iterable[object], limit: int = 4) -> str:
    return some([*map(str, things)], limit)
