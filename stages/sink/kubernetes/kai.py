"""Engine `kai`: the Topology for the KAI Scheduler."""

from stages.sink.kubernetes.topology_engine import TopologyEngine


class KaiEngine(TopologyEngine):
    scheduler = "KAI"
    api_versions = ("kai.scheduler/v1alpha1",)
    users = "the workloads"
