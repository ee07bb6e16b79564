"""Joins the discovered tree with what was adopted from an earlier file: names, and nodes that were never placed."""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterator, Mapping
from itertools import takewhile

from msgspec.structs import replace

from pipeline.formats.slurm_topology import Section
from pipeline.model.facet import SwitchPath
from pipeline.model.hostlist import compress, expand
from pipeline.model.topology import Topology
from stages.sink.slurm.adoption import ExistingFile, is_excluded
from stages.sink.slurm.domains import merged
from stages.sink.slurm.names import is_safe
from stages.sink.slurm.numbering import AdoptedTree
from stages.sink.slurm.tree import NO_TOPOLOGY, UNDISCOVERED, Leaves, switches_in

# How many nodes are remembered to find a switch by.
_WITNESSES = 5


def adopt_tree(
    section: Section, file: ExistingFile, leaves: Leaves, topology: Topology, slurm_nodes: Container[str] | None
) -> AdoptedTree:
    listed: dict[str, str] = {}
    for unit in section.switches:
        if not unit.name.startswith(NO_TOPOLOGY):
            listed.update((host, unit.name) for host in expand(unit.nodes or "") if host not in listed)
    unplaced: defaultdict[str, list[str]] = defaultdict(list)
    for host in file.keepable([host for host in listed if not _path(host, topology)], topology, slurm_nodes):
        unplaced[listed[host]].append(host)
    in_file = {unit.name for unit in section.switches}

    def may_take(switch: str, name: str) -> bool:
        if not file.is_ours:
            return True
        # In a topology.conf of ours, a name without a comment was an ID. Only cabled fabrics get their IDs from us.
        was_id = section.name == "default" and name not in section.notes and switch not in topology.groups
        return switch == name or not (switch in in_file or was_id)

    kept = {leaf: compress(hosts) for leaf, hosts in unplaced.items()}
    return _matched(AdoptedTree(kept=kept, parents=_parents_in(section)), listed, leaves, topology, may_take)


def _parents_in(section: Section) -> dict[str, str]:
    """One parent for each switch. Of several, it is one that leads to the root with the most below it."""
    children = {unit.name: expand(unit.children or "") for unit in section.switches}

    def below(root: str) -> dict[str, str]:
        parents: dict[str, str] = {}
        for name in (queue := [root]):
            new = [child for child in children.get(name, ()) if child not in parents]
            parents.update(dict.fromkeys(new, name))
            queue += new
        return parents

    inner = set[str]().union(*children.values())
    trees = sorted((below(name) for name in children if name not in inner), key=len, reverse=True)
    return {child: parent for tree in reversed(trees) for child, parent in tree.items()}


def updated(tree: AdoptedTree, leaves: Leaves, topology: Topology, slurm_nodes: Container[str] | None) -> AdoptedTree:
    """Forget the kept nodes that Slurm has dropped or that are now placed. Their new switches take the old names."""
    kept, placed = {}, {}
    for leaf, hostlist in tree.kept.items():
        hosts = expand(hostlist)
        placed.update({host: leaf for host in hosts if _path(host, topology)})
        if staying := [host for host in hosts if host not in placed and (slurm_nodes is None or host in slurm_nodes)]:
            kept[leaf] = hostlist if len(staying) == len(hosts) else compress(staying)
    tree = replace(tree, names=_names_after_swaps(tree, leaves, topology), kept=kept)
    if not placed:
        return tree
    in_use = {tree.names.get(switch, switch) for switch in switches_in(leaves)}
    older = switches_in(path for path, hosts in leaves.items() if sum(h in placed for h in hosts) * 2 <= len(hosts))
    older.update(tree.names)
    return _matched(tree, placed, leaves, topology, lambda own, name: own not in older and name not in in_use)


def _names_after_swaps(tree: AdoptedTree, leaves: Leaves, topology: Topology) -> Mapping[str, str]:
    """A switch that takes another's cables takes its name. Only a model or an override renames one."""
    if not (topology.groups and tree.witnesses):
        return tree.names
    names = dict(tree.names)
    for switch in sorted(names.keys() - switches_in(leaves)):
        tier, hosts = tree.witnesses.get(names[switch], (0, ""))
        found = Counter(path[tier] for host in expand(hosts) if len(path := _path(host, topology)) > tier)
        for successor, _ in found.most_common(1):
            if successor in topology.groups and successor not in names:
                names[successor] = names.pop(switch)
    return names


def _matched(
    tree: AdoptedTree,
    listed: Mapping[str, str],
    leaves: Leaves,
    topology: Topology,
    may_take: Callable[[str, str], bool],
) -> AdoptedTree:
    """Give each switch the name of the one that held most of its nodes. `listed` has each node's leaf in the file."""
    overlap = _Overlap(listed, tree.parents, leaves)
    roots = sorted({path[-1] for path in leaves} & overlap.shared.keys())
    # A switch that held several of the discovered trees stays above them, so that jobs can still span them.
    joining = {name for name, n in Counter(name for root in roots for name in overlap.holders(root)).items() if n > 1}
    overridden = _overridden_switches(topology) - switches_in(
        path for path, hosts in leaves.items() if not all(host in topology.corrections for host in hosts)
    )
    taken: dict[str, str] = {}
    used = joining.union(dict(tree.roots))
    for switch, name in overlap.best_pairs(tree.kept):
        if switch not in taken and name not in used and switch not in overridden and may_take(switch, name):
            taken[switch] = name
            used.add(name)
    names, anchors = {**tree.names, **taken}, list(tree.roots)
    for root in roots:
        paths = [path for path in leaves if path[-1] == root]
        own = {names.get(switch, switch) for switch in switches_in(paths)}
        holders = sorted(overlap.holders(root), key=lambda name: (overlap.in_file[name], overlap.heights[name]))
        outside = [name for name in holders if own.isdisjoint(_upwards(name, tree.parents))]
        anchor = outside[0] if outside else names.get(root, root)
        if all(name != anchor or _root_of(hosts, topology) != root for name, hosts in anchors):
            anchors.append((anchor, overlap.witnesses(root)))
    needed = {name for start in (*tree.kept, *dict(anchors)) for name in _upwards(start, tree.parents)}
    cabled = {switch: name for switch, name in taken.items() if switch in topology.groups and name != switch}
    return AdoptedTree(
        {
            switch: name
            for switch, name in sorted(names.items())
            if is_safe(name) and (name != switch or name in needed)
        },
        tree.kept,
        {child: parent for child, parent in tree.parents.items() if child in needed},
        tuple(anchors),
        {**tree.witnesses, **{name: (overlap.tiers[one], overlap.witnesses(one)) for one, name in cabled.items()}},
    )


class _Overlap:
    """How many nodes each discovered switch shares with each switch of the file."""

    def __init__(self, listed: Mapping[str, str], parents: Mapping[str, str], leaves: Leaves) -> None:
        self.shared: defaultdict[str, Counter[str]] = defaultdict(Counter)
        # Only nodes that are both listed and placed are counted.
        self.in_file: Counter[str] = Counter()
        self.heights: dict[str, int] = {}
        self.tiers: dict[str, int] = {}
        self._hosts: defaultdict[str, list[str]] = defaultdict(list)
        self._roots, self._parents = {path[-1] for path in leaves}, parents
        for path, hosts in sorted(leaves.items()):
            both = [host for host in hosts if host in listed]
            for switch in path:
                self._hosts[switch] += both
            for leaf, number in Counter(map(listed.__getitem__, both)).items():
                heights = {name: height for height, name in enumerate(_upwards(leaf, parents))}
                self.heights.update(heights)
                counts = dict.fromkeys(heights, number)
                self.in_file.update(counts)
                for tier, switch in enumerate(path):
                    self.shared[switch].update(counts)
                    self.tiers[switch] = max(tier, self.tiers.get(switch, 0))

    def witnesses(self, switch: str) -> str:
        hosts = self._hosts[switch]
        return compress(hosts[:: len(hosts) // _WITNESSES + 1])

    def holders(self, switch: str) -> list[str]:
        return [name for name, number in self.shared[switch].items() if number * 2 > len(self._hosts[switch])]

    def best_pairs(self, with_kept_nodes: Container[str]) -> list[tuple[str, str]]:
        """Leaves with leaves and upper switches with upper switches, the most alike first."""
        pairs = []
        for switch, shared in self.shared.items():
            tier = self.tiers[switch]
            alike = {name: number for name, number in shared.items() if bool(self.heights[name]) == bool(tier)}
            most = max(alike.values(), default=0)
            for name, number in alike.items():
                # Kept nodes are not put on one of the many leaves that their old one turns out to be.
                is_fragment = name in with_kept_nodes and number * 2 <= self.in_file[name]
                if (number == most or number * 2 > len(self._hosts[switch])) and not is_fragment:
                    likeness = number / (len(self._hosts[switch]) + self.in_file[name] - number)
                    differs = switch != name, (switch in self._roots) == (name in self._parents)
                    pairs.append(((-likeness, differs, abs(tier - self.heights[name])), switch, name))
        return [(switch, name) for _, switch, name in sorted(pairs, key=lambda pair: pair[0])]


def joined(
    tree: AdoptedTree, leaves: Leaves, topology: Topology, display_names: Mapping[str, str]
) -> tuple[Leaves, Mapping[str, str]]:
    """The leaves with the kept ones among them, and the name of each switch that has one."""
    needs_grafting = tree.kept or len(tree.roots) > 1
    if not needs_grafting and all(switch == name for switch, name in tree.names.items()):
        return leaves, display_names
    leaves = _with_ids_for_names(leaves, tree.names, topology)
    present = switches_in(leaves)
    adopted = {switch: name for switch, name in tree.names.items() if switch in present}
    # A switch that goes by its own name has the better claim to it.
    while clashing := {display_names.get(switch, switch) for switch in present - adopted.keys()} & {*adopted.values()}:
        adopted = {switch: name for switch, name in adopted.items() if name not in clashing}
    names = {**display_names, **adopted}
    if needs_grafting:
        leaves = _Grafting(tree, leaves, topology, {names.get(switch, switch): switch for switch in present}).leaves()
    return leaves, names


class _Grafting:
    """Hangs the kept leaves, and the trees that the adopted file joined, where that file had them."""

    def __init__(self, tree: AdoptedTree, leaves: Leaves, topology: Topology, ids: dict[str, str]) -> None:
        self._tree, self._leaves, self._topology, self._ids = tree, leaves, topology, ids
        self._paths = _paths_by_switch(leaves)
        # By root, the name of the switch that it belongs under.
        self._under: dict[str, str] = {}
        were_discovered = set(tree.names.values())
        for name, witnesses in tree.roots:
            if (root := _root_of(witnesses, topology)) in self._paths:
                if name in were_discovered and name not in ids and name not in tree.kept:
                    ids[name] = root
                else:
                    self._under.setdefault(root, name)
        self._above: dict[str, SwitchPath] = {}

    def leaves(self) -> Leaves:
        kept: Leaves = {}
        for leaf, hostlist in sorted(self._tree.kept.items()):
            hosts = [h for h in expand(hostlist) if not (leaf in self._ids and is_excluded(h, self._topology))]
            if hosts:
                kept[self._path_from(leaf)] = tuple(sorted(hosts))
        roots = sorted({path[-1] for path in self._leaves})
        whole = {root: (root, *self._above_root(root)) for root in roots}
        # A switch that joins one discovered tree to nothing else is left out.
        users = Counter(path[-1] for path in (*whole.values(), *(p for p in kept if whole.keys().isdisjoint(p))))
        tops = {path[-1]: root for root, path in whole.items() if users[path[-1]] == 1}
        leaves = {path + whole[path[-1]][1:]: hosts for path, hosts in self._leaves.items()}
        leaves.update({path: merged([leaves.get(path, ()), hosts]) for path, hosts in kept.items()})
        return {path[: path.index(tops[path[-1]]) + 1] if path[-1] in tops else path: h for path, h in leaves.items()}

    def _path_from(self, start: str) -> SwitchPath:
        path: SwitchPath = ()
        for name in _upwards(start, self._tree.parents):
            if name in self._ids:
                discovered = self._paths[self._ids[name]]
                return path + discovered + self._above_root(discovered[-1])
            path += (UNDISCOVERED + name,)
        return path

    def _root_named(self, name: str) -> str:
        return self._paths[self._ids[name]][-1] if name in self._ids else ""

    def _above_root(self, root: str) -> SwitchPath:
        if root not in self._above:
            self._above[root] = ()
            known = dict(self._above)
            chain = list(_upwards(self._under.get(root, ""), self._tree.parents))
            outside = list(takewhile(lambda name: self._root_named(name) != root, reversed(chain)))
            path = self._path_from(outside[-1]) if outside else ()
            if root in path:
                # The way up leads back here, so this is the top.
                self._above = known
            else:
                self._above[root] = path
        return self._above[root]


def _with_ids_for_names(leaves: Leaves, names: Mapping[str, str], topology: Topology) -> Leaves:
    """An override may call a switch by its adopted name, which is the one that the operator sees in Slurm."""
    typed = _overridden_switches(topology)
    ids = {name: switch for switch, name in names.items() if name in typed and name not in names}
    if not ids:
        return leaves
    paths = _paths_by_switch({path: hosts for path, hosts in leaves.items() if ids.keys().isdisjoint(path)})
    moved: Leaves = {}
    for path, hosts in leaves.items():
        tier = next((tier for tier, name in enumerate(path) if ids.get(name) in paths), None)
        if tier is not None and paths.keys().isdisjoint(path[:tier]):
            path = path[:tier] + paths[ids[path[tier]]]
        moved[path] = merged([moved[path], hosts]) if path in moved else hosts
    return moved


def _paths_by_switch(leaves: Leaves) -> dict[str, SwitchPath]:
    paths: dict[str, SwitchPath] = {}
    for path in leaves:
        while path and path[0] not in paths:
            paths[path[0]], path = path, path[1:]
    return paths


def _overridden_switches(topology: Topology) -> set[str]:
    return switches_in(override.path for one in topology.corrections.values() for override in one.overrides)


def _upwards(name: str, parents: Mapping[str, str]) -> Iterator[str]:
    """A switch and its ancestors. A file that Slurm has never loaded may have a cycle."""
    seen = set()
    while name and name not in seen:
        seen.add(name)
        yield name
        name = parents.get(name, "")


def _root_of(witnesses: str, topology: Topology) -> str:
    roots = Counter(path[-1] for host in expand(witnesses) if (path := _path(host, topology)))
    return roots.most_common(1)[0][0] if roots else ""


def _path(host: str, topology: Topology) -> SwitchPath:
    return node.path if (node := topology.nodes.get(host)) else ()
