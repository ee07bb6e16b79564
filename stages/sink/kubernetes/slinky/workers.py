"""Slurm's view of a Kubernetes cluster: a node for each slurmd pod, placed where the pod's Node is. Pure."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from pipeline.clients.kubernetes.nodes import KubeNode
from pipeline.clients.kubernetes.pods import KubePod
from pipeline.mappings import Inputs, missing, only, updated
from pipeline.model.topology import Node, Topology, is_host_name
from pipeline.text import some
from stages.sink.kubernetes.slinky.params import SlinkyParams

_NAME_LABEL = "slurm.node.name"
_HOSTNAME_LABEL = "nodeset.slinky.slurm.net/pod-hostname"
_SCALING_MODE_LABEL = "nodeset.slinky.slurm.net/scaling-mode"


class Cluster(Struct, frozen=True):
    """What workers are found from."""

    topology: Topology = Topology()
    pods: Mapping[str, KubePod] = {}
    nodes: Mapping[str, KubeNode] = {}

    def inputs(self) -> Inputs:
        return Inputs((self.nodes, self.topology.nodes, self.topology.machines))

    def names_nodes(self) -> bool:
        """A topology that names no Node names Slurm's nodes."""
        nodes, topology = self.nodes.keys(), self.topology
        return not (nodes.isdisjoint(topology.nodes) and nodes.isdisjoint(topology.unplaced))


class SlurmNodes(Struct, frozen=True, dict=True):
    # Both by Slurm name: the pod, and what the topology calls it.
    pods: Mapping[str, KubePod] = {}
    known_as: Mapping[str, str] = {}
    # The pods that have no Slurm name of their own.
    nameless: Sequence[str] = ()
    # The selected Nodes that run a slurmd.
    hosts: Mapping[str, object] = {}

    def inputs(self) -> Inputs:
        return Inputs((self.pods, self.known_as))

    @cached_property
    def partitions(self) -> Mapping[str, str]:
        """For the renderer. Any worker may share a job with any other."""
        return dict.fromkeys(self.pods, "all")

    @cached_property
    def by_host(self) -> Mapping[str, set[str]]:
        """The Slurm names whose place depends on each Node, or node of the topology."""
        names: dict[str, set[str]] = {}
        for name, host in (*self.known_as.items(), *((name, pod.node) for name, pod in self.pods.items())):
            names.setdefault(host, set()).add(name)
        return names


class Workers(Struct, frozen=True):
    cluster: Cluster = Cluster()
    slurm: SlurmNodes = SlurmNodes()
    # By Slurm name.
    topology: Topology = Topology()
    # By Node, whether or not it runs a slurmd.
    machines: Topology = Topology()
    warnings: Sequence[str] = ()


def slurm_name(pod: KubePod) -> str:
    if _NAME_LABEL in pod.labels:
        return pod.labels[_NAME_LABEL]
    # On the host's network slurmd sees the host's name, except in a DaemonSet, where the operator passes one.
    if pod.host_network and pod.labels.get(_SCALING_MODE_LABEL) != "DaemonSet":
        return pod.node
    return pod.labels.get(_HOSTNAME_LABEL) or pod.hostname


def find_workers(cluster: Cluster, before: Workers, params: SlinkyParams, *, is_request: bool) -> Workers:
    """Only what has changed since `before` is worked out again."""
    old, topology = before.cluster, cluster.topology
    changed, slurm = cluster.inputs().changed_since(old.inputs()), before.slurm
    is_reselected = any(_is_selected(name, old, params) != _is_selected(name, cluster, params) for name in changed)
    if is_request or is_reselected or old.pods is not cluster.pods or old.names_nodes() != cluster.names_nodes():
        slurm = _slurm_nodes(cluster, params, is_request=is_request)
    names = slurm.inputs().changed_since(before.slurm.inputs()).union(*only(slurm.by_host, changed).values())
    label = params.domain_label()

    def worker(name: str) -> Node | None:
        host = slurm.pods[name].node if name in slurm.pods else ""
        return _located(slurm.known_as[name], host, cluster, label) if name in slurm.known_as else None

    def machine(name: str) -> Node | None:
        return _located(name, name, cluster, label) if _is_selected(name, cluster, params) else None

    placed = _updated(before.topology, {name: worker(name) for name in sorted(names)})
    lost = only(
        slurm.known_as, missing(slurm.known_as, placed.nodes) if len(placed.nodes) < len(slurm.known_as) else []
    )
    unplaced = {name: topology.unplaced[host] for name, host in lost.items() if host in topology.unplaced}
    workers = Topology(placed.nodes, unplaced, topology.switch_names, topology.no_topology)
    workers.reuse_places(placed)
    machines = _updated(before.machines, {name: machine(name) for name in sorted(changed)})
    if any(pool.domain_size for pool in topology.pools):
        machines, bare = Topology(machines.nodes, pools=topology.pools), machines
        machines.reuse_places(bare)
    return Workers(cluster, slurm, workers, machines, _warnings(slurm.nameless, sorted(set(lost.values()))))


def _warnings(nameless: Sequence[str], unplaced: Sequence[str]) -> list[str]:
    notes = {
        "these slurmd pods have no Slurm name of their own and are left out": nameless,
        "these slurmd hosts have no place in the topology": unplaced,
    }
    return [f"{note}: {some(names)}" for note, names in notes.items() if names]


def _is_selected(name: str, cluster: Cluster, params: SlinkyParams) -> bool:
    return name in cluster.nodes and cluster.nodes[name].matches(params.node_selector)


def _slurm_nodes(cluster: Cluster, params: SlinkyParams, *, is_request: bool) -> SlurmNodes:
    """Slurm keeps a node whose pod is not Ready, so a sink does too. A request leaves it out, as in Topograph."""
    bound = [pod for pod in cluster.pods.values() if _is_selected(pod.node, cluster, params)]
    listed: Iterable[KubePod] = [pod for pod in bound if pod.ready and not pod.deleting] if is_request else bound
    pods: dict[str, KubePod] = {}
    nameless = []
    for pod in sorted(listed, key=lambda pod: (pod.deleting, not pod.running, pod.name)):
        if is_host_name(name := slurm_name(pod)) and name not in pods:
            pods[name] = pod
        elif not pod.deleting:
            nameless.append(pod.name)
    if cluster.names_nodes():
        known_as = {name: pod.node for name, pod in pods.items()}
    else:
        topology = cluster.topology
        known_as = {name: name for name in ((*topology.nodes, *topology.unplaced) if is_request else pods)}
    return SlurmNodes(pods, dict(sorted(known_as.items())), sorted(nameless), {pod.node: True for pod in bound})


def _located(name: str, host: str, cluster: Cluster, domain_label: str) -> Node | None:
    """Where the topology has `name`, which runs on the Node `host`."""
    roster, found, node = cluster.topology.roster, cluster.nodes.get(host), cluster.topology.nodes.get(name)
    if found and roster and roster.has_other_machine(name, found.uid):
        node = None
    if not domain_label:
        return node
    domain = found.labels.get(domain_label) if found else None
    is_placed = found and (domain or (node and node.path))
    return replace(node or Node(name), domain=domain or None, sub_domain=None) if is_placed else None


def _updated(old: Topology, nodes: Mapping[str, Node | None]) -> Topology:
    if (placed := updated(old.nodes, nodes)) is old.nodes:
        return old
    new = Topology(placed)
    new.reuse_places(old)
    # The next one's groups are made from these.
    _ = new.places
    return new
