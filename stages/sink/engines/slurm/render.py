"""From the topology to a file's checked text. Pure, and shared by `slurm` and `slinky`."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import groupby

from msgspec import Struct, field
from msgspec.structs import replace

from pipeline.errors import InputError, TopocastError
from pipeline.model.hostlist import expand
from pipeline.model.topology import Node, Topology
from pipeline.text import some
from stages.sink.engines.slurm.blocks import (
    doubling_sizes,
    fabric_ranks,
    fixed_size_blocks,
    hosts_by_domain,
    inferred_sizes,
)
from stages.sink.engines.slurm.cache import RenderCache
from stages.sink.engines.slurm.check import why_fatal
from stages.sink.engines.slurm.layout import DEFAULT_TOPOLOGY, Block, Blocks, Entry, Layout, Tree
from stages.sink.engines.slurm.names import MAX_LONG_NAME_LENGTH
from stages.sink.engines.slurm.old_slurm import without_short_blocks
from stages.sink.engines.slurm.params import BLOCK, FLAT, LayoutParams, TopologyParams
from stages.sink.engines.slurm.stable import Numbering, Rearrangement, name_the_rest, numbering_in, numbering_of
from stages.sink.engines.slurm.text import spell
from stages.sink.engines.slurm.tree import build_tree
from stages.sink.engines.slurm.version import NEWEST, SHORT_UNITS_SINCE, Version, release


class Site(Struct, frozen=True, kw_only=True):
    """What an engine has found out about the Slurm that it writes for."""

    version: Version = NEWEST
    # The nodes of each entry of `topologies` that does not list its own.
    members: Mapping[str, Sequence[str]] = {}
    # For `stableBlocks`: the numbering remembered for each topology, and failing that the file as it is.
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
    cache: RenderCache = field(default_factory=RenderCache)


class Rendered(Struct, frozen=True):
    text: str
    # With its nodes, even if the text is a skeleton.
    layout: Layout
    numbering: Mapping[str, Numbering]
    warnings: Sequence[str]
    attention: Sequence[str] = ()


def render(topology: Topology, params: LayoutParams, site: Site) -> Rendered:
    params.require(site.version)
    draft = _Draft(topology, params, site)
    layout = draft.layout()
    text = spell(layout.skeleton() if site.skeleton else layout)
    # Guarantee 6: the text is checked apart from the code that wrote it.
    if fault := why_fatal(text, site.version, is_yaml=layout.is_yaml):
        raise TopocastError(f"{release(site.version)} could not load the output, as {fault}", transient=False)
    return Rendered(text, layout, draft.numbering, draft.warnings)


class _Draft:
    def __init__(self, topology: Topology, params: LayoutParams, site: Site) -> None:
        self._topology, self._params, self._site = topology, params, site
        self._stable = set(params.block_topologies(stable=True))
        self._numbered: Callable[[int], str] = ("block{}" if params.topologies else "block{:03}").format
        self.numbering: dict[str, Numbering] = {}
        self.warnings: list[str] = []

    def layout(self) -> Layout:
        params, nodes = self._params, self._topology.nodes
        if params.block_topologies() and not any(node.domain for node in nodes.values()):
            raise InputError(f"{BLOCK} was asked for, but the topology has no accelerator domains; use topology/tree")
        if params.topologies:
            return Layout(self._entries(), is_yaml=True)
        if params.plugin == BLOCK:
            return Layout([Entry(DEFAULT_TOPOLOGY, self._blocks(DEFAULT_TOPOLOGY, params, nodes))])
        # A tree of nothing but `no-topology` is an answer, but must not replace a file.
        pathless = self._topology.pathless()
        if not any(node.path for node in nodes.values()) and (params.topology_config_path or not pathless):
            raise InputError(f"topology/tree needs switches, and the provider found none; use {BLOCK}")
        tree = build_tree(nodes, pathless, self._topology.switch_names)
        return Layout([Entry(DEFAULT_TOPOLOGY, tree)])

    def _entries(self) -> list[Entry]:
        topologies = self._params.topologies
        shaped = [name for name, entry in topologies.items() if entry.plugin != FLAT]
        if shaped and not any(topologies[name].nodes or self._site.members.get(name) for name in shaped):
            raise InputError(f"topologies: {some(shaped)} found no nodes; check each one's partition or selector")
        entries = []
        for name, entry in sorted(topologies.items()):
            shape = None if entry.plugin == FLAT else self._shape(name, entry)
            if not shape and entry.plugin != FLAT:
                needed = "domain" if entry.plugin == BLOCK else "switch"
                self.warnings.append(f"topology {name} is written as flat, as it has no node with a known {needed}")
            entries.append(Entry(name, shape, entry.cluster_default))
        return entries

    def _shape(self, name: str, entry: TopologyParams) -> Tree | Blocks | None:
        members, known = expand(entry.nodes) or self._site.members.get(name, ()), self._topology.nodes
        nodes = {member: known[member] for member in members if member in known}
        if entry.plugin == BLOCK:
            return self._blocks(name, entry, nodes)
        tree = build_tree(nodes, sorted(self._pathless.intersection(members)), {}, MAX_LONG_NAME_LENGTH)
        return tree if tree.switches else None

    def _blocks(self, name: str, chosen: LayoutParams | TopologyParams, nodes: Mapping[str, Node]) -> Blocks | None:
        before = self._numbering_before(name, chosen.block_sizes)
        if not (domains := hosts_by_domain(nodes)):
            if before:
                self.numbering[name] = before
            return None
        sizes = list(chosen.block_sizes) or inferred_sizes(domains, nodes)
        blocks = self._fresh_blocks(domains, nodes, sizes, stable=name in self._stable)
        if before:
            blocks = name_the_rest(Rearrangement(blocks, before, nodes, sizes).blocks(), self._numbered)
            self._warn_of_splits(blocks)
        if chosen.block_name:
            blocks = chosen.block_name.rename(blocks)
            blocks = name_the_rest(blocks, self._numbered) if before else blocks
            if (commonest := Counter(block.name for block in blocks).most_common(1)[0])[1] > 1:
                raise InputError(f"blockName: two blocks would both be called {commonest[0]}; each needs its own name")
        if name in self._stable:
            self.numbering[name] = numbering_of(blocks, sizes[0] if sizes else doubling_sizes(blocks)[0], before)
        return self._fitted(blocks, sizes, explicit_sizes=bool(chosen.block_sizes))

    def _fresh_blocks(
        self, domains: Mapping[str, Sequence[str]], nodes: Mapping[str, Node], sizes: Sequence[int], *, stable: bool
    ) -> list[Block]:
        by_name = sorted(domains)
        order = by_name if sizes and not stable else sorted(domains, key=self._ranks.__getitem__)
        if sizes:
            blocks = fixed_size_blocks({domain: domains[domain] for domain in order}, nodes, sizes)
            return [replace(block, name=self._numbered(number)) for number, block in enumerate(blocks, 1)]
        numbers = {domain: number for number, domain in enumerate(order if self._params.topologies else by_name, 1)}
        return [Block(self._numbered(numbers[domain]), domains[domain], domain, domain) for domain in order]

    def _numbering_before(self, name: str, sizes: Sequence[int]) -> Numbering | None:
        before = (self._site.numbering.get(name) or self._adopted.get(name)) if name in self._stable else None
        # Blocks that were cut for another base size are other blocks.
        recut = before and sizes and before.base not in (0, sizes[0])
        return None if recut else before

    def _fitted(self, blocks: list[Block], sizes: Sequence[int], *, explicit_sizes: bool) -> Blocks:
        if self._site.version >= SHORT_UNITS_SINCE:
            return Blocks(blocks, sizes or doubling_sizes(blocks))
        if not sizes:
            blocks = [block for block in blocks if block.nodes]
            return Blocks(blocks, doubling_sizes(blocks))
        shape, warnings = without_short_blocks(Blocks(blocks, sizes), self._site.version, explicit_sizes=explicit_sizes)
        self.warnings += warnings
        return shape

    def _warn_of_splits(self, blocks: Sequence[Block]) -> None:
        runs = Counter(domain for domain, _ in groupby(block.domain for block in blocks if block.nodes))
        if split := [domain for domain, count in runs.items() if count > 1]:
            self.warnings.append(
                f"these domains outgrew their place, so their blocks are apart: {some(split)}; "
                "to renumber, run once without stableBlocks"
            )

    @cached_property
    def _ranks(self) -> dict[str, int]:
        return fabric_ranks(self._topology.nodes)

    @cached_property
    def _pathless(self) -> frozenset[str]:
        return frozenset(self._topology.pathless())

    @cached_property
    def _adopted(self) -> dict[str, Numbering]:
        existing, is_yaml = self._site.existing, bool(self._params.topologies)
        try:
            return numbering_in(existing, is_yaml=is_yaml) if existing else {}
        except InputError as error:
            self.warnings.append(f"blocks are numbered afresh, as the existing file cannot be read: {error}")
            return {}
