"""Engine `nfd`: a NodeFeature for each node, and a NodeFeatureGroup for each switch and domain."""

import os
from collections.abc import Collection, Mapping, Sequence
from functools import cache, lru_cache, partial
from itertools import count, takewhile
from typing import Annotated

import anyio

from pipeline.clients.kubernetes.names import check_label_key, check_labels, check_namespace, is_label_value, name_for
from pipeline.clients.kubernetes.objects import KubeObject
from pipeline.clients.kubernetes.resources import Resource
from pipeline.errors import InputError, UpstreamError
from pipeline.formats.marks import READS_LABELS, NodeSelector
from pipeline.formats.params import Params
from pipeline.mappings import differing, missing, only, updated
from pipeline.model.facet import FacetName
from pipeline.model.topology import DOMAIN_LABEL, SUB_DOMAIN_LABEL, Place, Topology
from pipeline.runtime.components import Engine, EngineContext, Plan, Target, Wake
from pipeline.supervision import compute
from pipeline.text import some
from stages.sink.kubernetes.marks import Ownership
from stages.sink.kubernetes.objects import Delete, Objects, Wanted
from stages.sink.kubernetes.selection import Group, Selection, Selector
from stages.sink.kubernetes.values import (
    DOMAIN_KIND,
    SUB_DOMAIN_KIND,
    TIER_KIND,
    TIER_PREFIX,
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
    node_selector: NodeSelector = {}
    cleanup: bool = True
    groups: bool = True
    accelerator_domain_source_label: Annotated[str, READS_LABELS] = ""

    def __post_init__(self) -> None:
        check_labels(self.node_selector, "nodeSelector")
        if self.accelerator_domain_source_label:
            check_label_key(self.accelerator_domain_source_label, "acceleratorDomainSourceLabel")


class NfdEngine(Engine[NfdParams, Write]):
    uses_kubernetes = True

    def __init__(self, params: NfdParams, context: EngineContext) -> None:
        super().__init__(params, context)
        # nfd-gc deletes a NodeFeature that has no Node, and a sink would put it back for ever.
        source = params.accelerator_domain_source_label
        self._selector = Selector(
            params.node_selector, source, needs_node=not context.is_request, takes_name=is_label_value
        )
        self._has_published = False
        # The last selection, and the NodeFeatures for it.
        self._features: tuple[Selection, Mapping[str, Wanted]] = Selection(), {}
        self._views: dict[str, list[Objects]] = {}

    def targets(self) -> Sequence[Target]:
        return [Target("the NodeFeatures for NFD", self.params.node_selector)]

    def needed_facets(self) -> Collection[FacetName]:
        return ()

    async def plan(self, topology: Topology) -> Plan[Write]:
        features, groups = self._objects()
        live, pending, ownership = await features.live(), topology.unknown.explain(), features.ownership
        written = await compute(partial(_places_in, live, ownership, topology), size=len(live)) if pending else None
        selection = await self._selector.select(self.context.clients, topology, written=written)
        wanted, cleanup = await self._wanted(selection), self.params.cleanup
        skipped = (
            f"NFD cannot refer to a node whose name is not a valid label value: {some(sorted(selection.misnamed))}"
        )
        if selection.misnamed and not wanted:
            raise InputError(skipped)
        if cleanup and not wanted and not pending:
            self._check_emptying(topology, [found for found in live.values() if ownership.owns(found)])
        self._has_published |= bool(wanted)
        writes = await features.plan(wanted, prune=cleanup, may_adopt=partial(self._is_ours, topology))

        @cache
        def groups_of_others() -> set[str]:
            others = (live[name] for name in missing(live, wanted) if not ownership.owns(live[name]))
            return {name for place in set(map(_place_in, others)) for name in _groups(place, "", "")}

        wanted_groups = (
            _all_groups(frozenset(selection.groups), self._selector.source_label) if self.params.groups else {}
        )
        for write in await groups.plan(wanted_groups, prune=cleanup, may_adopt=lambda found: True):
            if not isinstance(write, Delete) or write.live.name not in groups_of_others():
                writes.append(write)
        return Plan(
            writes,
            output=f"OK nodeFeatures={len(wanted)} nodeFeatureGroups={len(wanted_groups)}\n",
            warnings=[skipped] if selection.misnamed else (),
            pending=pending,
        )

    async def _wanted(self, selection: Selection) -> Mapping[str, Wanted]:
        (before, features), label = self._features, self._selector.source_label
        changed = differing(before.by_node, selection.by_node)

        @cache
        def values(group: Group) -> dict[str, str]:
            return {kind: value for kind, value, _ in _values(*group, label)}

        def rows() -> dict[str, Wanted | None]:
            made = (_feature(name, values(group)) for name, group in only(selection.by_node, changed).items())
            gone = (name_for(_NODE_PREFIX, name) for name in changed if name not in selection.by_node)
            return {**dict.fromkeys(gone), **{one.name: one for one in made}}

        self._features = selection, updated(features, await compute(rows, size=len(changed)))
        return self._features[1]

    def _check_emptying(self, topology: Topology, held: Sequence[KubeObject]) -> None:
        """Nodes that have gone take their objects along. A selector that matches nothing is a mistake."""
        is_unmatched = any(self._selector.excludes(_node_of(found)) for found in held)
        if is_unmatched or self.context.is_request or (topology.nodes and not held and not self._has_published):
            raise UpstreamError(
                "no selected Node has a topology, so the NFD objects stay as they are; "
                "check nodeSelector, and that the topology has the Nodes' names"
            )

    def _is_ours(self, topology: Topology, feature: KubeObject) -> bool:
        """Whether a NodeFeature with a legacy mark is for a Node that we select, or for none."""
        if (name := _node_of(feature)) not in self._selector.last.nodes:
            return True
        return (name in topology.nodes or name in topology.unplaced) and not self._selector.excludes(name)

    async def apply(self, changes: Sequence[Write]) -> None:
        await write_all(self.context.clients, changes)

    async def watch(self, wake: Wake) -> None:
        views = self._objects()
        async with anyio.create_task_group() as tasks:
            for objects in views:
                tasks.start_soon(objects.watch, wake)
            tasks.start_soon(self._selector.watch, self.context.clients, wake)

    def explain(self, node: str, topology: Topology) -> str | None:
        if not (place := label_place(node, topology)):
            return None
        values = {kind: value for kind, value, _ in _values(place)}
        return f"NodeFeature {name_for(_NODE_PREFIX, node)}: {listed(values)}{self._selector.proviso()}"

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


def _places_in(live: Mapping[str, KubeObject], ownership: Ownership, topology: Topology) -> dict[str, Place]:
    return {
        name: _place_in(found)
        for found in live.values()
        if (name := _node_of(found)) in topology.nodes or name in topology.unplaced or ownership.may_own(found)
    }


@lru_cache(maxsize=2)
def _all_groups(selected: frozenset[Group], source_label: str) -> dict[str, Wanted]:
    # A value that some Node has in the source label is described by that label.
    ordered = sorted(selected, key=lambda group: bool(group[1]))
    return {name: one for place, source in ordered for name, one in _groups(place, source, source_label).items()}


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
