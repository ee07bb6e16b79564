"""What the renderer is told of the Slurm that it writes for, and what it has to say in return."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from pipeline.model.topology import Topology
from stages.sink.slurm.cache import NO_CACHE, RenderCache
from stages.sink.slurm.previous import File, Written
from stages.sink.slurm.version import NEWEST, Version


class Site(Struct, frozen=True, kw_only=True):
    """What an engine has found out about the Slurm that it writes for."""

    version: Version = NEWEST
    # The nodes of each entry of `topologies`, besides those that it lists.
    members: Mapping[str, Sequence[str]] = {}
    # Each topology as it was last written, and the file as it is.
    written: Mapping[str, Written] = {}
    file: File = File()
    # The topology that somebody else had made the default, when the sink last wrote.
    adopted_default: str = ""
    # Whether to leave the nodes out of the text.
    skeleton: bool = False
    # Whether this is a configured sink. It adopts the file, lists all of Slurm's nodes, and goes on past odd ones.
    unattended: bool = False
    # Every node that Slurm has, with its partitions parted by commas. `None` if that is not known.
    slurm_nodes: Mapping[str, str] | None = None
    # The nodes that take no jobs now.
    drained: frozenset[str] = frozenset()
    # The topologies that partitions name.
    named_topologies: frozenset[str] = frozenset()
    # The blocks and leaves that nodes name in a `Topology=` of their own. `None` if they may name any block.
    named_units: frozenset[str] | None = frozenset()
    # The machines that decide sizes and order, where Slurm's nodes are only some of them.
    machines: Topology | None = None
    cache: RenderCache = NO_CACHE


class Remarks(Struct, frozen=True):
    warnings: list[str] = []
    # What a person must do.
    attention: list[str] = []
