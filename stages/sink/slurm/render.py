"""From the topology to a file's checked text. Pure, and shared by `slurm` and `slinky`."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

from msgspec import Struct

from pipeline.errors import InputError, TopocastError
from pipeline.model.hostlist import compress, expand
from pipeline.model.topology import Place, Topology, is_host_name
from pipeline.text import some
from stages.sink.slurm.adopted_tree import adopt_tree, joined, updated
from stages.sink.slurm.adoption import ExistingFile, read_existing
from stages.sink.slurm.block_layout import BlockLayout, Cluster
from stages.sink.slurm.blocks import require_bounded
from stages.sink.slurm.check import why_fatal
from stages.sink.slurm.domains import Places, domains_of
from stages.sink.slurm.inputs import Remarks, Site
from stages.sink.slurm.layout import DEFAULT_TOPOLOGY, Blocks, Entry, Hosts, Layout, Tree
from stages.sink.slurm.names import MAX_LONG_NAME_LENGTH, MAX_NAME_LENGTH
from stages.sink.slurm.numbering import AdoptedTree, Numbering
from stages.sink.slurm.params import BLOCK, FLAT, MAX_LISTED_NODES, LayoutParams, TopologyParams
from stages.sink.slurm.strays import with_strays
from stages.sink.slurm.text import kept_comment, spell
from stages.sink.slurm.tree import Leaves, build_tree, leaves_of
from stages.sink.slurm.version import release


class Rendered(Struct, frozen=True):
    text: str
    # With its nodes, even if the text is a skeleton.
    layout: Layout
    numbering: Mapping[str, Numbering]
    warnings: Sequence[str]
    attention: Sequence[str] = ()


def render(topology: Topology, params: LayoutParams, site: Site) -> Rendered:
    params.require(site.version)
    site.cache.count_render()
    draft = _Draft(topology, params, site)
    layout = draft.layout()
    text = spell(layout.skeleton(), site.cache) if site.skeleton else spell(layout, site.cache) + draft.kept_comment()
    # The text is checked apart from the code that wrote it.
    if fault := why_fatal(text, site.version, is_yaml=layout.is_yaml, cache=site.cache):
        raise TopocastError(f"{release(site.version)} could not load the output, as {fault}", transient=False)
    return Rendered(text, layout, draft.numbering, draft.remarks.warnings, draft.remarks.attention)


class _Draft:
    def __init__(self, topology: Topology, params: LayoutParams, site: Site) -> None:
        self._topology, self._params, self._site = topology, params, site
        self.numbering: dict[str, Numbering] = {}
        self.remarks = Remarks()

    def layout(self) -> Layout:
        params, topology = self._params, self._topology
        places = topology.places
        if params.block_topologies() and not any(place.domain for place in places):
            raise InputError(f"{BLOCK} was asked for, but the topology has no accelerator domains; use topology/tree")
        if params.topologies:
            return Layout(self._entries(), is_yaml=True)
        if params.plugin == BLOCK:
            return Layout([Entry(DEFAULT_TOPOLOGY, self._blocks(DEFAULT_TOPOLOGY, params, places, None))])
        # A tree of nothing but `no-topology` is an answer, but must not replace a file.
        if not any(place.path for place in places) and (params.topology_config_path or not self._pathless):
            raise InputError(f"topology/tree needs switches, and the provider found none; use {BLOCK}")
        return Layout([Entry(DEFAULT_TOPOLOGY, self._tree(DEFAULT_TOPOLOGY, places, None))])

    def kept_comment(self) -> str:
        lists = [block.hosts for one in self.numbering.values() for block in one.kept]
        lists += [hosts for one in self.numbering.values() if one.tree for hosts in one.tree.kept.values()]
        return self._site.cache(kept_comment)(*lists)

    def _entries(self) -> list[Entry]:
        topologies = self._params.topologies
        shaped = [name for name, entry in topologies.items() if entry.plugin != FLAT]
        if shaped and not any(topologies[name].nodes or self._site.members.get(name) for name in shaped):
            raise InputError(f"topologies: {some(shaped)} found no nodes; check each one's partition or selector")
        if self._params.listed_nodes() + sum(map(len, self._site.members.values())) > MAX_LISTED_NODES:
            raise InputError(f"topologies: together they list too many nodes; the limit is {MAX_LISTED_NODES:,}")
        entries, units = [], 0
        for name, entry in sorted(topologies.items()):
            shape = None if entry.plugin == FLAT else self._shape(name, entry)
            if shape:
                require_bounded(units := units + len(shape.switches if isinstance(shape, Tree) else shape.blocks))
            elif entry.plugin != FLAT:
                needed = "domain" if entry.plugin == BLOCK else "switch"
                self.remarks.warnings.append(
                    f"topology {name} is written as flat, as it has no node with a known {needed}"
                )
            entries.append(Entry(name, shape, entry.cluster_default))
        return entries

    def _shape(self, name: str, entry: TopologyParams) -> Tree | Blocks | None:
        members = self._site.cache(_hosts_in)(entry.nodes) or frozenset(self._site.members.get(name, ()))
        places = self._places_of(members)
        if entry.plugin == BLOCK:
            return self._blocks(name, entry, places, members)
        tree = self._tree(name, places, members)
        return tree if tree.switches else None

    def _places_of(self, members: frozenset[str]) -> Places:
        places, nodes = self._topology.places, self._topology.nodes
        if len(members) > len(places):
            cache = self._site.cache
            return dict(filter(None, cache.map(cache(_limiter)(members), list(places.items()))))
        few: defaultdict[Place, list[str]] = defaultdict(list)
        for member in sorted(filter(nodes.__contains__, members)):
            few[nodes[member].place].append(member)
        return {place: tuple(hosts) for place, hosts in few.items()}

    def _tree(self, name: str, places: Places, members: frozenset[str] | None) -> Tree:
        site, topology = self._site, self._topology
        leaves, names = leaves_of(places, site.cache), topology.switch_names if members is None else {}
        strays = self._pathless if members is None else self._pathless & members
        partitions: Mapping[str, str] = {}
        if site.unattended:
            adopted = updated(self._adopted_tree(name, leaves), leaves, topology, site.slurm_nodes)
            self.numbering[name] = Numbering(0, (), unattended=True, tree=adopted)
            leaves, names = joined(adopted, leaves, topology, names)
            partitions = self._partitions(name, members) if leaves else {}
            if strays or partitions:
                strays = frozenset(filter(is_host_name, strays.union(partitions).difference(*leaves.values())))
        if strays:
            leaves = with_strays(leaves, strays, partitions, names)
        return build_tree(leaves, names, MAX_NAME_LENGTH if members is None else MAX_LONG_NAME_LENGTH, site.cache)

    def _adopted_tree(self, name: str, leaves: Leaves) -> AdoptedTree:
        if (remembered := self._site.numbering.get(name)) and remembered.tree:
            return remembered.tree
        if section := self._existing.sections.get(name):
            return adopt_tree(section, self._existing, leaves, self._topology, self._site.slurm_nodes)
        return AdoptedTree()

    def _partitions(self, name: str, members: frozenset[str] | None) -> Mapping[str, str]:
        """The nodes that Slurm expects in this topology, with their partitions."""
        known = self._site.slurm_nodes
        if members is None:
            return known or {}
        # Whatever their partitions are, the members of one topology belong together.
        if known is None:
            return dict.fromkeys(self._site.members.get(name, ()), " ")
        return {member: f"{known[member]}, " for member in members if member in known}

    def _blocks(
        self, name: str, params: LayoutParams | TopologyParams, places: Places, members: frozenset[str] | None
    ) -> Blocks | None:
        site, cluster = self._site, self._cluster
        is_whole = members is None and not site.machines
        layout = BlockLayout(
            cluster,
            params,
            cluster.machines if is_whole else domains_of(places, site.cache),
            stable=self._params.is_stable(params, unattended=site.unattended),
        )
        layout.recall(name, lambda: self._existing)
        shape = layout.blocks()
        if layout.numbering.slots:
            self.numbering[name] = layout.numbering
        if shape and site.unattended:
            self._note_blockless(name, [block.nodes for block in shape.blocks], members)
        return shape

    def _note_blockless(self, name: str, blocks: Sequence[Hosts], members: frozenset[str] | None) -> None:
        topology, known = self._topology, self._site.slurm_nodes
        if members is not None:
            if sum(map(len, blocks)) == len(members) and not self.numbering[name].kept:
                return
            outside = (members if known is None else members.intersection(known)).difference(*blocks)
        elif known is not None:
            outside = frozenset(known).difference(*blocks)
        else:
            # Most blocks are the very tuple of a place, which spares a look at each of its nodes.
            places = topology.places.values()
            whole = set(map(id, blocks)).intersection(map(id, places))
            others = frozenset(topology.unplaced).union(*[hosts for hosts in places if id(hosts) not in whole])
            outside = others.difference(*[hosts for hosts in blocks if id(hosts) not in whole])
        if outside:
            self.remarks.warnings.append(self._site.cache(_blockless_note)(name, outside))

    @cached_property
    def _cluster(self) -> Cluster:
        machines = domains_of((self._site.machines or self._topology).places, self._site.cache)
        return Cluster(self._topology, self._site, machines, self.remarks, is_yaml=bool(self._params.topologies))

    @cached_property
    def _pathless(self) -> frozenset[str]:
        return frozenset(self._topology.pathless())

    @cached_property
    def _existing(self) -> ExistingFile:
        try:
            return read_existing(self._site.existing or b"", is_yaml=bool(self._params.topologies))
        except InputError as error:
            self.remarks.warnings.append(
                f"the topology is numbered afresh, as the existing file cannot be read: {error}"
            )
            return ExistingFile()


def _hosts_in(hostlists: tuple[str, ...]) -> frozenset[str]:
    return frozenset(expand(hostlists))


def _limiter(members: frozenset[str]) -> Callable[[tuple[Place, Hosts]], tuple[Place, Hosts] | None]:
    def limited(item: tuple[Place, Hosts]) -> tuple[Place, Hosts] | None:
        hosts = tuple(filter(members.__contains__, item[1]))
        return (item[0], hosts) if hosts else None

    return limited


def _blockless_note(name: str, hosts: frozenset[str]) -> str:
    listed = compress(filter(is_host_name, hosts))
    return (
        f"these nodes are in no block of topology {name}: {listed if len(listed) <= 200 else some(sorted(hosts))}; "
        "they run multi-node jobs only when a partition or constraint confines the job to them. To give them a "
        "topology of their own (Slurm 25.05 or later), put them in a partition, list it under this sink's topologies "
        "with topology/tree or topology/flat, and set Topology= on that partition"
    )
