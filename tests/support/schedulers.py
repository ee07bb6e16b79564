"""What Volcano, Kueue and KAI do with our objects, as read in their source, and stand-ins for their own CRDs."""

from tests.rig.kubernetes import node
from tests.support.kube import CLIQUE, HOSTNAME

PRODUCT = "nvidia.com/gpu.product"
GB200, H100 = "NVIDIA-GB200", "NVIDIA-H100"
KUEUE = "/apis/kueue.x-k8s.io/v1beta2"
KAI = "/apis/kai.scheduler/v1alpha1"
HYPERNODES = "/apis/topology.volcano.sh/v1alpha1/hypernodes"


def gpu_node(name, product, clique=""):
    labels = {HOSTNAME: name, "nvidia.com/gpu.present": "true", PRODUCT: product, CLIQUE: clique}
    return node(name, {key: value for key, value in labels.items() if value}, gpus=4)


def volcano_choices(specs, tier_name):
    """The sets of Nodes, of which a hard gang gets one. `None` if Volcano would drop the limit. `specs` is by name."""

    def nodes(name):
        members = [(one["type"], one["selector"]["exactMatch"]["name"]) for one in specs[name]["members"]]
        return frozenset().union(*(nodes(one) if kind == "HyperNode" else [one] for kind, one in members))

    tiers = {spec["tier"] for spec in specs.values() if spec.get("tierName") == tier_name}
    assert len(tiers) <= 1, "Volcano takes any one of the tiers that share a name"
    return {nodes(name) for name, spec in specs.items() if spec["tier"] <= min(tiers)} if tiers else None


def level_choices(levels, labels, key):
    """The same for Kueue and KAI. A Node must have every level, and a group is known by all its values from the top."""
    groups = {}
    for name, own in labels.items():
        if key in levels and own.keys() >= set(levels):
            groups.setdefault(tuple(own[one] for one in levels[: levels.index(key) + 1]), set()).add(name)
    return set(map(frozenset, groups.values()))


def topologies(cluster, group):
    found = cluster.items(f"{group}/topologies")
    return {one["metadata"]["name"]: [level["nodeLabel"] for level in one["spec"]["levels"]] for one in found}


def _crd(api_version, kind, scope="Cluster"):
    (group, version), plural = api_version.split("/"), f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [{"name": version, "served": True, "storage": True, "schema": schema}]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": versions},
    }


def _object(api_version, kind, name, spec):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}


USER_CRDS = [
    _crd("kueue.x-k8s.io/v1beta2", "ResourceFlavor"),
    _crd("kueue.x-k8s.io/v1beta2", "ClusterQueue"),
    _crd("scheduling.run.ai/v2alpha2", "PodGroup", "Namespaced"),
]


def flavor(name, topology="", labels=None):
    spec = {"nodeLabels": labels or {"nvidia.com/gpu.present": "true"}}
    return _object(
        "kueue.x-k8s.io/v1beta2", "ResourceFlavor", name, spec | ({"topologyName": topology} if topology else {})
    )


def cluster_queue(*flavors):
    spec = {"resourceGroups": [{"flavors": [{"name": name} for name in flavors]}]}
    return _object("kueue.x-k8s.io/v1beta2", "ClusterQueue", "gpu", spec)


def pod_group(topology):
    spec = {"subGroups": [{"name": "workers", "topologyConstraint": {"topology": topology}}]}
    return _object("scheduling.run.ai/v2alpha2", "PodGroup", "gang", spec)
