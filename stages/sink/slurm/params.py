"""The parameters that decide a Slurm topology file's text. `slurm` and `slinky` share them."""

from collections.abc import Collection, Mapping
from itertools import pairwise
from typing import Annotated

from msgspec import Meta

from pipeline.errors import InputError
from pipeline.formats.params import Params
from pipeline.formats.slurm_topology import DEFAULT_TOPOLOGY
from pipeline.model import hostlist
from pipeline.model.facet import DOMAINS, FABRIC, FacetName
from pipeline.text import quoted
from stages.sink.file_engine import FileParams
from stages.sink.slurm.block_names import BlockName
from stages.sink.slurm.blocks import MAX_LEVELS, require_bounded
from stages.sink.slurm.names import MAX_NAME_LENGTH, is_safe
from stages.sink.slurm.version import BLOCK_SIZES_SINCE, YAML_SINCE, Version, parse_version, release

TREE, BLOCK, FLAT = "topology/tree", "topology/block", "topology/flat"
MAX_TOPOLOGIES = 1_000
MAX_LISTED_NODES = 5_000_000

BlockSizes = Annotated[tuple[Annotated[int, Meta(ge=1, le=65_536)], ...], Meta(max_length=20)]

_NAME_RULE = f"use up to {MAX_NAME_LENGTH} letters, digits, '.', '_' and '-', starting with a letter or digit"


class TopologyParams(Params, frozen=True, kw_only=True):
    """One entry of `topologies`."""

    plugin: str
    block_sizes: BlockSizes = ()
    block_name: BlockName | None = None
    stable_blocks: bool | None = None
    cluster_default: bool = False
    nodes: tuple[str, ...] = ()
    partition: str = ""

    def __post_init__(self) -> None:
        _check_plugin(self.plugin, TREE, BLOCK, FLAT)
        _check_blocks(self.plugin, self.block_sizes, self.block_name)
        if self.partition and not is_safe(self.partition):
            raise InputError(f"partition: {quoted(self.partition)} is not a partition's name; {_NAME_RULE}")
        if self.plugin != FLAT and not (hostlist.count(self.nodes) or self.names_members()):
            raise InputError(f"{self.plugin} needs nodes; give nodes, or the partition that has them")

    def names_members(self) -> bool:
        """Whether it has another way to its members than `nodes`."""
        return bool(self.partition)

    @property
    def asks_partition(self) -> bool:
        return self.plugin != FLAT and not self.nodes and bool(self.partition)


class LayoutParams(FileParams, frozen=True, kw_only=True):
    plugin: str = ""
    block_sizes: BlockSizes = ()
    block_name: BlockName | None = None
    stable_blocks: bool | None = None
    topologies: Mapping[str, TopologyParams] = {}
    slurm_version: str = ""

    def __post_init__(self) -> None:
        if self.plugin and self.topologies:
            raise InputError("plugin and topologies cannot both be given; put the plugin in each topology")
        if self.plugin:
            _check_plugin(self.plugin, TREE, BLOCK)
        _check_blocks(self.plugin, self.block_sizes, self.block_name)
        _check_topologies(self.topologies)
        if self.listed_nodes() > MAX_LISTED_NODES:
            raise InputError(f"topologies: the lists expand to too many hosts; the limit is {MAX_LISTED_NODES:,}")
        require_bounded(
            sum(sizes[-1] // sizes[0] for entry in self.topologies.values() if (sizes := entry.block_sizes))
        )
        if self.slurm_version:
            if not (version := parse_version(self.slurm_version)):
                raise InputError(f"slurmVersion: expected a release such as 24.11, got {quoted(self.slurm_version)}")
            self.require(version)

    def require(self, version: Version) -> None:
        """Refuse output that this release has no form for."""
        if self.topologies and version < YAML_SINCE:
            needs = f"topologies is written as topology.yaml, which needs {release(YAML_SINCE)}"
            raise InputError(f"{needs}, and this is {release(version)}; use plugin instead")
        if self.plugin == BLOCK and version < BLOCK_SIZES_SINCE:
            raise InputError(f"{BLOCK} needs {release(BLOCK_SIZES_SINCE)}, and this is {release(version)}; use {TREE}")

    def block_topologies(self) -> list[str]:
        """The names of those with the block plugin."""
        if not self.topologies:
            return [DEFAULT_TOPOLOGY] if self.plugin == BLOCK else []
        return [name for name, entry in self.topologies.items() if entry.plugin == BLOCK]

    def is_stable(self, entry: "LayoutParams | TopologyParams", *, unattended: bool) -> bool:
        return next(value for value in (entry.stable_blocks, self.stable_blocks, unattended) if value is not None)

    def check_facets(self, offered: Collection[FacetName]) -> None:
        needed = self.needed_facets()
        if DOMAINS in needed and DOMAINS not in offered:
            raise InputError(
                f"{BLOCK} needs accelerator domains, and no provider here can find any; "
                f"add a provider of domains, or use {TREE}"
            )
        # In topology.yaml a tree with no switches is written as flat.
        if FABRIC in needed and FABRIC not in offered and not self.topologies:
            raise InputError(
                f"{TREE} needs switches, and no provider here can find any; add one that can, or use {BLOCK}"
            )

    def needed_facets(self) -> list[FacetName]:
        plugins = {entry.plugin for entry in self.topologies.values()} or {self.plugin or TREE}
        needs: dict[str, FacetName] = {TREE: FABRIC, BLOCK: DOMAINS}
        return [facet for plugin, facet in needs.items() if plugin in plugins]

    def listed_nodes(self) -> int:
        return sum(hostlist.count(entry.nodes) for entry in self.topologies.values())

    def misnamed(self, file_name: str) -> str | None:
        """Slurm tells the two forms apart by the file's name alone."""
        right, wrong = ("topology.yaml", "topology.conf") if self.topologies else ("topology.conf", "topology.yaml")
        if file_name != wrong:
            return None
        given = "with" if self.topologies else "without"
        return f"topologyConfigPath: Slurm cannot load the output {given} topologies from a {wrong}; name it {right}"


def _check_plugin(plugin: str, *known: str) -> None:
    if plugin not in known:
        raise InputError(f"the plugin {quoted(plugin)} is not supported here; use {' or '.join(known)}")


def _check_blocks(plugin: str, sizes: tuple[int, ...], name: BlockName | None) -> None:
    for smaller, size in pairwise(sizes):
        if size <= smaller:
            raise InputError(f"blockSizes must increase, and {size} follows {smaller}")
        if size % smaller or (size // smaller).bit_count() != 1:
            raise InputError(f"blockSizes: {size} is not a power-of-two multiple of the size before it ({smaller})")
    if sizes and sizes[-1] >= sizes[0] << MAX_LEVELS:
        raise InputError(f"blockSizes: Slurm allows at most {1 << MAX_LEVELS - 1:,} times the first size")
    if name and plugin != BLOCK:
        raise InputError(f"blockName is only for the plugin {BLOCK}")


def _check_topologies(topologies: Mapping[str, TopologyParams]) -> None:
    if len(topologies) > MAX_TOPOLOGIES:
        raise InputError(f"topologies: at most {MAX_TOPOLOGIES:,} are allowed")
    # slurm.conf refers to these names, so they cannot be made safe as those of switches are.
    if (bad := next((name for name in topologies if not is_safe(name)), None)) is not None:
        raise InputError(f"topologies: Slurm cannot refer to the name {quoted(bad)}; {_NAME_RULE}")
    if len(defaults := sorted(name for name, entry in topologies.items() if entry.cluster_default)) > 1:
        raise InputError(f"topologies: {defaults[0]} and {defaults[1]} both have clusterDefault; keep one")
