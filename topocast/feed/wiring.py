"""Puts components together into the blueprint of a feed."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import fields, replace

from pipeline.errors import InputError, NotInstalledError
from pipeline.formats.params import convert
from pipeline.model.facet import DOMAINS, FABRIC
from pipeline.model.inventory import NodeKeys
from pipeline.model.overrides import Override
from pipeline.model.pools import Pool
from pipeline.runtime.components import (
    Component,
)
from pipeline.telemetry.logs import log
from stages.discovery.cluster import Cluster, PoolEntry, ProviderEntry
from stages.discovery.inventory import NodeList, identity_keys
from stages.discovery.inventory.fixed import FixedNodes, NodeGroup
from stages.discovery.registry import PROVIDERS
from stages.sink.delivery import Sink
from stages.sink.registry import ENGINES
from topocast.config.loading import blamed_on
from topocast.config.providers import named_hosts
from topocast.config.settings import SourceSettings
from topocast.feed.blueprint import Blueprint, InventoryKind
from topocast.feed.components import Components
from topocast.feed.inspection import SiteInspector
from topocast.feed.sources import all_keys, default_sources


class Wiring(Components):
    def feed(
        self, providers: Sequence[ProviderEntry], nodes: Sequence[NodeGroup], *, kubernetes: bool, is_configured: bool
    ) -> Blueprint:
        """A feed with no sources or sinks.

        `kubernetes` says that a component beside it uses that. The config's overrides, pools and cabling plans apply
        only if the providers are the config's, which `is_configured` says.
        """
        cluster = self._own_cluster(providers) if is_configured else Cluster(self._clients, providers)
        kind: InventoryKind
        if nodes or self._settings.inventory:
            kind = "fixed" if nodes else self._settings.inventory or "fixed"
        elif all(entry.provider.lists_nodes for entry in providers):
            kind = "provider"
        else:
            kind = "kubernetes" if kubernetes or cluster.uses_kubernetes else "slurm"
        inspector = SiteInspector(self._config if is_configured else None, self._store)
        return Blueprint(replace(cluster, node_list=self._node_list(kind, nodes)), kind, inspector=inspector)

    def config_feed(self) -> Blueprint | None:
        """The config's own feed, with its sources and sinks.

        A config with no sinks is passive. It has no feed if it leaves the provider or a required parameter to requests.
        """
        settings = self._settings
        with blamed_on(self._config.path):
            self._check_defaults()
            if not (providers := self._own_providers_if_complete()):
                return None
            sinks, identity = self.own_sinks(), identity_keys(settings.node_metadata)
            reads = all_keys(self._own_cluster(providers), identity)
            sources = self.sources([(source, reads, "") for source in settings.sources or []]) if sinks else {}
            beside: list[Component[Any]] = [*(one for one, _ in sources.values()), *(sink.engine for sink in sinks)]
            default = ENGINES.load(settings.engine) if settings.engine and not sinks else Component
            kubernetes = default.uses_kubernetes or any(part.uses_kubernetes for part in beside)
            feed = self.feed(providers, settings.nodes, kubernetes=kubernetes, is_configured=True)
            if sinks and settings.sources is None:
                plans = [(SourceSettings("file", {"path": plan}), identity, "") for plan in settings.cabling.plans]
                sources = self.sources([*default_sources(feed.cluster, feed.inventory, identity), *plans])
            _check_facets(feed.cluster, sinks)
            _check_partitions(feed)
            return replace(feed, sources=sources, sinks=sinks)

    def _own_providers_if_complete(self) -> list[ProviderEntry]:
        settings = self._settings
        try:
            return self.own_providers()
        except InputError as error:
            if isinstance(error, NotInstalledError) or settings.providers or settings.sinks:
                raise
            return []
        finally:
            self.unknown_keys = list(dict.fromkeys(self.unknown_keys))

    def _check_defaults(self) -> None:
        settings = self._settings
        if settings.page_size is not None and settings.page_size <= 0:
            log.warning("pageSize is not positive, so each provider's default is used")
        for key, registry, name in (
            ("provider", PROVIDERS, settings.provider_name),
            ("engine", ENGINES, settings.engine),
        ):
            if name:
                with blamed_on(key):
                    registry.load(name)
        if settings.sinks:
            return
        if self.sources([(source, NodeKeys(), "") for source in settings.sources or []]):
            log.warning("sources have no effect without sinks; engine and engineParams make no sink")
        # A request can override what is wrong here, so like an unknown key it stops only `validate`.
        if settings.provider_name:
            kind = PROVIDERS.load(settings.provider_name).params_type()
            self.unknown_keys += _faults_of_defaults(settings.all_provider_params, kind, settings.provider_params_key)
        if settings.engine:
            kind = ENGINES.load(settings.engine).params_type()
            self.unknown_keys += _faults_of_defaults(settings.engine_params, kind, "engineParams")

    def _own_cluster(self, providers: Sequence[ProviderEntry]) -> Cluster:
        pools = [
            PoolEntry(
                Pool(one.name, named_hosts(one.nodes) or frozenset(), one.domain_size), one.node_selector, one.partition
            )
            for one in self._settings.pools
        ]
        return Cluster(self._clients, providers, overrides=self._overrides(), pools=pools)

    def _overrides(self) -> list[tuple[Override, dict[str, str]]]:
        return [
            (
                Override(
                    f"overrides[{index}]",
                    named_hosts(one.nodes) or frozenset(),
                    tuple(switch.strip() for switch in one.path),
                    one.leaf_of.strip(),
                    one.domain.strip(),
                    one.domain_of.strip(),
                    one.exclude,
                    one.why,
                ),
                one.node_selector,
            )
            for index, one in enumerate(self._settings.overrides)
        ]

    def _node_list(self, kind: InventoryKind, nodes: Sequence[NodeGroup]) -> NodeList | None:
        if kind == "kubernetes":
            from stages.discovery.inventory.kubernetes import KubernetesNodes

            return KubernetesNodes(self._clients, self._settings.node_metadata)
        if kind == "slurm":
            from stages.discovery.inventory.slurm import SlurmNodes

            return SlurmNodes()
        return FixedNodes(nodes) if kind == "fixed" else None


def _check_facets(cluster: Cluster, sinks: Sequence[Sink]) -> None:
    offered = {facet for entry in cluster.providers for facet in entry.facets}
    for override, _ in cluster.overrides:
        offered |= {FABRIC} if override.path else set()
        offered |= {DOMAINS} if override.domain else set()
    for index, sink in enumerate(sinks):
        with blamed_on(f"sinks[{index}]"):
            sink.engine.check_facets(offered)


def _check_partitions(feed: Blueprint) -> None:
    for index, entry in enumerate(feed.cluster.pools):
        if entry.partition and feed.inventory != "slurm":
            raise InputError(
                f"pools[{index}].partition: the nodes do not come from Slurm; set inventory: slurm, or list its nodes"
            )


def _faults_of_defaults(params: Mapping[str, Any], kind: type[Struct], where: str) -> list[str]:
    """Defaults that lack a required parameter leave it to requests, which is no fault."""
    faults: list[str] = []
    try:
        convert(params, kind, where, faults)
    except InputError as error:
        required = {field.encode_name.lower() for field in fields(kind) if field.required}
        if params and required <= {key.lower() for key in params}:
            faults.append(str(error))
    return faults
