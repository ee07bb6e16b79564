"""The parameters of the `k8s` engine, and the label keys that follow from them."""

from collections import Counter
from typing import Annotated, Literal

from msgspec import Meta, Struct

from pipeline.clients.kubernetes.names import check_label_key, check_labels
from pipeline.errors import InputError
from pipeline.formats.marks import CONFIG_ONLY, READS_LABELS, WRITES_LABELS, NodeSelector
from pipeline.formats.params import Params
from pipeline.model.facet import DOMAINS, FABRIC, FacetName
from pipeline.model.topology import DOMAIN_LABEL, MAX_TIERS, SUB_DOMAIN_LABEL, Place
from stages.sink.kubernetes.values import TIER_PREFIX

_DEFAULT_TIERS = tuple(f"{TIER_PREFIX}{tier}" for tier in range(MAX_TIERS))
_OLD_TIERS = tuple(f"network.topology.nvidia.com/{tier}" for tier in ("leaf", "spine", "core"))
_OLD_DOMAIN = "network.topology.nvidia.com/accelerator"
# Kubernetes sets these taints itself, to keep pods off Nodes that cannot run them.
_RESERVED_TAINTS = ("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", "node-role.kubernetes.io/")


class LabelsParams(Params, frozen=True):
    node_selector: NodeSelector = {}
    fabric_labels: Annotated[tuple[str, ...], Meta(max_length=MAX_TIERS), WRITES_LABELS] = ()
    accelerator_label: Annotated[str, WRITES_LABELS] = ""
    accelerator_domain_source_label: Annotated[str, READS_LABELS] = ""
    preset: Literal["topograph-0.5"] | None = None
    pad_tiers: bool = False
    health_label: Annotated[str, WRITES_LABELS] = ""
    startup_taint: Annotated[str, CONFIG_ONLY] = ""

    def __post_init__(self) -> None:
        if taint := self.startup_taint:
            if "=" in taint or ":" in taint:
                raise InputError("startupTaint: give only the taint's key, with no value or effect")
            check_label_key(taint, "startupTaint")
            if taint.startswith(_RESERVED_TAINTS):
                raise InputError(f"startupTaint: {taint} is Kubernetes' own; use a key such as example.com/no-topology")


class Keys(Struct, frozen=True):
    # Closest first.
    tiers: tuple[str, ...]
    domain: str
    # Someone else's label that takes the domain's place on the Nodes that have it. May be empty.
    source: str
    # Gets `ok` or `faulty`. May be empty.
    health: str

    @classmethod
    def of(cls, params: LabelsParams) -> "Keys":
        check_labels(params.node_selector, "nodeSelector")
        for index, key in enumerate(params.fabric_labels):
            check_label_key(key, f"fabricLabels[{index}]")
        domain, source = params.accelerator_label, params.accelerator_domain_source_label
        health = params.health_label
        named = (domain, "acceleratorLabel"), (source, "acceleratorDomainSourceLabel"), (health, "healthLabel")
        for key, where in named:
            if key:
                check_label_key(key, where)
        if domain and source:
            raise InputError("acceleratorLabel and acceleratorDomainSourceLabel cannot be set together; keep one")
        keys = cls(
            params.fabric_labels or (_OLD_TIERS if params.preset else _DEFAULT_TIERS),
            domain or (_OLD_DOMAIN if params.preset else DOMAIN_LABEL),
            source,
            health,
        )
        if health and (health in (*keys.tiers, keys.domain, source, *params.node_selector) or is_default_key(health)):
            raise InputError(f"healthLabel: {health} is a tier, a domain or in nodeSelector; give it a key of its own")
        key, uses = Counter((*keys.tiers, keys.domain, SUB_DOMAIN_LABEL)).most_common(1)[0]
        if uses > 1 or (key := source) in keys.tiers:
            raise InputError(f"the label key {key} is used more than once; give each tier and the domain its own")
        return keys

    def claimed(self) -> tuple[str, ...]:
        """The sub-domain key cannot be changed. So that two sinks can run, it goes with the default domain key."""
        sub_domain = SUB_DOMAIN_LABEL if self.domain == DOMAIN_LABEL else ""
        return (*self.tiers, self.domain, *filter(None, (sub_domain, self.health)))

    def facet_of(self, key: str) -> FacetName:
        return FABRIC if key in self.tiers or key.startswith(TIER_PREFIX) else DOMAINS

    def labels(self, place: Place, *, with_domain: bool = True) -> dict[str, str]:
        labels = dict(zip(self.tiers, place.path, strict=False))
        if with_domain and place.domain:
            labels[self.domain] = place.domain
            if place.sub_domain:
                labels[SUB_DOMAIN_LABEL] = place.sub_domain
        return labels


def is_topology_key(key: str) -> bool:
    """Whether it is written by default, or by a preset."""
    return is_default_key(key) or key in (*_OLD_TIERS, _OLD_DOMAIN)


def is_default_key(key: str) -> bool:
    if key.startswith(TIER_PREFIX):
        return key.removeprefix(TIER_PREFIX).isdecimal()
    return key in (DOMAIN_LABEL, SUB_DOMAIN_LABEL)
