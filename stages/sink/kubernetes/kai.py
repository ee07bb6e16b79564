"""Engine `kai`: the Topologies for the KAI Scheduler."""

import anyio
from msgspec.structs import replace

from pipeline.clients.kubernetes.objects import KubeObject
from pipeline.clients.kubernetes.schedulers import KAI_POD_GROUPS, KAI_TOPOLOGIES
from pipeline.conditions import Condition
from pipeline.errors import TopocastError
from pipeline.runtime.components import EngineContext, Plan, Wake
from stages.sink.kubernetes.scheduler_objects import SchedulerObjects
from stages.sink.kubernetes.topology_engine import TopologyEngine, TopologyParams
from stages.sink.kubernetes.writes import Write

_UNCHECKED = "it is not checked which Topology the workloads name"


class KaiEngine(TopologyEngine):
    scheduler = "KAI"
    versions = (KAI_TOPOLOGIES,)
    users = "the workloads"

    def __init__(self, params: TopologyParams, context: EngineContext) -> None:
        super().__init__(params, context)
        self._pod_groups = SchedulerObjects(context.clients, [KAI_POD_GROUPS])

    async def is_unused(self, found: KubeObject) -> bool:
        # Whoever gave a level an alias has jobs that use it.
        if any(level.get("alias") for level in found.spec.get("levels", ())):
            return False
        return not await self._is_named(found.name) and not self._pod_groups.is_forbidden

    async def _is_named(self, name: str) -> bool:
        specs = [group.spec for group in (await self._pod_groups.read() or {}).values()]
        parts = (part for spec in specs for part in (spec, *(spec.get("subGroups") or ())))
        return any(part.get("topologyConstraint", {}).get("topology") == name for part in parts)

    def how_to_switch(self, name: str) -> str:
        return f"give workloads the annotation kai.scheduler/topology: {name}"

    async def read_back(self, plan: Plan[Write]) -> Plan[Write]:
        """Workloads suffer while they name a Topology in the wrong order, although another is beside it."""
        layout, conditions = self.layout, [*plan.conditions]
        try:
            moves = [move for move in layout.moves if not plan.pending and await self._is_named(move[0])]
        except TopocastError as error:
            return replace(plan, unchecked=[f"{_UNCHECKED}: {error}"])
        for old, new in moves:
            message = f"workloads name the Topology {old}, which {layout.misordered[old]}; {self.how_to_switch(new)}"
            conditions.append(Condition("scheduler-config", f"{self.context.name}/{old}/{new}", message))
        return replace(plan, conditions=conditions)

    async def watch(self, wake: Wake) -> None:
        def wake_if_awaited(*, drift: bool = True) -> None:
            # PodGroups come and go with every job, and matter only while an order is wrong.
            if self.layout.misordered:
                wake(drift=drift)

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._pod_groups.watch, wake_if_awaited)
            await super().watch(wake)
