"""The parameters of engine `slinky`."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal

from msgspec import Meta

from pipeline.clients.kubernetes.names import check_label_key, check_labels, check_namespace, check_object_name
from pipeline.clients.kubernetes.selectors import LabelSelector
from pipeline.errors import InputError
from pipeline.formats.marks import READS_LABELS, NodeSelector
from pipeline.text import quoted
from stages.sink.slurm.params import BLOCK, TREE, LayoutParams, TopologyParams
from stages.sink.slurm.version import DYNAMIC_SINCE, Version, release

_is_key = re.compile(r"(?!\.$|\.\.)[A-Za-z0-9_.-]{1,253}").fullmatch


class SlinkyTopology(TopologyParams, frozen=True, kw_only=True):
    pod_selector: LabelSelector = LabelSelector()

    def __post_init__(self) -> None:
        if self.nodes and not self.pod_selector.empty:
            raise InputError("nodes and podSelector cannot both be given; keep one")
        super().__post_init__()

    def names_members(self) -> bool:
        return super().names_members() or not self.pod_selector.empty

    @property
    def asks_partition(self) -> bool:
        return super().asks_partition and self.pod_selector.empty


class SlinkyParams(LayoutParams, frozen=True, kw_only=True):
    namespace: str
    pod_selector: LabelSelector
    topology_configmap_name: str
    # The key inside the ConfigMap.
    topology_config_path: Annotated[str, Meta(min_length=1)]
    topologies: Mapping[str, SlinkyTopology] = {}
    node_selector: NodeSelector = {}
    accelerator_domain_source_label: Annotated[str, READS_LABELS] = ""
    use_dynamic_nodes: bool = False
    config_update_mode: Literal["", "skeleton-only", "none"] = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_namespace(self.namespace, "namespace")
        check_object_name(self.topology_configmap_name, "topologyConfigmapName")
        check_labels(self.node_selector, "nodeSelector")
        if self.accelerator_domain_source_label:
            check_label_key(self.accelerator_domain_source_label, "acceleratorDomainSourceLabel")
        if not _is_key(self.topology_config_path):
            key = quoted(self.topology_config_path)
            raise InputError(f"topologyConfigPath: {key} is not a ConfigMap key; give a name such as topology.conf")
        if self.pod_selector.empty:
            raise InputError("podSelector: must not be empty; select the slurmd pods")
        if not self.plugin and not self.topologies:
            raise InputError(f"give plugin ({TREE} or {BLOCK}), or topologies")
        for name, entry in self.topologies.items():
            if self.use_dynamic_nodes and entry.asks_partition:
                raise InputError(
                    f"topologies.{name}: with useDynamicNodes a partition is not looked up; give nodes or podSelector"
                )

    def domain_label(self) -> str:
        """The Node label that takes the place of the provider's domains, if any."""
        return self.accelerator_domain_source_label if self.block_topologies() else ""

    def require(self, version: Version) -> None:
        super().require(version)
        if (self.use_dynamic_nodes or self.config_update_mode == "skeleton-only") and version < DYNAMIC_SINCE:
            raise InputError(f"dynamic nodes need {release(DYNAMIC_SINCE)}, and this is {release(version)}")
