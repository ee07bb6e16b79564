"""A fabric as its cables, before any tiers are made of it."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from msgspec import Struct

from pipeline.model.counters import Counters
from pipeline.model.problems import Port, Problem


class HostCable(Struct, frozen=True, gc=False):
    """A cable from a switch to a host. What is not known is left out."""

    switch: str
    port: Port
    # Spelt as in `Cabling.hosts`. Empty if the adapter carries no host's name.
    host: str
    host_port: Port = None
    # Such as `4xNDR` or `400G`.
    rate: str = ""
    # Such as `mlx5_0`. Empty on Ethernet, where `host_port` names the interface.
    adapter: str = ""
    # The adapter's, in hex. It stands for one that carries no host's name.
    guid: str = ""


class Trunk(Struct, frozen=True, gc=False):
    """A cable between two switches. It may be listed from one end or from both."""

    switch: str
    port: Port
    peer: str
    peer_port: Port = None
    rate: str = ""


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
    # The cables behind `hosts` and `peers`, with their ends. Only an inspection reads them, maybe more than once.
    cables: Iterable[HostCable | Trunk] = ()
    # By switch ID, further names that a cabling plan may use for it.
    aliases: Mapping[str, Sequence[str]] = {}
    # Gives the model of each switch by its ID, and of each adapter by its GUID in 16 digits, where those are known.
    read_models: Callable[[], Mapping[str, str]] = dict
    # The ports' error counters, if they were asked for.
    counters: Counters | None = None
