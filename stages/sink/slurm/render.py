"""From the topology to a file's checked text. Pure, and shared by `slurm` and `slinky`."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from pipeline.errors import InputError, TopocastError
from pipeline.formats.slurm_topology import DEFAULT_TOPOLOGY, Section
from pipeline.model.hostlist import compress, expand
from pipeline.model.topology import Place, Topology, is_host_name
from pipeline.text import some
from stages.sink.slurm.block_layout import BlockLayout, Cluster
from stages.sink.slurm.blocks import require_bounded
from stages.sink.slurm.check import loaded
from stages.sink.slurm.domains import Places, domains_of
from stages.sink.slurm.inputs import Remarks, Site
from stages.sink.slurm.layout import Blocks, Entry, Hosts, Layout, Tree
from stages.sink.slurm.names import MAX_LONG_NAME_LENGTH, MAX_NAME_LENGTH
from stages.sink.slurm.others import with_others
from stages.sink.slurm.params import BLOCK, FLAT, MAX_LISTED_NODES, LayoutParams, TopologyParams
from stages.sink.slurm.previous import Previous, Written
from stages.sink.slurm.strays import with_strays
from stages.sink.slurm.text import kept_comment, spell
from stages.sink.slurm.tree import UNDISCOVERED, Leaves, build_tree, leaves_of, switches_in
from stages.sink.slurm.tree_adoption import TreeAdoption
from stages.sink.slurm.version import release


class Rendered(Struct, frozen=True):
    text: str
    # These two have their nodes, even if the text is a skeleton.
    layout: Layout
    sections: Sequence[Section]
    # Our own topologies, for the next render.
    written: Mapping[str, Written]
    warnings: Sequence[str]
    attention: Sequence[str]
    adopted_default: str
    # Set if this is an earlier release's file, which stays in place of a text that does nothing for jobs.
    spared: str = ""


def render(topology: Topology, params: LayoutParams, site: Site) -> Rendered:
    params.require(site.version)
    site.cache.count_render()
    draft = _Draft(topology, params, site)
    layout = draft.layout()
    text, own = spell(layout, site.cache), [entry.name for entry in layout.entries if not entry.kept]
    try:
        # The text is checked apart from the code that wrote it.
        sections = loaded(text, site.version, is_yaml=layout.is_yaml, cache=site.cache, own=own)
    except InputError as error:
        raise TopocastError(
            f"{release(site.version)} could not load the output, as {error}", transient=False
        ) from error
    written = {
        one.name: replace(notes, section=replace(one, notes=notes.section.notes, text=""))
        for one in sections
        if (notes := draft.written.get(one.name))
    }
    kept = site.cache(kept_comment)(*(one.kept for one in written.values() if one.kept))
    text = spell(layout.skeleton(), site.cache) if site.skeleton else text + kept
    return Rendered(
        text, layout, sections, written, draft.remarks.warnings, draft.remarks.attention, draft.adopted_default
    )


class _Draft:
    def __init__(self, topology: Topology, params: LayoutParams, site: Site) -> None:
        self._topology, self._params, self._site = topology, params, site
        # Their sections have only their notes yet.
        self.written: dict[str, Written] = {}
        self.remarks, self.adopted_default = Remarks(), ""

    def layout(self) -> Layout:
        params, topology = self._params, self._topology
        places = topology.places
        if params.block_topologies() and not any(place.domain for place in places):
            raise InputError(f"{BLOCK} was asked for, but the topology has no accelerator domains; use topology/tree")
        if params.topologies:
            entries, self.adopted_default = with_others(self._entries(), params, self._site)
            return Layout(entries, is_yaml=True)
        if params.plugin == BLOCK:
            return Layout([Entry(DEFAULT_TOPOLOGY, self._blocks(DEFAULT_TOPOLOGY, params, places, None))])
        # A tree of nothing but `no-topology` is an answer, but must not replace a file.
        if not any(place.path for place in places) and (params.topology_config_path or not self._pathless):
            raise InputError(f"topology/tree needs switches, and the provider found none; use {BLOCK}")
        return Layout([Entry(DEFAULT_TOPOLOGY, self._tree(DEFAULT_TOPOLOGY, places, None))])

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
            self.written.setdefault(name, Written(Section(name)))
        return entries

    def _shape(self, name: str, entry: TopologyParams) -> Tree | Blocks | None:
        members = self._site.cache(_hosts_in)(entry.nodes)
        if more := self._site.members.get(name):
            members = members.union(more)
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
        previous = self._previous(name, "switches") if site.unattended else Previous()
        own_names = topology.switch_names if members is None else {}
        adoption = TreeAdoption(previous, leaves_of(places, site.cache), own_names, topology, site)
        adoption.adopt(None if previous.section.name == name else members)
        leaves, names = adoption.leaves, adoption.names()
        strays = self._pathless if members is None else self._pathless & members
        partitions = self._partitions(name, members) if leaves and site.unattended else {}
        if site.unattended and (strays or partitions):
            strays = frozenset(filter(is_host_name, strays.union(partitions).difference(*leaves.values())))
        if strays:
            leaves = with_strays(leaves, strays, partitions, names)
        leaves = _with_named_leaves(leaves, names, previous.section, site.named_units)
        adopted = tuple(unit.name for unit in previous.section.switches) if adoption.aliases or adoption.grafted else ()
        limit = MAX_NAME_LENGTH if members is None else MAX_LONG_NAME_LENGTH
        tree = build_tree(leaves, names, limit, site.cache, adopted)
        grafted = {switch.name for switch in tree.switches if switch.id in adoption.grafted}
        if adoption.kept:
            kept = set(adoption.kept)
            grafted.update(switch.name for switch in tree.switches if switch.nodes and kept.issuperset(switch.nodes))
        notes = Section(name, notes={alias: switch for switch, alias in adoption.aliases.items()})
        self.written[name] = Written(notes, compress(adoption.kept), tuple(sorted(grafted)))
        return tree

    def _previous(self, name: str, kind: str) -> Previous:
        return Previous.of(name, kind, self._site.written, self._site.file)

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
        stable = self._params.is_stable(params, unattended=site.unattended)
        previous = self._previous(name, "blocks") if stable or site.unattended else Previous()
        layout = BlockLayout(
            cluster,
            params,
            cluster.machines if is_whole else domains_of(places, site.cache),
            previous,
            None if previous.section.name == name else members,
            stable=stable,
        )
        shape = layout.blocks()
        blocks = shape.blocks if shape else ()
        notes = Section(name, notes={block.name: block.group for block in blocks if block.group})
        self.written[name] = Written(notes, compress(layout.adoption.kept), retired=layout.adoption.retired(blocks))
        if shape and site.unattended:
            self._note_blockless(name, [block.nodes for block in blocks], members)
        return shape

    def _note_blockless(self, name: str, blocks: Sequence[Hosts], members: frozenset[str] | None) -> None:
        topology, known = self._topology, self._site.slurm_nodes
        if members is not None:
            if sum(map(len, blocks)) == len(members) and not self.written[name].kept:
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


def _with_named_leaves(
    leaves: Leaves, names: Mapping[str, str], before: Section, named: frozenset[str] | None
) -> Leaves:
    """Slurm does not load a file that lacks a leaf which a node names, so such a one stays, empty."""
    if not named:
        return leaves
    present = {names.get(switch) or switch.removeprefix(UNDISCOVERED) for switch in switches_in(leaves)}
    gone = [unit.name for unit in before.switches if not unit.children and unit.name in named - present]
    root = next((path[-1:] for path in sorted(leaves) if len(path) > 1), ())
    return leaves | {(UNDISCOVERED + name, *root): () for name in gone}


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
