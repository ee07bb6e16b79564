"""Engine `k8s`: each Node's switches and accelerator domain, as labels on it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from pipeline.clients.kubernetes.names import label_value
from pipeline.clients.kubernetes.nodes import KubeNode, node_cache
from pipeline.clients.kubernetes.resources import NODES
from pipeline.conditions import Condition
from pipeline.mappings import Inputs, missing, only, without
from pipeline.model.facet import FABRIC, FACETS, FacetName
from pipeline.model.topology import NO_TOPOLOGY, SUB_DOMAIN_LABEL, Place, Topology
from pipeline.runtime.components import Engine, EngineContext, Plan, Target, Wake
from pipeline.state.document import REQUEST_PREFIX
from pipeline.text import counted, some
from stages.sink.kubernetes.labels.keys import Keys, LabelsParams, is_default_key
from stages.sink.kubernetes.labels.startup import Expectations, StartupTaint
from stages.sink.kubernetes.levels import Labelling, LabelSets
from stages.sink.kubernetes.marks import Ownership, sink_in
from stages.sink.kubernetes.node_patch import NodePatch, differences, node_patch
from stages.sink.kubernetes.reconciler import Reconciler
from stages.sink.kubernetes.selection import Selector, follow_nodes
from stages.sink.kubernetes.values import Spelling, depth_of, label_place, listed
from stages.sink.kubernetes.writes import Write, write_all


class LabelsEngine(Engine[LabelsParams, Write]):
    """A label belongs to the installation. The sink that claims its key on a Node takes it over from any other."""

    uses_kubernetes = True

    def __init__(self, params: LabelsParams, context: EngineContext) -> None:
        super().__init__(params, context)
        self.keys = Keys.of(params)
        self.selector = Selector(params.node_selector, self.keys.source)
        self._claimed = frozenset(self.keys.claimed())
        self._written = self._claimed | {SUB_DOMAIN_LABEL}
        self._ownership = Ownership(context, NODES)
        # Set by a sink that names the tiers in immutable levels. Padding then outlasts the deepest pool.
        self.keeps_depth = False
        self._depth: int | None = None
        # Another's labels for a facet that no provider here finds are left alone: nothing says that they are wrong.
        self._offered: Collection[FacetName] = FACETS
        self._sets = LabelSets({}, (), ())
        self._reconciler = Reconciler()
        # The Nodes at the last plan.
        self._seen: Mapping[str, KubeNode] | None = None
        self._taint = StartupTaint(params.startup_taint)
        # The config's other sinks that write labels.
        self._siblings: list[LabelsEngine] = []
        self._wake: Wake | None = None

    def targets(self) -> Sequence[Target]:
        return [Target(f"the Node label {key}", self.params.node_selector) for key in self.keys.claimed()]

    def startup_taints(self) -> Sequence[str]:
        return [self._taint.key] if self._taint.key else []

    def target_group(self) -> str:
        # Two sets of keys may overlap in part, and each removes the default keys.
        return "the Node labels"

    def link(self, sinks: Mapping[str, Engine[Any, Any]]) -> None:
        others = (one for one in sinks.values() if one is not self and not one.context.is_dry_run)
        self._siblings = [one for one in others if isinstance(one, LabelsEngine)]

    def needed_facets(self) -> Collection[FacetName]:
        return ()

    def check_facets(self, offered: Collection[FacetName]) -> None:
        self._offered = FACETS if self.context.is_request else offered

    async def labelling(self, topology: Topology) -> Labelling:
        """The labels that a scheduler will find, for the sinks that describe them."""
        keys, depth = self.keys, await self._padding(topology)
        nodes = (await self.selector.select(self.context.clients, topology, depth=depth)).groups
        if nodes.keys() != self._sets.groups:
            labels = {
                (place, source): keys.labels(place, with_domain=not source) | ({keys.source: source} if source else {})
                for place, source in nodes
            }
            domains = dict.fromkeys((keys.source, keys.domain, SUB_DOMAIN_LABEL))
            self._sets = LabelSets(labels, reversed(keys.tiers), domains)
        return Labelling(self._sets, nodes)

    async def plan(self, topology: Topology) -> Plan[Write]:
        cache = await node_cache(self.context.clients)
        await cache.filled()
        await self._ownership.load()
        spelling, faulty = Spelling.of(topology, depth=await self._padding(topology)), self._faulty_in(topology)
        nodes = cache.snapshot()
        if self.context.is_request:
            # Any caller may ask about a few Nodes, or a made-up cluster. That is no evidence about the rest.
            nodes = only(nodes, [*topology.nodes, *topology.unplaced])

        def writes_for(names: list[str]) -> Iterator[NodePatch | None]:
            for node in only(nodes, names).values():
                yield self._reconcile(node, topology, spelling, is_faulty=node.name in faulty)

        tables = (nodes, topology.nodes, topology.unplaced, topology.machines, faulty)
        # A Node that joins or leaves this sink's own pool changes in the tables.
        pools = [one.context.pool.pool_in(topology) for one in self._siblings]
        patches = await self._reconciler.plan(Inputs(tables, (spelling, topology.unknown, pools)), writes_for)
        await self._ownership.save()
        self._seen, absent = nodes, sorted(missing(topology.nodes, nodes))
        warning = f"Kubernetes has no Node for {counted(len(absent), 'node')} of the topology: {some(absent)}"
        untaints, waits = self._plan_taints(topology, nodes, spelling)
        return Plan(
            [*patches, *untaints],
            conditions=waits,
            warnings=[warning] if absent else (),
            pending=topology.unknown.explain() if not self.context.is_request else "",
        )

    async def apply(self, changes: Sequence[Write]) -> None:
        try:
            await write_all(self.context.clients, changes)
        finally:
            # The watch does not tell a sink of this process's own edits.
            for sibling in self._siblings:
                if sibling._wake:
                    sibling._wake(drift=False)

    async def watch(self, wake: Wake) -> None:
        def has_drifted(old: KubeNode, new: KubeNode) -> bool:
            edited = (key for key, _ in old.labels.items() ^ new.labels.items())
            return (
                self._ownership.has_other_mark(old, new)
                or any(key in self._claimed or is_default_key(key) for key in edited)
                or (self._taint.key in old.taints) != (self._taint.key in new.taints)
            )

        self._wake = wake
        reads = (*self.params.node_selector, self.keys.source)
        await follow_nodes(self.context.clients, wake, reads=reads, has_drifted=has_drifted)

    def explain(self, node: str, topology: Topology) -> str | None:
        depth = max(self._depth or 0, depth_of(topology)) if self.params.pad_tiers else 0
        if not (place := label_place(node, topology, depth=depth)):
            return None
        is_faulty = node in self._faulty_in(topology)
        if self._seen is None:
            return listed(self.keys.labels(place) | self._health(is_faulty=is_faulty)) + self.selector.proviso()
        if not (found := self._seen.get(node)):
            return "no labels, as Kubernetes has no such Node"
        if not found.matches(self.params.node_selector):
            return "no labels, as the Node is outside nodeSelector"
        return listed(self._wanted(found, place, is_faulty=is_faulty))

    async def _padding(self, topology: Topology) -> int:
        """How many tiers every path is padded to. The deepest pool may be scaled to zero, or not yet discovered."""
        if not self.params.pad_tiers:
            return 0
        depth = depth_of(topology)
        if self.keeps_depth or FABRIC in topology.unknown.providers:
            depth = max(depth, await self._depth_on_nodes() if self._depth is None else self._depth)
        self._depth = depth
        return depth

    async def _depth_on_nodes(self) -> int:
        cache = await node_cache(self.context.clients)
        await cache.filled()
        await self._ownership.load()
        selected = [node for node in cache.items.values() if node.matches(self.params.node_selector)]
        marks = self._ownership.marks
        keys = {key for text in set(map(marks.text_on, selected)) for key in text.split(",")}
        keys.update(
            key for node in selected for listed_keys in marks.of_other_sinks(node).values() for key in listed_keys
        )
        return len(keys.intersection(self.keys.tiers))

    def _selects(self, node: KubeNode, topology: Topology) -> bool:
        return node.matches(self.params.node_selector) and self.context.pool.holds(node.name, topology)

    def _plan_taints(
        self, topology: Topology, nodes: Mapping[str, KubeNode], spelling: Spelling
    ) -> tuple[list[Write], list[Condition]]:
        taint, removals, waiting = self._taint, list[Write](), []
        expected = Expectations(topology, nodes, self._offered, taint.key, self.keys.source)
        for node in taint.tainted(nodes):
            sinks = [one for one in (*self._siblings, self) if one._selects(node, topology)]
            # Sinks may share a taint, and one of them is enough to speak of a Node.
            keepers = [one for one in sinks or (*self._siblings, self) if one._taint.key == taint.key]
            if keepers and self is not min(keepers, key=lambda one: one.context.name):
                continue
            placed = topology.nodes.get(node.name)
            place = spelling.spelt(placed.place) if placed else None
            why = expected.lack_of(node) if self in sinks else "no sink with that startupTaint selects it"
            for other in sinks:
                if other is not self and not node.labels.keys() >= other._wanted(node, place, is_faulty=False).keys():
                    why = why or f"the sink {other.context.name} has not labelled it"
            if why:
                waiting.append((node, why))
            else:
                is_faulty = node.name in self._faulty_in(topology)
                removals.append(taint.removal(node, self._wanted(node, place, is_faulty=is_faulty)))
        return removals, taint.conditions(waiting)

    def _faulty_in(self, topology: Topology) -> Mapping[str, object]:
        problems = topology.problems if self.keys.health else ()
        return {name: True for problem in problems if problem.severity == "fault" for name in problem.nodes}

    def _reconcile(
        self, node: KubeNode, topology: Topology, spelling: Spelling, *, is_faulty: bool
    ) -> NodePatch | None:
        placed, matches = topology.nodes.get(node.name), self._selects(node, topology)
        is_selected = matches and bool(placed or node.name in topology.unplaced)
        self._ownership.review_node(node, is_selected=is_selected)
        place = spelling.spelt(placed.place) if placed and is_selected else None
        wanted = self._wanted(node, place, is_faulty=is_faulty) if is_selected else {}
        unknown = topology.unknown_facets(node.name, node.uid) if matches else []
        others = [one for one in self._siblings if one._selects(node, topology)]
        outdated = self._outdated_defaults(node, wanted) if place else self._false_leaf(node) if is_selected else set()
        return self._patch(node, wanted, outdated, unknown, others, matches=matches)

    def _health(self, *, is_faulty: bool) -> dict[str, str]:
        return {self.keys.health: "faulty" if is_faulty else "ok"} if self.keys.health else {}

    def _wanted(self, node: KubeNode, place: Place | None, *, is_faulty: bool) -> dict[str, str]:
        if place is None:
            # Nothing says that an unplaced node's cables are sound.
            return self._health(is_faulty=True) if is_faulty else {}
        source = self.keys.source
        sourced = node.labels.get(source, "").strip() and source not in self._ownership.marked_keys(node)
        return self.keys.labels(place, with_domain=not sourced) | self._health(is_faulty=is_faulty)

    def _patch(
        self,
        node: KubeNode,
        wanted: dict[str, str],
        outdated: set[str],
        unknown: Collection[FacetName],
        others: Sequence["LabelsEngine"],
        *,
        matches: bool,
    ) -> NodePatch | None:
        """`others` select the Node too. A key that passes to one of them stays in our mark until that one takes it."""
        ownership = self._ownership
        marked = ownership.marked_keys(node)
        theirs = {key for one in others for key in one._written}.difference(self._written if matches else ())
        inherited, released = self._inheritance(node, others) if matches else ([], {})
        own = {*marked, *inherited} - theirs
        stale = own | (outdated - theirs)
        if unknown:
            waiting = {key for key in (*stale, *wanted) if self._is_awaited(key, wanted, unknown)}
            stale, wanted = stale - waiting, {**without(wanted, waiting), **only(node.labels, own & waiting)}
        labels = dict.fromkeys(stale) | wanted
        passing = theirs.intersection(marked).difference(*(one._ownership.marked_keys(node) for one in others))
        keys = sorted(passing.union(wanted))
        # No other sink could tell that a legacy mark is this installation's.
        is_marked = marked == keys and (not passing or ownership.marks.annotation in node.annotations)
        if is_marked and not differences(node.labels, labels):
            return None
        return node_patch(node, labels=labels, annotations=released | ownership.mark_edits(node, keys))

    def _is_awaited(self, key: str, wanted: Mapping[str, str], unknown: Collection[FacetName]) -> bool:
        """Either facet can show a fault, so it takes both to call a node sound."""
        return wanted.get(key) != "faulty" if key == self.keys.health else self.keys.facet_of(key) in unknown

    def _outdated_defaults(self, node: KubeNode, wanted: Collection[str]) -> set[str]:
        keys = (key for key in node.labels if key not in wanted and is_default_key(key) and key != self.keys.source)
        return {
            key for key in keys if self.keys.facet_of(key) in self._offered and not self._left_to_another(node, key)
        }

    def _false_leaf(self, node: KubeNode) -> set[str]:
        """Topograph gives one leaf to all Nodes that it cannot place, so a gang may take them for neighbours."""
        leaf = self.keys.tiers[0]
        return {leaf} if node.labels.get(leaf) == NO_TOPOLOGY and FABRIC in self._offered else set()

    def _inheritance(self, node: KubeNode, others: Sequence["LabelsEngine"]) -> tuple[list[str], dict[str, str | None]]:
        """The keys that this sink takes from the installation's other marks, and those marks without them."""
        inherited, released = list[str](), dict[str, str | None]()
        for mark, keys in self._ownership.marks.of_other_sinks(node).items() if not self.context.is_request else ():
            kept = {key for one in others if label_value(one.context.name) == sink_in(mark) for key in one._written}
            if taken := [key for key in keys if key in self._written and key not in kept]:
                inherited += taken
                released[mark] = ",".join(key for key in keys if key not in taken) or None
        return inherited, released

    def _left_to_another(self, node: KubeNode, key: str) -> bool:
        """Whether another sink keeps this key, and would put it back. A past request keeps nothing."""
        return key not in self._claimed and any(
            (sink := sink_in(mark)) and not sink.startswith(REQUEST_PREFIX) and key in keys.split(",")
            for mark, keys in node.annotations.items()
        )
