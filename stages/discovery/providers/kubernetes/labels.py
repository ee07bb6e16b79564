"""Tiers from Node labels, which managed clusters set themselves. It needs no cloud credentials."""

from collections.abc import Collection, Mapping
from functools import cache
from hashlib import sha256
from typing import Annotated, Literal

from msgspec import Meta, Struct

from pipeline.clients.kubernetes.names import check_label_key, check_labels
from pipeline.clients.kubernetes.nodes import KubeNode, node_cache
from pipeline.errors import InputError, NothingFoundError
from pipeline.model.facet import FABRIC, FACETS, FacetName, SwitchPath
from pipeline.model.findings import Domains, Fabric, Findings
from pipeline.model.inventory import Inventory, NodeKeys
from pipeline.model.topology import MAX_TIERS
from pipeline.reading.params import Params
from pipeline.runtime.components import Provider, ProviderContext
from pipeline.supervision import compute

_MACHINE_TYPE = "node.kubernetes.io/instance-type"


class Scheme(Struct, frozen=True):
    """Label keys. `tiers` is closest first."""

    tiers: tuple[str, ...]
    domain: str = ""
    optional: frozenset[str] = frozenset()
    # The start of the machine types on which `domain` is one.
    domain_machines: str = ""


_EKS = tuple(f"topology.k8s.aws/network-node-layer-{layer}" for layer in (4, 3, 2, 1))
_GKE = tuple(f"cloud.google.com/gce-topology-{tier}" for tier in ("subblock", "block", "cluster"))
PRESETS = {
    "eks": Scheme(_EKS, "topology.k8s.aws/ultraserver-id", optional=frozenset(_EKS[:1])),
    "gke": Scheme(_GKE, _GKE[0], optional=frozenset(_GKE[2:]), domain_machines="a4x-"),
    "oke": Scheme(
        tuple(f"oci.oraclecloud.com/rdma.{tier}_id" for tier in ("local_block", "network_block", "hpc_island")),
        "oci.oraclecloud.com/host.gpu_memory_fabric_id",
    ),
    "nebius": Scheme(
        tuple(f"topology.nebius.com/{tier}" for tier in ("tier-1", "tier-2", "gpu-cluster-id")),
        "topology.nebius.com/tier-0",
    ),
}


class KubernetesParams(Params, frozen=True):
    topology_labels: Annotated[tuple[str, ...], Meta(max_length=MAX_TIERS)] = ()
    preset: Literal["eks", "gke", "oke", "nebius"] | None = None
    accelerator_label: str = ""
    node_selector: dict[str, str] = {}
    require_ready: bool = False
    on_missing_label: Literal["skip", "fail"] = "skip"

    def __post_init__(self) -> None:
        if bool(self.topology_labels) == bool(self.preset):
            raise InputError(f"give either topologyLabels, closest tier first, or a preset ({', '.join(PRESETS)})")
        for key in self.topology_labels:
            check_label_key(key, "topologyLabels")
            if self.topology_labels.count(key) > 1:
                raise InputError(f"topologyLabels: {key} is listed twice; keep one")
        if self.accelerator_label:
            check_label_key(self.accelerator_label, "acceleratorLabel")
        check_labels(self.node_selector, "nodeSelector")


class KubernetesProvider(Provider[KubernetesParams]):
    uses_kubernetes = True

    def __init__(self, params: KubernetesParams, context: ProviderContext) -> None:
        super().__init__(params, context)
        scheme = PRESETS[params.preset] if params.preset else Scheme(params.topology_labels)
        if params.accelerator_label:
            scheme = Scheme(scheme.tiers, params.accelerator_label, scheme.optional)
        self._scheme = scheme

    def node_selector(self) -> Mapping[str, str]:
        return self.params.node_selector

    def node_keys(self) -> NodeKeys:
        scheme = self._scheme
        keys = {*scheme.tiers, scheme.domain, scheme.domain_machines and _MACHINE_TYPE}
        return NodeKeys(frozenset(keys - {""}), readiness=self.params.require_ready)

    def offered_facets(self) -> Collection[FacetName]:
        return FACETS if self._scheme.domain else [FABRIC]

    async def discover(self, inventory: Inventory | None) -> Findings:
        assert inventory is not None
        nodes = await node_cache(self.context.clients)
        await nodes.filled()
        # A list made for Slurm gives the Node's name as the instance.
        found = {name: nodes.items.get(name) or nodes.items.get(of.instance) for name, of in inventory.members.items()}
        return await compute(lambda: self._findings(found), size=len(found))

    def _findings(self, nodes: Mapping[str, KubeNode | None]) -> Findings:
        paths: dict[str, SwitchPath] = {}
        domains: dict[str, str] = {}
        reasons: dict[str, str] = {}
        excluded = set()
        scheme, path_for = self._scheme, cache(self._path_for)
        for name, node in nodes.items():
            if not node or (reason := self._why_excluded(node)):
                reasons[name] = reason if node else "there is no Kubernetes Node of this name"
                excluded.add(name)
                continue
            labels = node.labels
            if labels.get(scheme.domain) and labels.get(_MACHINE_TYPE, "").startswith(scheme.domain_machines):
                domains[name] = labels[scheme.domain]
            if isinstance(path := path_for(*map(labels.get, scheme.tiers)), str):
                reasons[name] = path
                if self.params.on_missing_label == "fail":
                    raise InputError(f"{name}: {reasons[name]}")
                continue
            paths[name] = path
        if not paths and not domains:
            example = f". {min(reasons)}: {reasons[min(reasons)]}" if reasons else "; check nodeSelector"
            raise NothingFoundError(f"no usable Node has the topology labels{example}", status=503)
        fabric = Fabric(paths, reasons=reasons, answered=nodes)
        return Findings(
            fabric, Domains(domains, answered=nodes) if scheme.domain else None, excluded=frozenset(excluded)
        )

    def _path_for(self, *values: str | None) -> SwitchPath | str:
        """The path for these values of the tiers' labels, or why there is none."""
        for key, value in zip(self._scheme.tiers, values, strict=True):
            if not value and key not in self._scheme.optional:
                return f"the Node lacks the label {key}; set it, or leave the Node out by nodeSelector"
        present = tuple(filter(None, values))
        # A cloud's own values are IDs already.
        return present if self.params.preset else _switch_ids(present)

    def _why_excluded(self, node: KubeNode) -> str:
        if not node.matches(self.params.node_selector):
            return "the Node is outside the provider's nodeSelector"
        if node.deleting:
            return "the Node is being deleted"
        return "the Node is not Ready, and requireReady is set" if self.params.require_ready and not node.ready else ""


def _switch_ids(values: tuple[str, ...]) -> SwitchPath:
    """A value such as `rack-1` may recur under several parents, so an inner ID has a digest of all that is above it."""
    inner = (
        f"{value[:30].rstrip('-_.')}-{sha256('/'.join(values[tier:]).encode()).hexdigest()[:32]}"
        for tier, value in enumerate(values[:-1])
    )
    return (*inner, values[-1])
