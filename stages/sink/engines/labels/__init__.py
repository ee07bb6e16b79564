"""Engine `k8s`: each Node's switches and accelerator domain, as labels on it."""

from collections.abc import Collection, Mapping, Sequence

import anyio

from pipeline.clients.kubernetes.nodes import KubeNode, node_cache
from pipeline.clients.kubernetes.resources import NODES
from pipeline.clients.kubernetes.snapshots import changed_keys
from pipeline.errors import InputError
from pipeline.mappings import differing, only
from pipeline.model.facet import FABRIC, FacetName
from pipeline.model.topology import SUB_DOMAIN_LABEL, Place, Topology
from pipeline.runtime.components import Engine, EngineContext, Plan, Target, Wake
from pipeline.state.document import REQUEST_PREFIX
from pipeline.text import counted, some
from stages.sink.engines.labels.keys import Keys, LabelsParams, is_default_key
from stages.sink.kubernetes.levels import Labelling, LabelSets
from stages.sink.kubernetes.marks import Ownership, sink_in
from stages.sink.kubernetes.node_inputs import NodeInputs
from stages.sink.kubernetes.node_patch import NodePatch, differences, node_patch
from stages.sink.kubernetes.values import Groups, depth_of, label_groups, label_place, label_places, listed
from stages.sink.kubernetes.writes import write_all

_NODES_PER_TURN = 500


class LabelsEngine(Engine[LabelsParams, NodePatch]):
    uses_kubernetes = True

    def __init__(self, params: LabelsParams, context: EngineContext) -> None:
        super().__init__(params, context)
        self.keys = Keys.of(params)
        self.inputs = NodeInputs(params.node_selector, self.keys.source)
        self._claimed = frozenset(self.keys.claimed())
        self._ownership = Ownership(context, NODES)
        # Set by a sink that names the tiers in immutable levels. Padding then outlasts the deepest pool.
        self.keeps_depth = False
        self._depth: int | None = None
        self._sets = LabelSets({}, (), ())
        # What the last plan worked from, and the Nodes that it patched. No other needs another look.
        self._groups: Groups = {}
        self._unplaced: Mapping[str, object] = {}
        self._faulty: set[str] = set()
        self._seen: Mapping[str, KubeNode] | None = None
        self._unsettled: set[str] = set()
        # The nodes of the topology that have no Node.
        self._absent: set[str] = set()

    def targets(self) -> Sequence[Target]:
        return [Target(f"the Node label {key}", self.params.node_selector) for key in self.keys.claimed()]

    def target_group(self) -> str:
        # Two sets of keys may overlap in part, and each removes the default keys.
        return "the Node labels"

    def needed_facets(self) -> Collection[FacetName]:
        return ()

    def check_facets(self, offered: Collection[FacetName]) -> None:
        if self.keys.health and FABRIC not in offered:
            raise InputError("healthLabel: no provider finds the fabric, so no cable is checked; add one that does")

    async def labelling(self, topology: Topology) -> Labelling:
        """The labels that a scheduler will find, for the sinks that describe them."""
        keys, placed = self.keys, label_groups(topology, depth=await self._padding(topology))
        selected = await self.inputs.select(self.context.clients, placed, topology.roster)
        nodes = {(place, source): names for place, source, names in selected}
        if nodes.keys() != self._sets.groups:
            labels = {
                (place, source): keys.labels(place, with_domain=not source) | ({keys.source: source} if source else {})
                for place, source in nodes
            }
            domains = dict.fromkeys((keys.source, keys.domain, SUB_DOMAIN_LABEL))
            self._sets = LabelSets(labels, reversed(keys.tiers), domains)
        return Labelling(self._sets, nodes)

    async def plan(self, topology: Topology) -> Plan[NodePatch]:
        cache = await node_cache(self.context.clients)
        await cache.filled()
        await self._ownership.load()
        depth = await self._padding(topology)
        nodes, spelt = cache.snapshot(), label_places(topology, depth=depth)
        if self.context.is_request:
            # Any caller may ask about a few Nodes, or a made-up cluster. That is no evidence about the rest.
            nodes = only(nodes, [*topology.nodes, *topology.unplaced])
        groups, faulty = dict(zip(spelt.values(), topology.places.values(), strict=True)), self._faulty_in(topology)
        names = self._unsettled.union(
            changed_keys(self._seen or {}, nodes), differing(self._unplaced, topology.unplaced), faulty ^ self._faulty
        )
        for key in differing(self._groups, groups):
            names.update(set(self._groups.get(key, ())).symmetric_difference(groups.get(key, ())))
        patches, unsettled = [], set()
        for count, name in enumerate(sorted(filter(nodes.__contains__, names)), 1):
            if count % _NODES_PER_TURN == 0:
                await anyio.lowlevel.checkpoint()
            node, placed = nodes[name], topology.nodes.get(name)
            is_selected = bool(placed or name in topology.unplaced) and node.matches(self.params.node_selector)
            self._ownership.review_node(node.uid, node.annotations, is_selected=is_selected)
            place = spelt[placed.place] if placed and is_selected else None
            wanted = self._wanted(node, place, is_faulty=name in faulty) if is_selected else {}
            unknown = topology.unknown_facets(name, node.uid) if node.matches(self.params.node_selector) else []
            if patch := self._patch(node, wanted, unknown, is_placed=place is not None):
                patches.append(patch)
            if patch or unknown:
                unsettled.add(name)
        await self._ownership.save()
        self._groups, self._unplaced, self._faulty = groups, topology.unplaced, faulty
        self._seen, self._unsettled = nodes, unsettled
        self._absent = (self._absent - names) | {name for name in names if name in topology.nodes and name not in nodes}
        absent = sorted(self._absent)
        warning = f"Kubernetes has no Node for {counted(len(absent), 'node')} of the topology: {some(absent)}"
        return Plan(
            patches,
            warnings=[warning] if absent else (),
            pending=topology.unknown.explain() if not self.context.is_request else "",
        )

    async def apply(self, changes: Sequence[NodePatch]) -> None:
        await write_all(self.context.clients, changes)

    async def watch(self, wake: Wake) -> None:
        cache = await node_cache(self.context.clients)

        def changed(old: KubeNode | None, new: KubeNode | None) -> None:
            if not old or not new or old.uid != new.uid:
                wake(drift=False)
                return
            old, marks = cache.with_own_edits(old, new), self._ownership.marks
            inputs = (*self.params.node_selector, self.keys.source)
            if any(old.labels.get(key) != new.labels.get(key) for key in inputs):
                wake(drift=False)
            elif any(
                old.annotations.get(key) != new.annotations.get(key)
                for key in (marks.annotation, marks.legacy_annotation)
            ) or any(key in self._claimed or is_default_key(key) for key, _ in old.labels.items() ^ new.labels.items()):
                wake()

        await cache.follow(changed)

    def explain(self, node: str, topology: Topology) -> str | None:
        depth = max(self._depth or 0, depth_of(topology)) if self.params.pad_tiers else 0
        if not (place := label_place(node, topology, depth=depth)):
            return None
        is_faulty = node in self._faulty_in(topology)
        if self._seen is None:
            return listed(self.keys.labels(place) | self._health(is_faulty=is_faulty)) + self.inputs.proviso()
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
        marks, selector = self._ownership.marks, self.params.node_selector
        texts = {
            node.annotations.get(marks.annotation) or node.annotations.get(marks.legacy_annotation, "")
            for node in cache.items.values()
            if node.matches(selector)
        }
        return len({key for text in texts for key in text.split(",")}.intersection(self.keys.tiers))

    def _faulty_in(self, topology: Topology) -> set[str]:
        problems = topology.problems if self.keys.health else ()
        return set[str]().union(*(problem.nodes for problem in problems if problem.severity == "fault"))

    def _health(self, *, is_faulty: bool) -> dict[str, str]:
        return {self.keys.health: "faulty" if is_faulty else "ok"} if self.keys.health else {}

    def _wanted(self, node: KubeNode, place: Place | None, *, is_faulty: bool) -> dict[str, str]:
        if place is None:
            # Nothing says that an unplaced node's cables are sound.
            return self._health(is_faulty=True) if is_faulty else {}
        source = self.keys.source
        sourced = node.labels.get(source, "").strip() and source not in self._marked(node)
        return self.keys.labels(place, with_domain=not sourced) | self._health(is_faulty=is_faulty)

    def _marked(self, node: KubeNode) -> list[str]:
        return self._ownership.marked_keys(node.uid, node.annotations)

    def _patch(
        self, node: KubeNode, wanted: dict[str, str], unknown: Collection[FacetName], *, is_placed: bool
    ) -> NodePatch | None:
        marked, facet_of = self._marked(node), self.keys.facet_of
        defaults = [key for key in node.labels if key not in wanted and is_default_key(key)] if is_placed else []
        stale = marked + [key for key in defaults if key != self.keys.source and not self._left_to_another(node, key)]
        if unknown:
            stale = [key for key in stale if facet_of(key) not in unknown]
            wanted = {key: value for key, value in wanted.items() if facet_of(key) not in unknown}
            wanted |= only(node.labels, [key for key in marked if facet_of(key) in unknown])
        labels = dict.fromkeys(stale) | wanted
        if marked == sorted(wanted) and not differences(node.labels, labels):
            return None
        return node_patch(node, labels=labels, annotations=self._ownership.mark_edits(node.uid, sorted(wanted)))

    def _left_to_another(self, node: KubeNode, key: str) -> bool:
        """Whether another sink keeps this key, and would put it back. A past request keeps nothing."""
        return key not in self._claimed and any(
            (sink := sink_in(mark)) and not sink.startswith(REQUEST_PREFIX) and key in keys.split(",")
            for mark, keys in node.annotations.items()
        )
