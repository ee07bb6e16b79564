"""A fabric as its cables, before any tiers are made of it."""

from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct

from pipeline.model.problems import Problem


class Cabling(Struct, frozen=True):
    """Only `hosts` is required. List every host that was seen: names are matched to nodes later."""

    # By switch ID, the host at the end of each cable, spelt as the fabric spells it.
    hosts: Mapping[str, Sequence[str]]
    # By switch ID, the switches that it is cabled to. One direction is enough.
    peers: Mapping[str, Collection[str]] = {}
    # Names that outputs should show in place of IDs.
    switch_names: Mapping[str, str] = {}
    # Why the scan may have missed cables. Empty when it is complete.
    partial: str = ""
    # What people call a switch, for messages only.
    descriptions: Mapping[str, str] = {}
    # By switch ID, a few words on each adapter that carries no host's name.
    unnamed: Mapping[str, Sequence[str]] = {}
    # By node, the leaf to place it with, whatever its cables say. Empty while that leaf is not on the fabric.
    pins: Mapping[str, str] = {}
    # What to say of a node if it gets no path, such as that it did not answer.
    reasons: Mapping[str, str] = {}
    problems: Sequence[Problem] = ()
    # How many of the outermost tiers to leave out. A leaf always stays.
    trim_tiers: int = 0
