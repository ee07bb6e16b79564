"""A made-up Kubernetes cluster, and the config that publishes it to six schedulers."""

from collections import Counter
from hashlib import sha256
from typing import Any

Manifest = dict[str, Any]

RACK_NODES, LEAF_RACKS, SPINE_LEAVES = 18, 2, 16
CLIQUE, LEAF, SPINE, CORE = "nvidia.com/gpu.clique", "example.com/leaf", "example.com/spine", "example.com/core"
DOMAIN = "accelerator.topograph.run/domain"

PROVIDER = {"name": "kubernetes", "params": {"topologyLabels": [LEAF, SPINE, CORE], "acceleratorLabel": CLIQUE}}
LABELS = {"name": "labels", "engine": "k8s"}
SLINKY = {
    "namespace": "slurm",
    "podSelector": {"matchLabels": {"app": "slurmd"}},
    "topologyConfigmapName": "topology",
    "topologyConfigPath": "topology.conf",
    "plugin": "topology/block",
}
SIX_SINKS: list[dict[str, Any]] = [
    LABELS,
    *({"engine": engine} for engine in ("nfd", "kueue", "kai", "volcano")),
    {"engine": "slinky", "params": SLINKY},
]
SINK_ENVIRONMENT = {"NFD_NAMESPACE": "nfd"}
# A Node that changes its clique leaves one HyperNode and joins another. The levels of Kueue and KAI stay.
WRITES_FOR_A_MOVE = Counter({"nodes": 1, "nodefeatures": 1, "hypernodes": 2, "configmaps": 1})

_WHEN = "2026-01-01T00:00:00Z"
_FEATURES = {f"feature.node.kubernetes.io/cpu-cpuid.EXTENSION{number}": "true" for number in range(55)}
_RESOURCES = {"cpu": "144", "memory": "960Gi", "ephemeral-storage": "14Ti", "pods": "110", "nvidia.com/gpu": "4"}
_CONDITIONS = dict.fromkeys(("MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable"), "False")
STATUS: Manifest = {
    "capacity": _RESOURCES,
    "allocatable": _RESOURCES,
    "conditions": [
        {"type": kind, "status": state, "lastHeartbeatTime": _WHEN, "lastTransitionTime": _WHEN, "reason": "Kubelet"}
        for kind, state in (_CONDITIONS | {"Ready": "True"}).items()
    ],
    "images": [
        {
            "names": [
                f"registry.example.com/training/image-{number}@sha256:{sha256(bytes(number)).hexdigest()}",
                f"registry.example.com/training/image-{number}:2026.01-cuda13",
            ],
            "sizeBytes": 9_000_000_000 + number,
        }
        for number in range(25)
    ],
}


def name_of(number: int) -> str:
    return f"gpu{number:06d}"


def clique_of(number: int, *, moved: bool = False) -> str:
    """A node that has `moved` is in the other rack of its leaf."""
    return f"nvl{number // RACK_NODES ^ moved:04d}"


def node(number: int, *, bare: bool = False) -> Manifest:
    """60 labels, 25 images and 5 conditions, unless it is `bare`."""
    name, leaf = name_of(number), number // RACK_NODES // LEAF_RACKS
    place = {
        CLIQUE: clique_of(number),
        LEAF: f"leaf{leaf:04d}",
        SPINE: f"spine{leaf // SPINE_LEAVES:03d}",
        CORE: "core",
    }
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name} | place | ({} if bare else _FEATURES)},
        "spec": {"providerID": f"example://{name}"},
        "status": {} if bare else STATUS,
    }


def slurmd_pod(number: int) -> Manifest:
    name = name_of(number)
    return {
        "metadata": {"name": f"slurmd-{name}", "namespace": "slurm", "labels": {"app": "slurmd"}},
        "spec": {"nodeName": name, "hostname": name, "containers": [{"name": "slurmd", "image": "none"}]},
        "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
    }
