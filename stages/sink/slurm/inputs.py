"""What the renderer is told of the Slurm that it writes for, and what it has to say in return."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from pipeline.model.topology import Topology
from stages.sink.slurm.cache import NO_CACHE, RenderCache
from stages.sink.slurm.numbering import Numbering
from stages.sink.slurm.version import NEWEST, Version


class Site(Struct, frozen=True, kw_only=True):
    """What an engine has found out about the Slurm that it writes for."""

    version: Version = NEWEST
    # The nodes of each entry of `topologies` that does not list its own.
    members: Mapping[str, Sequence[str]] = {}
    # What is remembered of each topology, and failing that the file as it is.
    numbering: Mapping[str, Numbering] = {}
    existing: bytes | None = None
    # Whether to leave the nodes out of the text.
    skeleton: bool = False
    # Whether this is a configured sink, which gets the rules that keep jobs safe in place of Topograph's bytes.
    unattended: bool = False
    # Every node that Slurm has, with its partitions parted by commas. `None` if that is not known.
    slurm_nodes: Mapping[str, str] | None = None
    # The nodes that take no jobs now.
    drained: frozenset[str] = frozenset()
    # The machines that decide sizes and order, where Slurm's nodes are only some of them.
    machines: Topology | None = None
    # Whether nodes name their own block, so that a block which has been written must never vanish.
    dynamic_nodes: bool = False
    cache: RenderCache = NO_CACHE


class Remarks(Struct, frozen=True):
    warnings: list[str] = []
    # What a person must do.
    attention: list[str] = []
