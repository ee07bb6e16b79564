"""The kinds of Kueue, KAI and Volcano, and how they tie a pod to its gang."""

from pipeline.clients.kubernetes.resources import Resource


def _of_kueue(plural: str, kind: str, *older: str) -> list[Resource]:
    """Every version that a release has served, newest first."""
    return [Resource(f"kueue.x-k8s.io/{version}", plural, kind) for version in ("v1beta2", "v1beta1", *older)]


KUEUE_TOPOLOGIES = _of_kueue("topologies", "Topology", "v1alpha1")
FLAVORS = _of_kueue("resourceflavors", "ResourceFlavor")
CLUSTER_QUEUES = _of_kueue("clusterqueues", "ClusterQueue")
LOCAL_QUEUES = _of_kueue("localqueues", "LocalQueue")

KAI_TOPOLOGIES = Resource("kai.scheduler/v1alpha1", "topologies", "Topology")
KAI_POD_GROUPS = Resource("scheduling.run.ai/v2alpha2", "podgroups", "PodGroup")

HYPERNODES = Resource("topology.volcano.sh/v1alpha1", "hypernodes", "HyperNode")
VOLCANO_POD_GROUPS = Resource("scheduling.volcano.sh/v1beta1", "podgroups", "PodGroup")

# The annotations that name a pod's PodGroup.
VOLCANO_GROUP, KAI_GROUP = GROUP_ANNOTATIONS = "scheduling.k8s.io/group-name", "pod-group-name"
