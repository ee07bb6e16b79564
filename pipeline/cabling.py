"""A fabric as its cables, before any tiers are made of it."""

from collections.abc import Mapping, Sequence

from msgspec import Struct


class Cabling(Struct, frozen=True):
    # By switch ID, the host at the end of each cable, spelt as the fabric spells it.
    hosts: Mapping[str, Sequence[str]]
    # By switch ID, the switches that it is cabled to. One direction is enough.
    peers: Mapping[str, Sequence[str]] = {}
    # Names that outputs should show in place of IDs.
    switch_names: Mapping[str, str] = {}
    # Why the scan may have missed cables. Empty when it is complete.
    partial: str = ""
