"""Tiers from Node labels, which managed clusters set themselves. It needs no cloud credentials."""

from collections import Counter
from collections.abc import Collection, Mapping
from functools import lru_cache
from hashlib import sha256
from itertools import groupby
from typing import Annotated, Literal

from msgspec import Meta, Struct

from pipeline.clients.kubernetes.member_nodes import MemberNodes
from pipeline.clients.kubernetes.names import check_label_key, check_labels
from pipeline.clients.kubernetes.nodes import KubeNode
from pipeline.errors import InputError, NothingFoundError
from pipeline.formats.marks import READS_LABELS, NodeSelector
from pipeline.formats.params import Params
from pipeline.mappings import Derived, updated
from pipeline.model.facet import FABRIC, FACETS, FacetName, SwitchPath
from pipeline.model.findings import Domains, Fabric, Findings
from pipeline.model.inventory import Inventory, NodeKeys
from pipeline.model.topology import MAX_TIERS
from pipeline.runtime.components import Provider, ProviderContext
from stages.discovery.providers.nvlink import CLIQUE_LABEL

_MACHINE_TYPE = "node.kubernetes.io/instance-type"
# What Oracle's labeler writes for any value that it lacks.
_NO_VALUE = "no-imds-data"


class Scheme(Struct, frozen=True):
    """Label keys. `tiers` is closest first."""

    tiers: tuple[str, ...]
    domain: str = ""
    optional: frozenset[str] = frozenset()
    # The start of the machine types on which `domain` is one.
    domain_machines: str = ""
    # For the Nodes that lack `domain`.
    fallback_domain: str = ""


_EKS = tuple(f"topology.k8s.aws/network-node-layer-{layer}" for layer in (4, 3, 2, 1))
_GKE = tuple(f"cloud.google.com/gce-topology-{tier}" for tier in ("subblock", "block", "cluster"))
PRESETS = {
    "eks": Scheme(_EKS, "topology.k8s.aws/ultraserver-id", optional=frozenset(_EKS[:1]), fallback_domain=CLIQUE_LABEL),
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
PRESET_LABELS = frozenset(
    key for one in PRESETS.values() for key in (*one.tiers, one.domain, one.fallback_domain) if key
)


class _Row(Struct, frozen=True, gc=False):
    """What one Node's labels say."""

    path: SwitchPath = ()
    domain: str = ""
    # Why it has no path, and whether that is on purpose.
    reason: str = ""
    is_excluded: bool = False


class KubernetesParams(Params, frozen=True):
    topology_labels: Annotated[tuple[str, ...], Meta(max_length=MAX_TIERS), READS_LABELS] = ()
    preset: Literal["eks", "gke", "oke", "nebius"] | None = None
    accelerator_label: Annotated[str, READS_LABELS] = ""
    node_selector: NodeSelector = {}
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
        self._scheme, self._members = scheme, MemberNodes(context.clients)
        self._paths: Mapping[str, SwitchPath] = {}
        self._domains: Mapping[str, str] = {}
        self._reasons: Mapping[str, str] = {}
        self._excluded: frozenset[str] = frozenset()
        # From all Nodes, so that another request or installation never gives one ID to two switches.
        self._ids, self._last_ids = Derived(self._values_on, _ids_of), _Ids()

    def node_selector(self) -> Mapping[str, str]:
        return self.params.node_selector

    def node_keys(self) -> NodeKeys:
        scheme = self._scheme
        keys = {*scheme.tiers, scheme.domain, scheme.fallback_domain, scheme.domain_machines and _MACHINE_TYPE}
        return NodeKeys(frozenset(keys - {""}), readiness=self.params.require_ready)

    def offered_facets(self) -> Collection[FacetName]:
        return FACETS if self._scheme.domain else [FABRIC]

    async def discover(self, inventory: Inventory | None) -> Findings:
        assert inventory is not None
        names, members = await self._members.changes(inventory), inventory.members
        ids = self._last_ids if self.params.preset else self._ids.of(self._members.nodes)
        names, self._last_ids = names if ids is self._last_ids else [*names, *members], ids
        rows = {name: self._row(self._members.node_of(name)) if name in members else _Row() for name in names}
        paths = self._paths = updated(self._paths, {name: row.path or None for name, row in rows.items()})
        domains = self._domains = updated(self._domains, {name: row.domain or None for name, row in rows.items()})
        reasons = self._reasons = updated(self._reasons, {name: row.reason or None for name, row in rows.items()})
        self._excluded = self._excluded.difference(rows).union(name for name, row in rows.items() if row.is_excluded)
        if self.params.on_missing_label == "fail" and (lacking := reasons.keys() - self._excluded):
            raise InputError(f"{min(lacking)}: {reasons[min(lacking)]}")
        if not paths and not domains:
            example = f". {min(reasons)}: {reasons[min(reasons)]}" if reasons else "; check nodeSelector"
            raise NothingFoundError(f"no usable Node has the topology labels{example}", status=503)
        is_nominal = CLIQUE_LABEL not in (self._scheme.domain, self._scheme.fallback_domain)
        return Findings(
            Fabric(paths, reasons=reasons, answered=members, aliases=ids.aliases),
            Domains(domains, answered=members, is_nominal=is_nominal) if self._scheme.domain else None,
            excluded=self._excluded,
        )

    def _row(self, node: KubeNode | None) -> _Row:
        if not node or (reason := self._why_excluded(node)):
            return _Row(reason=reason if node else "there is no Kubernetes Node of this name", is_excluded=True)
        scheme, labels = self._scheme, node.labels
        domain = labels.get(scheme.domain) or labels.get(scheme.fallback_domain, "")
        if domain == _NO_VALUE or not labels.get(_MACHINE_TYPE, "").startswith(scheme.domain_machines):
            domain = ""
        if isinstance(values := self._values_on(node), str):
            return _Row(domain=domain, reason=values)
        return _Row(self._last_ids.by_values.get(values, values), domain)

    def _values_on(self, node: KubeNode) -> SwitchPath | str:
        return _path_for(
            self._scheme, tuple(map(node.labels.get, self._scheme.tiers)), are_ids=bool(self.params.preset)
        )

    def _why_excluded(self, node: KubeNode) -> str:
        if not node.matches(self.params.node_selector):
            return "the Node is outside the provider's nodeSelector"
        if node.deleting:
            return "the Node is being deleted"
        return "the Node is not Ready, and requireReady is set" if self.params.require_ready and not node.ready else ""


@lru_cache(maxsize=1 << 15)
def _path_for(scheme: Scheme, values: tuple[str | None, ...], *, are_ids: bool) -> SwitchPath | str:
    """The path for these values of the tiers' labels, or why there is none. A cloud's own values are IDs already."""
    for key, value in zip(scheme.tiers, values, strict=True):
        if (not value or value == _NO_VALUE) and key not in scheme.optional:
            return f"the Node lacks the label {key}; set it, or leave the Node out by nodeSelector"
    present = tuple(filter(None, values))
    # Where a tier does not exist, Oracle repeats the one below.
    return tuple(value for value, _ in groupby(present)) if are_ids else present


class _Ids(Struct, frozen=True):
    by_values: Mapping[SwitchPath, SwitchPath] = {}
    aliases: Mapping[str, str] = {}


def _ids_of(rows: Mapping[str, SwitchPath | str]) -> _Ids:
    return _ids_among(frozenset(rows.values()))


@lru_cache(maxsize=4)
def _ids_among(rows: frozenset[SwitchPath | str]) -> _Ids:
    """A value is its switch's ID, unless it recurs, as `rack-1` may under several parents."""
    paths = [row for row in rows if not isinstance(row, str)]
    chains = {path[tier:] for path in paths for tier in range(len(path))}
    uses, ids, aliases = Counter(chain[0] for chain in chains), {}, {}
    for chain in chains:
        value = ids[chain] = chain[0]
        if len(chain) > 1:
            hashed = f"{value[:30].rstrip('-_.')}-{sha256('/'.join(chain).encode()).hexdigest()[:32]}"
            ids[chain], alias = (value, hashed) if uses[value] == 1 else (hashed, value)
            aliases[ids[chain]] = alias
    return _Ids({path: tuple(ids[path[tier:]] for tier in range(len(path))) for path in paths}, aliases)
