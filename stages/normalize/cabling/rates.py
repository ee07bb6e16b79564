"""What a link's rate is worth, and how much each group of switches has below and above it."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from pipeline.model.cabled_fabric import CabledFabric

# Gb/s of data on one lane.
_LANES = {"SDR": 2, "DDR": 4, "QDR": 8, "FDR10": 10, "FDR": 13.6, "EDR": 25, "HDR": 50, "NDR": 100, "XDR": 200}
# Before EDR, links were sold by their signalling rate, so QDR is 40G and FDR is 56G.
_AS_SOLD = _LANES | {"SDR": 2.5, "DDR": 5, "QDR": 10, "FDR": 14}
_INFINIBAND = re.compile(r"([0-9]{1,2})x([A-Z0-9]*)").fullmatch
_ETHERNET = re.compile(r"([0-9]{1,7}(?:\.[0-9]+)?)([MGT])").fullmatch


@lru_cache(maxsize=256)
def speed_of(rate: str) -> float:
    """In Gb/s, and zero if it is not known. A width alone counts in lanes, for providers that know no more."""
    if found := _INFINIBAND(rate):
        return int(found[1]) * (_LANES.get(found[2], 0) if found[2] else 1)
    if found := _ETHERNET(rate):
        return float(found[1]) * {"M": 0.001, "G": 1, "T": 1000}[found[2]]
    return 0


@lru_cache(maxsize=256)
def is_under(rate: str, wanted: str) -> bool:
    """Where only a link's width is known, its speed is not."""
    if (found := _INFINIBAND(rate)) and _ETHERNET(wanted):
        return 0 < int(found[1]) * _AS_SOLD.get(found[2], 0) < speed_of(wanted)
    return 0 < speed_of(rate) < speed_of(wanted) and not rate.endswith("x")


def oversubscription(fabrics: Sequence[CabledFabric], groups: Mapping[str, Sequence[str]]) -> dict[str, float]:
    """For each group that has uplinks, its bandwidth down divided by its bandwidth up."""
    ratios: dict[str, float] = {}
    for fabric in fabrics:
        in_tiers = {switch for tier in fabric.tiers for group in tier.switches.values() for switch in group}
        for group, switches in groups.items():
            is_here = group not in fabric.stand_ins and all(switch in fabric.trunks for switch in switches)
            if is_here and (ratio := _ratio(fabric, switches, in_tiers)):
                ratios.setdefault(group, ratio)
    return ratios


def _ratio(fabric: CabledFabric, switches: Iterable[str], in_tiers: set[str]) -> float:
    down, up, levels = list[str](), list[str](), fabric.levels
    # Above the spines, a switch that is in no tier joins no nodes, as a leaf with no hosts does not.
    for switch in switches:
        down += [cable.rate for cable in fabric.host_cables.get(switch, ())]
        for peer, trunks in fabric.trunks[switch].items():
            if trunks[0].port is None and trunks[0].peer_port is None and not trunks[0].rate:
                # Only that the two are joined is known, and not by how many cables.
                return 0
            if levels[peer] != levels[switch]:
                is_up = levels[peer] > levels[switch] and (not levels[switch] or peer in in_tiers)
                (up if is_up else down).extend([trunk.rate for trunk in trunks])
    if not up:
        return 0
    # Where a rate is not known, every cable counts the same.
    if not all(map(speed_of, {*down, *up})):
        return round(len(down) / len(up), 2)
    below, above = (sum(speed_of(rate) * n for rate, n in Counter(rates).items()) for rates in (down, up))
    return round(below / above, 2)
