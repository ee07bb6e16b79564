"""Engine `kueue`: the Topologies for Kueue's topology-aware scheduling."""

import anyio
from msgspec.structs import replace

from pipeline.clients.kubernetes.nodes import KubeNode, node_cache
from pipeline.clients.kubernetes.objects import KubeObject
from pipeline.clients.kubernetes.schedulers import CLUSTER_QUEUES, FLAVORS, KUEUE_TOPOLOGIES
from pipeline.conditions import Condition
from pipeline.errors import TopocastError
from pipeline.runtime.components import EngineContext, Plan, Wake
from stages.sink.kubernetes.flavors import Census, Review, flavors_in
from stages.sink.kubernetes.layout import levels_of
from stages.sink.kubernetes.scheduler_objects import SchedulerObjects
from stages.sink.kubernetes.topology_engine import TopologyEngine, TopologyParams
from stages.sink.kubernetes.writes import Write

# New Nodes lack every level until another sink has labelled them.
_LABELLING_SECONDS = 10.0
_UNCHECKED = "it is not checked how Kueue uses the Topology"


class KueueEngine(TopologyEngine):
    scheduler = "Kueue"
    versions = KUEUE_TOPOLOGIES
    users = "the ResourceFlavors"

    def __init__(self, params: TopologyParams, context: EngineContext) -> None:
        super().__init__(params, context)
        self._flavors = SchedulerObjects(context.clients, FLAVORS)
        self._queues = SchedulerObjects(context.clients, CLUSTER_QUEUES)
        self._census = Census(())
        self._has_flavors = anyio.Event()

    async def is_unused(self, found: KubeObject) -> bool:
        named = {flavor.spec.get("topologyName") for flavor in (await self._flavors.read() or {}).values()}
        return not self._flavors.is_forbidden and found.name not in named

    def how_to_switch(self, name: str) -> str:
        # A flavor's topologyName cannot be edited.
        return f"create a ResourceFlavor with topologyName: {name}, and list it in the ClusterQueue"

    async def read_back(self, plan: Plan[Write]) -> Plan[Write]:
        if self.context.is_request or plan.pending or not self.layout.levels:
            return plan
        try:
            review = await self._review()
        except TopocastError as error:
            return replace(plan, unchecked=[f"{_UNCHECKED}: {error}"])
        notes, conditions = [], [*plan.conditions]
        for finding in review.findings(self.how_to_switch) if review else ():
            if finding.hurts_jobs:
                subject, after = f"{self.context.name}/{finding.subject}", _LABELLING_SECONDS * finding.may_pass
                conditions.append(Condition("scheduler-config", subject, finding.message, after=after))
            else:
                notes.append(finding.message)
        if forbidden := [kind.name for kind in (self._flavors, self._queues) if kind.is_forbidden]:
            notes.append(f"{_UNCHECKED}; grant topocast list and watch on {' and '.join(forbidden)}")
        switched = {self.layout.switches.get(flavor.topology) for flavor in review.flavors} if review else set()
        warnings = [warning for warning in plan.warnings if warning not in switched]
        return replace(plan, warnings=warnings, conditions=conditions, unchecked=notes)

    async def _review(self) -> Review | None:
        found, queues = await self._flavors.read(), await self._queues.read()
        if found is None:
            return None
        _, live = await self._read()
        levels = {name: levels_of(one) for name, one in live.items()} | self.layout.levels
        if (flavors := flavors_in(found, queues, levels)) != self._census.flavors:
            self._census = Census(flavors)
        if not flavors:
            return Review(self.layout, flavors, {})
        self._has_flavors.set()
        nodes = await node_cache(self.context.clients)
        await nodes.filled()
        return Review(self.layout, flavors, self._census.of(nodes.snapshot()))

    async def watch(self, wake: Wake) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._flavors.watch, wake)
            tasks.start_soon(self._queues.watch, wake)
            tasks.start_soon(self._watch_nodes, wake)
            await super().watch(wake)

    async def _watch_nodes(self, wake: Wake) -> None:
        def changed(old: KubeNode | None, new: KubeNode | None) -> None:
            if not old or not new or self._census.row(old) != self._census.row(new):
                wake(drift=False)

        await self._has_flavors.wait()
        with (await node_cache(self.context.clients)).subscribed(changed):
            wake(drift=False)
            await anyio.sleep_forever()
