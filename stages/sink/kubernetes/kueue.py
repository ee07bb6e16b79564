"""Engine `kueue`: the Topology for Kueue's topology-aware scheduling."""

from stages.sink.kubernetes.topology_engine import TopologyEngine


class KueueEngine(TopologyEngine):
    scheduler = "Kueue"
    api_versions = ("kueue.x-k8s.io/v1beta2", "kueue.x-k8s.io/v1beta1", "kueue.x-k8s.io/v1alpha1")
    users = "the ResourceFlavors"
