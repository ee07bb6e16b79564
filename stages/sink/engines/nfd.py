"""Engine `nfd`: a NodeFeature for each node, and a NodeFeatureGroup for each switch and domain."""

import os
from collections.abc import Collection, Mapping, Sequence
from functools import cache, lru_cache, partial
from itertools import count, takewhile

import anyio
from msgspec import Struct

from pipeline.clients.kubernetes.names import check_label_key, check_labels, check_namespace, is_label_value, name_for
from pipeline.clients.kubernetes.objects import KubeObject
from pipeline.clients.kubernetes.resources import Resource
from pipeline.errors import InputError, UpstreamError
from pipeline.mappings import missing
from pipeline.model.facet import FacetName
from pipeline.model.topology import DOMAIN_LABEL, SUB_DOMAIN_LABEL, Place, Topology
from pipeline.reading.params import Params
from pipeline.runtime.components import Engine, EngineContext, Plan, Target, Wake
from pipeline.supervision import compute
from pipeline.text import some
from stages.sink.kubernetes.node_inputs import NodeInputs, Selected
from stages.sink.kubernetes.objects import Delete, Objects, Wanted
from stages.sink.kubernetes.unknown import with_unknown_from
from stages.sink.kubernetes.values import (
    DOMAIN_KIND,
    SUB_DOMAIN_KIND,
    TIER_KIND,
    TIER_PREFIX,
    Groups,
    label_groups,
    label_place,
    listed,
)
from stages.sink.kubernetes.writes import Write, write_all

FEATURES = Resource("nfd.k8s-sigs.io/v1alpha1", "nodefeatures", "NodeFeature")
GROUPS = Resource("nfd.k8s-sigs.io/v1alpha1", "nodefeaturegroups", "NodeFeatureGroup")

_FEATURE = "topograph.network"
_NODE_PREFIX = "topograph-node"
_NODE_LABEL = "nfd.node.kubernetes.io/node-name"
_COMMON_LABELS = {"app.kubernetes.io/managed-by": "topograph", "topograph.run/engine": "nfd"}
# NFD's own NodeFeatures are many and large, so the watch leaves them out.
_WATCHED = "topograph.run/engine=nfd"


class NfdParams(Params, frozen=True):
    node_selector: dict[str, str] = {}
    cleanup: bool = True
    groups: bool = True
    accelerator_domain_source_label: str = ""

    def __post_init__(self) -> None:
        check_labels(self.node_selector, "nodeSelector")
        if self.accelerator_domain_source_label:
            check_label_key(self.accelerator_domain_source_label, "acceleratorDomainSourceLabel")


class _WantedObjects(Struct, frozen=True):
    selected: frozenset[Selected] = frozenset()
    # Both by the object's name.
    features: Mapping[str, Wanted] = {}
    groups: Mapping[str, Wanted] = {}
    # Nodes whose name cannot stand in the label by which NFD finds a NodeFeature's Node.
    unnameable: Sequence[str] = ()


class NfdEngine(Engine[NfdParams, Write]):
    uses_kubernetes = True

    def __init__(self, params: NfdParams, context: EngineContext) -> None:
        super().__init__(params, context)
        # nfd-gc deletes a NodeFeature that has no Node, and a sink would put it back for ever.
        source = params.accelerator_domain_source_label
        self._inputs = NodeInputs(params.node_selector, source, needs_node=not context.is_request)
        self._has_published = False
        self._wanted = _WantedObjects()
        self._views: dict[str, list[Objects]] = {}

    def targets(self) -> Sequence[Target]:
        return [Target("the NodeFeatures for NFD", self.params.node_selector)]

    def needed_facets(self) -> Collection[FacetName]:
        return ()

    async def plan(self, topology: Topology) -> Plan[Write]:
        features, groups = self._objects()
        live, placed, pending = await features.live(), label_groups(topology), topology.unknown.explain()
        if pending:
            placed = await compute(partial(_with_unknown, features, live, placed, topology), size=len(live))
        selected = frozenset(await self._inputs.select(self.context.clients, placed, topology.roster))
        if changed := selected ^ self._wanted.selected:
            step = partial(_wanted_objects, selected, self._inputs.source_label, self._wanted)
            self._wanted = await compute(step, size=sum(len(names) for _, _, names in changed))
        wanted, cleanup = self._wanted, self.params.cleanup
        skipped = f"NFD cannot refer to a node whose name is not a valid label value: {some(wanted.unnameable)}"
        if wanted.unnameable and not wanted.features:
            raise InputError(skipped)
        if cleanup and not wanted.features and not pending:
            self._check_emptying(topology, [found for found in live.values() if features.owns(found)])
        self._has_published |= bool(wanted.features)
        writes = await features.plan(wanted.features, prune=cleanup, may_adopt=partial(self._is_ours, topology))

        @cache
        def groups_of_others() -> set[str]:
            others = (live[name] for name in missing(live, wanted.features) if not features.owns(live[name]))
            return {name for place in set(map(_place_in, others)) for name in _groups(place, "", "")}

        wanted_groups = wanted.groups if self.params.groups else {}
        for write in await groups.plan(wanted_groups, prune=cleanup, may_adopt=lambda found: True):
            if not isinstance(write, Delete) or write.live.name not in groups_of_others():
                writes.append(write)
        return Plan(
            writes,
            output=f"OK nodeFeatures={len(wanted.features)} nodeFeatureGroups={len(wanted_groups)}\n",
            warnings=[skipped] if wanted.unnameable else (),
            pending=pending,
        )

    def _check_emptying(self, topology: Topology, held: Sequence[KubeObject]) -> None:
        """Nodes that have gone take their objects along. A selector that matches nothing is a mistake."""
        is_unmatched = any(self._inputs.excludes(_node_of(found)) for found in held)
        if is_unmatched or self.context.is_request or (topology.nodes and not held and not self._has_published):
            raise UpstreamError(
                "no selected Node has a topology, so the NFD objects stay as they are; "
                "check nodeSelector, and that the topology has the Nodes' names"
            )

    def _is_ours(self, topology: Topology, feature: KubeObject) -> bool:
        """Whether a NodeFeature with a legacy mark is for a Node that we select, or for none."""
        if (name := _node_of(feature)) not in self._inputs.nodes:
            return True
        return (name in topology.nodes or name in topology.unplaced) and not self._inputs.excludes(name)

    async def apply(self, changes: Sequence[Write]) -> None:
        await write_all(self.context.clients, changes)

    async def watch(self, wake: Wake) -> None:
        views = self._objects()
        async with anyio.create_task_group() as tasks:
            for objects in views:
                tasks.start_soon(objects.watch, wake)
            tasks.start_soon(self._inputs.watch, self.context.clients, wake)

    def explain(self, node: str, topology: Topology) -> str | None:
        if not (place := label_place(node, topology)):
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


def _node_of(feature: KubeObject) -> str:
    return feature.labels.get(_NODE_LABEL, "")


def _place_in(feature: KubeObject) -> Place:
    values = feature.spec.get("features", {}).get("attributes", {}).get(_FEATURE, {}).get("elements") or {}
    path = takewhile(bool, (values.get(f"{TIER_KIND}{tier}", "") for tier in count()))
    return Place(tuple(path), values.get(DOMAIN_KIND), values.get(SUB_DOMAIN_KIND))


def _with_unknown(features: Objects, live: Mapping[str, KubeObject], placed: Groups, topology: Topology) -> Groups:
    written = {
        name: _place_in(found)
        for found in live.values()
        if (name := _node_of(found)) in topology.nodes
        or name in topology.unplaced
        or features.owns(found)
        or features.has_legacy_mark(found)
    }
    return with_unknown_from(written, placed, topology)


def _wanted_objects(selected: frozenset[Selected], source_label: str, before: _WantedObjects) -> _WantedObjects:
    """What was wanted `before` is used again where it still applies, which is nearly everywhere."""
    features, unnameable = dict(before.features), set(before.unnameable)
    leaving = {name for _, _, names in before.selected - selected for name in names}
    unnameable -= leaving
    for place, source, names in selected - before.selected:
        values = {kind: value for kind, value, _ in _values(place, source, source_label)}
        unnameable.update(name for name in names if not is_label_value(name))
        features |= {(one := _feature(name, values)).name: one for name in names if name not in unnameable}
        leaving.difference_update(names)
    for name in leaving:
        features.pop(name_for(_NODE_PREFIX, name), None)
    if (
        not unnameable
        and not before.unnameable
        and _kinds(selected - before.selected) == _kinds(before.selected - selected)
    ):
        return _WantedObjects(selected, features, before.groups)
    groups: dict[str, Wanted] = {}
    # A value that some Node has in the source label is described by that label.
    for place, source, names in sorted(selected, key=lambda group: bool(group[1])):
        if not unnameable.issuperset(names):
            groups.update(_groups(place, source, source_label))
    return _WantedObjects(selected, features, groups, sorted(unnameable))


def _kinds(selected: frozenset[Selected]) -> set[tuple[Place, str]]:
    return {(place, source) for place, source, _ in selected}


@lru_cache(maxsize=1 << 15)
def _groups(place: Place, source: str, source_label: str) -> dict[str, Wanted]:
    return {(group := _group(*value)).name: group for value in _values(place, source, source_label)}


def _values(place: Place, source: str = "", source_label: str = "") -> list[tuple[str, str, str]]:
    """Each with its kind before it, and after it the Node label that would hold it."""
    values = [(f"{TIER_KIND}{tier}", value, f"{TIER_PREFIX}{tier}") for tier, value in enumerate(place.path)]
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
        labels=_COMMON_LABELS | {"topograph.run/resource": "nodefeature", _NODE_LABEL: node},
        annotations={"topograph.run/node-name": node},
        spec={"features": {"attributes": attributes}},
    )


@lru_cache(maxsize=1 << 15)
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
