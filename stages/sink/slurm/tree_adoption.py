"""Joins the discovered tree with the previous one: its names, its other switches, and nodes that were never placed."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping
from functools import cached_property
from itertools import dropwhile, takewhile

from pipeline.formats.slurm_topology import Section
from pipeline.model.hostlist import expand
from pipeline.model.switch_tree import SwitchTree
from pipeline.model.topology import NO_TOPOLOGY, Topology
from stages.sink.slurm.domains import merged
from stages.sink.slurm.inputs import Site
from stages.sink.slurm.names import is_loadable_name
from stages.sink.slurm.previous import Previous, followers, is_excluded
from stages.sink.slurm.tree import UNDISCOVERED, Leaves, switches_in


class TreeAdoption:
    """A switch of the previous tree goes by its name, and a discovered one by its ID."""

    def __init__(
        self, previous: Previous, leaves: Leaves, own_names: Mapping[str, str], topology: Topology, site: Site
    ) -> None:
        self._previous, self._own_names, self._topology, self._site = previous, own_names, topology, site
        self._typed = switches_in(override.path for one in topology.corrections.values() for override in one.overrides)
        # By ID, the name that each switch has from an adopted file. That of an absent switch waits for it.
        self.aliases = {} if previous.file else {switch: name for name, switch in previous.section.notes.items()}
        self.leaves = self._with_ids_for_names(leaves)
        # The nodes that stay where the previous file had them, and the switches that hang where it had them.
        self.kept: list[str] = []
        self.grafted: set[str] = set()
        self._followers = followers(topology, "leaf_of")

    def adopt(self, members: Container[str] | None) -> None:
        """`members` limits the nodes that are kept."""
        previous, written = self._previous, self._previous.written
        if not (previous.file or written.kept or written.grafted or self.aliases):
            return
        unplaced = self._unplaced(members)
        successors = self._successors(unplaced)
        self._take_names(successors)
        tree = SwitchTree(self.leaves)
        for root in sorted({path[-1] for path in self.leaves}):
            self._hang(root, self._anchors(root, tree, successors), tree, successors)
        hosts_at = {path[0]: hosts for path, hosts in self.leaves.items()}
        for leaf, hosts in unplaced.items():
            if leaf in successors:
                hosts = [host for host in hosts if not is_excluded(host, self._topology)]
            switch = self._stand_in(leaf, tree, successors)
            hosts_at[switch] = merged([hosts_at.get(switch, ()), hosts])
            self.kept += [host for host in hosts if host not in self._followers]
        self.leaves = {tree.to_root((switch,)): hosts for switch, hosts in hosts_at.items()}

    def names(self) -> Mapping[str, str]:
        """The name of each switch that has one. One that goes by its own name has the better claim to it."""
        if not self.aliases:
            return self._own_names
        present, own = switches_in(self.leaves), self._own_names
        aliases = {switch: name for switch, name in self.aliases.items() if switch in present}
        while clashing := {own.get(switch, switch) for switch in present - aliases.keys()} & {*aliases.values()}:
            aliases = {switch: name for switch, name in aliases.items() if name not in clashing}
        return {**own, **aliases}

    @cached_property
    def _parents(self) -> dict[str, str]:
        return _parents_in(self._previous.section)

    @cached_property
    def _listed(self) -> dict[str, str]:
        """Each node's leaf in the previous tree."""
        hosts_of, listed = self._site.cache(expand), dict[str, str]()
        for unit in reversed(self._previous.section.switches):
            if unit.nodes and not unit.name.startswith(NO_TOPOLOGY):
                listed |= dict.fromkeys(hosts_of(unit.nodes), unit.name)
        return listed

    @cached_property
    def _overlap(self) -> "_Overlap":
        return _Overlap(self._listed, self._parents, self.leaves)

    def _unplaced(self, members: Container[str] | None) -> dict[str, list[str]]:
        """By their previous leaf, the nodes that keep it."""
        topology, listed = self._topology, self._listed
        pathless = listed.keys() - set[str]().union(*self.leaves.values())
        pathless = {h for h in pathless if not (h in topology.nodes and topology.nodes[h].path)}
        hosts = self._previous.keepable(sorted(pathless), topology, self._site.slurm_nodes)
        leaf_of = {host: listed[host] for host in hosts if members is None or host in members}
        leaf_of |= {host: leaf_of[other] for host, other in self._followers.items() if other in leaf_of}
        by_leaf: defaultdict[str, list[str]] = defaultdict(list)
        for host, leaf in leaf_of.items():
            by_leaf[leaf].append(host)
        return by_leaf

    def _successors(self, with_kept_nodes: Container[str]) -> dict[str, str]:
        """For each previous switch that a discovered one carries on, that one."""
        present, overlap = switches_in(self.leaves), self._overlap
        names = {unit.name for unit in self._previous.section.switches}
        # In a file that we have not written, a name that is also an ID may be so by chance.
        certain = present & self._typed if self._previous.is_foreign else present
        called = {switch: self.aliases.get(switch) or self._own_names.get(switch) or switch for switch in certain}
        successors = {name: switch for switch, name in sorted(called.items()) if name in names}
        # A switch that held several of the discovered trees stays above them, so that jobs can still span them.
        holders = Counter(name for root in {path[-1] for path in self.leaves} for name in overlap.holders(root))
        taken = set(successors.values())
        for switch, name in overlap.best_pairs(with_kept_nodes):
            if switch not in taken and name not in successors and holders[name] < 2:
                successors[name] = switch
                taken.add(switch)
        return successors

    def _take_names(self, successors: Mapping[str, str]) -> None:
        corrections = self._topology.corrections
        found = switches_in(path for path, hosts in self.leaves.items() if not all(h in corrections for h in hosts))
        overridden, owners = self._typed - found, {name: switch for switch, name in self.aliases.items()}
        for name, switch in successors.items():
            if name != self._own_names.get(switch, switch) and switch not in self.aliases:
                self.aliases.pop(owners.get(name, ""), None)
                if switch not in overridden and is_loadable_name(name) and self._passes_on(name, switch, owners):
                    self.aliases[switch] = name

    def _passes_on(self, name: str, switch: str, aliases: Container[str]) -> bool:
        """A switch that takes another's cables takes its adopted name. Only a model or an override renames one."""
        previous, is_cabled = self._previous, switch in self._topology.groups
        if not previous.file:
            return is_cabled if name in aliases else name in previous.written.grafted
        # In a topology.conf of ours, a name without a comment was an ID.
        was_id = not previous.file.is_yaml and name not in previous.section.notes and not is_cabled
        return previous.is_foreign or not was_id

    def _anchors(self, root: str, tree: SwitchTree, successors: Mapping[str, str]) -> list[str]:
        """The previous switches that a discovered tree was under and that are none of its own, lowest first."""
        own = next((name for name, switch in successors.items() if switch == root), "")
        chain = list(_upwards(own or self._overlap.main_leaf(root), self._parents))
        if not self._previous.file:
            # Only what an adopted file joined stays joined. Any other tree that falls apart has really done so.
            chain = list(dropwhile(lambda name: name not in self._previous.written.grafted, chain))

        def is_outside(name: str) -> bool:
            return name not in successors or tree.to_root((successors[name],))[-1] != root

        return list(takewhile(is_outside, reversed(chain)))[::-1]

    def _hang(self, switch: str, above: list[str], tree: SwitchTree, successors: Mapping[str, str]) -> None:
        """Put it under the first of those previous switches that does not lead back to it."""
        for name in above:
            if switch not in tree.to_root((parent := self._stand_in(name, tree, successors),)):
                tree.add((switch, parent))
                self.grafted.add(switch)
                return

    def _stand_in(self, name: str, tree: SwitchTree, successors: Mapping[str, str]) -> str:
        """The ID that a previous switch has now. One that nobody has discovered is added to the tree."""
        if (switch := successors.get(name, UNDISCOVERED + name)) not in tree:
            tree.add((switch,))
            self.grafted.add(switch)
            self._hang(switch, list(_upwards(name, self._parents))[1:], tree, successors)
        return switch

    def _with_ids_for_names(self, leaves: Leaves) -> Leaves:
        """An override may call a switch by its adopted name, which is the one that the operator sees in Slurm."""
        ids = {name: switch for switch, name in self.aliases.items() if name in self._typed}
        if not ids:
            return leaves
        tree, moved = SwitchTree(path for path in leaves if ids.keys().isdisjoint(path)), Leaves()
        for path, hosts in leaves.items():
            tier = next((tier for tier, name in enumerate(path) if ids.get(name, "") in tree), None)
            if tier is not None and not any(switch in tree for switch in path[:tier]):
                path = tree.to_root((*path[:tier], ids[path[tier]]))
            moved[path] = merged([moved[path], hosts]) if path in moved else hosts
        return moved


class _Overlap:
    """How many nodes each discovered switch shares with each previous one."""

    def __init__(self, listed: Mapping[str, str], parents: Mapping[str, str], leaves: Leaves) -> None:
        self._shared: defaultdict[str, Counter[str]] = defaultdict(Counter)
        # Only nodes that are both listed and placed are counted.
        self._before: Counter[str] = Counter()
        self._now: Counter[str] = Counter()
        self._heights: dict[str, int] = {}
        self._tiers: dict[str, int] = {}
        self._roots = {path[-1] for path in leaves}
        for path, hosts in sorted(leaves.items()):
            for leaf, number in Counter(filter(None, map(listed.get, hosts))).items():
                heights = {name: height for height, name in enumerate(_upwards(leaf, parents))}
                self._heights.update(heights)
                self._before.update(counts := dict.fromkeys(heights, number))
                for tier, switch in enumerate(path):
                    self._shared[switch].update(counts)
                    self._now[switch] += number
                    self._tiers[switch] = max(tier, self._tiers.get(switch, 0))

    def holders(self, switch: str) -> list[str]:
        return [name for name, number in self._shared[switch].items() if number * 2 > self._now[switch]]

    def main_leaf(self, switch: str) -> str:
        return next((name for name, _ in self._shared[switch].most_common() if not self._heights[name]), "")

    def best_pairs(self, with_kept_nodes: Container[str]) -> list[tuple[str, str]]:
        """Leaves with leaves and upper switches with upper switches, the most alike first."""
        pairs = []
        for switch, tier in self._tiers.items():
            alike = {name: n for name, n in self._shared[switch].items() if bool(self._heights[name]) == bool(tier)}
            most = max(alike.values(), default=0)
            is_alone = [*alike.values()].count(most) == 1
            for name, number in alike.items():
                # Kept nodes are not put on one of the many leaves that their old one turns out to be.
                is_fragment = name in with_kept_nodes and number * 2 <= self._before[name]
                if (number == most or number * 2 > self._now[switch]) and not is_fragment:
                    likeness = number / (self._now[switch] + self._before[name] - number)
                    # Tops go together, unless a lower switch of the file has the same nodes. The top then stays above.
                    is_top = switch in self._roots and number == most and is_alone
                    distance = -1 if is_top else abs(tier - self._heights[name])
                    pairs.append(((-likeness, switch != name, distance), switch, name))
        return [(switch, name) for _, switch, name in sorted(pairs, key=lambda pair: pair[0])]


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


def _upwards(name: str, parents: Mapping[str, str]) -> Iterator[str]:
    """A switch and its ancestors. A file that Slurm has never loaded may have a cycle."""
    seen = set()
    while name and name not in seen:
        seen.add(name)
        yield name
        name = parents.get(name, "")
