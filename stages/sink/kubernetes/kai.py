"""Engine `kai`: the Topologies for the KAI Scheduler."""

from pipeline.clients.kubernetes.objects import KubeObject
from pipeline.clients.kubernetes.schedulers import KAI_POD_GROUPS, KAI_TOPOLOGIES
from pipeline.runtime.components import EngineContext
from stages.sink.kubernetes.scheduler_objects import SchedulerObjects
from stages.sink.kubernetes.topology_engine import TopologyEngine, TopologyParams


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
        specs = [group.spec for group in (await self._pod_groups.read() or {}).values()]
        parts = (part for spec in specs for part in (spec, *(spec.get("subGroups") or ())))
        named = {part.get("topologyConstraint", {}).get("topology") for part in parts}
        return not self._pod_groups.is_forbidden and found.name not in named

    def how_to_switch(self, name: str) -> str:
        return f"give workloads the annotation kai.scheduler/topology: {name}"
