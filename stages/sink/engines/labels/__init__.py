"""Engine `k8s`: each Node's switches and accelerator domain, as labels on it."""

from collections.abc import Collection, Mapping, Sequence

import anyio

from pipeline.clients.kubernetes.names import label_value
from pipeline.clients.kubernetes.nodes import KubeNode, node_cache
from pipeline.mappings import differing, missing, only
from pipeline.model.facet import DOMAINS, FABRIC, FacetName
from pipeline.model.topology import SUB_DOMAIN_LABEL, Place, Topology
from pipeline.runtime.components import Engine, EngineContext, Plan, Target, Wake
from pipeline.runtime.state import REQUEST_PREFIX
from pipeline.text import counted, some
from stages.sink.engines.labels.keys import Keys, LabelsParams, is_default_key
from stages.sink.kubernetes.levels import Group, Labelling
from stages.sink.kubernetes.node_inputs import NodeInputs
from stages.sink.kubernetes.node_patch import NodePatch, node_patch
from stages.sink.kubernetes.values import TIER_PREFIX, Groups, label_groups, label_place, label_places, listed
from stages.sink.kubernetes.writes import write_all

# The annotation `topocast/<sink name>` lists the keys that the sink wrote on that Node.
MARK_PREFIX = "topocast/"
_NODES_PER_TURN = 500


class LabelsEngine(Engine[LabelsParams, NodePatch]):
    uses_kubernetes = True

    def __init__(self, params: LabelsParams, context: EngineContext) -> None:
        super().__init__(params, context)
        self.keys = Keys.of(params)
        self.inputs = NodeInputs(params.node_selector, self.keys.source)
        self._claimed = frozenset(self.keys.claimed())
        self._mark = MARK_PREFIX + label_value(context.name)
        # The groups and Nodes of the last plan, and the Nodes that it patched. No other needs another look.
        self._groups: Groups = {}
        self._unsettled: set[str] = set()
        self._seen: Mapping[str, KubeNode] | None = None

    def targets(self) -> Sequence[Target]:
        return [Target(f"the Node label {key}", self.params.node_selector) for key in self.keys.claimed()]

    def target_group(self) -> str:
        # Two sets of keys may overlap in part, and each removes the default keys.
        return "the Node labels"

    def needed_facets(self) -> Collection[FacetName]:
        return ()

    async def labelling(self, topology: Topology) -> Labelling:
        """The labels that a scheduler will find, for the sinks that describe them."""
        keys, groups, placed = self.keys, [], label_groups(topology, padded=self.params.pad_tiers)
        for place, source, nodes in await self.inputs.select(self.context.clients, placed):
            if labels := keys.labels(place, with_domain=not source) | ({keys.source: source} if source else {}):
                groups.append(Group(labels, nodes))
        used = {key for group in groups for key in group.labels}
        domains = dict.fromkeys((keys.source, keys.domain, SUB_DOMAIN_LABEL))
        return Labelling(
            groups, [key for key in reversed(keys.tiers) if key in used], [*filter(used.__contains__, domains)]
        )

    async def plan(self, topology: Topology) -> Plan[NodePatch]:
        cache = await node_cache(self.context.clients)
        await cache.filled()
        nodes, spelt = cache.items.copy(), label_places(topology, padded=self.params.pad_tiers)
        if self.context.is_request:
            # Any caller may ask about a few Nodes, or a made-up cluster. That is no evidence about the rest.
            nodes = only(nodes, [*topology.nodes, *topology.unplaced])
        groups = dict(zip(spelt.values(), topology.places.values(), strict=True))
        names = self._unsettled.union(differing(self._seen or {}, nodes))
        for place in differing(self._groups, groups):
            names.update(self._groups.get(place, ()), groups.get(place, ()))
        patches, unsettled = [], set()
        for count, name in enumerate(sorted(names & nodes.keys()), 1):
            if count % _NODES_PER_TURN == 0:
                await anyio.lowlevel.checkpoint()
            placed = spelt[node.place] if (node := topology.nodes.get(name)) else None
            unknown = topology.unknown_facets(name, nodes[name].uid)
            if patch := self._patch(nodes[name], placed, unknown):
                patches.append(patch)
            if patch or unknown:
                unsettled.add(name)
        self._groups, self._seen, self._unsettled = groups, nodes, unsettled
        absent = sorted(missing(topology.nodes, nodes))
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
            old = cache.with_own_edits(old, new)
            inputs = (*self.params.node_selector, self.keys.source)
            if any(old.labels.get(key) != new.labels.get(key) for key in inputs):
                wake(drift=False)
            elif old.annotations.get(self._mark) != new.annotations.get(self._mark) or any(
                key in self._claimed or is_default_key(key) for key, _ in old.labels.items() ^ new.labels.items()
            ):
                wake()

        await cache.follow(changed)

    def explain(self, node: str, topology: Topology) -> str | None:
        if not (place := label_place(node, topology, padded=self.params.pad_tiers)):
            return None
        if self._seen is None:
            return listed(self.keys.labels(place)) + self.inputs.proviso()
        if not (found := self._seen.get(node)):
            return "no labels, as Kubernetes has no such Node"
        if not found.matches(self.params.node_selector):
            return "no labels, as the Node is outside nodeSelector"
        return listed(self._wanted(found, place))

    def _wanted(self, node: KubeNode, place: Place) -> dict[str, str]:
        source = self.keys.source
        sourced = node.labels.get(source, "").strip() and source not in self._marked(node)
        return self.keys.labels(place, with_domain=not sourced)

    def _marked(self, node: KubeNode) -> list[str]:
        return [key for key in node.annotations.get(self._mark, "").split(",") if key]

    def _patch(self, node: KubeNode, place: Place | None, unknown: Collection[FacetName]) -> NodePatch | None:
        wanted, stale, source = {}, self._marked(node), self.keys.source
        if place and node.matches(self.params.node_selector):
            wanted = self._wanted(node, place)
            defaults = [key for key in node.labels if key not in wanted and is_default_key(key)]
            stale += [key for key in defaults if key != source and not self._left_to_another(node, key)]
        if unknown and node.matches(self.params.node_selector):
            stale = [key for key in stale if self._facet_of(key) not in unknown]
            wanted = {key: value for key, value in wanted.items() if self._facet_of(key) not in unknown}
            wanted |= only(node.labels, [key for key in self._marked(node) if self._facet_of(key) in unknown])
        # Guarantee 5: our stale labels are removed.
        labels = dict.fromkeys(stale) | wanted
        return node_patch(node, labels=labels, annotations={self._mark: ",".join(sorted(wanted)) or None})

    def _facet_of(self, key: str) -> FacetName:
        return FABRIC if key in self.keys.tiers or key.startswith(TIER_PREFIX) else DOMAINS

    def _left_to_another(self, node: KubeNode, key: str) -> bool:
        """Whether another sink keeps this key, and would put it back. A past request keeps nothing."""
        return key not in self._claimed and any(
            mark.startswith(MARK_PREFIX)
            and not mark.startswith(MARK_PREFIX + REQUEST_PREFIX)
            and key in keys.split(",")
            for mark, keys in node.annotations.items()
        )
