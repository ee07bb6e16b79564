"""Slurm's view of a Kubernetes cluster: a node for each Ready slurmd pod, placed where the pod's Node is."""

from collections.abc import Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from pipeline.clients.kubernetes.nodes import KubeNode
from pipeline.clients.kubernetes.pods import KubePod
from pipeline.errors import UpstreamError
from pipeline.model.topology import Node, Topology, is_host_name
from pipeline.text import some
from stages.sink.engines.slinky.params import SlinkyParams

_NAME_LABEL = "slurm.node.name"
_HOSTNAME_LABEL = "nodeset.slinky.slurm.net/pod-hostname"
_SCALING_MODE_LABEL = "nodeset.slinky.slurm.net/scaling-mode"


class Workers(Struct, frozen=True):
    # Both are by Slurm name.
    pods: Mapping[str, KubePod]
    topology: Topology
    warnings: list[str]


def slurm_name(pod: KubePod) -> str:
    if _NAME_LABEL in pod.labels:
        return pod.labels[_NAME_LABEL]
    # On the host's network slurmd sees the host's name, except in a DaemonSet, where the operator passes one.
    takes_nodes_name = pod.host_network and pod.labels.get(_SCALING_MODE_LABEL) != "DaemonSet"
    return pod.labels.get(_HOSTNAME_LABEL) or (pod.node if takes_nodes_name else pod.hostname)


def is_worker(pod: KubePod) -> bool:
    return pod.ready and not pod.deleting and bool(pod.node)


def find_workers(
    topology: Topology, pods: Iterable[KubePod], nodes: Mapping[str, KubeNode], params: SlinkyParams, *, asked: bool
) -> Workers:
    """A topology that names no Node names Slurm's nodes. If a request `asked` for such a one, it is taken whole."""
    by_name: dict[str, KubePod] = {}
    nameless = []
    for pod in sorted(filter(is_worker, pods), key=lambda pod: pod.name):
        if pod.node in nodes and nodes[pod.node].matches(params.node_selector):
            if is_host_name(name := slurm_name(pod)) and name not in by_name:
                by_name[name] = pod
            else:
                nameless.append(pod.name)
    if nodes.keys().isdisjoint((*topology.nodes, *topology.unplaced)):
        known_as = {name: name for name in ((*topology.nodes, *topology.unplaced) if asked else by_name)}
    else:
        known_as = {name: pod.node for name, pod in by_name.items()}
    if not known_as:
        raise UpstreamError(
            f"no Ready pod with a Slurm name matches {params.pod_selector.text()} in namespace {params.namespace}"
            f"{' on a Node in nodeSelector' if params.node_selector else ''}, so nothing is written; check podSelector"
        )
    placed = {name: topology.nodes[node] for name, node in known_as.items() if node in topology.nodes}
    if (label := params.accelerator_domain_source_label) and params.block_topologies():
        placed = _with_domains(placed, {name: nodes[pod.node].labels.get(label, "") for name, pod in by_name.items()})
        if not any(node.domain for node in placed.values()):
            raise UpstreamError(f"no Node with a Ready slurmd pod has the label {label}, so there are no domains")
    lost = {name: node for name, node in known_as.items() if name not in placed}
    unplaced = {name: topology.unplaced[node] for name, node in lost.items() if node in topology.unplaced}
    warnings = [
        f"{what}: {some(names)}"
        for what, names in (
            ("these slurmd pods have no Slurm name of their own and are left out", nameless),
            ("these slurmd hosts have no place in the topology", sorted(set(lost.values()))),
        )
        if names
    ]
    return Workers(by_name, Topology(placed, unplaced, topology.switch_names, topology.no_topology), warnings)


def _with_domains(placed: Mapping[str, Node], domains: Mapping[str, str]) -> dict[str, Node]:
    return {
        name: replace(placed.get(name) or Node(name), domain=domain or None, sub_domain=None)
        for name, domain in domains.items()
        if domain or (name in placed and placed[name].path)
    }
