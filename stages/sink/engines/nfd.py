"""Engine `nfd`: a NodeFeature for each node, and a NodeFeatureGroup for each switch and domain."""

import os
from collections.abc import Mapping, Sequence
from functools import partial

import anyio
from msgspec import Struct

from pipeline.clients.kubernetes.names import check_label_key, check_labels, check_namespace, is_label_value, name_for
from pipeline.clients.kubernetes.resources import Resource
from pipeline.errors import InputError, UpstreamError
from pipeline.model.topology import DOMAIN_LABEL, SUB_DOMAIN_LABEL, Topology
from pipeline.reading.params import Params
from pipeline.runtime.components import Engine, EngineContext, Plan, Target, Wake
from pipeline.supervision import compute
from pipeline.text import some
from stages.sink.kubernetes.node_inputs import NodeInputs
from stages.sink.kubernetes.objects import Objects, Wanted
from stages.sink.kubernetes.values import (
    DOMAIN_KIND,
    SUB_DOMAIN_KIND,
    TIER_KIND,
    TIER_PREFIX,
    Place,
    Placement,
    listed,
    places,
)
from stages.sink.kubernetes.writes import Write, write_all

FEATURES = Resource("nfd.k8s-sigs.io/v1alpha1", "nodefeatures", "NodeFeature")
GROUPS = Resource("nfd.k8s-sigs.io/v1alpha1", "nodefeaturegroups", "NodeFeatureGroup")

_FEATURE = "topograph.network"
_NODE_PREFIX = "topograph-node"
_COMMON_LABELS = {"app.kubernetes.io/managed-by": "topograph", "topograph.run/engine": "nfd"}
# NFD's own NodeFeatures are many and large, so the watch leaves them out.
_WATCHED = "topograph.run/engine=nfd"


class NfdParams(Params, frozen=True):
    node_selector: dict[str, str] = {}
    cleanup: bool = True
    accelerator_domain_source_label: str = ""

    def __post_init__(self) -> None:
        check_labels(self.node_selector, "nodeSelector")
        if self.accelerator_domain_source_label:
            check_label_key(self.accelerator_domain_source_label, "acceleratorDomainSourceLabel")


# A node's name, place and source label.
_Selected = tuple[str, Place, str]


class _Wishes(Struct, frozen=True):
    nodes: Sequence[_Selected] = ()
    features: Mapping[_Selected, Wanted] = {}
    # By kind, value and label key.
    groups: Mapping[tuple[str, str, str], Wanted] = {}
    # Nodes whose name cannot stand in the label by which NFD finds a NodeFeature's Node.
    unnameable: Sequence[str] = ()


class NfdEngine(Engine[NfdParams, Write]):
    uses_kubernetes = True

    def __init__(self, params: NfdParams, context: EngineContext) -> None:
        super().__init__(params, context)
        self._inputs = NodeInputs(params.node_selector, params.accelerator_domain_source_label)
        self._placement, self._wishes = Placement(), _Wishes()
        self._views: dict[str, list[Objects]] = {}

    def targets(self) -> Sequence[Target]:
        return [Target("the NodeFeatures for NFD", self.params.node_selector)]

    async def plan(self, topology: Topology) -> Plan[Write]:
        features, groups = self._objects()
        nodes = await self._inputs.select(self.context.clients, await self._placement.of(topology))
        if nodes != self._wishes.nodes:
            step = partial(_wishes, nodes, self._inputs.source_label, self._wishes)
            self._wishes = await compute(step, size=len(nodes))
        wishes, cleanup = self._wishes, self.params.cleanup
        skipped = f"NFD cannot refer to a node whose name is no valid label value: {some(wishes.unnameable)}"
        if wishes.unnameable and not wishes.features:
            raise InputError(skipped)
        if cleanup and not wishes.features:
            raise UpstreamError(
                "no selected node has a topology, so the NFD objects stay as they are; check nodeSelector"
            )
        return Plan(
            [
                *await features.plan(wishes.features.values(), prune=cleanup),
                *await groups.plan(wishes.groups.values(), prune=cleanup),
            ],
            output=f"OK nodeFeatures={len(wishes.features)} nodeFeatureGroups={len(wishes.groups)}\n",
            warnings=[skipped] if wishes.unnameable else (),
        )

    async def apply(self, changes: Sequence[Write]) -> None:
        await write_all(self.context.clients, changes)

    async def watch(self, wake: Wake) -> None:
        views = self._objects()
        async with anyio.create_task_group() as tasks:
            for objects in views:
                tasks.start_soon(objects.watch, wake)
            tasks.start_soon(self._inputs.watch, self.context.clients, wake)

    def explain(self, node: str, topology: Topology) -> str | None:
        if not (place := places(topology).get(node)):
            return None
        values = {kind: value for kind, value, _ in _values(place)}
        return f"NodeFeature {name_for(_NODE_PREFIX, node)}: {listed(values)}{self._inputs.proviso()}"

    def _objects(self) -> list[Objects]:
        namespace = os.environ.get("NFD_NAMESPACE", "").strip()
        if not namespace:
            raise UpstreamError("the variable NFD_NAMESPACE is not set; set it to the namespace in which NFD runs")
        if namespace not in self._views:
            check_namespace(namespace, "NFD_NAMESPACE")
            views = [Objects(self.context, kind.within(namespace), labels=_WATCHED) for kind in (FEATURES, GROUPS)]
            self._views = {namespace: views}
        return self._views[namespace]


def _wishes(nodes: Sequence[_Selected], source_label: str, before: _Wishes) -> _Wishes:
    """What was wished `before` is used again where it still applies, which is nearly everywhere."""
    features: dict[_Selected, Wanted] = {}
    unnameable = []
    for node in nodes:
        name, place, source = node
        if known := before.features.get(node):
            features[node] = known
        elif is_label_value(name):
            features[node] = _feature(name, {kind: value for kind, value, _ in _values(place, source, source_label)})
        else:
            unnameable.append(name)
    label_keys: dict[tuple[str, str], str] = {}
    for place, source in dict.fromkeys(node[1:] for node in features):
        if source:
            label_keys[DOMAIN_KIND, source] = source_label
        for kind, value, key in _values(place, source, source_label):
            label_keys.setdefault((kind, value), key)
    named = ((kind, value, key) for (kind, value), key in label_keys.items())
    return _Wishes(nodes, features, {group: before.groups.get(group) or _group(*group) for group in named}, unnameable)


def _values(place: Place, source: str = "", source_label: str = "") -> list[tuple[str, str, str]]:
    """Each with its kind before it, and after it the Node label that would hold it."""
    values = [(f"{TIER_KIND}{tier}", value, f"{TIER_PREFIX}{tier}") for tier, value in enumerate(place.tiers)]
    if source:
        values.append((DOMAIN_KIND, source, source_label))
    elif place.domain:
        values.append((DOMAIN_KIND, place.domain, DOMAIN_LABEL))
        values += [(SUB_DOMAIN_KIND, place.sub_domain, SUB_DOMAIN_LABEL)] if place.sub_domain else []
    return values


def _feature(node: str, values: dict[str, str]) -> Wanted:
    attributes = {"system.name": {"elements": {"nodename": node}}, _FEATURE: {"elements": values}}
    return Wanted(
        name=name_for(_NODE_PREFIX, node),
        labels=_COMMON_LABELS | {"topograph.run/resource": "nodefeature", "nfd.node.kubernetes.io/node-name": node},
        annotations={"topograph.run/node-name": node},
        spec={"features": {"attributes": attributes}},
    )


def _group(kind: str, value: str, label_key: str) -> Wanted:
    match = {"feature": _FEATURE, "matchExpressions": {kind: {"op": "In", "value": [value]}}}
    return Wanted(
        name=name_for(f"topograph-{kind}", value),
        labels=_COMMON_LABELS | {"topograph.run/resource": "nodefeaturegroup", "topograph.run/group-type": kind},
        annotations={"topograph.run/label-key": label_key, "topograph.run/label-value": value},
        spec={"featureGroupRules": [{"name": f"{kind} equals {value}", "matchFeatures": [match]}]},
        # Sinks for different pools of nodes may meet at a spine.
        shared=True,
    )
